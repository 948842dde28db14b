//! The guards that keep state per run.

pub mod stream;
pub mod stuck;

use crate::step::{Call, Moment, Step};
use crate::verdict::{Stop, Verdict};

/// One run's state of one guard. Nothing here allocates for a step that passes.
pub trait Guard: Send {
    /// Judges a call as if it had been made, and records nothing.
    fn peek(&self, _call: &Call<'_>, _at: Moment) -> Option<Box<Stop>> {
        None
    }

    fn record(&mut self, step: &Step<'_>, at: Moment) -> Verdict;

    /// Drops detection history, but no total.
    fn forget(&mut self);
}
