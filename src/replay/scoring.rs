//! Finds where each candidate guard stops each run, on all cores.
//!
//! Guards do not affect each other, so a list of them stops a run where the earliest of them would. Replaying
//! each candidate once therefore gives the result of every combination.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use super::ladders::{Choice, Measure, Rungs, SearchSpace};
use super::player::{new_run, play};
use super::tally::Score;
use super::work::{RunTotals, Work};
use crate::base::cores;
use crate::base::sync::lock;
use crate::collections::sort;
use crate::guards::pipeline::Plan;
use crate::guards::step::Step;
use crate::recordings::{
    Input, Label, Outcomes, ProgressListener, ReadError, ReadSummary, RecordedEvent, RunVisitor, read_runs,
};
use crate::run::{DEEPEST_NESTING, RunConfig};

/// The number of a run's events that happen before it is stopped.
type StopIndex = u32;
const NEVER: StopIndex = StopIndex::MAX;

/// One run, and how each candidate treated it.
pub struct ScoredRun {
    pub label: Label,
    pub extent: RunTotals,
    /// For each stop index, the work that a stop there would save.
    left: Vec<Work>,
    by_current: StopIndex,
    by_fixed: StopIndex,
    /// For each ladder, the rungs at which the stop index changes.
    by_rung: Vec<Vec<(u32, StopIndex)>>,
}

impl ScoredRun {
    pub fn score(&self, choice: &Choice) -> Score {
        let cut = self.left.get(self.stop(choice) as usize).copied();
        Score { outcome: self.label.outcome, extent: self.extent, cut }
    }

    pub fn is_stopped(&self, choice: &Choice) -> bool {
        self.stop(choice) != NEVER
    }

    fn stop(&self, choice: &Choice) -> StopIndex {
        let base = if choice.has_current_detectors { self.by_current } else { self.by_fixed };
        let places =
            (0..).zip(&choice.rungs).filter_map(|(ladder, rung)| Some(self.stop_by(ladder, (*rung)?)));
        places.fold(base, StopIndex::min)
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

    fn stop_by(&self, ladder: usize, rung: usize) -> StopIndex {
        let changes = &self.by_rung[ladder];
        changes[..changes.partition_point(|(from, _)| *from as usize <= rung)]
            .last()
            .map_or(NEVER, |(_, place)| *place)
    }
}

/// An event, and what the run's sub-agents had spent before it, which counts against its ceilings.
struct BufferedEvent {
    event: RecordedEvent,
    sub_agents_spent: Work,
}

#[derive(Default)]
struct BufferedRun {
    events: Vec<BufferedEvent>,
    sub_agents_spent: Arc<Mutex<Work>>,
    ancestors_totals: Vec<Arc<Mutex<Work>>>,
}

type Job = (usize, Label, Vec<BufferedEvent>);

struct RunBuffer<'a> {
    policies: &'a Plan,
    jobs: SyncSender<Job>,
    sent: usize,
}

impl RunVisitor for RunBuffer<'_> {
    type Run = BufferedRun;

    fn ignored(&self, tool: &str) -> &[u64] {
        self.policies.ignored(tool)
    }

    fn open(&mut self, parent: Option<&mut BufferedRun>) -> BufferedRun {
        // As in a replay, a run that is nested too deeply for a live one has no ancestors.
        let parent = parent.filter(|parent| parent.ancestors_totals.len() + 1 < DEEPEST_NESTING);
        let ancestors_totals = parent
            .iter()
            .flat_map(|parent| [&parent.sub_agents_spent].into_iter().chain(&parent.ancestors_totals));
        BufferedRun { ancestors_totals: ancestors_totals.cloned().collect(), ..BufferedRun::default() }
    }

    fn event(&mut self, run: &mut BufferedRun, event: RecordedEvent) {
        run.ancestors_totals.iter().for_each(|sub_agents_spent| lock(sub_agents_spent).add(Work::of(&event)));
        run.events.push(BufferedEvent { event, sub_agents_spent: *lock(&run.sub_agents_spent) });
    }

    fn close(&mut self, run: BufferedRun, label: Label) {
        if !run.events.is_empty() || label.counts_if_empty() {
            self.sent += 1;
            // This fails only if every worker has panicked, which joining them passes on.
            let _ = self.jobs.send((self.sent, Label { prompt: String::new(), ..label }, run.events));
        }
    }
}

