//! Finds a step's features by comparing it with the steps before it. Nothing here knows what they weigh.

use std::cell::OnceCell;

use serde::{Deserialize, Serialize};

use super::features::*;
use super::history::{Counts, Earlier, History, Key, STEPS, Series, StepSummary};
use super::kind::Kind;
use super::outcome::outcome_of;
use super::texts::{CurrentStep, LONGEST_MESSAGE};
use super::waiting::{Clues, Handles, Repeat, SHORTEST_WAIT_NS, sleeps};
use crate::base::cpu::Cpu;
use crate::guards::step::{Call, Moment, RESPOND, Step};
use crate::text::lexicon::BRIEF;
use crate::text::{Novelty, SAMPLE, Sketch, Text};

/// Arguments of up to this many bytes name something, and carry no text.
const LONGEST_NAME: usize = 32;
const UNANSWERED_KEPT: usize = 8;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct State {
    counts: Counts,
    handles: Handles,
    elapsed_ns: u64,
    turn: u64,
    /// How many steps the turn has had, and how many of those are in the history.
    turn_steps: u8,
    turn_steps_kept: u8,
    turns_since_progress: u8,
    /// The latest calls that had no result, the newest first, and whether the last step was one.
    unanswered: [u64; UNANSWERED_KEPT],
    follows_unanswered: bool,
}

pub struct Comparer {
    pub history: History,
    state: State,
}

impl Default for Comparer {
    #[inline(always)]
    fn default() -> Self {
        Self { history: History::default(), state: State::default() }
    }
}

pub type SavedComparer = (Vec<(StepSummary, Sketch)>, State);

impl Comparer {
    pub fn forget(&mut self) {
        self.history.clear();
        self.state = State::default();
    }

    pub fn save(&self) -> SavedComparer {
        (self.history.save(), self.state)
    }

    pub fn load(&mut self, (steps, state): SavedComparer) {
        self.history.load(steps);
        self.state = state;
    }

    /// A write or a sleep that is not judged still explains the repeats of other calls.
    pub fn note_exempt(&mut self, step: &Step<'_>) {
        let (kind, counts) = (Kind::of(&step.call), &mut self.state.counts);
        counts.sleeps = counts.sleeps.wrapping_add(sleeps(kind, &step.call.args).into());
        if !step.error && kind.writes() {
            counts.note_write();
        }
    }

    #[inline(always)]
    pub fn describe(&mut self, cpu: Cpu, step: &Step<'_>, at: &Moment) -> Features {
        let state = &mut self.state;
        // A turn also ends when it fills the history, so a program that never changes its number is still judged.
        let new_turn = at.turn != state.turn || !(1..STEPS).contains(&state.turn_steps.into());
        if new_turn {
            (state.turn, state.turn_steps, state.turn_steps_kept) = (at.turn, 0, 0);
            state.turns_since_progress = state.turns_since_progress.saturating_add(1);
        }
        state.turn_steps += 1;
        let took_ns = at.elapsed_ns.saturating_sub(std::mem::replace(&mut state.elapsed_ns, at.elapsed_ns));
        let took_long = took_ns >= SHORTEST_WAIT_NS;
        let features = match step.result.is_some() || step.error {
            true => self.describe_answered(cpu, step, at, took_long),
            false => self.describe_unanswered(&step.call, took_long),
        };
        self.state.follows_unanswered = features.any(NO_RESULT);
        features | NEW_TURN.when(new_turn)
    }

    /// With no result to go by, a new call that may have had an effect is taken to have had one.
    #[inline(never)]
    fn describe_unanswered(&mut self, call: &Call<'_>, took_long: bool) -> Features {
        let (state, kind) = (&mut self.state, Kind::of(call));
        let known = state.unanswered.iter().position(|hash| *hash == call.hash);
        let slept = took_long && sleeps(kind, &call.args);
        state.unanswered[..=known.unwrap_or(UNANSWERED_KEPT - 1)].rotate_right(1);
        state.unanswered[0] = call.hash;
        state.counts.sleeps = state.counts.sleeps.wrapping_add(slept.into());
        let is_new_work = known.is_none() && kind.acts() && !slept;
        if is_new_work {
            state.counts.note_write();
            state.turns_since_progress = 0;
        }
        NO_RESULT | SAME_CALL.when(known == Some(0) && state.follows_unanswered) | PROGRESS.when(is_new_work)
    }

