//! `LoopDetectionGuard`: nearly the same action, with nearly the same observation.

use serde_json::Value;

use super::saved;
use super::settings::{self, Checked, decimal, span, window_for};
use super::window::Window;
use super::{Guard, Purpose, Template, Traits};
use crate::base::verdict::{Cause, Evidence, Stop, Verdict, cited, quoted};
use crate::guards::step::{Moment, Step};
use crate::text::{SIMILAR_STEPS, Sketch};

pub const SIMILARITY: f64 = decimal(SIMILAR_STEPS);

declare_guard! {
    /// Stops a request and its result that recur, nearly alike, `min_repeats` times within `window` steps.
    LoopDetectionGuard(
        window: i64 = 5,
        min_repeats: i64 = 2,
        *,
        similarity: f64 = SIMILARITY,
    ) -> NearSettings;
    Traits { counts_results: true, ..Traits::of(Purpose::Loops) }
}

#[derive(Clone, Copy, Debug)]
pub struct NearSettings {
    pub window: usize,
    pub min_repeats: usize,
    pub similarity: f32,
}

impl NearSettings {
    pub fn checked(window: i64, min_repeats: i64, similarity: f64) -> Checked<Self> {
        let min_repeats = span("min_repeats", min_repeats, 2)?;
        let window = window_for(window, "min_repeats", min_repeats)?;
        Ok(Self { window, min_repeats, similarity: settings::similarity(similarity)? })
    }
}

impl Template for NearSettings {
    fn start(&self) -> Box<dyn Guard> {
        Box::new(Near::new(*self))
    }
}

struct Seen {
    step: u64,
    tool_hash: u64,
    args: Sketch,
    result: Sketch,
}

struct Near {
    settings: NearSettings,
    /// The window, less the place of the step being judged.
    steps: Window<Seen>,
}

impl Near {
    fn new(settings: NearSettings) -> Self {
        Self { settings, steps: Window::new(settings.window - 1) }
    }

    /// The earlier steps that `now` repeats, oldest first.
    fn repeats(&self, now: &Seen) -> impl Iterator<Item = Evidence> {
        let alike = |a: &Sketch, b: &Sketch| Some(a.similarity(b)).filter(|s| *s >= self.settings.similarity);
        self.steps.iter().rev().filter(|seen| seen.tool_hash == now.tool_hash).filter_map(move |seen| {
            let similarity = alike(&seen.result, &now.result)?.min(alike(&seen.args, &now.args)?);
            Some(Evidence { step: seen.step, similarity })
        })
    }

    #[cold]
    fn stop(&self, now: &Seen, tool: &str) -> Box<Stop> {
        let NearSettings { window, min_repeats, .. } = self.settings;
        let evidence: Vec<_> =
            self.repeats(now).chain([Evidence { step: now.step, similarity: 1.0 }]).collect();
        Box::new(Stop {
            cause: Cause::Loop,
            guard: "LoopDetectionGuard",
            code: "repeated_step",
            limit: min_repeats as f64,
            observed: evidence.len() as f64,
            message: format!(
                "Loop: {} repeated a request and its result {} times within {window} steps ({}). \
                 Set by LoopDetectionGuard(min_repeats={min_repeats}).",
                quoted(tool),
                evidence.len(),
                cited(&evidence)
            ),
            evidence,
        })
    }
}

impl Guard for Near {
    fn record(&mut self, Step { call, result, .. }: &Step<'_>, at: &Moment) -> Verdict {
        let Some(result) = result else { return Verdict::Pass };
        let now = Seen {
            step: at.step,
            tool_hash: call.tool_hash,
            args: call.args.sketch(),
            result: result.sketch(),
        };
        let looping = self.repeats(&now).count() + 1 >= self.settings.min_repeats;
        let stop = looping.then(|| self.stop(&now, call.tool));
        self.steps.push(now);
        stop.into()
    }

    fn forget(&mut self) {
        self.steps.clear();
    }

    fn save(&self) -> Option<Value> {
        saved::write(self.steps.save(|seen| (seen.step, seen.tool_hash, seen.args, seen.result)))
    }

    fn load(&mut self, saved: &Value) -> Option<()> {
        let seen = |(step, tool_hash, args, result)| Seen { step, tool_hash, args, result };
        saved::read(saved).map(|steps| self.steps.load(steps, seen))
    }
}
