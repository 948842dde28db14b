//! `stepguard tune`: picks guards, and tests that way of picking on runs that it has not seen.

use std::collections::BTreeMap;

use serde::Serialize;

use super::choice::TrainingSet;
use super::conformal::allowance;
use super::ladders::{Choice, SearchSpace};
use super::progress::{Progress, watched};
use super::scoring::{ScoredRun, score_runs};
use super::tally::Tally;
use super::unlabelled;
use crate::base::cores;
use crate::collections::sort;
use crate::recordings::{Input, Outcome, Outcomes, ProgressListener, ReadError, ReadSummary};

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
    /// The `k` of [`super::conformal`].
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
    reading: ReadSummary,
}

/// Fits for `max_false_stops`, and for each of `curve` besides.
pub fn tune(
    inputs: &[Input],
    outcomes: &Outcomes,
    listener: &mut dyn ProgressListener,
    space: &SearchSpace,
    (max_false_stops, curve): (f64, &[f64]),
) -> Result<Tuning, ReadError> {
    let (mut scored_runs, reading) = score_runs(inputs, outcomes, listener, space)?;
    let without_outcome = scored_runs.iter().filter(|scored| scored.label.outcome.is_none()).count();
    let (chosen, calibration) = match scored_runs.iter().any(is_solved) {
        true => {
            scored_runs.retain(|scored| scored.label.outcome.is_some());
            let fits = FOLDS * (1 + curve.len()) + MOST_SOURCES;
            let search =
                |progress: &Progress| calibrate(space, &scored_runs, max_false_stops, curve, progress);
            let (chosen, calibration) = watched(listener, fits, search)?;
            (chosen, Some(calibration))
        }
        false => (unlabelled::propose(space, &scored_runs, max_false_stops), None),
    };
    let (current, fitted) = (tally(&scored_runs, &space.current_choice()), tally(&scored_runs, &chosen));
    Ok(Tuning { without_outcome, chosen, current, fitted, calibration, reading })
}

fn is_solved(scored: &ScoredRun) -> bool {
    scored.label.outcome == Some(Outcome::Success)
}

fn tally(scored_runs: &[ScoredRun], choice: &Choice) -> Tally {
    scored_runs.iter().map(|scored| scored.score(choice)).collect()
}

fn fit(training: &TrainingSet<'_>, rate: f64, progress: &Progress) -> Option<Choice> {
    progress.advance()?;
    Some(training.choose(training.calibrate(rate).map(|(choice, _)| choice).as_ref(), rate))
}

fn calibrate(
    space: &SearchSpace,
    scored_runs: &[ScoredRun],
    rate: f64,
    curve: &[f64],
    progress: &Progress,
) -> Option<(Choice, Calibration)> {
    let folds = folds(scored_runs);
    let rates: Vec<f64> = [rate].iter().chain(curve).copied().collect();
    let by_fold = cores::map(FOLDS, |fold| {
        progress.check_cancelled()?;
        let seen = scored_runs.iter().zip(&folds).filter(|(_, own)| **own != fold).map(|(scored, _)| scored);
        let training = TrainingSet::new(space, seen);
        rates.iter().map(|rate| fit(&training, *rate, progress)).collect::<Option<Vec<_>>>()
    });
    let by_fold: Vec<_> = by_fold.into_iter().collect::<Option<_>>()?;
    let held_out = |rate: usize, run: usize| scored_runs[run].score(&by_fold[folds[run]][rate]);
    let all_held_out = |rate: usize| (0..scored_runs.len()).map(|run| held_out(rate, run)).collect();
    let (mut sources, current) = (BTreeMap::<_, Comparison>::new(), space.current_choice());
    for (run, scored) in scored_runs.iter().enumerate() {
        let source = sources.entry(scored.label.source.clone()).or_default();
        source.current.add(scored.score(&current));
        source.held_out.add(held_out(0, run));
    }
    let alone = |rung| tally(scored_runs, &Choice { has_current_detectors: false, rungs: vec![Some(rung)] });
    let training = TrainingSet::new(space, scored_runs.iter());
    let calibrated = training.calibrate(rate);
    let chosen = training.choose(calibrated.as_ref().map(|(choice, _)| choice), rate);
    let calibration = Calibration {
        allowance: allowance(rate, scored_runs.iter().filter(|scored| is_solved(scored)).count()),
        calibrated: calibrated.is_some(),
        guaranteed: calibrated.is_some_and(|(choice, is_bounded)| is_bounded && choice == chosen),
        solved_stopped: training.stopped(&chosen),
        lacking: training.lacking.clone(),
        folds: FOLDS,
        held_out: all_held_out(0),
        unseen_source: match sources.len() > 1 {
            true => Some(unseen_source(space, scored_runs, &sources, rate, progress)?),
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
fn folds(scored_runs: &[ScoredRun]) -> Vec<usize> {
    /// Where nearly all runs claim one task, holding it out would leave nothing to learn from.
    const FEWEST_TASKS: usize = 5;
    let mut tasks: Vec<_> = scored_runs.iter().map(|scored| scored.label.task).collect();
    tasks.sort_unstable();
    tasks.dedup();
    let fold = |scored: &ScoredRun| match tasks.binary_search(&scored.label.task) {
        Ok(rank) if tasks.len() >= FEWEST_TASKS => rank % FOLDS,
        _ => (scored.label.key() % FOLDS as u64) as usize,
    };
    scored_runs.iter().map(fold).collect()
}

fn unseen_source(
    space: &SearchSpace,
    scored_runs: &[ScoredRun],
    sources: &BTreeMap<String, Comparison>,
    rate: f64,
    progress: &Progress,
) -> Option<Tally> {
    let mut largest: Vec<_> = sources.iter().collect();
    sort::by_key(&mut largest, |(_, source)| std::cmp::Reverse(source.current.runs));
    let scores = cores::map(largest.len().min(MOST_SOURCES), |place| {
        progress.check_cancelled()?;
        let (unseen, seen): (Vec<&ScoredRun>, Vec<_>) =
            scored_runs.iter().partition(|scored| scored.label.source == *largest[place].0);
        let choice = fit(&TrainingSet::new(space, seen.into_iter()), rate, progress)?;
        Some(unseen.iter().map(|scored| scored.score(&choice)).collect::<Vec<_>>())
    });
    Some(scores.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}
