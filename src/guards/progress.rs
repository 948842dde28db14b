//! `ProgressGuard`: observations that bring nothing new, or a score that has stopped rising.

use super::Guard;
use super::window::Window;
use crate::step::{Moment, Step};
use crate::text::Sketch;
use crate::verdict::{Cause, Evidence, Stop, Verdict, cited};

/// How many observations count as recent.
const RECENT: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct ProgressSettings {
    pub stall_threshold: usize,
    pub similarity: f32,
}

pub struct Progress {
    settings: ProgressSettings,
    recent: Window<Sketch>,
    best_score: f64,
    /// The steps in a row that made no progress.
    stalled: Window<Evidence>,
}

impl Progress {
    pub fn new(settings: ProgressSettings) -> Self {
        let stalled = Window::new(settings.stall_threshold);
        Self { settings, recent: Window::new(RECENT), best_score: f64::NEG_INFINITY, stalled }
    }

    /// How like the most similar recent observation this one is. It then becomes recent itself.
    fn observe(&mut self, observation: &Sketch) -> Option<f32> {
        let closest = self.recent.iter().map(|seen| seen.similarity(observation)).reduce(f32::max);
        self.recent.push(*observation);
        closest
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
    fn record(&mut self, step: &Step<'_>, at: Moment) -> Verdict {
        let closest = step.result.as_ref().map(|result| self.observe(result.sketch()));
        // The agent's own score knows more than the wording of its observations does.
        let stalled = match (step.progress, closest) {
            (Some(score), _) => {
                let rose = score > self.best_score;
                self.best_score = self.best_score.max(score);
                !rose
            }
            (None, Some(closest)) => closest.is_some_and(|closest| closest >= self.settings.similarity),
            (None, None) => return Verdict::Pass,
        };
        if !stalled {
            self.stalled.clear();
            return Verdict::Pass;
        }
        self.stalled.push(Evidence { step: at.step, similarity: closest.flatten().unwrap_or(0.0) });
        let tripped = self.stalled.iter().len() == self.settings.stall_threshold;
        tripped.then(|| self.stop(step.progress.is_some())).into()
    }

    fn forget(&mut self) {
        *self = Self::new(self.settings);
    }
}
