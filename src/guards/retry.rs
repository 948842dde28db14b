//! `RetryGuard`: one tool failing again and again.

use arrayvec::ArrayVec;
use serde_json::Value;

use super::saved::{self, LARGEST_COUNT, SavedEvidence, load_evidence, save_evidence};
use super::settings::{Checked, at_least};
use super::{Guard, Purpose, Template, Traits};
use crate::base::hash;
use crate::base::verdict::{Cause, Evidence, Stop, Verdict, quoted, steps_of};
use crate::guards::step::{Moment, Observation, Step};
use crate::text::Sketch;

/// Room for this many failing tools is made at the start.
const USUAL_TOOLS: usize = 8;
/// Past this many, the tool that failed longest ago is forgotten.
const MOST_TOOLS: usize = 256;
const STEPS_CITED: usize = 8;

declare_guard! {
    /// Stops when one tool has failed `max_retries + 1` times with no success between.
    RetryGuard(
        max_retries: i64 = 3,
    ) -> RetrySettings;
    Traits { counts_results: true, ..Traits::of(Purpose::Failures) }
}

#[derive(Clone, Copy, Debug)]
pub struct RetrySettings {
    pub max_retries: u64,
}

impl RetrySettings {
    pub fn checked(max_retries: i64) -> Checked<Self> {
        Ok(Self { max_retries: at_least("max_retries", max_retries, 0)? })
    }
}

impl Template for RetrySettings {
    fn start(&self) -> Box<dyn Guard> {
        Box::new(Retry::new(self.max_retries))
    }
}

struct Failing {
    tool_hash: u64,
    failures: u64,
    args: Sketch,
    /// The latest steps that failed, each with how like the one before it its arguments were.
    evidence: ArrayVec<Evidence, STEPS_CITED>,
}

type SavedFailing = (u64, u64, Sketch, Vec<SavedEvidence>);

struct Retry {
    max_retries: u64,
    /// The tool that failed longest ago comes first.
    failing: Vec<Failing>,
}

impl Retry {
    fn new(max_retries: u64) -> Self {
        Self { max_retries, failing: Vec::with_capacity(USUAL_TOOLS) }
    }

    #[inline(always)]
    fn place_of(&self, tool_hash: u64) -> Option<usize> {
        self.failing.iter().position(|tool| tool.tool_hash == tool_hash)
    }

    #[inline(always)]
    fn succeeded(&mut self, tool_hash: u64) -> Verdict {
        if let Some(place) = self.place_of(tool_hash) {
            self.failing.remove(place);
        }
        Verdict::Pass
    }

    /// Counts a failure. One that was a step comes with its number and its arguments.
    #[inline(always)]
    fn failed(&mut self, name: &str, tool_hash: u64, step: Option<(u64, &Sketch)>) -> Verdict {
        if let Some(place) = self.place_of(tool_hash) {
            self.failing[place..].rotate_left(1);
        } else {
            if self.failing.len() == MOST_TOOLS {
                self.failing.remove(0);
            }
            self.failing.push(Failing {
                tool_hash,
                failures: 0,
                args: Sketch::default(),
                evidence: ArrayVec::new(),
            });
        }
        let last = self.failing.len() - 1;
        let tool = &mut self.failing[last];
        tool.failures += 1;
        if let Some((step, args)) = step {
            let similarity = if tool.evidence.is_empty() { 1.0 } else { tool.args.similarity(args) };
            if tool.evidence.is_full() {
                tool.evidence.remove(0);
            }
            tool.evidence.push(Evidence { step, similarity });
            tool.args = *args;
        }
        (tool.failures > self.max_retries).then(|| self.stop(name, &self.failing[last])).into()
    }

    #[cold]
    fn stop(&self, tool: &str, Failing { failures, evidence, .. }: &Failing) -> Box<Stop> {
        // Attempts that were not steps have no number to cite.
        let steps = if evidence.is_empty() { String::new() } else { format!(" ({})", steps_of(evidence)) };
        Box::new(Stop {
            cause: Cause::RetryLimit,
            guard: "RetryGuard",
            code: "max_retries",
            limit: self.max_retries as f64,
            observed: *failures as f64,
            message: format!(
                "Retry limit: {} was tried {failures} times without success{steps}. \
                 Set by RetryGuard(max_retries={}).",
                quoted(tool),
                self.max_retries
            ),
            evidence: evidence.to_vec(),
        })
    }
}

impl Guard for Retry {
    fn record(&mut self, Step { call, error, .. }: &Step<'_>, at: &Moment) -> Verdict {
        match error {
            true => self.failed(call.tool, call.tool_hash, Some((at.step, &call.args.sketch()))),
            false => self.succeeded(call.tool_hash),
        }
    }

    fn observe(&mut self, observation: &Observation<'_>, _at: Moment) -> Verdict {
        let Some((name, failed)) = observation.outcome() else { return Verdict::Pass };
        let tool_hash = hash::bytes(name.as_bytes());
        if failed { self.failed(name, tool_hash, None) } else { self.succeeded(tool_hash) }
    }

    fn forget(&mut self) {
        self.failing.clear();
    }

    fn save(&self) -> Option<Value> {
        let save = |tool: &Failing| {
            (tool.tool_hash, tool.failures, tool.args, tool.evidence.iter().map(save_evidence).collect())
        };
        saved::write(self.failing.iter().map(save).collect::<Vec<SavedFailing>>())
    }

    fn load(&mut self, saved: &Value) -> Option<()> {
        let tools: Vec<SavedFailing> = saved::read(saved)?;
        self.failing.extend(tools.into_iter().take(MOST_TOOLS).map(
            |(tool_hash, failures, args, evidence)| {
                let evidence = evidence.into_iter().take(STEPS_CITED).map(load_evidence).collect();
                Failing { tool_hash, failures: failures.min(LARGEST_COUNT), args, evidence }
            },
        ));
        Some(())
    }
}
