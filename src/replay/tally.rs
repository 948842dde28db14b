//! How well guards did on a set of runs.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::work::{RunTotals, Work};
use crate::recordings::Outcome;

/// A short run gives a guard little chance to be wrong, so runs of this many steps are counted apart too.
const LONG_RUN: u64 = 10;

/// One run, and what a stop did to it.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub outcome: Option<Outcome>,
    pub extent: RunTotals,
    /// What came after the stop, if there was one before the run's end.
    pub cut: Option<Work>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub runs: u64,
    pub all: Work,
    pub stopped: u64,
    pub after_stops: Work,
    pub solved: u64,
    pub false_stops: u64,
    pub long_solved: u64,
    pub long_false_stops: u64,
    pub unsolved: u64,
    pub of_unsolved: Work,
    pub saved: Work,
    pub exhausted: u64,
    pub caught: u64,
    pub without_times: u64,
    pub without_tokens: u64,
    pub without_cost: u64,
}

impl Tally {
    pub fn add(&mut self, Score { outcome, extent, cut }: Score) {
        let (stopped, after, steps) = (u64::from(cut.is_some()), cut.unwrap_or_default(), extent.work.steps);
        self.runs += 1;
        self.all.add(extent.work);
        self.stopped += stopped;
        self.after_stops.add(after);
        self.without_times += u64::from(!extent.has_times());
        self.without_tokens += u64::from(!extent.has_tokens());
        self.without_cost += u64::from(!extent.has_cost());
        match outcome {
            None => {}
            Some(Outcome::Success) => {
                self.solved += 1;
                self.false_stops += stopped;
                self.long_solved += u64::from(steps >= LONG_RUN);
                self.long_false_stops += stopped * u64::from(steps >= LONG_RUN);
            }
            Some(unsolved) => {
                self.unsolved += 1;
                self.of_unsolved.add(extent.work);
                self.saved.add(after);
                self.exhausted += u64::from(unsolved == Outcome::Exhausted);
                self.caught += stopped * u64::from(unsolved == Outcome::Exhausted);
            }
        }
    }
}

impl FromIterator<Score> for Tally {
    fn from_iter<I: IntoIterator<Item = Score>>(scores: I) -> Self {
        let mut tally = Tally::default();
        scores.into_iter().for_each(|score| tally.add(score));
        tally
    }
}

/// The counts, and the rates that follow from them. A rate of no runs is null.
impl Serialize for Tally {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, count) in [
            ("runs", self.runs),
            ("stopped", self.stopped),
            ("steps_after_stops", self.after_stops.steps),
            ("solved", self.solved),
            ("false_stops", self.false_stops),
            ("long_solved", self.long_solved),
            ("long_false_stops", self.long_false_stops),
            ("unsolved", self.unsolved),
            ("exhausted", self.exhausted),
            ("caught", self.caught),
            ("runs_without_times", self.without_times),
            ("runs_without_tokens", self.without_tokens),
            ("runs_without_cost", self.without_cost),
        ] {
            map.serialize_entry(name, &count)?;
        }
        for (prefix, work) in [("", self.all), ("unsolved_", self.of_unsolved), ("saved_", self.saved)] {
            map.serialize_entry(&format!("{prefix}steps"), &work.steps)?;
            map.serialize_entry(&format!("{prefix}tokens"), &work.tokens)?;
            map.serialize_entry(&format!("{prefix}cost_usd"), &work.cost.usd())?;
            map.serialize_entry(&format!("{prefix}estimated_tokens"), &work.estimated_tokens)?;
            map.serialize_entry(&format!("{prefix}estimated_cost_usd"), &work.estimated_cost.usd())?;
        }
        for (name, part, whole) in [
            ("false_stop_rate", self.false_stops, self.solved),
            ("long_false_stop_rate", self.long_false_stops, self.long_solved),
            ("saved_rate", self.saved.steps, self.of_unsolved.steps),
            ("caught_rate", self.caught, self.exhausted),
        ] {
            map.serialize_entry(name, &(whole > 0).then(|| part as f64 / whole as f64))?;
        }
        map.end()
    }
}
