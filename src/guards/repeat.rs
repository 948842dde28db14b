//! `LoopGuard`: the same call, or the same cycle of calls, several times in a row.

use serde_json::Value;

use super::saved;
use super::settings::{Checked, span, window_for};
use super::window::Window;
use super::{Guard, Purpose, Template, Traits};
use crate::base::hash;
use crate::base::verdict::{Cause, Evidence, Stop, Verdict, cited, quoted};
use crate::guards::step::{Call, Moment, RESPOND, Step};
use crate::text::Text;

declare_guard! {
    /// Stops the same call, or a cycle of calls that fits `window`, made `max_repeats` times in a row.
    LoopGuard(
        max_repeats: i64 = 3,
        window: i64 = 6,
    ) -> RepeatSettings;
    Traits::of(Purpose::Loops)
}

#[derive(Clone, Copy, Debug)]
pub struct RepeatSettings {
    pub max_repeats: usize,
    /// All the rounds of a cycle must fit in this many calls.
    pub window: usize,
}

impl RepeatSettings {
    pub fn checked(max_repeats: i64, window: i64) -> Checked<Self> {
        let max_repeats = span("max_repeats", max_repeats, 2)?;
        Ok(Self { max_repeats, window: window_for(window, "max_repeats", max_repeats)? })
    }
}

impl Template for RepeatSettings {
    fn start(&self) -> Box<dyn Guard> {
        Box::new(Repeat::new(*self))
    }
}

struct Repeat {
    settings: RepeatSettings,
    /// The hash and the step number of each call.
    calls: Window<(u64, u64)>,
    /// At `period - 1`: how many calls in a row have equalled the one `period` calls before them.
    streaks: Vec<usize>,
}

impl Repeat {
    #[inline]
    fn judge(&self, call: &Call<'_>, made: u64, at: Moment) -> Option<Box<Stop>> {
        (1..).zip(self.streaks.iter().zip(self.calls.iter())).find_map(|(period, (streak, (hash, _)))| {
            (*hash == made && streak + 1 >= period * (self.settings.max_repeats - 1))
                .then(|| self.stop(call, at, period, streak + 1))
        })
    }

    fn new(settings: RepeatSettings) -> Self {
        let streaks = vec![0; settings.window / settings.max_repeats];
        Self { settings, calls: Window::new(settings.window), streaks }
    }

    #[cold]
    fn stop(&self, call: &Call<'_>, at: Moment, period: usize, streak: usize) -> Box<Stop> {
        let max_repeats = self.settings.max_repeats;
        let earlier = self.calls.iter().take(period * max_repeats - 1).rev().map(|&(_, step)| step);
        let evidence: Vec<_> =
            earlier.chain([at.step]).map(|step| Evidence { step, similarity: 1.0 }).collect();
        let (rounds, tool) = (streak / period + 1, quoted(call.tool));
        let (code, what) = match period {
            1 => ("repeated_call", format!("{tool} was called with the same arguments")),
            _ => ("repeated_cycle", format!("a cycle of {period} calls ending in {tool} was made")),
        };
        Box::new(Stop {
            cause: Cause::Loop,
            guard: "LoopGuard",
            code,
            limit: max_repeats as f64,
            observed: rounds as f64,
            message: format!(
                "Loop: {what} {rounds} times in a row ({}). Set by LoopGuard(max_repeats={max_repeats}).",
                cited(&evidence)
            ),
            evidence,
        })
    }
}

impl Guard for Repeat {
    #[inline]
    fn peek(&self, call: &Call<'_>, at: Moment) -> Option<Box<Stop>> {
        self.judge(call, call.hash, at)
    }

    fn record(&mut self, step: &Step<'_>, at: &Moment) -> Verdict {
        // One reply to different messages is no loop.
        let made = match step.call.tool {
            RESPOND => hash::pair(step.call.hash, step.result.as_ref().map_or(at.step, Text::hash)),
            _ => step.call.hash,
        };
        let stop = self.judge(&step.call, made, *at);
        for (streak, (hash, _)) in self.streaks.iter_mut().zip(self.calls.iter()) {
            *streak = if *hash == made { *streak + 1 } else { 0 };
        }
        self.calls.push((made, at.step));
        stop.into()
    }

    fn forget(&mut self) {
        self.calls.clear();
        self.streaks.fill(0);
    }

    fn save(&self) -> Option<Value> {
        saved::write((self.calls.save(|call| *call), &self.streaks))
    }

    fn load(&mut self, saved: &Value) -> Option<()> {
        let (calls, streaks): (_, Vec<usize>) = saved::read(saved)?;
        self.calls.load(calls, |call| call);
        self.streaks.iter_mut().zip(streaks).for_each(|(streak, saved)| *streak = saved.min(usize::MAX / 2));
        Some(())
    }
}
