//! The guards that keep state per run.

#[macro_use]
mod class;
pub mod pipeline;
pub mod saved;
pub mod settings;
pub mod step;
pub mod stream;
mod window;

pub mod fuzzy;
pub mod near;
pub mod progress;
pub mod repeat;
pub mod retry;
pub mod steps;
pub mod stuck;
pub mod timeout;

pub use class::{Class, Purpose, Spec, Template, Traits};
use saved::Totals;
use serde_json::Value;

use crate::base::verdict::{Stop, Verdict};
use crate::guards::step::{Call, Moment, Observation, Step};

macro_rules! register {
    ($($file:ident),+) => {
        pub static CLASSES: &[&Class] = &[$(&$file::CLASS),+];

        /// Hands the list to a macro of the bindings.
        #[cfg(feature = "python")]
        macro_rules! every_guard {
            ($receiver:ident) => { $receiver!($($file),+); };
        }
        #[cfg(feature = "python")]
        pub(crate) use every_guard;
    };
}

// Each of these files has a `declare_guard!`.
register!(stuck, repeat, fuzzy, near, progress, retry, steps, timeout);

/// One run's state of one guard. Nothing here allocates for a step that passes.
pub trait Guard: Send {
    /// Tests a limit that holds whatever the next call is.
    fn gate(&self, _at: Moment) -> Option<Box<Stop>> {
        None
    }

    /// The same for a tool's own limit, counting so many calls of that tool which are still running.
    fn gate_beside(&self, _running: u64) -> Option<Box<Stop>> {
        None
    }

    /// Judges a call as if it had been made, and records nothing. The arguments have their text only for a
    /// guard that declares [`Traits::peeks_at_text`].
    fn peek(&self, _call: &Call<'_>, at: Moment) -> Option<Box<Stop>> {
        self.gate(at)
    }

    /// Judges a call that is the innermost of so many nested calls of its tool, all for the same task.
    fn judge_delegation(&self, _tool: &str, _levels: u32) -> Verdict {
        Verdict::Pass
    }

    fn record(&mut self, step: &Step<'_>, at: &Moment) -> Verdict;

    /// Hears of a step that a tool's policy keeps it from judging.
    fn note_exempt(&mut self, _step: &Step<'_>) {}

    /// Drops detection history, but no total.
    fn forget(&mut self);

    /// Judges something that is not a step. `at` is the latest step.
    fn observe(&mut self, _observation: &Observation<'_>, _at: Moment) -> Verdict {
        Verdict::Pass
    }

    /// The detection history, or `None` from a guard that keeps none.
    fn save(&self) -> Option<Value>;

    /// Gives a fresh guard the history that one with the same settings saved. The history may be damaged, so
    /// no size or count in it can be trusted. After `None`, the guard is thrown away.
    fn load(&mut self, saved: &Value) -> Option<()>;

    /// Adds what a limit has counted to the totals of its run or its tool.
    fn save_totals(&self, _totals: &mut Totals) {}

    /// Goes on from totals, which a limit with other settings may have counted.
    fn load_totals(&mut self, _totals: &Totals) {}
}
