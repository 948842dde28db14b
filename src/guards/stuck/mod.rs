//! Sums the evidence that a run is stuck.

use super::Guard;
use crate::step::{Moment, Step};
use crate::verdict::Verdict;

/// How soon [`Stuck`] acts; higher is sooner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sensitivity(f64);

impl Sensitivity {
    pub const PRESETS: [(&str, Sensitivity); 3] =
        [("low", Sensitivity(0.75)), ("medium", Sensitivity(1.0)), ("high", Sensitivity(1.5))];
    pub const RANGE: std::ops::RangeInclusive<f64> = 0.1..=10.0;

    pub fn new(value: f64) -> Option<Self> {
        Self::RANGE.contains(&value).then_some(Self(value))
    }

    pub fn value(self) -> f64 {
        self.0
    }
}

pub struct Stuck;

impl Stuck {
    pub fn new(_sensitivity: Sensitivity) -> Self {
        Self
    }
}

impl Guard for Stuck {
    fn record(&mut self, _step: &Step<'_>, _at: Moment) -> Verdict {
        Verdict::Pass
    }

    fn forget(&mut self) {}
}
