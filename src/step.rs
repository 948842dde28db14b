//! A step as guards see it.

use crate::hash;
use crate::text::Text;

/// A tool and its arguments.
pub struct Call<'a> {
    pub tool: &'a str,
    pub tool_hash: u64,
    pub args: Text<'a>,
    /// The fingerprint of the tool and the arguments together.
    pub hash: u64,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(tool: &'a str, args: Text<'a>) -> Self {
        let tool_hash = hash::bytes(tool.as_bytes());
        Self { tool, tool_hash, hash: hash::pair(tool_hash, args.hash()), args }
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

/// Where a step falls in its run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Counted from 1.
    pub step: u64,
    /// Since the run began.
    pub elapsed_ns: u64,
    /// Nobody will hear the verdict, so a guard need not put it into words.
    pub unheard: bool,
}
