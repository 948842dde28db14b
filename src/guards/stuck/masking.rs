//! Hashes a result without the parts that change when nothing else does.

use arrayvec::ArrayVec;

use crate::base::cpu::{BLOCK, Cpu, tuned};
use crate::base::{fast_hash, hash};
use crate::text::lexicon::{Sense, sense_of, split_last_word};
use crate::text::{SAMPLE, Text};

/// In a result with more ids than this, the ids are the content.
const MOST_IDS: usize = 6;
/// So is a longer token than this.
const LONGEST_ID: usize = 48;
const UUID_LENGTH: usize = 36;
/// After this many ordinary numbers in a row, as in a listing, only the end of the text is searched.
const MOST_PLAIN: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Mask {
    /// Clock times and durations.
    Times,
    /// Those, and ids.
    Ids,
    /// Every token with a digit in it.
    Numbers,
}

/// The hash of `text` without what `mask` covers and without its echo of `request`, if that leaves out
/// anything.
pub fn masked_hash(text: &[u8], mask: Mask, request: Option<&Text<'_>>) -> Option<u64> {
    let rest = request.and_then(|request| without_echo(text, request));
    let found = tuned(
        #[inline(always)]
        |cpu| masked(cpu, rest.as_deref().unwrap_or(text), mask),
    );
    found.or_else(|| rest.as_deref().map(|rest| Parts::default().finish(rest)))
}

fn without_echo(text: &[u8], request: &Text<'_>) -> Option<ArrayVec<u8, SAMPLE>> {
    if text.len() > SAMPLE || request.len() > SAMPLE {
        return None;
    }
    let request = request.bytes();
    let (mut echo, mut start) = (&request[..0], 0);
    for end in memchr::memchr2_iter(b'\n', b'"', request).chain([request.len()]) {
        echo = if end - start >= echo.len() { &request[start..end] } else { echo };
        start = end + 1;
    }
    // Setting up a substring search costs more than trying each place where the last byte occurs. The
    // first is too often a space.
    let (last, before) = echo.split_last().filter(|_| echo.len() >= 4)?;
    let at =
        memchr::memchr_iter(*last, text.get(before.len()..)?).find(|at| text[*at..].starts_with(echo))?;
    let mut rest = ArrayVec::try_from(&text[..at]).ok()?;
    rest.try_extend_from_slice(&text[at + echo.len()..]).ok()?;
    Some(rest)
}

/// Hashes the stretches between the tokens that are left out.
#[derive(Default)]
struct Parts {
    hash: u64,
    next: usize,
}

impl Parts {
    fn skip(&mut self, text: &[u8], start: usize, end: usize) {
        *self = Parts { hash: self.finish(&text[..start]), next: end };
    }

    fn finish(&self, text: &[u8]) -> u64 {
        hash::pair(self.hash, fast_hash::bytes(&text[self.next..]))
    }
}

#[inline(always)]
fn masked(cpu: Cpu, text: &[u8], mask: Mask) -> Option<u64> {
    let (mut timeless, mut nameless, mut ids) = (Parts::default(), Parts::default(), 0);
    let (mut end, mut plain, mut last_id) = (0, 0, 0..0);
    let mut tokens = Tokens::of(cpu, text);
    while let Some((start, token_end)) = tokens.next_from(end) {
        end = token_end;
        let Some(noise) = (if mask == Mask::Numbers { Some(Mask::Times) } else { noise(text, start, end) })
        else {
            plain += 1;
            if plain == MOST_PLAIN {
                end = end.max(text.len().saturating_sub(SAMPLE / 2));
            }
            continue;
        };
        plain = 0;
        if noise == Mask::Times {
            timeless.skip(text, start, end);
        } else {
            // A log has the same id on every line.
            ids += usize::from(text[last_id] != text[start..end]);
            last_id = start..end;
        }
        if mask == Mask::Ids && ids <= MOST_IDS {
            nameless.skip(text, start, end);
        }
    }
    let parts = if mask == Mask::Ids && ids <= MOST_IDS { nameless } else { timeless };
    (parts.next > 0).then(|| parts.finish(text))
}

