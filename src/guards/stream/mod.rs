//! `StreamGuard`: a model that streams the same text over and over.
//!
//! The state advances a character at a time, so the chunks make no difference. `passage` finds text that repeats
//! in order, `sentences` finds it in any order, and `kind` says how long such text may go on.

mod channels;
mod kind;
mod passage;
mod sentences;

pub use self::channels::Channels;
use self::kind::Kind;
use self::passage::Passage;
use self::sentences::Sentences;
use crate::base::verdict::{Cause, Stop};

/// How much of the latest text shows what kind of sentences repeat.
const SAMPLE_CHARS: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StreamSettings {
    pub max_repeats: u32,
    pub min_chars: u32,
}

/// A character other than white space, with flags for the white space that came before it.
#[derive(Clone, Copy)]
struct Symbol(u32);

impl Symbol {
    const AFTER_SPACE: u32 = 1 << 24;
    const AFTER_TAB: u32 = 1 << 25;
    const AFTER_LINE_BREAK: u32 = 1 << 26;

    fn code(self) -> u32 {
        self.0 % Self::AFTER_SPACE
    }

    fn character(self) -> char {
        char::from_u32(self.code()).unwrap_or(char::REPLACEMENT_CHARACTER)
    }

    fn is(self, flag: u32) -> bool {
        self.0 & flag != 0
    }
}

pub struct Stream {
    settings: StreamSettings,
    /// What a stop calls the text.
    subject: &'static str,
    /// Its tables are large, so it is made when the first text comes.
    passage: Option<Passage>,
    sentences: Sentences,
    /// How much white space has come since the last other character, and its flags.
    blanks: u64,
    gap: u32,
}

impl Stream {
    pub fn new(settings: StreamSettings) -> Self {
        Self {
            settings,
            subject: "the stream",
            passage: None,
            sentences: Sentences::new(),
            blanks: 0,
            gap: 0,
        }
    }

    /// Takes in all of the text, which is UTF-8 apart from lone surrogates, and gives its first stop.
    pub fn feed(&mut self, text: &[u8]) -> Option<Box<Stop>> {
        let mut passage = self.passage.take().unwrap_or_else(Passage::new);
        let mut stop = None;
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_whitespace() {
                    self.take_blank(character, &mut stop);
                } else {
                    self.take(character.into(), &mut passage, &mut stop);
                }
            }
            for &byte in chunk.invalid() {
                self.take(0xdc00 + u32::from(byte), &mut passage, &mut stop);
            }
        }
        self.passage = Some(passage);
        stop
    }

    #[inline(always)]
    fn take_blank(&mut self, blank: char, stop: &mut Option<Box<Stop>>) {
        self.blanks += 1;
        self.gap |= match blank {
            '\n' | '\r' => Symbol::AFTER_SPACE | Symbol::AFTER_LINE_BREAK,
            '\t' => Symbol::AFTER_SPACE | Symbol::AFTER_TAB,
            _ => Symbol::AFTER_SPACE,
        };
        if self.blanks >= self.times_min_chars(Kind::Layout.allowance_in_order()) && stop.is_none() {
            *stop = Some(self.stop(format!("white space {} times in a row", self.blanks), self.blanks));
        }
    }

    #[inline(always)]
    fn take(&mut self, code: u32, passage: &mut Passage, stop: &mut Option<Box<Stop>>) {
        let symbol = Symbol(code | std::mem::take(&mut self.gap));
        self.blanks = 0;
        if self.sentences.push(symbol) && stop.is_none() {
            *stop = self.judge_sentences(passage);
        }
        if passage.push(symbol) && stop.is_none() {
            *stop = self.judge_passage(passage);
        }
    }

    fn times_min_chars(&self, times: u64) -> u64 {
        times * u64::from(self.settings.min_chars)
    }

    #[cold]
    fn judge_passage(&self, passage: &mut Passage) -> Option<Box<Stop>> {
        let period = passage.period as u64;
        let least = (period * u64::from(self.settings.max_repeats)).max(self.times_min_chars(1));
        if passage.stretch < least {
            passage.judge_at = least;
            return None;
        }
        passage.judge_at = self.times_min_chars(passage.kind().allowance_in_order());
        let repeats = passage.stretch / period;
        (passage.stretch >= passage.judge_at).then(|| {
            self.stop(format!("one passage of {period} characters {repeats} times in a row"), repeats)
        })
    }

    fn judge_sentences(&mut self, passage: &Passage) -> Option<Box<Stop>> {
        let Sentences { stretch, repeats, .. } = self.sentences;
        // Text that repeats in order has its own allowance.
        if stretch < self.times_min_chars(Kind::Sentences.allowance_in_any_order())
            || 2 * (passage.stretch - passage.period as u64) > stretch
        {
            return None;
        }
        let different = self.sentences.few_different()?;
        if repeats < different * u64::from(self.settings.max_repeats) {
            return None;
        }
        // A row of a table may hold a couple of sentences.
        let sample = stretch.min(SAMPLE_CHARS);
        let kind = Kind::of(passage.latest(sample as usize), repeats * sample / stretch / 2);
        self.sentences.judge_at = self.times_min_chars(kind.allowance_in_any_order());
        (stretch >= self.sentences.judge_at).then(|| {
            let what = format!(
                "the same {different} {} in changing order, and brought nothing new for {stretch} characters",
                self.sentences.unit()
            );
            self.stop(what, repeats / different)
        })
    }

    #[cold]
    fn stop(&self, what: String, repeats: u64) -> Box<Stop> {
        let StreamSettings { max_repeats, min_chars } = self.settings;
        let message = format!(
            "Loop: {} repeated {what}. Set by StreamGuard(max_repeats={max_repeats}, min_chars={min_chars}). \
             If this output is intended, raise min_chars.",
            self.subject
        );
        Stop::limit(
            Cause::Loop,
            "StreamGuard",
            "repeated_passage",
            max_repeats.into(),
            repeats as f64,
            message,
        )
    }
}
