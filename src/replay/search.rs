//! `stepguard tune`: picks guards, and tests that way of picking on runs that it has not seen.

use std::collections::BTreeMap;

use serde::Serialize;

use super::choice::Evidence;
use super::climb::allowance;
use super::ladders::{Choice, Space};
use super::progress::{Progress, watched};
use super::spread;
use super::tally::Tally;
use super::trials::{Trial, try_all};
use crate::base::cores;
use crate::collections::sort;
use crate::recordings::{Input, Outcome, Outcomes, ReadError, Reading, Watch};

/// So many that each fit has nearly all the solved runs, on whose number its strictness depends.
const FOLDS: usize = 20;
/// With more sources than this, only the largest are left out in turn.
const MOST_SOURCES: usize = 16;

#[derive(Serialize)]
struct Point {
    max_false_stops: f64,
    /// Each run as the settings fitted without its fold treated it.
    held_out: Tally,
}

#[derive(Default, Serialize)]
struct Comparison {
    current: Tally,
    held_out: Tally,
}

/// What only solved runs can tell.
#[derive(Serialize)]
struct Calibration {
    /// The `k` of [`super::climb`].
    allowance: usize,
    /// Whether any settings could be calibrated, and whether the chosen ones are such.
    calibrated: bool,
    guaranteed: bool,
    /// The solved runs that the chosen settings stop, if only at their last step.
    solved_stopped: usize,
    /// For each ladder, the solved runs that lack what it limits.
    lacking: Vec<usize>,
    folds: usize,
    held_out: Tally,
    /// Each source as the settings fitted on the others treated it.
    unseen_source: Option<Tally>,
    sources: BTreeMap<String, Comparison>,
    curve: Vec<Point>,
    /// Each rung of the first ladder by itself.
    alone: Vec<Tally>,
}

#[derive(Serialize)]
pub struct Tuning {
    without_outcome: usize,
    /// Fitted on all runs.
    chosen: Choice,
    current: Tally,
    fitted: Tally,
    #[serde(flatten)]
    calibration: Option<Calibration>,
    #[serde(flatten)]
    reading: Reading,
}

/// Fits for `max_false_stops`, and for each of `curve` besides.
pub fn tune(
    inputs: &[Input],
    outcomes: &Outcomes,
    watch: &mut dyn Watch,
    space: &Space,
    (max_false_stops, curve): (f64, &[f64]),
) -> Result<Tuning, ReadError> {
    let (mut trials, reading) = try_all(inputs, outcomes, watch, space)?;
    let without_outcome = trials.iter().filter(|trial| trial.label.outcome.is_none()).count();
    let (chosen, calibration) = match trials.iter().any(is_solved) {
        true => {
            trials.retain(|trial| trial.label.outcome.is_some());
            let fits = FOLDS * (1 + curve.len()) + MOST_SOURCES;
            let search = |progress: &Progress| calibrate(space, &trials, max_false_stops, curve, progress);
            let (chosen, calibration) = watched(watch, fits, search)?;
            (chosen, Some(calibration))
        }
        false => (spread::propose(space, &trials, max_false_stops), None),
    };
    let (current, fitted) = (tally(&trials, &space.current_choice()), tally(&trials, &chosen));
    Ok(Tuning { without_outcome, chosen, current, fitted, calibration, reading })
}

fn is_solved(trial: &Trial) -> bool {
    trial.label.outcome == Some(Outcome::Success)
}

fn tally(trials: &[Trial], choice: &Choice) -> Tally {
    trials.iter().map(|trial| trial.score(choice)).collect()
}

fn fit(evidence: &Evidence<'_>, rate: f64, progress: &Progress) -> Option<Choice> {
    progress.advance()?;
    Some(evidence.choose(evidence.calibrate(rate).map(|(choice, _)| choice).as_ref(), rate))
}

