//! `StuckGuard`: a running sum of the evidence that a run is stuck, which progress wears down.
//!
//! `compare` finds the `features` of a step, `signals` sorts it by them, and `judge` adds the signals'
//! `weights` to a `score`. Only the weights are fitted.

mod compare;
mod delegation;
mod features;
pub mod fitting;
mod history;
mod judge;
mod kind;
mod masking;
mod messages;
mod outcome;
mod score;
mod signals;
mod texts;
mod waiting;
#[allow(clippy::approx_constant, reason = "a fitted weight may be any number")]
mod weights;

use serde_json::Value;

use super::saved;
use super::settings::{Checked, Level, LevelValue, impossible};
use super::{Guard, Purpose, Template, Traits};
use crate::base::cpu::tuned;
use crate::base::verdict::Verdict;
use crate::guards::step::{Moment, Step};
use compare::Comparer;
use features::Features;
use judge::{Action, Finding, Judge};
use messages::Explanation;
use weights::WEIGHTS;

declare_guard! {
    /// Sums the evidence that a run is stuck. It nudges first, and stops if that does not help.
    StuckGuard(
        sensitivity: Level = MEDIUM,
    ) -> Sensitivity, shown as "(sensitivity='medium')";
    Traits { reads_clock: true, ..Traits::of(Purpose::Loops) }
}

/// How soon [`Stuck`] acts; higher is sooner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sensitivity(f64);

impl Sensitivity {
    pub const PRESETS: [(&str, Sensitivity); 3] =
        [("low", Sensitivity(0.75)), ("medium", Sensitivity(1.0)), ("high", Sensitivity(1.5))];
    pub const RANGE: std::ops::RangeInclusive<f64> = 0.1..=10.0;

    pub fn new(value: f64) -> Option<Self> {
        Self::RANGE.contains(&value).then_some(Self(value))
    }

    /// As a user would write it.
    fn shown(self) -> String {
        let preset = Self::PRESETS.iter().find(|(_, preset)| *preset == self);
        preset.map_or_else(|| self.0.to_string(), |(name, _)| format!("'{name}'"))
    }

    pub fn checked(Level { value, shown }: Level) -> Checked<Self> {
        let sensitivity = match value {
            LevelValue::Preset(name) => Self::PRESETS
                .iter()
                .find(|(preset, _)| name.eq_ignore_ascii_case(preset))
                .map(|preset| preset.1),
            LevelValue::Whole(number) => Self::new(number as f64),
            LevelValue::Number(number) => Self::new(number),
            LevelValue::Neither => None,
        };
        sensitivity.ok_or_else(|| {
            let (least, most) = Self::RANGE.into_inner();
            impossible(
                "sensitivity",
                &format!("'low', 'medium', 'high' or a number from {least} to {most}"),
                shown,
            )
        })
    }
}

impl Template for Sensitivity {
    fn start(&self) -> Box<dyn Guard> {
        // The history has room for 23 KB, which `Box::new` would copy from the stack.
        let stuck: Box<Stuck> = Box::write(Box::new_uninit(), Stuck::new(*self));
        stuck
    }
}

pub struct Stuck {
    sensitivity: Sensitivity,
    limit: f64,
    comparer: Comparer,
    judge: Judge,
}

impl Stuck {
    #[inline(always)]
    pub fn new(sensitivity: Sensitivity) -> Self {
        Self {
            sensitivity,
            limit: 1.0 / sensitivity.0,
            comparer: Comparer::default(),
            judge: Judge::default(),
        }
    }

    #[cold]
    fn explain(&self, finding: &Finding, features: Features, tool: &str, step: u64) -> Verdict {
        let explanation =
            Explanation { finding: *finding, features, history: &self.comparer.history, tool, step };
        match finding.action {
            Action::Stop => Verdict::Stop(explanation.stop(self.limit, &self.sensitivity.shown())),
            _ => Verdict::Nudge(explanation.nudge()),
        }
    }
}

impl Guard for Stuck {
    fn record(&mut self, step: &Step<'_>, at: &Moment) -> Verdict {
        tuned(
            #[inline(always)]
            move |cpu| {
                let features = self.comparer.describe(cpu, step, at);
                let Some(finding) = &self.judge.weigh(features, at.elapsed_ns, &WEIGHTS, self.limit) else {
                    return Verdict::Pass;
                };
                self.comparer.history.mark_suspect(at.step);
                let is_heard = match finding.action {
                    Action::Note => false,
                    Action::Nudge => !at.unheard && !at.observed,
                    Action::Stop => !at.unheard,
                };
                if is_heard {
                    self.explain(finding, features, step.call.tool, at.step)
                } else {
                    Verdict::Pass
                }
            },
        )
    }

    fn judge_delegation(&self, tool: &str, levels: u32) -> Verdict {
        delegation::judge(self.sensitivity.0, tool, levels)
    }

    fn note_exempt(&mut self, step: &Step<'_>) {
        self.comparer.note_exempt(step);
        // The sleeps between the calls of a tool that may poll are allowed with it.
        self.judge.end_streaks();
    }

    fn forget(&mut self) {
        self.comparer.forget();
        self.judge = Judge::default();
    }

    fn save(&self) -> Option<Value> {
        saved::write((self.comparer.save(), self.judge))
    }

    fn load(&mut self, saved: &Value) -> Option<()> {
        let comparer;
        (comparer, self.judge) = saved::read(saved)?;
        self.comparer.load(comparer);
        self.judge.is_sound().then_some(())
    }
}
