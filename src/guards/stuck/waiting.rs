//! Tells a repeat that waits for something from one that does not.

use serde::{Deserialize, Serialize};

use super::features::{CONTENT, FAILED, Features, PERHAPS_WAITING, PRESUMED, WAITING};
use super::history::{Earlier, History, Key, STEPS};
use super::kind::Kind;
use crate::base::clock::SECOND_NS;
use crate::base::cpu::tuned;
use crate::text::lexicon::{Sense, sense_of};
use crate::text::status::{Status, status_of};
use crate::text::{SAMPLE, Text, scan, unescaped};

/// An agent that asks again sooner than this has not waited, or its steps were recorded without times.
pub const SHORTEST_WAIT_NS: u64 = SECOND_NS / 2;
/// A longer result is no mere acknowledgement that work has begun.
const LONGEST_HANDLE_REPLY: usize = 192;
const HANDLES_KEPT: usize = 16;

/// The ids that the latest actions were answered with, by which a program may ask how their work is going.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Handles {
    hashes: [u32; HANDLES_KEPT],
    next: u8,
}

impl Handles {
    #[inline(always)]
    pub fn note(&mut self, reply: &Text<'_>) {
        if reply.len() <= LONGEST_HANDLE_REPLY && has_two_digits(reply.bytes()) {
            each_id(reply.bytes(), |hash| {
                self.hashes[usize::from(self.next) % HANDLES_KEPT] = hash;
                self.next = self.next.wrapping_add(1);
            });
        }
    }

    fn is_any_in(&self, request: &[u8]) -> bool {
        let mut found = false;
        each_id(request, |hash| found |= self.hashes.contains(&hash));
        found
    }
}

#[inline(always)]
fn has_two_digits(text: &[u8]) -> bool {
    text.iter().fold(0u8, |digits, byte| digits.wrapping_add(byte.is_ascii_digit().into())) >= 2
}

#[inline(never)]
fn each_id(text: &[u8], mut each: impl FnMut(u32)) {
    tuned(
        #[inline(always)]
        |cpu| {
            scan::<{ LONGEST_HANDLE_REPLY / 3 }>(
                cpu,
                text,
                #[inline(always)]
                |word| {
                    if word.has_digit && word.text.len() >= 3 {
                        each(word.hash as u32)
                    }
                },
            )
        },
    )
}

/// Whether a call sleeps: by its tool's name, or by a command such as `sleep 30` or `time.sleep(30)`.
#[inline(always)]
pub fn sleeps(kind: Kind, request: &Text<'_>) -> bool {
    if kind != Kind::Other {
        return kind == Kind::Wait;
    }
    let start = &*request.start(160);
    let is_word =
        |at: usize| at.checked_sub(4).is_some_and(|from| start[from..at].eq_ignore_ascii_case(b"slee"));
    start.starts_with(b"wait") || memchr::memchr_iter(b'p', start).any(is_word)
}

/// What is known of a call and its result, whenever the call is made.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Clues {
    status: Status,
    /// It asks how work is going, by its wording or by an id that an action was answered with.
    polls: bool,
    /// It was first made just after something had been started.
    follows_start: bool,
}

impl Clues {
    pub fn is_pending(self) -> bool {
        matches!(self.status, Status::Pending | Status::Hinted)
    }

    #[cold]
    pub fn of(
        last: Earlier<'_>,
        request: &Text<'_>,
        reply: &Text<'_>,
        history: &History,
        handles: &Handles,
    ) -> Self {
        let kind = last.seen.kind;
        let is_poll_word =
            |word: &[u8]| word == b"tail" || matches!(sense_of(word), Some(Sense::Poll | Sense::Wait));
        let polls = matches!(kind, Kind::Poll | Kind::Wait)
            || (request.len() <= LONGEST_HANDLE_REPLY
                && (request.bytes().split(|byte| b" \n\"".contains(byte)).take(8).any(is_poll_word)
                    || handles.is_any_in(request.bytes())));
        Self {
            status: status_of(&unescaped(reply.bytes())),
            polls,
            follows_start: follows_start(last, history),
        }
    }
}

