//! `FuzzyLoopGuard`: many similar calls of one tool, or two kinds of call taking turns.

use std::cell::OnceCell;

use serde_json::Value;

use super::saved;
use super::settings::{self, Checked, at_least, decimal, window_for};
use super::window::Window;
use super::{Guard, Purpose, Template, Traits};
use crate::base::verdict::{Cause, Evidence, Stop, Verdict, cited, quoted};
use crate::guards::step::{Call, Moment, Step};
use crate::text::{LazySketch, SIMILAR_CALLS, Sketch};

pub const SIMILARITY: f64 = decimal(SIMILAR_CALLS);

declare_guard! {
    /// Stops `max_tool_repeats` similar calls of one tool within `window`, or two calls that alternate.
    FuzzyLoopGuard(
        max_tool_repeats: i64 = 5,
        max_alternations: i64 = 3,
        window: i64 = 10,
        *,
        similarity: f64 = SIMILARITY,
    ) -> FuzzySettings;
    Traits { peeks_at_text: true, ..Traits::of(Purpose::Loops) }
}

#[derive(Clone, Copy, Debug)]
pub struct FuzzySettings {
    pub max_tool_repeats: usize,
    pub max_alternations: usize,
    pub window: usize,
    pub similarity: f32,
}

impl FuzzySettings {
    pub fn checked(
        max_tool_repeats: i64,
        max_alternations: i64,
        window: i64,
        similarity: f64,
    ) -> Checked<Self> {
        let max_tool_repeats = at_least("max_tool_repeats", max_tool_repeats, 2)? as usize;
        let max_alternations = at_least("max_alternations", max_alternations, 2)? as usize;
        // One rule that cannot fit is a way to switch it off.
        let least = max_tool_repeats.min(max_alternations.saturating_mul(2));
        let window = window_for(window, "max_tool_repeats or twice max_alternations", least)?;
        let (max_alternations, similarity) =
            (max_alternations.min(window), settings::similarity(similarity)?);
        Ok(Self { max_tool_repeats, max_alternations, window, similarity })
    }
}

impl Template for FuzzySettings {
    fn start(&self) -> Box<dyn Guard> {
        Box::new(Fuzzy::new(*self))
    }
}

struct Seen {
    step: u64,
    tool_hash: u64,
    args: LazySketch,
    /// How like the call before last it was, if it was like that one and unlike the last.
    returned: Option<f32>,
}

struct Fuzzy {
    settings: FuzzySettings,
    /// The window, less the place of the call being judged.
    calls: Window<Seen>,
}

impl Fuzzy {
    fn new(settings: FuzzySettings) -> Self {
        Self { settings, calls: Window::new(settings.window - 1) }
    }

    #[inline(always)]
    fn likeness(&self, seen: &Seen, call: &Call<'_>, sketch: &OnceCell<Sketch>) -> Option<f32> {
        (seen.tool_hash == call.tool_hash)
            .then(|| seen.args.sketch().similarity(sketch.get_or_init(|| call.args.sketch())))
            .filter(|similarity| *similarity >= self.settings.similarity)
    }

    /// The stop that the call brings on, and its [`Seen::returned`]. It leaves the call's sketch in `sketch`, if
    /// it needed one.
    #[inline(always)]
    fn judge(
        &self,
        call: &Call<'_>,
        at: Moment,
        sketch: &OnceCell<Sketch>,
    ) -> (Option<Box<Stop>>, Option<f32>) {
        // Words have a say only if the tool has been called often enough, or in the call before last.
        let is_of_tool = |seen: &Seen| seen.tool_hash == call.tool_hash;
        let calls_of_tool = 1 + self.calls.iter().filter(|seen| is_of_tool(seen)).count();
        let compared = match self.calls.iter().nth(1) {
            _ if calls_of_tool >= self.settings.max_tool_repeats => self.settings.window,
            Some(before_last) if is_of_tool(before_last) => 2,
            _ => return (None, None),
        };
        let (mut similar, mut returned) = (1, None);
        for (age, seen) in self.calls.iter().take(compared).enumerate() {
            if let Some(similarity) = self.likeness(seen, call, sketch) {
                if age == 1 && similar == 1 {
                    returned = Some(similarity);
                }
                similar += 1;
            }
        }
        if similar >= self.settings.max_tool_repeats {
            return (Some(self.repeated(call, at, sketch)), returned);
        }
        let stop = returned.and_then(|similarity| {
            // Two calls open an alternation and this one is its latest; all between must have returned.
            let between = self.calls.iter().take_while(|seen| seen.returned.is_some()).count();
            let length = 2 * self.settings.max_alternations;
            (between + 3 >= length && length <= self.settings.window)
                .then(|| self.alternated(call, at, similarity))
        });
        (stop, returned)
    }

