//! `stepguard tune`: picks the guards that save most within a rate of false stops, and tests that way of
//! picking on runs that it has not seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use serde::Serialize;

use super::tally::{Score, Tally};
use super::trials::{Trial, cores, joined, try_plans};
use crate::hash;
use crate::pipeline::Plan;
use crate::recordings::{Input, Outcome, ReadError, Reading, Watch};

const FOLDS: u64 = 5;
/// With more sources than this, only the largest are left out in turn.
const MOST_SOURCES: usize = 16;
/// One more guard must save at least one in this many steps of unsolved runs to be worth its risk.
const LEAST_GAIN: u64 = 100;

/// What may be chosen. The numbers are places in `plans`, and of two equal choices the earlier is taken.
pub struct Space {
    /// The settings in use, and then each candidate guard. All have the same tool policies.
    pub plans: Vec<Arc<Plan>>,
    /// One candidate of the first family is chosen, and at most one of each other.
    pub families: Vec<Vec<usize>>,
    /// The only choices where there are too few runs to tell whether the rate is kept.
    pub cautious: Vec<usize>,
}

#[derive(Serialize)]
pub struct Point {
    max_false_stops: f64,
    /// Each run as the settings fitted without its fold treated it.
    held_out: Tally,
}

#[derive(Serialize)]
pub struct Comparison {
    current: Tally,
    held_out: Tally,
}

#[derive(Serialize)]
pub struct Tuning {
    folds: u64,
    without_outcome: usize,
    /// Fitted on all runs.
    chosen: Vec<usize>,
    fitted: Tally,
    held_out: Tally,
    /// Each source as the settings fitted on the others treated it.
    unseen_source: Option<Tally>,
    sources: BTreeMap<String, Comparison>,
    curve: Vec<Point>,
    /// Each plan by itself.
    alone: Vec<Tally>,
    #[serde(flatten)]
    reading: Reading,
}

/// Fits for `max_false_stops`, and for each of `curve` besides.
pub fn tune(
    inputs: &[Input],
    watch: &mut dyn Watch,
    space: &Space,
    max_false_stops: f64,
    curve: &[f64],
) -> Result<Tuning, ReadError> {
    let (trials, reading) = try_plans(inputs, watch, &space.plans)?;
    let (trials, unmarked): (Vec<_>, Vec<_>) = trials.iter().partition(|trial| trial.label.outcome.is_some());
    let folds = folds(&trials);
    let rates: Vec<f64> = [max_false_stops].iter().chain(curve).copied().collect();
    let by_fold = on_all_cores(FOLDS as usize, |fold| {
        let taught = trials.iter().zip(&folds).filter(|(_, own)| **own != fold).map(|(trial, _)| *trial);
        let evidence = Evidence::new(space, taught);
        rates.iter().map(|rate| evidence.choose(*rate)).collect::<Vec<_>>()
    });
    let held_out = |rate: usize, run: usize| score(trials[run], &by_fold[folds[run]][rate]);
    let all_held_out = |rate: usize| (0..trials.len()).map(|run| held_out(rate, run)).collect();
    let mut sources = BTreeMap::new();
    for (run, trial) in trials.iter().enumerate() {
        let empty = Comparison { current: Tally::default(), held_out: Tally::default() };
        let source = sources.entry(trial.label.source.clone()).or_insert(empty);
        source.current.add(score(trial, &[0]));
        source.held_out.add(held_out(0, run));
    }
    let chosen = Evidence::new(space, trials.iter().copied()).choose(max_false_stops);
    let tally = |choice: &[usize]| trials.iter().map(|trial| score(trial, choice)).collect();
    Ok(Tuning {
        folds: FOLDS,
        without_outcome: unmarked.len(),
        fitted: tally(&chosen),
        chosen,
        held_out: all_held_out(0),
        unseen_source: (sources.len() > 1).then(|| unseen_source(space, &trials, &sources, max_false_stops)),
        sources,
        curve: (1..rates.len())
            .map(|at| Point { max_false_stops: rates[at], held_out: all_held_out(at) })
            .collect(),
        alone: (0..space.plans.len()).map(|plan| tally(&[plan])).collect(),
        reading,
    })
}

/// Each run's fold. Attempts at one task share theirs, and the order of the runs makes no difference.
fn folds(trials: &[&Trial]) -> Vec<usize> {
    let mut tasks: Vec<_> = trials.iter().map(|trial| trial.label.task).collect();
    tasks.sort_unstable();
    tasks.dedup();
    // Where nearly all runs claim one task, holding it out would leave nothing to learn from.
    let fold = |trial: &&Trial| match tasks.binary_search(&trial.label.task) {
        Ok(rank) if tasks.len() as u64 >= FOLDS => rank as u64 % FOLDS,
        _ => hash::bytes(trial.label.id.as_bytes()) % FOLDS,
    };
    trials.iter().map(fold).map(|fold| fold as usize).collect()
}

fn unseen_source(
    space: &Space,
    trials: &[&Trial],
    sources: &BTreeMap<String, Comparison>,
    rate: f64,
) -> Tally {
    let mut largest: Vec<_> = sources.iter().collect();
    largest.sort_by_key(|(_, source)| std::cmp::Reverse(source.current.runs));
    let scores = on_all_cores(largest.len().min(MOST_SOURCES), |place| {
        let (unseen, taught): (Vec<&Trial>, Vec<_>) =
            trials.iter().partition(|trial| trial.label.source == *largest[place].0);
        let choice = Evidence::new(space, taught.into_iter()).choose(rate);
        unseen.iter().map(|trial| score(trial, &choice)).collect::<Vec<_>>()
    });
    scores.into_iter().flatten().collect()
}