/// Looks back from a call's first time, past the other calls that it may be taking turns with, for one that was
/// made just once, may have set work going, and was answered briefly.
fn follows_start(last: Earlier<'_>, history: &History) -> bool {
    let times = |earlier: &Earlier<'_>| history.with(Key::Call, earlier.seen.call);
    let first = times(&last).last().unwrap_or(last);
    let is_brief = |earlier: &Earlier<'_>| earlier.seen.size as usize <= SAMPLE && !earlier.seen.failed;
    let takes_turns = |earlier: &Earlier<'_>| {
        is_brief(earlier)
            && (!earlier.seen.kind.acts()
                || earlier.seen.outcome == last.seen.outcome
                || times(earlier).count() > 1)
    };
    let start = history.between(first.age + 1, STEPS).find(|earlier| !takes_turns(earlier));
    start.is_some_and(|start| is_brief(&start) && !matches!(start.seen.kind, Kind::Write | Kind::Click))
}

/// Follows the gaps between the repeats of a call.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct BackOff {
    gap_ms: u32,
    rises: u8,
}

impl BackOff {
    /// Three gaps in a row seldom grow by chance. From then on they may level off.
    const RISES: u8 = 3;

    #[inline(always)]
    pub fn after(self, gap_ns: u64) -> Self {
        let (last, gap) = (u64::from(self.gap_ms), (gap_ns / 1_000_000).min(u32::MAX.into()));
        let rises = match self.is_under_way() {
            true if 6 * gap >= 5 * last => self.rises,
            false if last > 0 && 4 * gap >= 5 * last && gap >= last + 500 => self.rises + 1,
            _ => 0,
        };
        Self { gap_ms: gap as u32, rises }
    }

    fn is_under_way(self) -> bool {
        self.rises >= Self::RISES
    }
}

/// A call that has been made again with the same result, and with nothing to excuse that.
pub struct Repeat {
    pub kind: Kind,
    /// The caller has marked it as an error.
    pub flagged: bool,
    pub answer: Features,
    pub often: bool,
    /// It has clicked or the like since the last time.
    pub has_clicked: bool,
    /// The run has done something whose end it may be waiting for.
    pub has_acted: bool,
    /// The agent has slept since the last time, or the call itself does.
    pub slept: bool,
    pub gap_ns: u64,
    pub back_off: BackOff,
}

impl Repeat {
    /// The two questions cost more than the rest, and are asked only if they matter. The second is whether another
    /// call of the tool has just been told that its work is under way.
    #[inline(always)]
    pub fn waiting(
        &self,
        clues: impl FnOnce() -> Clues,
        has_pending_sibling: impl FnOnce() -> bool,
    ) -> Features {
        let may_poll =
            self.slept || !matches!(self.kind, Kind::Start | Kind::Write | Kind::Talk | Kind::Idle);
        if self.gap_ns < SHORTEST_WAIT_NS {
            // It may still be a poll whose times are unknown, but then its result must say so.
            let is_pending = may_poll && self.often && !self.answer.any(CONTENT) && clues().is_pending();
            PERHAPS_WAITING.when(is_pending)
        } else if may_poll || self.back_off.is_under_way() {
            self.judge(clues(), has_pending_sibling)
        } else {
            Features::NONE
        }
    }

    fn judge(
        &self,
        Clues { status, polls, follows_start }: Clues,
        has_pending_sibling: impl FnOnce() -> bool,
    ) -> Features {
        let Self { slept, flagged, .. } = *self;
        let (failed, is_content) = (self.answer.any(FAILED), self.answer.any(CONTENT));
        match status {
            Status::Mistake if failed || !polls => Features::NONE,
            _ if self.back_off.is_under_way() && !is_content => WAITING,
            // A document may well speak of running without being about anything that runs.
            _ if (is_content || self.kind == Kind::Search) && !slept && !polls => Features::NONE,
            Status::Pending => WAITING,
            Status::Hinted => WAITING | PRESUMED.when(!(slept || polls || follows_start)),
            Status::Later if slept || !flagged => WAITING,
            Status::Mixed if slept && !flagged => WAITING,
            Status::Mixed if !flagged => PERHAPS_WAITING,
            Status::Unknown if !failed && (slept || (polls && self.has_acted)) => WAITING,
            Status::Unknown
                if !failed
                    && follows_start
                    && !self.has_clicked
                    && !matches!(self.kind, Kind::Click | Kind::Delegate) =>
            {
                WAITING | PRESUMED
            }
            // An agent that waits for several jobs may go on asking after all of them.
            _ if !is_content && has_pending_sibling() => WAITING,
            _ => PERHAPS_WAITING.when(slept),
        }
    }
}
