//! Tightens guards as far as a bound on the expected rate of false stops allows.
//!
//! Each guard is a ladder of settings, from lenient to strict, and the ladders take turns. In its turn a
//! ladder is tightened until it *meets* a solved run, which its next rung would stop. The search ends at the
//! `k`th such run. A new solved run is as likely to be among the first `k` as any of the `n` known ones, so
//! it is stopped with a chance of at most `k / (n + 1)`. This is conformal calibration. It stays valid
//! because the order of the turns depends only on the unsolved runs and on the solved ones that have been
//! met, as in Tukey's statistically equivalent blocks. Nothing here may look at the other solved runs.

use super::choice::TrainingSet;
use super::ladders::Measure;

/// A larger allowance is spent in this many turns, since each choice of a ladder is a pass over the unsolved runs.
const MOST_TURNS: usize = 16;
/// The share of steps that a turn of the step limit is expected to save beyond what the runs show. Much of its worth
/// is in rare, very long runs, which a sample often lacks.
const UNSEEN_GAIN: f64 = 0.02;

/// The `k` that a rate allows with so many solved runs. At zero, no setting can be vouched for.
pub fn allowance(rate: f64, solved: usize) -> usize {
    (rate * (solved + 1) as f64 + 1e-9) as usize
}

pub struct ConformalSearch<'a> {
    training: &'a TrainingSet<'a>,
    allowance: usize,
    pub rungs: Vec<Option<usize>>,
    /// For each ladder, how many of the solved runs that it stops have been looked at.
    passed: Vec<usize>,
    met: Vec<usize>,
    is_met: Vec<bool>,
}

impl<'a> ConformalSearch<'a> {
    /// `None` if the fixed guards, which every choice includes, already use up the allowance.
    pub fn new(training: &'a TrainingSet<'a>, allowance: usize) -> Option<Self> {
        let is_met: Vec<_> = training.solved.iter().map(|scored| scored.is_stopped_by_fixed()).collect();
        let met: Vec<_> = (0..is_met.len()).filter(|run| is_met[*run]).collect();
        let ladders = training.space.ladders.len();
        let (rungs, passed) = (vec![None; ladders], vec![0; ladders]);
        (met.len() < allowance).then_some(Self { training, allowance, rungs, passed, met, is_met })
    }

    /// The turns that do not depend on what the runs would save: the detector rises to its default, the config's
    /// own limits come down to where they were, and the step limit falls to the longest solved run.
    pub fn take_first_turns(&mut self) {
        let ladders = || self.training.space.ladders.iter().enumerate();
        let defaults: Vec<_> =
            ladders().filter_map(|(number, ladder)| Some((number, ladder.default?))).collect();
        let own: Vec<_> = ladders().filter_map(|(number, ladder)| Some((number, ladder.current?))).collect();
        let steps = ladders().find(|(_, ladder)| ladder.measure() == Some(Measure::Steps));
        let steps = steps.and_then(|(number, ladder)| Some((number, ladder.height().checked_sub(1)?)));
        defaults.into_iter().for_each(|(ladder, top)| self.take_turn(ladder, top, 1));
        while self.met.len() < self.allowance
            && own.iter().any(|(ladder, top)| self.rungs[*ladder] < Some(*top))
        {
            own.iter().for_each(|(ladder, top)| self.take_turn(*ladder, *top, 1));
        }
        steps.into_iter().for_each(|(ladder, top)| self.take_turn(ladder, top, 1));
    }

    /// Gives each further turn to the ladder with the largest expected gain.
    pub fn take_other_turns(&mut self) {
        let (training, runs_a_turn) = (self.training, self.allowance.div_ceil(MOST_TURNS));
        let ladders = || (0..training.space.ladders.len()).filter(|ladder| training.lacking[*ladder] == 0);
        let mut weights: Vec<_> = training.space.ladders.iter().map(|ladder| ladder.weight).collect();
        while self.met.len() < self.allowance {
            let saved = training.saved_in_each(&self.rungs);
            let expected_gain = |ladder: usize| {
                let seen = training.gain(&saved, ladder, self.likely_reach(ladder)) as f64;
                let settings = &training.space.ladders[ladder];
                let can_fall = self.rungs[ladder] < settings.height().checked_sub(1);
                let has_unseen = settings.measure() == Some(Measure::Steps) && can_fall;
                let unseen = if has_unseen { UNSEEN_GAIN * training.unsolved_steps as f64 } else { 0.0 };
                ((seen + unseen) * weights[ladder], ladder)
            };
            let best = ladders().rev().map(expected_gain).max_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, ladder)) = best.filter(|(gain, _)| *gain > 0.0) else { return };
            let (before, settings) = (self.rungs[ladder], &training.space.ladders[ladder]);
            self.take_turn(ladder, settings.height() - 1, runs_a_turn);
            // Many solved runs may block one rung, so a ladder that has not moved gets less weight.
            weights[ladder] =
                if self.rungs[ladder] == before { weights[ladder] / 2.0 } else { settings.weight };
        }
    }

    /// A guess at where a ladder's next turn would end: a stride further, or just short of the runs that have been
    /// met. Those are long runs, which are likely to be the first in the way of any guard.
    fn likely_reach(&self, ladder: usize) -> usize {
        let settings = &self.training.space.ladders[ladder];
        let in_the_way =
            self.met.iter().filter_map(|run| self.training.solved[*run].first_rung(ladder)).min();
        let short_of_them = in_the_way.unwrap_or(usize::MAX).saturating_sub(1);
        let further = self.rungs[ladder].map_or(0, |rung| settings.stride_from(rung));
        further.max(short_of_them).min(settings.height() - 1)
    }

    fn take_turn(&mut self, ladder: usize, top: usize, runs: usize) {
        let end = (self.met.len() + runs).min(self.allowance);
        while self.met.len() < end && self.rungs[ladder] < Some(top) {
            let next = self.rungs[ladder].map_or(0, |rung| rung + 1);
            if !self.meet(ladder, next) {
                self.rungs[ladder] = Some(next);
            }
        }
    }

    /// Meets one more of the solved runs that a rung stops. False if there is none.
    fn meet(&mut self, ladder: usize, rung: usize) -> bool {
        let false_stops = &self.training.false_stops[ladder];
        while let Some(&(_, run)) = false_stops.get(self.passed[ladder]).filter(|(first, _)| *first <= rung) {
            self.passed[ladder] += 1;
            if !std::mem::replace(&mut self.is_met[run], true) {
                self.met.push(run);
                return true;
            }
        }
        false
    }
}
