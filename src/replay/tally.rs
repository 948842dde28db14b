//! How well guards did on a set of runs.

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::recordings::Outcome;

/// A short run gives a guard little chance to be wrong, so runs of this many steps are counted apart too.
const LONG_RUN: u64 = 10;

/// One run, and what a stop did to it.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub outcome: Option<Outcome>,
    pub steps: u64,
    /// The steps that came after the stop, if there was one before the run's end.
    pub cut: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub runs: u64,
    pub steps: u64,
    pub stopped: u64,
    pub steps_after_stops: u64,
    pub solved: u64,
    pub false_stops: u64,
    pub long_solved: u64,
    pub long_false_stops: u64,
    pub unsolved: u64,
    pub unsolved_steps: u64,
    pub saved_steps: u64,
    pub exhausted: u64,
    pub caught: u64,
}

impl Tally {
    pub fn add(&mut self, Score { outcome, steps, cut }: Score) {
        let (stopped, after) = (u64::from(cut.is_some()), cut.unwrap_or(0));
        self.runs += 1;
        self.steps += steps;
        self.stopped += stopped;
        self.steps_after_stops += after;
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
                self.unsolved_steps += steps;
                self.saved_steps += after;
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
            ("steps", self.steps),
            ("stopped", self.stopped),
            ("steps_after_stops", self.steps_after_stops),
            ("solved", self.solved),
            ("false_stops", self.false_stops),
            ("long_solved", self.long_solved),
            ("long_false_stops", self.long_false_stops),
            ("unsolved", self.unsolved),
            ("unsolved_steps", self.unsolved_steps),
            ("saved_steps", self.saved_steps),
            ("exhausted", self.exhausted),
            ("caught", self.caught),
        ] {
            map.serialize_entry(name, &count)?;
        }
        for (name, part, whole) in [
            ("false_stop_rate", self.false_stops, self.solved),
            ("long_false_stop_rate", self.long_false_stops, self.long_solved),
            ("saved_rate", self.saved_steps, self.unsolved_steps),
            ("caught_rate", self.caught, self.exhausted),
        ] {
            map.serialize_entry(name, &(whole > 0).then(|| part as f64 / whole as f64))?;
        }
        map.end()
    }
}
