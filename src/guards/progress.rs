//! `ProgressGuard`: observations that bring nothing new, or a score that has stopped rising.

use serde_json::Value;

use super::saved::{self, SavedEvidence, load_evidence, save_evidence};
use super::settings::{self, Checked, span};
use super::window::Window;
use super::{Guard, Purpose, Template, Traits};
use crate::base::verdict::{Cause, Evidence, Stop, Verdict, cited};
use crate::guards::step::{Moment, Observation, Step};
use crate::text::Sketch;

/// How many observations count as recent.
const RECENT: usize = 10;
/// Once a score has come after its step, this many steps wait for the next score. If none comes, the agent
/// has stopped giving scores, and results are judged again.
const MOST_STEPS_PER_SCORE: usize = 16;

declare_guard! {
    /// Stops after `stall_threshold` results in a row that repeat recent ones, or scores that do not rise.
    ProgressGuard(
        stall_threshold: i64 = 3,
        *,
        similarity: f64 = 0.8,
    ) -> ProgressSettings;
    Traits { counts_results: true, ..Traits::of(Purpose::Loops) }
}

#[derive(Clone, Copy, Debug)]
pub struct ProgressSettings {
    pub stall_threshold: usize,
    pub similarity: f32,
}

impl ProgressSettings {
    pub fn checked(stall_threshold: i64, similarity: f64) -> Checked<Self> {
        let stall_threshold = span("stall_threshold", stall_threshold, 1)?;
        Ok(Self { stall_threshold, similarity: settings::similarity(similarity)? })
    }
}

impl Template for ProgressSettings {
    fn start(&self) -> Box<dyn Guard> {
        Box::new(Progress::new(*self))
    }
}

struct Progress {
    settings: ProgressSettings,
    recent: Window<Sketch>,
    best_score: f64,
    /// The latest steps that made no progress.
    stalled: Window<Evidence>,
    /// How many of them came in a row, up to the threshold.
    streak: usize,
    /// The latest step that had no score, and the streak before it, in case its score follows.
    unscored: Option<(Evidence, usize)>,
    /// How many more steps without a score will wait for one, and not be judged by their results.
    awaiting_score: usize,
}

impl Progress {
    fn new(settings: ProgressSettings) -> Self {
        Self {
            settings,
            recent: Window::new(RECENT),
            best_score: f64::NEG_INFINITY,
            stalled: Window::new(settings.stall_threshold),
            streak: 0,
            unscored: None,
            awaiting_score: 0,
        }
    }

    /// How like the most similar recent observation this one is. It then becomes recent itself.
    fn remember(&mut self, observation: &Sketch) -> Option<f32> {
        // A similarity is never NaN, and `f32::max` would pay for testing that.
        let larger = |a: f32, b: f32| if a > b { a } else { b };
        let closest = self.recent.iter().map(|seen| seen.similarity(observation)).reduce(larger);
        self.recent.push(*observation);
        closest
    }

    #[inline(always)]
    fn judge_score(&mut self, score: f64, now: Evidence) -> Verdict {
        let rose = score > self.best_score;
        self.best_score = self.best_score.max(score);
        self.judge(!rose, now, true)
    }

    #[inline(always)]
    fn judge(&mut self, stalled: bool, now: Evidence, scored: bool) -> Verdict {
        if !stalled {
            self.streak = 0;
            return Verdict::Pass;
        }
        // A step whose score came late may be here already, because of its result.
        if self.stalled.iter().next().is_none_or(|latest| latest.step != now.step) {
            self.stalled.push(now);
        }
        self.streak = self.settings.stall_threshold.min(self.streak + 1);
        (self.streak == self.settings.stall_threshold).then(|| self.stop(scored)).into()
    }

    #[cold]
    fn stop(&self, scored: bool) -> Box<Stop> {
        let steps = self.settings.stall_threshold;
        let evidence: Vec<_> = self.stalled.iter().rev().copied().collect();
        let (code, what) = match scored {
            true => ("score_stalled", format!("progress_score has not risen above {}", self.best_score)),
            false => ("stale_results", "results have only repeated recent ones".to_owned()),
        };
        Box::new(Stop {
            cause: Cause::NoProgress,
            guard: "ProgressGuard",
            code,
            limit: steps as f64,
            observed: steps as f64,
            message: format!(
                "No progress: {what} for {steps} steps ({}). Set by ProgressGuard(stall_threshold={steps}).",
                cited(&evidence)
            ),
            evidence,
        })
    }
}

impl Guard for Progress {
    fn record(&mut self, step: &Step<'_>, at: &Moment) -> Verdict {
        let closest = step.result.as_ref().map(|result| self.remember(&result.sketch()));
        let now = Evidence { step: at.step, similarity: closest.flatten().unwrap_or(0.0) };
        // The agent's own score knows more than the wording of its observations does.
        if let Some(score) = step.progress {
            return self.judge_score(score, now);
        }
        self.unscored = Some((now, self.streak));
        if self.awaiting_score > 0 {
            self.awaiting_score -= 1;
            return Verdict::Pass;
        }
        let Some(closest) = closest else { return Verdict::Pass };
        self.judge(closest.is_some_and(|closest| closest >= self.settings.similarity), now, false)
    }

    fn observe(&mut self, observation: &Observation<'_>, at: Moment) -> Verdict {
        let Observation::Score(score) = *observation else { return Verdict::Pass };
        // The latest step may be one that a tool's policy hid, and then its score is hidden too.
        let Some((now, streak)) = self.unscored.take().filter(|(now, _)| now.step == at.step) else {
            return Verdict::Pass;
        };
        (self.streak, self.awaiting_score) = (streak, MOST_STEPS_PER_SCORE);
        self.judge_score(score, now)
    }

    fn forget(&mut self) {
        *self = Self::new(self.settings);
    }

    fn save(&self) -> Option<Value> {
        let (recent, stalled) = (self.recent.save(|sketch| *sketch), self.stalled.save(save_evidence));
        let unscored = self.unscored.map(|(step, streak)| (save_evidence(&step), streak));
        saved::write((recent, stalled, unscored, self.best_score.to_bits(), self.streak, self.awaiting_score))
    }

    fn load(&mut self, saved: &Value) -> Option<()> {
        let (recent, stalled, unscored, best_score, streak, awaiting_score): (
            _,
            _,
            Option<(SavedEvidence, usize)>,
            _,
            usize,
            usize,
        ) = saved::read(saved)?;
        let longest = self.settings.stall_threshold;
        self.recent.load(recent, |sketch| sketch);
        self.stalled.load(stalled, load_evidence);
        self.unscored = unscored.map(|(step, streak)| (load_evidence(step), streak.min(longest)));
        self.best_score = f64::from_bits(best_score);
        (self.streak, self.awaiting_score) = (streak.min(longest), awaiting_score.min(MOST_STEPS_PER_SCORE));
        Some(())
    }
}