    #[inline(always)]
    fn describe_answered(&mut self, cpu: Cpu, step: &Step<'_>, at: &Moment, took_long: bool) -> Features {
        let call = &step.call;
        let (same_call, sketch) = (self.history.with(Key::Call, call.hash).next(), OnceCell::new());
        let (kind, shape) = match same_call {
            Some(earlier) => {
                if let Some(made) = earlier.request.peek() {
                    sketch.get_or_init(|| *made);
                }
                (earlier.seen.kind, earlier.seen.shape)
            }
            None => (Kind::of(call), Call::hash_of(call.tool_hash, call.args.shape(cpu))),
        };
        let slept = took_long && sleeps(kind, &call.args);
        self.state.counts.sleeps = self.state.counts.sleeps.wrapping_add(slept.into());
        // Hashed only now, so that the work above hides the wait for it to come from memory.
        let unknown;
        let reply = match &step.result {
            Some(result) => result,
            None => {
                unknown = Text::structure(0, &[]);
                &unknown
            }
        };
        let result = reply.hash();
        let seen = StepSummary {
            step: at.step,
            elapsed_ns: at.elapsed_ns,
            tool: call.tool_hash,
            call: call.hash,
            shape,
            result,
            outcome: result,
            size: reply.len().try_into().unwrap_or(u32::MAX),
            request_size: call.args.len().try_into().unwrap_or(u32::MAX),
            called: same_call.is_some(),
            failed: step.error,
            kind,
            counts: Counts::default(),
            series: Series::default(),
            suspect: false,
        };
        let mut now = CurrentStep { seen, args: &call.args, sketch: &sketch, reply };
        now.seen.outcome = outcome_of(&self.history, &now.seen, now.args, reply).unwrap_or(result);

        let mut features = match self.answered(now.seen.tool, now.seen.outcome).next() {
            Some(last) => self.known_result(&mut now, last),
            None => self.new_result(&mut now, same_call),
        };
        features |= match kind {
            Kind::Start | Kind::Write => {
                WRITES | WRITES_AGAIN.when(same_call.is_some_and(|last| self.writes_again(&now, last)))
            }
            Kind::Look | Kind::Search | Kind::Poll => LOOKS,
            Kind::Click => CLICKS,
            Kind::Talk => TALKS,
            Kind::Idle => IDLE,
            _ => Features::NONE,
        };
        if kind == Kind::Delegate || (features.any(NEW_RESULT) && self.gets_serial_number(&now)) {
            features |= DELEGATES_AGAIN.when(self.delegates_again(&now));
        }
        // A sleep of a new length is neither a repeat nor progress.
        if slept && same_call.is_none() && now.args.len() <= 2 * LONGEST_NAME && now.answer() == RECEIPT {
            features |= WAITING;
        }
        features |= Self::note_effects(&mut self.state, &self.history, &now, features, call.tool);
        now.seen.counts = self.state.counts;
        self.history.push(&now.seen).set(&call.args, sketch.get());
        self.state.turn_steps_kept = self.state.turn_steps_kept.saturating_add(1);
        features | STALLED.when(self.state.turns_since_progress > 3)
    }

