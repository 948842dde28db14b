//! How long runs last, by outcome, in memory that does not grow with their number.

use std::collections::BTreeMap;

use serde::Serialize;

use super::ladders::Measure;
use super::work::RunTotals;
use crate::recordings::Outcome;

/// A length keeps this many binary digits, so it is exact up to 256, and within 1% above that.
const DIGITS: u32 = 8;

/// For each outcome, the number of runs of each length.
type Counts = BTreeMap<&'static str, BTreeMap<u64, u64>>;

/// In the units of [`Measure`]. A run is counted only in what it recorded.
#[derive(Default, Serialize)]
pub struct Lengths {
    steps: Counts,
    times: Counts,
    tokens: Counts,
    cost: Counts,
}

impl Lengths {
    pub fn add(&mut self, outcome: Option<Outcome>, run: &RunTotals) {
        let group = match outcome {
            Some(Outcome::Success) => "solved",
            Some(_) => "unsolved",
            None => "unlabelled",
        };
        for (measure, counts) in [
            (Measure::Steps, &mut self.steps),
            (Measure::Time, &mut self.times),
            (Measure::Tokens, &mut self.tokens),
            (Measure::Cost, &mut self.cost),
        ] {
            if measure.is_known(run) {
                *counts.entry(group).or_default().entry(rounded(measure.of(run))).or_default() += 1;
            }
        }
    }
}

fn rounded(length: u64) -> u64 {
    let dropped = (u64::BITS - length.leading_zeros()).saturating_sub(DIGITS);
    length >> dropped << dropped
}
