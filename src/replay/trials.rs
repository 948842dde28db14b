//! Finds where each candidate guard stops each run, on all cores.
//!
//! Guards do not affect each other, so a list of them stops a run where the earliest of them would. One
//! trial of each candidate therefore gives the result of every combination.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use super::ladders::{Choice, Measure, Rungs, Space};
use super::player::{new_run, play};
use super::tally::Score;
use super::work::{Extent, Work};
use crate::base::cores;
use crate::base::sync::lock;
use crate::collections::sort;
use crate::guards::pipeline::Plan;
use crate::guards::step::Step;
use crate::recordings::{
    Input, Label, Outcomes, ReadError, Reading, RecordedEvent, RunVisitor, Watch, read_runs,
};
use crate::run::{DEEPEST_NESTING, RunConfig};

/// How many of a run's events happen before it is stopped.
type Place = u32;
const NEVER: Place = Place::MAX;

/// One run, and how each candidate treated it.
pub struct Trial {
    pub label: Label,
    pub extent: Extent,
    /// What the run still does from each place on.
    left: Vec<Work>,
    by_current: Place,
    by_fixed: Place,
    /// For each ladder, the rungs at which the place changes.
    by_rung: Vec<Vec<(u32, Place)>>,
}

impl Trial {
    pub fn score(&self, choice: &Choice) -> Score {
        let cut = self.left.get(self.stop(choice) as usize).copied();
        Score { outcome: self.label.outcome, extent: self.extent, cut }
    }

    pub fn is_stopped(&self, choice: &Choice) -> bool {
        self.stop(choice) != NEVER
    }

    fn stop(&self, choice: &Choice) -> Place {
        let base = if choice.has_current_detectors { self.by_current } else { self.by_fixed };
        let places =
            (0..).zip(&choice.rungs).filter_map(|(ladder, rung)| Some(self.stop_by(ladder, (*rung)?)));
        places.fold(base, Place::min)
    }

    pub fn is_stopped_by_fixed(&self) -> bool {
        self.by_fixed != NEVER
    }

    /// The most lenient rung of a ladder that stops the run, if only at its last step: live, that would keep it
    /// from giving its answer.
    pub fn first_rung(&self, ladder: usize) -> Option<usize> {
        self.by_rung[ladder].first().map(|(rung, _)| *rung as usize)
    }

    /// The steps that one rung saves by itself.
    pub fn saved_by(&self, ladder: usize, rung: usize) -> u64 {
        self.left.get(self.stop_by(ladder, rung) as usize).map_or(0, |left| left.steps)
    }

    fn stop_by(&self, ladder: usize, rung: usize) -> Place {
        let changes = &self.by_rung[ladder];
        changes[..changes.partition_point(|(from, _)| *from as usize <= rung)]
            .last()
            .map_or(NEVER, |(_, place)| *place)
    }
}

/// An event, and what the run's sub-agents had spent before it, which counts against its ceilings.
struct TapedEvent {
    event: RecordedEvent,
    below: Work,
}

#[derive(Default)]
struct Tape {
    events: Vec<TapedEvent>,
    below: Arc<Mutex<Work>>,
    above: Vec<Arc<Mutex<Work>>>,
}

type Job = (usize, Label, Vec<TapedEvent>);

struct Recorder<'a> {
    policies: &'a Plan,
    jobs: SyncSender<Job>,
    sent: usize,
}

impl RunVisitor for Recorder<'_> {
    type Run = Tape;

    fn ignored(&self, tool: &str) -> &[u64] {
        self.policies.ignored(tool)
    }

    fn open(&mut self, parent: Option<&mut Tape>) -> Tape {
        // As in a replay, a run that is nested deeper than a live one can be counts by itself.
        let parent = parent.filter(|parent| parent.above.len() + 1 < DEEPEST_NESTING);
        let above = parent.iter().flat_map(|parent| [&parent.below].into_iter().chain(&parent.above));
        Tape { above: above.cloned().collect(), ..Tape::default() }
    }

    fn event(&mut self, tape: &mut Tape, event: RecordedEvent) {
        tape.above.iter().for_each(|below| lock(below).add(Work::of(&event)));
        tape.events.push(TapedEvent { event, below: *lock(&tape.below) });
    }

    fn close(&mut self, tape: Tape, label: Label) {
        if !tape.events.is_empty() || label.counts_if_empty() {
            self.sent += 1;
            // This fails only if every worker has panicked, which joining them passes on.
            let _ = self.jobs.send((self.sent, Label { prompt: String::new(), ..label }, tape.events));
        }
    }
}