/// Finds the tokens that have a digit in them, a block at a time, since most of a long text has none.
struct Tokens<'a> {
    cpu: Cpu,
    text: &'a [u8],
    /// Where the block ends that the two masks describe.
    limit: usize,
    digits: u64,
    /// The bytes that are no part of a token. It is stale if there are no digits.
    gaps: u64,
}

impl<'a> Tokens<'a> {
    #[inline(always)]
    fn of(cpu: Cpu, text: &'a [u8]) -> Self {
        Self { cpu, text, limit: 0, digits: 0, gaps: 0 }
    }

    /// The start and the end of the token of the first digit at or after `at`.
    #[inline(always)]
    fn next_from(&mut self, mut at: usize) -> Option<(usize, usize)> {
        let text = self.text;
        let (base, digit) = loop {
            if at >= text.len() {
                return None;
            } else if at >= self.limit {
                self.load(at);
            }
            let base = self.limit - BLOCK;
            match self.digits & u64::MAX << (at - base) {
                0 => at = self.limit,
                digits => break (base, digits.trailing_zeros()),
            }
        };
        let start = base + BLOCK - (self.gaps & !(u64::MAX << digit)).leading_zeros() as usize;
        let end = text.len().min(base + (self.gaps & u64::MAX << digit).trailing_zeros() as usize);
        // A token may go on past the edge of the block, also by a colon there.
        if (start > base + 1 || base == 0) && (end + 1 < self.limit || end == text.len()) {
            return Some((start, end));
        }
        let start = (0..start).rfind(|at| !in_token(text, *at)).map_or(0, |at| at + 1);
        Some((start, (end..text.len()).find(|at| !in_token(text, *at)).unwrap_or(text.len())))
    }

    #[inline(always)]
    fn load(&mut self, at: usize) {
        let mut padded;
        let (base, block) = match (self.text[at..].first_chunk(), self.text.last_chunk()) {
            (Some(block), _) => (at, block),
            (None, Some(block)) => (self.text.len() - BLOCK, block),
            (None, None) => {
                padded = [0; BLOCK];
                padded[..self.text.len()].copy_from_slice(self.text);
                (0, &padded)
            }
        };
        let digits = self.cpu.find(block, [b"09"]);
        (self.limit, self.digits) = (base + BLOCK, digits);
        if digits != 0 {
            let colons_of_times = self.cpu.find(block, [b"::"]) & digits << 1 & digits >> 1;
            self.gaps = !(digits | colons_of_times | self.cpu.find(block, [b"az", b"AZ", b"-.", b"__"]));
        }
    }
}

#[inline]
fn in_token(text: &[u8], at: usize) -> bool {
    let digit = |at: usize| text.get(at).is_some_and(u8::is_ascii_digit);
    match text[at] {
        b':' => digit(at.wrapping_sub(1)) && digit(at + 1),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'),
    }
}

/// A set of the constants below. Looking a byte up takes half the instructions of comparing it with ranges.
type Class = u8;

const DIGIT: Class = 1;
const DOT: Class = 2;
const LOWER: Class = 4;
const LETTER: Class = 8;
const HEX: Class = 16;

#[inline(always)]
fn is(class: Class, byte: u8) -> bool {
    static CLASSES: [Class; 256] = {
        let (mut classes, mut byte) = ([0; 256], 0);
        while byte < 128 {
            classes[byte] = match byte as u8 {
                b'0'..=b'9' => DIGIT | HEX,
                b'.' => DOT,
                b'a'..=b'f' => LOWER | LETTER | HEX,
                b'g'..=b'z' => LOWER | LETTER,
                b'A'..=b'Z' => LETTER,
                _ => 0,
            };
            byte += 1;
        }
        classes
    };
    CLASSES[usize::from(byte)] & class != 0
}

/// Splits off the bytes at the start that are of a class.
#[inline(always)]
fn leading(class: Class, text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !is(class, *byte)).unwrap_or(text.len()))
}

