//! A step as guards see it.

use crate::base::hash;
use crate::text::Text;

/// The tool of a reply that asks for no call. What the model is told next is its result.
pub const RESPOND: &str = "respond";

/// A tool and its arguments.
pub struct Call<'a> {
    pub tool: &'a str,
    pub tool_hash: u64,
    pub args: Text<'a>,
    /// The hash of the tool and the arguments together.
    pub hash: u64,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(tool: &'a str, args: Text<'a>) -> Self {
        let tool_hash = hash::bytes(tool.as_bytes());
        Self { tool, tool_hash, hash: Self::hash_of(tool_hash, args.hash()), args }
    }

    /// Both are well mixed already. The rotation keeps a tool and its argument from trading places.
    #[inline(always)]
    pub fn hash_of(tool_hash: u64, args_hash: u64) -> u64 {
        tool_hash.rotate_left(29).wrapping_add(args_hash)
    }
}

/// A call that has been made.
pub struct Step<'a> {
    pub call: Call<'a>,
    /// `None` is unknown, and never a repeat.
    pub result: Option<Text<'a>>,
    pub error: bool,
    /// The agent's own measure of how far it has come.
    pub progress: Option<f64>,
}

/// Something that guards should know, but that is not a step.
#[derive(Clone, Copy, Debug)]
pub enum Observation<'a> {
    /// A tool failed or is being retried, and no step reports it.
    FailedAttempt { tool: &'a str },
    /// A tool succeeded, and no step reports it.
    Success { tool: &'a str },
    /// The `progress_score` of the latest step, which was recorded without one.
    Score(f64),
}

impl<'a> Observation<'a> {
    /// The tool that this is about, if any, and whether it failed.
    pub fn outcome(&self) -> Option<(&'a str, bool)> {
        match *self {
            Observation::FailedAttempt { tool } => Some((tool, true)),
            Observation::Success { tool } => Some((tool, false)),
            Observation::Score(_) => None,
        }
    }
}

/// Where a step falls in its run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Counted from 1.
    pub step: u64,
    /// Steps of one turn were asked for together, before the model saw any of their results. Only equality
    /// means anything.
    pub turn: u64,
    /// Since the run began.
    pub elapsed_ns: u64,
    /// Nobody will hear the verdict, so a guard need not put it into words.
    pub unheard: bool,
    /// No guard of the run is enforced, so the same is true of any nudge.
    pub observed: bool,
}