fn calibrate(
    space: &Space,
    trials: &[Trial],
    rate: f64,
    curve: &[f64],
    progress: &Progress,
) -> Option<(Choice, Calibration)> {
    let folds = folds(trials);
    let rates: Vec<f64> = [rate].iter().chain(curve).copied().collect();
    let by_fold = cores::map(FOLDS, |fold| {
        progress.go_on()?;
        let taught = trials.iter().zip(&folds).filter(|(_, own)| **own != fold).map(|(trial, _)| trial);
        let evidence = Evidence::new(space, taught);
        rates.iter().map(|rate| fit(&evidence, *rate, progress)).collect::<Option<Vec<_>>>()
    });
    let by_fold: Vec<_> = by_fold.into_iter().collect::<Option<_>>()?;
    let held_out = |rate: usize, run: usize| trials[run].score(&by_fold[folds[run]][rate]);
    let all_held_out = |rate: usize| (0..trials.len()).map(|run| held_out(rate, run)).collect();
    let (mut sources, current) = (BTreeMap::<_, Comparison>::new(), space.current_choice());
    for (run, trial) in trials.iter().enumerate() {
        let source = sources.entry(trial.label.source.clone()).or_default();
        source.current.add(trial.score(&current));
        source.held_out.add(held_out(0, run));
    }
    let alone = |rung| tally(trials, &Choice { has_current_detectors: false, rungs: vec![Some(rung)] });
    let evidence = Evidence::new(space, trials.iter());
    let calibrated = evidence.calibrate(rate);
    let chosen = evidence.choose(calibrated.as_ref().map(|(choice, _)| choice), rate);
    let calibration = Calibration {
        allowance: allowance(rate, trials.iter().filter(|trial| is_solved(trial)).count()),
        calibrated: calibrated.is_some(),
        guaranteed: calibrated.is_some_and(|(choice, is_bounded)| is_bounded && choice == chosen),
        solved_stopped: evidence.stopped(&chosen),
        lacking: evidence.lacking.clone(),
        folds: FOLDS,
        held_out: all_held_out(0),
        unseen_source: match sources.len() > 1 {
            true => Some(unseen_source(space, trials, &sources, rate, progress)?),
            false => None,
        },
        sources,
        curve: (1..rates.len())
            .map(|at| Point { max_false_stops: rates[at], held_out: all_held_out(at) })
            .collect(),
        alone: (0..space.ladders.first().map_or(0, |ladder| ladder.height())).map(alone).collect(),
    };
    Some((chosen, calibration))
}

/// Each run's fold. Attempts at one task share theirs, and the order of the runs makes no difference.
fn folds(trials: &[Trial]) -> Vec<usize> {
    /// Where nearly all runs claim one task, holding it out would leave nothing to learn from.
    const FEWEST_TASKS: usize = 5;
    let mut tasks: Vec<_> = trials.iter().map(|trial| trial.label.task).collect();
    tasks.sort_unstable();
    tasks.dedup();
    let fold = |trial: &Trial| match tasks.binary_search(&trial.label.task) {
        Ok(rank) if tasks.len() >= FEWEST_TASKS => rank % FOLDS,
        _ => (trial.label.key() % FOLDS as u64) as usize,
    };
    trials.iter().map(fold).collect()
}

fn unseen_source(
    space: &Space,
    trials: &[Trial],
    sources: &BTreeMap<String, Comparison>,
    rate: f64,
    progress: &Progress,
) -> Option<Tally> {
    let mut largest: Vec<_> = sources.iter().collect();
    sort::by_key(&mut largest, |(_, source)| std::cmp::Reverse(source.current.runs));
    let scores = cores::map(largest.len().min(MOST_SOURCES), |place| {
        progress.go_on()?;
        let (unseen, taught): (Vec<&Trial>, Vec<_>) =
            trials.iter().partition(|trial| trial.label.source == *largest[place].0);
        let choice = fit(&Evidence::new(space, taught.into_iter()), rate, progress)?;
        Some(unseen.iter().map(|trial| trial.score(&choice)).collect::<Vec<_>>())
    });
    Some(scores.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}