/// Whether a token with a digit in it is a time or an id. A bare number is neither: it may be progress.
#[inline(always)]
fn noise(text: &[u8], start: usize, end: usize) -> Option<Mask> {
    let token = &text[start..end];
    let (number, rest) = leading(DIGIT | DOT, token);
    if (!number.is_empty() && is_unit(rest, &text[end..])) || (!rest.is_empty() && rest.contains(&b':')) {
        return Some(Mask::Times);
    }
    let key = sense_of(word_before(&text[start.saturating_sub(20)..start]));
    if matches!(key, Some(Sense::Time | Sense::Unit)) {
        return Some(Mask::Times);
    }
    // In the middle of a long text, an odd token that has no name may be the line that matters.
    let may_be_random = start.min(text.len() - end) < SAMPLE / 2 || token.len() == UUID_LENGTH;
    let is_id = key == Some(Sense::Id)
        || match rest {
            [] => may_be_random && token.len() >= 9 && leading(DIGIT, token).0.len() >= 9,
            _ => {
                (may_be_random && looks_random(token)) || sense_of(leading(LOWER, token).0) == Some(Sense::Id)
            }
        };
    (is_id && token.len() <= LONGEST_ID).then_some(Mask::Ids)
}

/// Whether a number has a unit of time, as the `rest` of its token or as the next word.
#[inline(always)]
fn is_unit(rest: &[u8], after: &[u8]) -> bool {
    let (unit, dots) = match (rest, after) {
        ([], [b' ', 0x80..=0xff, ..] | [0x80..=0xff, ..]) => {
            return is_foreign_unit(after.trim_ascii_start());
        }
        ([], [b' ', after @ ..]) => (leading(LETTER, &after[..after.len().min(15)]).0, &[][..]),
        ([], _) => return false,
        _ => leading(LOWER, rest),
    };
    sense_of(unit) == Some(Sense::Unit) && dots.iter().all(|byte| *byte == b'.')
}

/// Whether a text begins with a word for seconds, or for hours or minutes that more digits follow.
#[inline(never)]
fn is_foreign_unit(text: &[u8]) -> bool {
    let after = |word: &str| text.strip_prefix(word.as_bytes());
    let has_digits = |rest: &[u8]| rest.trim_ascii_start().first().is_some_and(u8::is_ascii_digit);
    // With more words after it, the Russian "с" is a preposition.
    let ends = |rest: &[u8]| rest.first().is_none_or(|next| b".,;)\"\n".contains(next));
    ["秒", "ミリ秒", "毫秒", "초", "сек ", "секунд", "мс"].into_iter().any(|word| after(word).is_some())
        || ["с", "сек"].into_iter().any(|word| after(word).is_some_and(ends))
        || ["時", "时", "分", "시", "분"].into_iter().any(|word| after(word).is_some_and(has_digits))
}

/// The last word, past up to four spaces and punctuation marks.
#[inline(always)]
fn word_before(text: &[u8]) -> &[u8] {
    let gap = text.iter().rev().take(4).take_while(|byte| !is(LETTER | DIGIT, **byte)).count();
    split_last_word(&text[..text.len() - gap]).1
}

/// Whether it has eight hexadecimal digits in a row, or goes back and forth between letters and digits.
#[inline(always)]
fn looks_random(token: &[u8]) -> bool {
    if token.len() < 4 {
        return false;
    }
    let (mut hex_run, mut switches, mut opposite) = (0, 0, 0);
    for &byte in token {
        hex_run = if is(HEX, byte) { hex_run + 1 } else { 0 };
        switches += u8::from(is(opposite, byte));
        if hex_run == 8 || switches == 3 {
            return true;
        }
        opposite = if is(DIGIT, byte) { LETTER } else { DIGIT * Class::from(is(LETTER, byte)) };
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_finds_the_tokens_that_a_plain_scan_does() {
        for text in crate::base::cpu::odd_texts() {
            let places: Vec<_> = (0..text.len()).collect();
            let plain: Vec<_> = places
                .split(|at| !in_token(&text, *at))
                .filter(|token| token.iter().any(|at| text[*at].is_ascii_digit()))
                .map(|token| (token[0], token[0] + token.len()))
                .collect();
            let found = |cpu| {
                let mut tokens = Tokens::of(cpu, &text);
                std::iter::successors(tokens.next_from(0), |(_, end)| tokens.next_from(*end))
                    .collect::<Vec<_>>()
            };
            assert_eq!((&tuned(found), &found(Cpu::Portable)), (&plain, &plain), "{text:?}");
        }
    }
}