    #[cold]
    fn repeated(&self, call: &Call<'_>, at: Moment, sketch: &OnceCell<Sketch>) -> Box<Stop> {
        let FuzzySettings { max_tool_repeats, window, .. } = self.settings;
        let alike =
            |seen: &Seen| Some(Evidence { step: seen.step, similarity: self.likeness(seen, call, sketch)? });
        let mut evidence: Vec<_> = self.calls.iter().rev().filter_map(alike).collect();
        evidence.push(Evidence { step: at.step, similarity: 1.0 });
        let message = format!(
            "Loop: {} similar calls of {} within {window} ({}). \
             Set by FuzzyLoopGuard(max_tool_repeats={max_tool_repeats}).",
            evidence.len(),
            quoted(call.tool),
            cited(&evidence)
        );
        stop("similar_calls", max_tool_repeats, evidence.len(), message, evidence)
    }

    #[cold]
    fn alternated(&self, call: &Call<'_>, at: Moment, similarity: f32) -> Box<Stop> {
        let rounds = self.settings.max_alternations;
        let earlier = self.calls.iter().take(2 * rounds - 1).rev();
        let mut evidence: Vec<_> = earlier
            .map(|seen| Evidence { step: seen.step, similarity: seen.returned.unwrap_or(1.0) })
            .collect();
        evidence.push(Evidence { step: at.step, similarity });
        let message = format!(
            "Loop: {} and another call alternated {rounds} times ({}). \
             Set by FuzzyLoopGuard(max_alternations={rounds}).",
            quoted(call.tool),
            cited(&evidence)
        );
        stop("alternating_calls", rounds, rounds, message, evidence)
    }
}

fn stop(
    code: &'static str,
    limit: usize,
    seen: usize,
    message: String,
    evidence: Vec<Evidence>,
) -> Box<Stop> {
    let (limit, observed) = (limit as f64, seen as f64);
    Box::new(Stop { cause: Cause::Loop, guard: "FuzzyLoopGuard", code, limit, observed, message, evidence })
}

impl Guard for Fuzzy {
    fn peek(&self, call: &Call<'_>, at: Moment) -> Option<Box<Stop>> {
        self.judge(call, at, &OnceCell::new()).0
    }

    fn record(&mut self, Step { call, .. }: &Step<'_>, at: &Moment) -> Verdict {
        let sketch = OnceCell::new();
        let (stop, returned) = self.judge(call, *at, &sketch);
        let seen = Seen { step: at.step, tool_hash: call.tool_hash, args: LazySketch::default(), returned };
        if let Some(seen) = self.calls.push(seen) {
            seen.args.set(&call.args, sketch.get());
        }
        stop.into()
    }

    fn forget(&mut self) {
        self.calls.clear();
    }

    fn save(&self) -> Option<Value> {
        saved::write(self.calls.save(|seen| (seen.step, seen.tool_hash, *seen.args.sketch(), seen.returned)))
    }

    fn load(&mut self, saved: &Value) -> Option<()> {
        let seen = |(step, tool_hash, args, returned)| Seen {
            step,
            tool_hash,
            args: LazySketch::made(args),
            returned,
        };
        saved::read(saved).map(|calls| self.calls.load(calls, seen))
    }
}
