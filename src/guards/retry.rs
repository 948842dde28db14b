//! `RetryGuard`: one tool failing again and again.

use arrayvec::ArrayVec;

use super::Guard;
use crate::step::{Moment, Step};
use crate::text::Sketch;
use crate::verdict::{Cause, Evidence, Stop, Verdict, quoted, steps_of};

/// Room for this many failing tools is made at the start.
const USUAL_TOOLS: usize = 8;
/// Past this many, the tool that failed longest ago is forgotten.
const MOST_TOOLS: usize = 256;

struct Failing {
    tool_hash: u64,
    failures: u64,
    args: Sketch,
    /// The latest failures, each with how like the one before it its arguments were.
    evidence: ArrayVec<Evidence, 8>,
}

pub struct Retry {
    max_retries: u64,
    /// The tool that failed longest ago comes first.
    failing: Vec<Failing>,
}

impl Retry {
    pub fn new(max_retries: u64) -> Self {
        Self { max_retries, failing: Vec::with_capacity(USUAL_TOOLS) }
    }

    #[cold]
    fn stop(&self, tool: &str, Failing { failures, evidence, .. }: &Failing) -> Box<Stop> {
        Box::new(Stop {
            cause: Cause::RetryLimit,
            guard: "RetryGuard",
            code: "max_retries",
            limit: self.max_retries as f64,
            observed: *failures as f64,
            message: format!(
                "Retry limit: {} was tried {failures} times without success ({}). \
                 Set by RetryGuard(max_retries={}).",
                quoted(tool),
                steps_of(evidence),
                self.max_retries
            ),
            evidence: evidence.to_vec(),
        })
    }
}

impl Guard for Retry {
    fn record(&mut self, Step { call, error, .. }: &Step<'_>, at: Moment) -> Verdict {
        let place = self.failing.iter().position(|tool| tool.tool_hash == call.tool_hash);
        let known = place.map(|place| self.failing.remove(place));
        if !error {
            return Verdict::Pass;
        }
        let args = *call.args.sketch();
        let mut tool = known.unwrap_or(Failing {
            tool_hash: call.tool_hash,
            failures: 0,
            args,
            evidence: ArrayVec::new(),
        });
        if tool.evidence.is_full() {
            tool.evidence.remove(0);
        }
        tool.evidence.push(Evidence { step: at.step, similarity: tool.args.similarity(&args) });
        tool.args = args;
        tool.failures += 1;
        let stop = (tool.failures > self.max_retries).then(|| self.stop(call.tool, &tool));
        if self.failing.len() == MOST_TOOLS {
            self.failing.remove(0);
        }
        self.failing.push(tool);
        stop.into()
    }

    fn forget(&mut self) {
        self.failing.clear();
    }
}
