//! Hashes a result without the parts that change when nothing else does.

use arrayvec::ArrayVec;

use crate::hash;
use crate::text::SAMPLE;
use crate::text::lexicon::{Sense, sense_of, split_last_word};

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
pub fn gist(text: &[u8], mask: Mask, request: &[u8]) -> Option<u64> {
    match without_echo(text, request) {
        Some(rest) => masked(&rest, mask).or_else(|| Some(Parts::default().finish(&rest))),
        None => masked(text, mask),
    }
}

fn without_echo(text: &[u8], request: &[u8]) -> Option<ArrayVec<u8, SAMPLE>> {
    if text.len() > SAMPLE || request.len() > SAMPLE {
        return None;
    }
    let echo = request.split(|byte| matches!(byte, b'\n' | b'"')).max_by_key(|piece| piece.len())?;
    // Setting up a substring search costs more than trying each place where the first byte occurs.
    let first = *echo.first().filter(|_| echo.len() >= 4)?;
    let at = memchr::memchr_iter(first, text).find(|at| text[*at..].starts_with(echo))?;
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
        hash::pair(self.hash, hash::bytes(&text[self.next..]))
    }
}

fn masked(text: &[u8], mask: Mask) -> Option<u64> {
    let (mut timeless, mut nameless, mut ids) = (Parts::default(), Parts::default(), 0);
    let (mut end, mut plain, mut last_id) = (0, 0, 0..0);
    while let Some(digit) = next_digit(text, end) {
        let start = (0..digit).rfind(|at| !in_token(text, *at)).map_or(0, |at| at + 1);
        end = (digit..text.len()).find(|at| !in_token(text, *at)).unwrap_or(text.len());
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

/// Tests eight bytes at a time, since most of a long text has no digits.
#[inline]
fn next_digit(text: &[u8], mut at: usize) -> Option<usize> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    while let Some(eight) = text[at..].first_chunk() {
        let moved = u64::from_le_bytes(*eight) ^ (EACH * 0x30);
        let digits = !(((moved & (EACH * 0x7f)) + EACH * 0x76) | moved) & (EACH * 0x80);
        if digits != 0 {
            return Some(at + digits.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    (at..text.len()).find(|at| text[*at].is_ascii_digit())
}

#[inline]
fn in_token(text: &[u8], at: usize) -> bool {
    let digit = |at: usize| text.get(at).is_some_and(u8::is_ascii_digit);
    match text[at] {
        b':' => digit(at.wrapping_sub(1)) && digit(at + 1),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'),
    }
}

#[inline]
fn leading(text: &[u8], test: impl Fn(&u8) -> bool) -> &[u8] {
    &text[..text.iter().take_while(|byte| test(byte)).count()]
}

/// Whether a token with a digit in it is a time or an id. A bare number is neither: it may be progress.
#[inline]
fn noise(text: &[u8], start: usize, end: usize) -> Option<Mask> {
    let token = &text[start..end];
    let before = &text[start.saturating_sub(20)..start];
    let gap = before.iter().rev().take(4).take_while(|byte| !byte.is_ascii_alphanumeric()).count();
    let key = sense_of(split_last_word(&before[..before.len() - gap]).1);

    let number = leading(token, |byte| byte.is_ascii_digit() || *byte == b'.');
    let dots = token[number.len()..].iter().rev().take_while(|byte| **byte == b'.').count();
    let unit = match (&token[number.len()..token.len() - dots], &text[end..]) {
        ([], [b' ', after @ ..]) => leading(&after[..after.len().min(15)], u8::is_ascii_lowercase),
        (unit, _) => unit,
    };
    let measured =
        !number.is_empty() && unit.iter().all(u8::is_ascii_lowercase) && sense_of(unit) == Some(Sense::Unit);
    if measured || matches!(key, Some(Sense::Time | Sense::Unit)) || token.contains(&b':') {
        return Some(Mask::Times);
    }
    let is_number = number.len() == token.len();
    let prefix = || sense_of(leading(token, u8::is_ascii_lowercase));
    // In the middle of a long text, an odd token that has no name may be the line that matters.
    let at_an_end = start.min(text.len() - end) < SAMPLE / 2;
    let random = (at_an_end || token.len() == UUID_LENGTH)
        && if is_number { leading(token, u8::is_ascii_digit).len() >= 9 } else { looks_random(token) };
    let is_id = random || key == Some(Sense::Id) || (!is_number && prefix() == Some(Sense::Id));
    (is_id && token.len() <= LONGEST_ID).then_some(Mask::Ids)
}

fn looks_random(token: &[u8]) -> bool {
    let switches = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric) && pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
    };
    token.split(|byte| !matches!(byte, b'0'..=b'9' | b'a'..=b'f')).any(|hex| hex.len() >= 8)
        || token.windows(2).filter(switches).count() >= 3
}
