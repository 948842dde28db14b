//! Puts a finding into words: what repeated, at which steps, and what to do about it.

use arrayvec::ArrayVec;

use super::features::*;
use super::history::{Earlier, History, STEPS};
use super::judge::{Finding, Reason};
use super::signals::Signal;
use crate::base::clock::SECOND_NS;
use crate::base::verdict::{Cause, Evidence, Nudge, NudgeKind, Stop, quoted, steps_of};
use crate::guards::step::RESPOND;

const STEPS_CITED: usize = 16;

/// A finding, and the step that brought it on. If that had a result, it is the latest in the history.
pub struct Explanation<'a> {
    pub finding: Finding,
    pub features: Features,
    pub history: &'a History,
    pub tool: &'a str,
    pub step: u64,
}

/// What the run has been doing.
struct Wording {
    code: &'static str,
    /// Follows the tool's name.
    for_user: String,
    /// Follows "You".
    for_model: String,
}

impl Explanation<'_> {
    #[cold]
    pub fn nudge(&self) -> Box<Nudge> {
        let (steps, evidence) = self.cited();
        let advice = match self.finding.reason {
            Reason::Waiting { .. } => {
                "Find out why it is not moving, or finish and say what you are waiting for."
            }
            _ => "Try a different approach, or finish and say what is in your way.",
        };
        let text = format!(
            "You {} ({steps}), and will be stopped if that goes on. {advice}",
            self.wording().for_model
        );
        Box::new(Nudge { kind: NudgeKind::Repeating, guard: "StuckGuard".into(), text, evidence })
    }

    /// `setting` is the guard's sensitivity, as its user wrote it.
    #[cold]
    pub fn stop(&self, limit: f64, setting: &str) -> Box<Stop> {
        let (Wording { code, for_user, .. }, (steps, evidence), tool) =
            (self.wording(), self.cited(), quoted(self.tool));
        let (advice, policy) = match self.finding.reason {
            Reason::Waiting { .. } => ("Check on the work that it is waiting for", "poll"),
            Reason::Unanswered { .. } => {
                ("Report each call's result, so that progress can be seen", "exempt")
            }
            _ => (
                "See what is in the agent's way, and give it another way forward",
                if self.may_be_polling() { "poll" } else { "exempt" },
            ),
        };
        let message = format!(
            "Stuck: {tool} {for_user} ({steps}), even after a nudge. {advice}. If this is intended, lower \
             the sensitivity, or add ToolPolicy({tool}, {policy}=True). Set by StuckGuard(sensitivity={setting})."
        );
        let (guard, observed) = ("StuckGuard", self.finding.level);
        Box::new(Stop { cause: Cause::Loop, guard, code, limit, observed, message, evidence })
    }

    /// A poll whose result does not say that it waits looks like any other successful call that repeats.
    fn may_be_polling(&self) -> bool {
        self.features.all(REPEAT | SAME_CALL)
            && !self.features.any(IDLE | DELEGATES_AGAIN)
            // A policy goes by the error flag, whereas `FAILED` goes by the words too.
            && self.history.between(1, 1).all(|now| !now.seen.failed)
            && self.tool != RESPOND
    }

    fn wording(&self) -> Wording {
        let (tool, any) = (quoted(self.tool), |of| self.features.any(of));
        let (code, for_user, for_model) = match self.finding.reason {
            Reason::Waiting { polls, waited_ns } => {
                let minutes = (waited_ns + 30 * SECOND_NS) / (60 * SECOND_NS);
                let wait = format!("{minutes} min and {polls} turns with no change");
                let (for_user, for_model) =
                    (format!("has waited for {wait}"), format!("have waited on {tool} for {wait}"));
                return Wording { code: "stuck_waiting", for_user, for_model };
            }
            Reason::Unanswered { repeats } => {
                let times = format!("in {} turns in a row", repeats.saturating_add(1));
                let for_user = format!("was called {times} with the same arguments, and reported no result");
                return Wording {
                    code: "stuck_repeating",
                    for_user,
                    for_model: format!("have made the same call to {tool} {times}"),
                };
            }
            Reason::Wandering if !any(WRITES_AGAIN) => (
                "stuck_repeating",
                "kept going back to results that the run had seen",
                format!("keep using {tool} to go back to results that you have seen"),
            ),
            _ if any(DELEGATES_AGAIN) => (
                "stuck_delegating",
                "kept being given the same task",
                format!("keep giving the same task to {tool}"),
            ),
            _ if any(IDLE) => (
                "stuck_idle",
                "kept running commands that do nothing",
                format!("keep running commands with {tool} that do nothing"),
            ),
            _ if self.tool == RESPOND => (
                if any(REPEAT) { "stuck_repeating" } else { "stuck_same_result" },
                "kept giving much the same reply and getting the same answer",
                "keep giving much the same reply and getting the same answer".into(),
            ),
            _ if any(REPEAT) => (
                "stuck_repeating",
                "kept repeating a call and its result",
                format!("keep making the same call to {tool} and getting the same result"),
            ),
            _ if any(WRITES_AGAIN | UNCOMPARED) => (
                "stuck_repeating",
                "kept being sent earlier requests again",
                format!("keep sending {tool} requests that you have sent before"),
            ),
            Reason::Loop(Signal::Restated) if any(TALKS | ECHO) => (
                "stuck_idle",
                "kept being told the same in other words",
                format!("keep telling {tool} the same in other words, and do nothing else"),
            ),
            _ if any(SAME_ANSWER) => (
                "stuck_same_result",
                "kept giving the same result for changed requests",
                format!("keep varying your call to {tool} and getting the same result"),
            ),
            _ => ("stuck_failing", "kept failing", format!("keep repeating calls to {tool} that fail")),
        };
        Wording { code, for_user: for_user.into(), for_model }
    }

    /// The steps in words, and as evidence.
    fn cited(&self) -> (String, Vec<Evidence>) {
        if let Reason::Unanswered { repeats } = self.finding.reason {
            let first = self.step.saturating_sub(u64::from(repeats).min(STEPS_CITED as u64 - 1));
            let evidence: Vec<_> =
                (first..=self.step).map(|step| Evidence { step, similarity: 1.0 }).collect();
            return (steps_of(&evidence), evidence);
        }
        let Some(now) = self.history.between(1, 1).next() else { return Default::default() };
        // The steps that the message is about. Any others that counted are of other calls, as in a cycle.
        let is_meant = |Earlier { seen, .. }| {
            let is_same = seen.outcome == now.seen.outcome;
            seen.tool == now.seen.tool
                && match self.finding.reason {
                    Reason::Wandering => seen.suspect,
                    _ if self.features.any(IDLE | DELEGATES_AGAIN) => seen.suspect,
                    _ if self.features.all(REPEAT | SAME_CALL) => is_same && seen.call == now.seen.call,
                    _ if self.features.any(REPEAT | SAME_ANSWER) => is_same,
                    _ => seen.suspect && seen.failed == now.seen.failed,
                }
        };
        let [mut meant, mut others, mut all] = [const { ArrayVec::<Evidence, STEPS_CITED>::new_const() }; 3];
        for step in self.history.between(1, STEPS) {
            let is_meant = is_meant(step);
            if !(is_meant || (step.seen.suspect && step.age <= STEPS_CITED)) {
                continue;
            }
            let evidence = Evidence { step: step.seen.step, similarity: self.similarity(step, now) };
            let _ = if is_meant { meant.try_push(evidence) } else { others.try_push(evidence) };
            if all.try_push(evidence).is_err() && meant.len() > STEPS_CITED / 2 {
                break;
            }
        }
        [&mut meant, &mut others, &mut all].into_iter().for_each(|steps| steps.reverse());
        let mut words = steps_of(&meant);
        if others.len() > 1 {
            words = words + "; other calls got no further at " + &steps_of(&others);
        }
        (words, all.to_vec())
    }

    /// How like a step's request is to the latest, or for that one to the call of its tool before it.
    fn similarity(&self, step: Earlier<'_>, now: Earlier<'_>) -> f32 {
        if step.seen.called || (step.age > 1 && step.seen.call == now.seen.call) {
            return 1.0;
        }
        let before = || self.history.between(2, STEPS).find(|earlier| earlier.seen.tool == now.seen.tool);
        let other = if step.age > 1 { Some(now) } else { before() };
        other.map_or(0.0, |other| step.request.sketch().resemblance(&other.request.sketch()))
    }
}