fn score(trial: &Trial, choice: &[usize]) -> Score {
    let cut = |plan: &usize| {
        let place = trial.cuts.binary_search_by_key(&(*plan as u32), |(plan, _)| *plan).ok()?;
        Some(u64::from(trial.cuts[place].1))
    };
    Score { outcome: trial.label.outcome, steps: trial.steps, cut: choice.iter().filter_map(cut).max() }
}

fn on_all_cores<T: Send>(jobs: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let places: Vec<_> = (0..jobs).collect();
    thread::scope(|scope| {
        let shares = places.chunks(jobs.div_ceil(cores()).max(1));
        let workers: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(|place| job(*place)).collect::<Vec<_>>()))
            .collect();
        workers.into_iter().flat_map(joined).collect()
    })
}

/// What each candidate did to the runs that a choice may learn from.
struct Evidence<'a> {
    space: &'a Space,
    solved: usize,
    unsolved: usize,
    unsolved_steps: u64,
    /// For each candidate, the solved runs that it stops.
    harms: Vec<Vec<usize>>,
    /// For each candidate, the unsolved runs that it stops, with the steps saved.
    gains: Vec<Vec<(usize, u32)>>,
}

/// A guard list in the making.
struct Choice {
    plans: Vec<usize>,
    stopped: Vec<bool>,
    saved: Vec<u32>,
    false_stops: usize,
    saved_steps: u64,
}

impl<'a> Evidence<'a> {
    fn new<'t>(space: &'a Space, trials: impl Iterator<Item = &'t Trial>) -> Self {
        let (harms, gains) = (vec![vec![]; space.plans.len()], vec![vec![]; space.plans.len()]);
        let mut evidence = Self { space, solved: 0, unsolved: 0, unsolved_steps: 0, harms, gains };
        for trial in trials {
            if trial.label.outcome == Some(Outcome::Success) {
                trial.cuts.iter().for_each(|&(plan, _)| evidence.harms[plan as usize].push(evidence.solved));
                evidence.solved += 1;
            } else {
                for &(plan, saved) in &trial.cuts {
                    evidence.gains[plan as usize].push((evidence.unsolved, saved));
                }
                evidence.unsolved += 1;
                evidence.unsolved_steps += trial.steps;
            }
        }
        evidence
    }

    /// A threshold that is pushed up against `n` solved runs, and stops `k` of them, stops a new one with
    /// a chance of about `(k + 1) / (n + 1)`. So each guard is charged one false stop that it has not made.
    fn choose(&self, rate: f64) -> Vec<usize> {
        let allowance = (rate * (self.solved + 1) as f64 + 1e-9) as usize;
        let firsts = if allowance == 0 { &self.space.cautious } else { &self.space.families[0] };
        let within = firsts.iter().filter(|first| self.harms[**first].len() < allowance);
        let best = within.map(|first| self.grow(*first, allowance)).rev().max_by_key(|choice| {
            let worth = choice.saved_steps * LEAST_GAIN;
            let price = choice.plans.len() as u64 * self.unsolved_steps;
            (i128::from(worth) - i128::from(price), std::cmp::Reverse(choice.false_stops))
        });
        let mildest = || firsts.iter().copied().min_by_key(|first| self.harms[*first].len());
        best.map_or_else(|| mildest().into_iter().collect(), |choice| choice.plans)
    }

    /// Adds to `first` whichever guard saves most, for as long as one is worth adding.
    fn grow(&self, first: usize, allowance: usize) -> Choice {
        let (stopped, saved) = (vec![false; self.solved], vec![0; self.unsolved]);
        let mut choice = Choice { plans: vec![], stopped, saved, false_stops: 0, saved_steps: 0 };
        let mut next = Some(first);
        while let Some(plan) = next {
            choice.false_stops += self.harm(&choice, plan);
            choice.saved_steps += self.gain(&choice, plan);
            choice.plans.push(plan);
            self.harms[plan].iter().for_each(|run| choice.stopped[*run] = true);
            self.gains[plan]
                .iter()
                .for_each(|&(run, saved)| choice.saved[run] = saved.max(choice.saved[run]));
            let room = allowance - choice.false_stops - choice.plans.len();
            let unused = |family: &&Vec<usize>| !family.iter().any(|plan| choice.plans.contains(plan));
            next = (self.space.families.iter().filter(unused).flatten())
                .filter(|plan| self.harms[**plan].len() < allowance && self.harm(&choice, **plan) < room)
                .map(|plan| (*plan, self.gain(&choice, *plan)))
                .filter(|(_, gain)| *gain > 0 && gain * LEAST_GAIN >= self.unsolved_steps)
                .rev()
                .max_by_key(|(plan, gain)| (*gain, std::cmp::Reverse(self.harm(&choice, *plan))))
                .map(|(plan, _)| plan);
        }
        choice
    }

    fn harm(&self, choice: &Choice, plan: usize) -> usize {
        self.harms[plan].iter().filter(|run| !choice.stopped[**run]).count()
    }

    fn gain(&self, choice: &Choice, plan: usize) -> u64 {
        self.gains[plan].iter().map(|&(run, saved)| u64::from(saved.saturating_sub(choice.saved[run]))).sum()
    }
}