/// The runs come back in the order of the inputs.
pub fn score_runs(
    inputs: &[Input],
    outcomes: &Outcomes,
    listener: &mut dyn ProgressListener,
    space: &SearchSpace,
) -> Result<(Vec<ScoredRun>, ReadSummary), ReadError> {
    let (jobs, queue) = sync_channel::<Job>(4 * cores::count());
    let queue = Arc::new(Mutex::new(queue));
    thread::scope(|scope| {
        let start = |queue: Arc<Mutex<Receiver<Job>>>| {
            thread::Builder::new().spawn_scoped(scope, move || {
                let jobs = std::iter::from_fn(|| lock(&queue).recv().ok());
                jobs.map(|(order, label, events)| (order, score_run(label, &events, space)))
                    .collect::<Vec<_>>()
            })
        };
        let workers: Result<Vec<_>, _> = std::iter::repeat_n(queue, cores::count()).map(start).collect();
        let workers =
            workers.map_err(|error| ReadError::Io { file: "the runs on more threads".into(), error })?;
        let buffer = RunBuffer { policies: &space.fixed, jobs, sent: 0 };
        let (RunBuffer { jobs, .. }, reading) = read_runs(inputs, outcomes, listener, buffer)?;
        drop(jobs);
        let mut scored_runs: Vec<_> = workers.into_iter().flat_map(cores::joined).collect();
        sort::by_key(&mut scored_runs, |(order, _)| *order);
        let marked = |(_, mut scored): (usize, ScoredRun)| {
            scored.label.outcome = scored.label.outcome.or(reading.marked(scored.label.key()));
            scored
        };
        Ok((scored_runs.into_iter().map(marked).collect(), reading))
    })
}

fn score_run(label: Label, events: &[BufferedEvent], space: &SearchSpace) -> ScoredRun {
    let (mut extent, mut rest) = (RunTotals::default(), Work::default());
    events.iter().for_each(|buffered| extent.add(&buffered.event));
    let mut left: Vec<_> = (events.iter().rev())
        .filter_map(|buffered| {
            rest.add(Work::of(&buffered.event));
            (!rest.is_empty()).then_some(rest)
        })
        .collect();
    left.reverse();
    // The steps are made once, so that all candidates share their text features.
    let steps: Vec<_> =
        events.iter().map(|buffered| buffered.event.step.as_ref().map(|step| step.for_guards())).collect();
    let stop_by = |plan: &Arc<Plan>| detector_stop(plan, events, &steps);
    let by_rung = space.ladders.iter().map(|ladder| match &ladder.rungs {
        Rungs::Detectors(plans) => changes((0..).zip(plans.iter().map(stop_by))),
        Rungs::Limits(measure, limits) => limit_stops(*measure, limits, events),
    });
    let (by_rung, by_current, by_fixed) = (by_rung.collect(), stop_by(&space.current), stop_by(&space.fixed));
    ScoredRun { label, extent, left, by_current, by_fixed, by_rung }
}

fn changes(places: impl Iterator<Item = (u32, StopIndex)>) -> Vec<(u32, StopIndex)> {
    let mut latest = NEVER;
    places.filter(|(_, place)| std::mem::replace(&mut latest, *place) != *place).collect()
}

fn detector_stop(plan: &Arc<Plan>, events: &[BufferedEvent], steps: &[Option<Step<'_>>]) -> StopIndex {
    let now_ns = Arc::new(AtomicU64::new(0));
    let run = new_run(&RunConfig { plan: plan.clone(), ..RunConfig::default() }, &now_ns);
    let stopping = events.iter().zip(steps).position(|(buffered, step)| {
        now_ns.store(buffered.event.elapsed_ns, Ordering::Relaxed);
        play(&run, &buffered.event, step.as_ref()).is_err()
    });
    stopping.map_or(NEVER, |index| index as StopIndex + 1)
}

/// Where each of a thousand limits stops a run, by rung. Playing them would take a thousand passes, so this
/// follows the guards' own rules, and a test holds it to them.
fn limit_stops(measure: Measure, limits: &[u64], events: &[BufferedEvent]) -> Vec<(u32, StopIndex)> {
    let (mut own, mut largest_cost, mut unreached, mut stops) =
        (Work::default(), 0, limits.len(), Vec::new());
    for (index, BufferedEvent { event, sub_agents_spent }) in (0..).zip(events) {
        own.add(Work::of(event));
        largest_cost = event.spending.spent.cost.0.max(largest_cost);
        let reached = match measure {
            Measure::Steps => own.steps,
            Measure::Time => event.elapsed_ns,
            Measure::Tokens => own.tokens.saturating_add(sub_agents_spent.tokens).saturating_sub(1),
            Measure::Cost => own.cost.0.saturating_add(sub_agents_spent.cost.0).saturating_add(largest_cost),
        };
        let rung = limits[..unreached].partition_point(|limit| *limit > reached);
        if std::mem::replace(&mut unreached, rung) != rung {
            // A deadline refuses a model call, while a tool is found to be late when it returns.
            let happens = measure != Measure::Time || event.step.is_some();
            stops.push((rung as u32, index + StopIndex::from(happens)));
        }
    }
    stops.reverse();
    stops
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sub_agent_counts_for_its_ancestors_as_deep_as_live_runs_nest() {
        let (jobs, _queue) = sync_channel(0);
        let mut buffer = RunBuffer { policies: &Plan::default(), jobs, sent: 0 };
        let mut runs = vec![buffer.open(None)];
        while runs.len() <= DEEPEST_NESTING {
            let run = buffer.open(runs.last_mut());
            runs.push(run);
        }
        for run in &mut runs {
            let mut event = RecordedEvent::default();
            event.spending.spent.tokens = 1;
            buffer.event(run, event);
        }
        assert_eq!(lock(&runs[0].sub_agents_spent).tokens, DEEPEST_NESTING as u64 - 1);
    }
}
