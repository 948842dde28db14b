//! Reads a step's request and its result.

use std::cell::OnceCell;

use super::features::*;
use super::history::{Earlier, StepSummary};
use super::kind::Kind;
use crate::digest::EMPTY_MAP;
use crate::text::lexicon::{BRIEF, Tone};
use crate::text::{Novelty, SAMPLE, Sketch, Text, unescaped};

/// How many earlier requests a request is compared with.
const COMPARED: usize = 6;
/// A longer request is a script or a document, whose numbers and paths are its text and not its target.
const LONGEST_QUERY: usize = 200;
/// A longer result is a document, whatever it says.
pub const LONGEST_MESSAGE: usize = 4 * SAMPLE;

#[inline(never)]
fn count_characters(utf8: &[u8]) -> usize {
    utf8.iter().filter(|byte| !matches!(byte, 0x80..0xc0)).count()
}

/// The step being described.
pub struct CurrentStep<'a> {
    pub seen: StepSummary,
    pub args: &'a Text<'a>,
    /// The sketch of `args`, once that has been needed.
    pub sketch: &'a OnceCell<Sketch>,
    pub reply: &'a Text<'a>,
}

impl CurrentStep<'_> {
    #[inline(always)]
    pub fn sketch(&self) -> &Sketch {
        self.sketch.get_or_init(|| self.args.sketch())
    }

    /// What sort of answer the result is. One that is none of the three is brief, but says something.
    #[inline(always)]
    pub fn answer(&mut self) -> Features {
        let (kind, reply) = (self.seen.kind, self.reply);
        if self.seen.failed || reply.len() > LONGEST_MESSAGE {
            return FAILED.when(self.seen.failed) | CONTENT.when(reply.len() > LONGEST_MESSAGE);
        }
        if reply.is_empty() {
            // An empty list is an answer, unless it is to a write; an empty string or object is just no answer.
            return RECEIPT.when(kind.writes() || reply.is_string() || self.seen.result == EMPTY_MAP);
        }
        // What a read returns may well speak of errors without being one.
        if kind.looks() && reply.len() > BRIEF {
            return CONTENT;
        }
        let reply = &*unescaped(reply.bytes());
        let characters = || if reply.is_ascii() { reply.len() } else { count_characters(reply) };
        let is_within =
            |most: usize| reply.len() <= most || (reply.len() <= 3 * most && characters() <= most);
        let lines = || memchr::memchr_iter(b'\n', reply).count() + 1;
        let longest_receipt = if kind.writes() { 96 } else { 32 };
        match *self.seen.series.tone.get_or_insert_with(|| self.reply.tone()) {
            Tone::Bad => FAILED,
            Tone::Doubtful => FAILED.when(kind.writes()),
            Tone::Good if reply.len() <= SAMPLE && !kind.looks() => RECEIPT,
            Tone::Plain if kind != Kind::Search && is_within(longest_receipt) => RECEIPT,
            _ => CONTENT.when(!is_within(300) || (!is_within(200) && lines() >= 4)),
        }
    }

    /// How the request differs from some earlier ones.
    #[inline(always)]
    pub fn variation<'a>(&self, earlier: impl Iterator<Item = Earlier<'a>>) -> Features {
        // The same call twice in a row adds nothing, and is not worth a sketch.
        let mut last_call = None;
        let earlier =
            earlier.take(COMPARED).filter(|step| last_call.replace(step.seen.call) != Some(step.seen.call));
        let Novelty {
            new,
            reused,
            constant,
            closest,
            new_argument,
            new_literal,
            is_renumbered,
            has_same_ends,
        } = self.sketch().novelty(earlier.map(|step| step.request.sketch()));
        let (known, is_long) = (reused + constant, self.args.len() > LONGEST_QUERY);
        let is_query = || self.seen.kind == Kind::Search && self.is_prose();
        let is_name =
            (1..=6).contains(&new) && reused == 0 && (constant <= 2 || (constant == 3 && !is_query()));
        let is_name = is_name || (constant == 0 && (1..=3).contains(&(new + reused)));
        let is_edit = self.seen.kind.writes() && constant >= 4;
        let is_item = new_argument || is_name || (new_literal && reused <= 1 && !is_edit);
        // Only the ends and the middle of a long request are read, and words that are cut there look new.
        let is_cut =
            is_long && (self.seen.kind == Kind::Talk || (self.seen.kind.writes() && self.seen.failed));
        // Texts on one subject share many words with several others taken together, but few with any one.
        let has_source = 2 * closest >= new + known;
        // Texts from one template differ in a passage that may not have been read.
        let is_unseen = has_same_ends && self.seen.kind != Kind::Talk;
        NEW_ITEM.when(is_item && !is_cut)
            | RENUMBERED.when(is_renumbered)
            | ALIKE.when(2 * new <= known)
            | REWORDED
                .when(new <= reused && known >= 4 && (is_long || !new_literal) && has_source && !is_unseen)
    }

    /// Whether the request is a sentence, and no command or query.
    #[cold]
    pub fn is_prose(&self) -> bool {
        let start = &*self.args.start(SAMPLE);
        let is_code = |pair: &[u8]| {
            matches!(pair, [b'=' | b'(' | b'*' | b'|' | b'/', _] | [b' ', b'-'] | [b' ', b'0'..=b'9'])
        };
        (!start.is_ascii() || memchr::memchr_iter(b' ', start).count() >= 3) && !start.windows(2).any(is_code)
    }

    /// Whether a brief answer is a finding, and the request's numbers are limits or sizes. Ids are long, and
    /// seldom round.
    #[inline(always)]
    pub fn asks_for_more(&self) -> bool {
        let (StepSummary { kind, series, .. }, reply) = (self.seen, self.reply.bytes());
        let has_lines = || reply.contains(&b'\n') || memchr::memmem::find(reply, b"\\n").is_some();
        let is_finding = reply.len() >= if series.tone == Some(Tone::Good) { BRIEF } else { 48 }
            && !kind.writes()
            && (has_lines() || (kind.looks() && series.tone == Some(Tone::Plain)));
        let is_limit = |word: &[u8]| {
            let digits = word.strip_prefix(b"-").unwrap_or(word);
            digits.iter().all(u8::is_ascii_digit) && matches!(digits, [_] | [_, _] | [_, _, _] | [.., b'0'])
        };
        let is_id =
            |word: &[u8]| word.iter().filter(|byte| byte.is_ascii_digit()).count() >= 3 && !is_limit(word);
        is_finding && {
            let start = self.args.start(SAMPLE);
            let words = || start.split(|byte| b" \n=,:}".contains(byte));
            words().any(is_limit) && !words().any(is_id)
        }
    }
}
