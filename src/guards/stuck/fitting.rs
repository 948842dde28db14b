//! Shows the script that fits the weights what the guard sees, and tries other weights for it.

use super::compare::Comparer;
use super::features::{Features, NEW_TURN};
use super::judge::{Action, Judge};
use super::score::{Weight, Weights};
use super::signals::{Signal, WanderingSignal};
use crate::base::cpu::Cpu;
use crate::guards::step::{Moment, Step};

/// Those of the loop score, and then those of the wandering score.
pub const SIGNALS: [&[&str]; 2] = [Signal::NAMES, WanderingSignal::NAMES];

/// A run, reduced to the features and the time of each step.
#[derive(Default)]
pub struct DescribedRun(Vec<(Features, u64)>);

#[derive(Default)]
pub struct Describer {
    comparer: Comparer,
    pub run: DescribedRun,
}

impl Describer {
    pub fn add(&mut self, step: &Step<'_>, turn: u64, elapsed_ns: u64) {
        let at = Moment { step: self.run.0.len() as u64 + 1, turn, elapsed_ns, ..Moment::default() };
        self.run.0.push((self.comparer.describe(Cpu::Portable, step, &at), elapsed_ns));
    }
}

impl DescribedRun {
    pub fn features(&self) -> Vec<Vec<&'static str>> {
        self.0.iter().map(|(features, _)| features.names()).collect()
    }

    /// For each step, whether it begins a turn, and the places of its two signals in [`SIGNALS`] if it is scored.
    pub fn signals(&self) -> Vec<(bool, Option<(usize, usize)>)> {
        let places = |features| (Signal::of(features) as usize, WanderingSignal::of(features) as usize);
        self.0
            .iter()
            .map(|&(features, _)| (features.any(NEW_TURN), Judge::scores(features).then(|| places(features))))
            .collect()
    }

    /// The steps of the first nudge and of the stop, given `(add, keep)` for each of [`SIGNALS`] in turn. `None`
    /// if there are too many or too few of those.
    pub fn verdicts(&self, weights: &[(f64, f64)], limit: f64) -> Option<(Option<usize>, Option<usize>)> {
        let weights: Vec<_> = weights.iter().map(|&(add, keep)| Weight { add, keep }).collect();
        let (looping, wandering) = weights.split_at_checked(Signal::NAMES.len())?;
        let (weights, mut judge) = (
            Weights { looping: looping.try_into().ok()?, wandering: wandering.try_into().ok()? },
            Judge::default(),
        );
        let mut nudged_at = None;
        for (step, &(features, elapsed_ns)) in (1..).zip(&self.0) {
            match judge.weigh(features, elapsed_ns, &weights, limit).map(|finding| finding.action) {
                Some(Action::Stop) => return Some((nudged_at, Some(step))),
                Some(Action::Nudge) => nudged_at = nudged_at.or(Some(step)),
                _ => {}
            }
        }
        Some((nudged_at, None))
    }
}
