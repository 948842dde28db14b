//! Proposes limits from the longest runs, for recordings in which no run is known to be solved.

use super::ladders::{Choice, Measure, Rungs, SearchSpace};
use super::scoring::ScoredRun;

/// A limit is this much above the runs that it is to spare.
const MARGIN: f64 = 1.25;
/// The same, where the runs are too few to show so rare a length.
const WIDE_MARGIN: f64 = 2.0;

/// The current settings, with limits that at most `rate` of the runs would reach. None is loosened.
pub fn propose(space: &SearchSpace, scored_runs: &[ScoredRun], rate: f64) -> Choice {
    let is_known = |measure: Measure| scored_runs.iter().all(|scored| measure.is_known(&scored.extent));
    // A cost limit makes a token limit redundant.
    let is_wanted =
        |measure: &Measure| is_known(*measure) && (*measure != Measure::Tokens || !is_known(Measure::Cost));
    let wanted = space.ladders.iter().filter_map(|ladder| ladder.measure()).filter(is_wanted).count();
    let longer = (rate * scored_runs.len() as f64) as usize;
    let margin = if longer == 0 { WIDE_MARGIN } else { MARGIN };
    let mut choice = space.current_choice();
    for (ladder, chosen) in space.ladders.iter().zip(&mut choice.rungs) {
        let Rungs::Limits(measure, limits) = &ladder.rungs else { continue };
        let mut lengths: Vec<_> = scored_runs.iter().map(|scored| measure.of(&scored.extent)).collect();
        lengths.sort_unstable();
        let spared = lengths
            .iter()
            .nth_back(longer / wanted.max(1))
            .filter(|length| is_wanted(measure) && **length > 0);
        let rung_above =
            |length: &u64| limits.iter().rposition(|limit| *limit as f64 >= *length as f64 * margin);
        *chosen = spared.and_then(rung_above).max(*chosen);
    }
    choice
}