    /// The steps of earlier turns in which a tool had an outcome. The model has seen no others.
    #[inline(always)]
    fn answered(&self, tool: u64, outcome: u64) -> impl Iterator<Item = Earlier<'_>> {
        let in_this_turn = usize::from(self.state.turn_steps_kept);
        let same = self.history.with(Key::Outcome, outcome);
        same.filter(move |same| same.seen.tool == tool && same.age > in_this_turn)
    }

    /// A tool's calls of earlier turns, among the latest so many steps.
    #[inline(always)]
    fn latest_of(&self, tool: u64, steps: usize) -> impl Iterator<Item = Earlier<'_>> {
        let earlier = self.history.between(usize::from(self.state.turn_steps_kept) + 1, steps);
        earlier.filter(move |earlier| earlier.seen.tool == tool)
    }

    /// What has happened since an earlier step.
    #[inline(always)]
    fn since(&self, last: Earlier<'_>) -> Features {
        let (then, now) = (last.seen.counts, self.state.counts);
        AFTER_WRITE.when(then.writes != now.writes)
            | AFTER_CHANGE.when(then.changes != now.changes)
            | AFTER_ACTION.when(then.actions != now.actions)
            | AFTER_NEWS.when(then.news != now.news)
            | ADJACENT.when(last.age == 1)
    }

    #[inline(always)]
    fn new_result(&self, now: &mut CurrentStep<'_>, same_call: Option<Earlier<'_>>) -> Features {
        let features = NEW_RESULT | FAILED.when(now.seen.failed) | CONTENT.when(now.reply.len() > SAMPLE);
        match same_call {
            // Volatile parts are looked for only from a call's second time on, so that time proves no change.
            Some(last) if !last.seen.called && now.seen.outcome != now.seen.result => {
                now.seen.series.repeats = 1;
                features | UNCOMPARED
            }
            Some(_) => features | SAME_CALL,
            None if now.seen.failed => {
                let failures = || self.latest_of(now.seen.tool, 8).filter(|earlier| earlier.seen.failed);
                let is_another_write = now.seen.kind.writes() && failures().next().is_some();
                if is_another_write { features | now.variation(failures()) } else { features }
            }
            None if self.echoes(now) => {
                features | ECHO | ADJACENT | now.variation(self.latest_of(now.seen.tool, 6))
            }
            None => features,
        }
    }

    /// Whether the result has grown or shrunk just as the request has.
    #[inline(always)]
    fn echoes(&self, now: &CurrentStep<'_>) -> bool {
        let margin = |seen: &StepSummary| i64::from(seen.size) - i64::from(seen.request_size);
        let follows = |Earlier { seen, .. }| {
            seen.request_size != now.seen.request_size && margin(seen).abs_diff(margin(&now.seen)) <= 1
        };
        now.reply.len() <= LONGEST_MESSAGE && self.latest_of(now.seen.tool, 2).any(follows)
    }

    #[inline(always)]
    fn known_result(&self, now: &mut CurrentStep<'_>, last: Earlier<'_>) -> Features {
        now.seen.series.tone = last.seen.series.tone;
        let answer = now.answer();
        let features = answer | SAME_CALL.when(now.seen.called);
        // To a write that is accepted, another operator, indent or key is a change like any other. Arguments that
        // come as text may only have been laid out anew.
        let is_edit = features == RECEIPT && now.seen.kind.writes() && !now.args.is_string();
        // `last` is the first of those that `same_request` would look at, and most often the very same call.
        let same = if last.seen.call == now.seen.call { Some(last) } else { self.same_request(now) };
        match same {
            Some(last) if !is_edit => features | self.repeat(now, last, answer),
            _ => {
                let variation = now.variation(self.answered(now.seen.tool, now.seen.outcome));
                let is_content =
                    !answer.any(FAILED | CONTENT) && variation.all(RENUMBERED) && now.asks_for_more();
                let features = if is_content { CONTENT | SAME_CALL.when(now.seen.called) } else { features };
                now.seen.series.period = last.age as u8;
                let is_cycle = last.age > 1 && now.seen.series.period == last.seen.series.period;
                features | SAME_ANSWER | self.since(last) | variation | CYCLE.when(is_cycle)
            }
        }
    }

    /// The latest step with this outcome whose request differs at most in case, spacing and the order of its words.
    #[inline(never)]
    fn same_request(&self, now: &CurrentStep<'_>) -> Option<Earlier<'_>> {
        let mut other_call = None;
        self.answered(now.seen.tool, now.seen.outcome).find(|earlier| {
            earlier.seen.call == now.seen.call
                || (other_call.replace(earlier.seen.call) != Some(earlier.seen.call)
                    && earlier.request.sketch().wording() == now.sketch().wording())
        })
    }

    #[inline(always)]
    fn repeat(&self, now: &mut CurrentStep<'_>, last: Earlier<'_>, answer: Features) -> Features {
        let since = self.since(last);
        // A view that shows nothing new after a click says that the click had no effect.
        let is_view = now.seen.kind != Kind::Click && !answer.any(FAILED | RECEIPT) && !since.any(AFTER_NEWS);
        let gap_ns = now.seen.elapsed_ns.saturating_sub(last.seen.elapsed_ns);
        let StepSummary { kind, failed, ref mut series, .. } = now.seen;
        series.clues = last.seen.series.clues;
        if since.any(if is_view { AFTER_CHANGE } else { AFTER_ACTION }) {
            // The first round of a cycle is all new calls, which excuse the second, but not the third.
            series.repeats = (!last.seen.called).into();
            return REPEAT | since;
        }
        (series.repeats, series.back_off) =
            (last.seen.series.repeats.saturating_add(1), last.seen.series.back_off.after(gap_ns));
        let (often, slept) = (series.repeats >= 2, last.seen.counts.sleeps != self.state.counts.sleeps);
        let (has_acted, has_clicked) = (self.state.counts.actions != 0, since.any(AFTER_ACTION));
        let repeat = Repeat {
            kind,
            flagged: failed,
            answer,
            often,
            has_clicked,
            has_acted,
            slept,
            gap_ns,
            back_off: series.back_off,
        };
        let is_pending = |other: Earlier<'_>| {
            other.seen.tool == last.seen.tool
                && other.seen.call != last.seen.call
                && other.seen.series.clues.is_some_and(Clues::is_pending)
        };
        let has_pending_sibling = || self.history.between(1, last.age.max(2)).any(is_pending);
        let read = || Clues::of(last, now.args, now.reply, &self.history, &self.state.handles);
        REPEAT
            | since
            | OFTEN.when(often)
            | repeat.waiting(|| *series.clues.get_or_insert_with(read), has_pending_sibling)
    }

    #[inline(always)]
    fn writes_again(&self, now: &CurrentStep<'_>, last: Earlier<'_>) -> bool {
        now.args.len() > LONGEST_NAME
            && last.age > self.state.turn_steps_kept.into()
            && !self.since(last).any(AFTER_WRITE)
    }

    /// Whether a request in prose gets a few words like the last, as when only a serial number is new.
    #[inline(always)]
    fn gets_serial_number(&self, now: &CurrentStep<'_>) -> bool {
        let is_like = |last: Earlier<'_>| last.seen.size.abs_diff(now.seen.size) <= 2;
        now.reply.len() <= BRIEF
            && matches!(now.seen.kind, Kind::Other | Kind::Talk | Kind::Start | Kind::Write)
            && self.latest_of(now.seen.tool, 1).any(is_like)
            && now.is_prose()
    }

    #[cold]
    fn delegates_again(&self, now: &CurrentStep<'_>) -> bool {
        let earlier = self.latest_of(now.seen.tool, 6).map(|step| step.request.sketch());
        let Novelty { new, reused, constant, new_argument, .. } = now.sketch().novelty(earlier);
        new == 0 && !new_argument && reused + constant >= 4
    }

    /// Counts what the step has done that may explain the repeats of other calls.
    #[inline(always)]
    fn note_effects(
        state: &mut State,
        history: &History,
        now: &CurrentStep<'_>,
        features: Features,
        tool: &str,
    ) -> Features {
        let (kind, is_new) = (now.seen.kind, features.any(NEW_RESULT));
        let is_rewording = features.all(REWORDED | ADJACENT) && !features.any(NEW_ITEM);
        let is_repeat = features.any(REPEAT) && (features.any(SAME_CALL) || !kind.writes());
        if is_repeat
            || is_rewording
            || features.any(IDLE | WAITING | DELEGATES_AGAIN | UNCOMPARED)
            || features.all(WRITES_AGAIN | CONTENT)
        {
            return Features::NONE;
        }
        // Whatever its name, a call that asks little and is told much is a read.
        let reads = kind == Kind::Other && now.args.len() <= LONGEST_NAME && now.reply.len() > BRIEF;
        let took_effect =
            features.any(NEW_RESULT | RECEIPT) || (features.any(NEW_ITEM) && !features.any(CONTENT));
        // A reply to another ticket is work, where a thought is not.
        let is_message = features.all(TALKS | NEW_ITEM | RECEIPT) && !now.reply.is_empty();
        let informs = is_new && kind != Kind::Talk;
        let counts = &mut state.counts;
        let (is_news, mut found) = (informs && (now.reply.len() > 64 || !kind.acts()), PROGRESS);
        counts.news = counts.news.wrapping_add(is_news.into());
        if is_new && kind == Kind::Talk && tool == RESPOND {
            // A user who says something new may have done anything in the meantime.
            counts.note_write();
        } else if features.all(NEW_RESULT | SAME_CALL) {
            counts.note_change();
        } else if (kind.acts() || is_message) && took_effect && !features.any(FAILED | SAME_CALL) && !reads {
            let is_slight = kind == Kind::Click || history.with(Key::Shape, now.seen.shape).next().is_some();
            if is_slight {
                counts.note_action()
            } else {
                counts.note_write()
            }
            found |= SLIGHT.when(is_slight && !is_news);
            if is_new || now.seen.outcome != now.seen.result {
                state.handles.note(now.reply);
            }
        } else if !informs {
            return Features::NONE;
        }
        state.turns_since_progress = 0;
        found
    }
}