/// The runs come back in the order of the inputs.
pub fn try_all(
    inputs: &[Input],
    outcomes: &Outcomes,
    watch: &mut dyn Watch,
    space: &Space,
) -> Result<(Vec<Trial>, Reading), ReadError> {
    let (jobs, queue) = sync_channel::<Job>(4 * cores::count());
    let queue = Arc::new(Mutex::new(queue));
    thread::scope(|scope| {
        let start = |queue: Arc<Mutex<Receiver<Job>>>| {
            thread::Builder::new().spawn_scoped(scope, move || {
                let jobs = std::iter::from_fn(|| lock(&queue).recv().ok());
                jobs.map(|(order, label, events)| (order, trial(label, &events, space))).collect::<Vec<_>>()
            })
        };
        let workers: Result<Vec<_>, _> = std::iter::repeat_n(queue, cores::count()).map(start).collect();
        let workers =
            workers.map_err(|error| ReadError::Io { file: "the runs on more threads".into(), error })?;
        let recorder = Recorder { policies: &space.fixed, jobs, sent: 0 };
        let (Recorder { jobs, .. }, reading) = read_runs(inputs, outcomes, watch, recorder)?;
        drop(jobs);
        let mut trials: Vec<_> = workers.into_iter().flat_map(cores::joined).collect();
        sort::by_key(&mut trials, |(order, _)| *order);
        let marked = |(_, mut trial): (usize, Trial)| {
            trial.label.outcome = trial.label.outcome.or(reading.marked(trial.label.key()));
            trial
        };
        Ok((trials.into_iter().map(marked).collect(), reading))
    })
}

fn trial(label: Label, events: &[TapedEvent], space: &Space) -> Trial {
    let (mut extent, mut rest) = (Extent::default(), Work::default());
    events.iter().for_each(|taped| extent.add(&taped.event));
    let mut left: Vec<_> = (events.iter().rev())
        .filter_map(|taped| {
            rest.add(Work::of(&taped.event));
            (!rest.is_empty()).then_some(rest)
        })
        .collect();
    left.reverse();
    // The steps are made once, so that all candidates share their text features.
    let steps: Vec<_> =
        events.iter().map(|taped| taped.event.step.as_ref().map(|step| step.for_guards())).collect();
    let stop_by = |plan: &Arc<Plan>| detector_stop(plan, events, &steps);
    let by_rung = space.ladders.iter().map(|ladder| match &ladder.rungs {
        Rungs::Detectors(plans) => changes((0..).zip(plans.iter().map(stop_by))),
        Rungs::Limits(measure, limits) => limit_stops(*measure, limits, events),
    });
    let (by_rung, by_current, by_fixed) = (by_rung.collect(), stop_by(&space.current), stop_by(&space.fixed));
    Trial { label, extent, left, by_current, by_fixed, by_rung }
}

fn changes(places: impl Iterator<Item = (u32, Place)>) -> Vec<(u32, Place)> {
    let mut latest = NEVER;
    places.filter(|(_, place)| std::mem::replace(&mut latest, *place) != *place).collect()
}

fn detector_stop(plan: &Arc<Plan>, events: &[TapedEvent], steps: &[Option<Step<'_>>]) -> Place {
    let now_ns = Arc::new(AtomicU64::new(0));
    let run = new_run(&RunConfig { plan: plan.clone(), ..RunConfig::default() }, &now_ns);
    let stopping = events.iter().zip(steps).position(|(taped, step)| {
        now_ns.store(taped.event.elapsed_ns, Ordering::Relaxed);
        play(&run, &taped.event, step.as_ref()).is_err()
    });
    stopping.map_or(NEVER, |index| index as Place + 1)
}

/// Where each of a thousand limits stops a run, by rung. Playing them would take a thousand passes, so this
/// follows the guards' own rules, and a test holds it to them.
fn limit_stops(measure: Measure, limits: &[u64], events: &[TapedEvent]) -> Vec<(u32, Place)> {
    let (mut own, mut dearest, mut unreached, mut stops) = (Work::default(), 0, limits.len(), Vec::new());
    for (index, TapedEvent { event, below }) in (0..).zip(events) {
        own.add(Work::of(event));
        dearest = event.spending.spent.cost.0.max(dearest);
        let reached = match measure {
            Measure::Steps => own.steps,
            Measure::Time => event.elapsed_ns,
            Measure::Tokens => own.tokens.saturating_add(below.tokens).saturating_sub(1),
            Measure::Cost => own.cost.0.saturating_add(below.cost.0).saturating_add(dearest),
        };
        let rung = limits[..unreached].partition_point(|limit| *limit > reached);
        if std::mem::replace(&mut unreached, rung) != rung {
            // A deadline refuses a model call, while a tool is found to be late when it returns.
            let happens = measure != Measure::Time || event.step.is_some();
            stops.push((rung as u32, index + Place::from(happens)));
        }
    }
    stops.reverse();
    stops
}
