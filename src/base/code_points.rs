//! A string as CPython stores it: an array of code points, in the narrowest of three widths that holds them.
//!
//! Guards hash a string in this form, so that a Python string need not be encoded: that took three quarters
//! of a step on recent runs. Text that comes as UTF-8 is converted, and gets the same hash.

use std::ops::Add;

use super::cpu::tuned;
use super::{fast_hash, hash};

#[derive(Clone, Copy)]
pub enum CodePoints<'a> {
    /// It is its own UTF-8.
    Ascii(&'a [u8]),
    Latin1(&'a [u8]),
    Ucs2(&'a [u16]),
    Ucs4(&'a [u32]),
}

/// Evaluates `$work` with `$units` as the array, whatever its width.
macro_rules! with_units {
    ($points:expr, $units:ident => $work:expr) => {
        match $points {
            CodePoints::Ascii($units) | CodePoints::Latin1($units) => $work,
            CodePoints::Ucs2($units) => $work,
            CodePoints::Ucs4($units) => $work,
        }
    };
}

impl CodePoints<'_> {
    pub fn hash(self) -> u64 {
        match self {
            CodePoints::Ascii(units) => fast_hash::bytes(units),
            points => with_units!(points, units => hash_units(units)),
        }
    }

    /// The length of the UTF-8.
    pub fn utf8_len(self) -> usize {
        with_units!(self, units => utf8_len(units))
    }

    /// The UTF-8, in which a lone surrogate takes three bytes. `length` is that of [`Self::utf8_len`].
    pub fn to_utf8(self, length: usize) -> Vec<u8> {
        let mut utf8 = Vec::with_capacity(length);
        with_units!(self, units => encode(units, &mut utf8));
        utf8
    }

    /// So many bytes of the UTF-8 from each of three places, which are its start, any other, and its end.
    pub fn utf8_parts(self, [_, middle, _]: [usize; 3], length: usize) -> Vec<u8> {
        let mut parts = Vec::with_capacity(8 * length);
        with_units!(self, units => {
            let mut push = |units: &[_], skipped: Option<usize>| {
                let start = parts.len();
                encode(units, &mut parts);
                parts.drain(start..skipped.map_or(parts.len() - length, |skipped| start + skipped));
                parts.truncate(start + length);
            };
            let (first, skipped) = locate(units, middle);
            push(&units[..length.min(units.len())], Some(0));
            push(&units[first..units.len().min(first + length)], Some(skipped));
            push(&units[units.len().saturating_sub(length)..], None);
        });
        parts
    }

    /// The UTF-8 of the first and the last `count` code points, or for all if there are no others.
    pub fn ends_to_utf8(self, count: usize) -> Vec<u8> {
        with_units!(self, units => {
            let (head, rest) = units.split_at(count.min(units.len()));
            let tail = &rest[rest.len().saturating_sub(count)..];
            let mut utf8 = Vec::with_capacity(utf8_len(head) + utf8_len(tail));
            encode(head, &mut utf8);
            encode(tail, &mut utf8);
            utf8
        })
    }
}

/// The [`CodePoints::hash`] of a text in UTF-8.
#[inline]
pub fn hash_utf8(text: &[u8]) -> u64 {
    #[inline(never)]
    fn converted(text: &[u8]) -> u64 {
        // A character's first byte grows with its code point.
        match text.iter().fold(0, |highest, byte| highest.max(*byte)) {
            ..0xc4 => hash_units(&decode::<u8>(text)),
            0xc4..0xf0 => hash_units(&decode::<u16>(text)),
            0xf0.. => hash_units(&decode::<u32>(text)),
        }
    }
    if text.is_ascii() { fast_hash::bytes(text) } else { converted(text) }
}

/// One of the three widths, none of which has padding.
trait Unit: Copy + Default + Into<u32> + From<u8> + Add<Output = Self> + Ord {
    fn truncated(point: u32) -> Self;

    /// The bytes that it takes in UTF-8 after the first.
    fn more_bytes(self) -> Self;
}

macro_rules! units {
    ($($unit:ty),+) => {$(
        impl Unit for $unit {
            #[inline(always)]
            fn truncated(point: u32) -> Self {
                point as Self
            }

            #[inline(always)]
            fn more_bytes(self) -> Self {
                let is_over = |limit: u32| Self::from(Self::try_from(limit).is_ok_and(|limit| self > limit));
                is_over(0x7f) + is_over(0x7ff) + is_over(0xffff)
            }
        }
    )+};
}

units!(u8, u16, u32);

fn hash_units<U: Unit>(units: &[U]) -> u64 {
    // SAFETY: a unit is an integer, so all of its bytes are initialised, and bytes need no alignment.
    let bytes = unsafe { std::slice::from_raw_parts(units.as_ptr().cast(), size_of_val(units)) };
    hash::pair(size_of::<U>() as u64, fast_hash::bytes(bytes))
}

#[inline(never)]
fn utf8_len<U: Unit>(units: &[U]) -> usize {
    tuned(
        #[inline(always)]
        |_| {
            // The sums are as narrow as the units, so that the compiler fills whole vectors with them.
            let blocks = units.chunks(if size_of::<U>() == 1 { 128 } else { 1 << 14 });
            let more =
                blocks.map(|block| block.iter().fold(U::default(), |more, unit| more + unit.more_bytes()));
            more.fold(units.len(), |length, more| length + more.into() as usize)
        },
    )
}

/// The code point that has the byte at `offset` of the UTF-8, and how many of its bytes come before that one.
fn locate<U: Unit>(units: &[U], mut offset: usize) -> (usize, usize) {
    let mut place = 0;
    for stride in [1024, 64] {
        for block in units[place..].chunks_exact(stride) {
            let Some(rest) = offset.checked_sub(utf8_len(block)) else { break };
            (place, offset) = (place + stride, rest);
        }
    }
    for unit in &units[place..] {
        let Some(rest) = offset.checked_sub(1 + unit.more_bytes().into() as usize) else { break };
        (place, offset) = (place + 1, rest);
    }
    (place, offset)
}

/// Most text that is not ASCII is so only here and there. So a piece is first narrowed to bytes, with a mark for
/// each other character, and the stretches between the marks are copied.
#[inline(never)]
fn encode<U: Unit>(units: &[U], utf8: &mut Vec<u8>) {
    const MARK: u8 = 0x80;
    let mut narrowed = [0; 1024];
    for piece in units.chunks(narrowed.len()) {
        let narrowed = &mut narrowed[..piece.len()];
        tuned(
            #[inline(always)]
            |_| {
                for (byte, unit) in narrowed.iter_mut().zip(piece) {
                    *byte = (*unit).min(U::from(MARK)).into() as u8;
                }
            },
        );
        let mut at = 0;
        while at < piece.len() {
            let ascii = memchr::memchr(MARK, &narrowed[at..]).unwrap_or(piece.len() - at);
            utf8.extend_from_slice(&narrowed[at..at + ascii]);
            at += ascii;
            while narrowed.get(at) == Some(&MARK) {
                encode_one(piece[at].into(), utf8);
                at += 1;
            }
        }
    }
}

/// A code point past ASCII.
#[inline(always)]
fn encode_one(point: u32, utf8: &mut Vec<u8>) {
    let first = |mark: u8, shift: u32| mark | (point >> shift) as u8;
    let next = |shift: u32| 0x80 | (point >> shift) as u8 & 0x3f;
    match point {
        ..0x800 => utf8.extend_from_slice(&[first(0xc0, 6), next(0)]),
        0x800..0x1_0000 => utf8.extend_from_slice(&[first(0xe0, 12), next(6), next(0)]),
        0x1_0000.. => utf8.extend_from_slice(&[first(0xf0, 18), next(12), next(6), next(0)]),
    }
}

/// Bytes that are no UTF-8 give some units too.
fn decode<U: Unit>(mut text: &[u8]) -> Vec<U> {
    const BLOCK: usize = 32;
    let mut units = Vec::with_capacity(text.len());
    while let Some((&first, rest)) = text.split_first() {
        if let Some((block, rest)) = text.split_first_chunk::<BLOCK>().filter(|(block, _)| block.is_ascii()) {
            units.extend_from_slice(&block.map(U::from));
            text = rest;
        } else if first.is_ascii() {
            let (ascii, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii()).count());
            units.extend(ascii.iter().copied().map(U::from));
            text = rest;
        } else {
            let length = first.leading_ones().min(4);
            let (more, rest) = rest.split_at(rest.len().min(length as usize - 1));
            let high = u32::from(first & 0x7f >> length);
            units.push(U::truncated(
                more.iter().fold(high, |point, byte| point << 6 | u32::from(byte & 0x3f)),
            ));
            text = rest;
        }
    }
    units
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_agrees_with_the_standard_encoder() {
        let alphabet =
            ['a', '\x7f', '\u{80}', 'ÿ', 'Ā', '\u{7ff}', '\u{800}', '\u{ffff}', '\u{10000}', char::MAX];
        let mut state = 0;
        for length in (0..150).chain([20_000]) {
            for (letters, rarity) in (1..=alphabet.len()).flat_map(|letters| [(letters, 1), (letters, 20)]) {
                let mut letter = || {
                    state = hash::pair(state, 1);
                    alphabet[if state % rarity == 0 { (state >> 32) as usize % letters } else { 0 }]
                };
                let chars: Vec<_> = (0..length).map(|_| letter()).collect();
                let (text, wide) =
                    (String::from_iter(&chars), Vec::from_iter(chars.iter().map(|it| *it as u32)));
                let (narrow, medium): (Vec<_>, Vec<_>) =
                    wide.iter().map(|it| (*it as u8, *it as u16)).unzip();
                let points = match wide.iter().max().copied().unwrap_or(0) {
                    ..0x80 => CodePoints::Ascii(&narrow),
                    0x80..0x100 => CodePoints::Latin1(&narrow),
                    0x100..0x1_0000 => CodePoints::Ucs2(&medium),
                    _ => CodePoints::Ucs4(&wide),
                };
                assert_eq!(
                    (points.utf8_len(), points.to_utf8(text.len())),
                    (text.len(), text.clone().into_bytes())
                );
                assert_eq!(points.hash(), hash_utf8(text.as_bytes()), "{text}");
                if let Some(last) = text.len().checked_sub(30).filter(|last| *last > 60) {
                    let starts = [0, state as usize % last, last];
                    let parts = starts.map(|start| &text.as_bytes()[start..][..30]).concat();
                    assert_eq!(points.utf8_parts(starts, 30), parts);
                }
                let ends = (0..length).filter(|at| *at < 40 || at + 40 >= length).map(|at| chars[at]);
                assert_eq!(points.ends_to_utf8(40), String::from_iter(ends).into_bytes());
            }
        }
    }

    #[test]
    fn the_same_bytes_in_another_width_are_another_text() {
        assert_ne!(CodePoints::Ucs2(&[0x6161]).hash(), CodePoints::Ascii(b"aa").hash());
    }

    #[test]
    fn any_bytes_have_a_hash() {
        let texts = std::collections::HashSet::<_>::from_iter(crate::base::cpu::odd_texts());
        let hashes = std::collections::HashSet::<_>::from_iter(texts.iter().map(|text| hash_utf8(text)));
        assert_eq!(hashes.len(), texts.len());
    }
}
