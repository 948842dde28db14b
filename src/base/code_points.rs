//! A string as CPython stores it: an array of code points, in the narrowest of three widths that holds them.
//!
//! Guards hash a string in this form, so that a Python string need not be encoded: that took three quarters
//! of a step on recent runs. Text that comes as UTF-8 is converted, and gets the same hash.

use std::hint::select_unpredictable;
use std::ops::Add;

use super::cpu::{BLOCK, Cpu, tuned};
use super::{fast_hash, hash};

/// So many code points are hashed at once, so that UTF-8 can be converted on the stack.
const HASHED_PIECE: usize = 4096;
/// So many are encoded at once, on the stack.
const PIECE: usize = 256;
type Encoded = [u8; 4 * PIECE + 4];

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
        with_units!(self, units => encode(units, &mut |piece| utf8.extend_from_slice(piece)));
        utf8
    }

    /// The first `length` bytes of the UTF-8.
    pub fn utf8_start(self, length: usize) -> Vec<u8> {
        let mut start = Vec::with_capacity(4 * length);
        with_units!(self, units => {
            encode(&units[..length.min(units.len())], &mut |piece| start.extend_from_slice(piece))
        });
        start.truncate(length);
        start
    }

    /// So many bytes of the UTF-8 from each of three places, which are its start, any other, and its end.
    pub fn utf8_parts(self, [_, middle, _]: [usize; 3], length: usize) -> Vec<u8> {
        let mut parts = Vec::with_capacity(8 * length);
        with_units!(self, units => {
            let mut push = |units: &[_], skipped: Option<usize>| {
                let start = parts.len();
                encode(units, &mut |piece| parts.extend_from_slice(piece));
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

    /// Hands `write` the UTF-8 of the first and the last `count` code points, or of all if there are no others.
    pub fn write_ends(self, count: usize, write: &mut dyn FnMut(&[u8])) {
        with_units!(self, units => {
            let (head, rest) = units.split_at(count.min(units.len()));
            encode(head, write);
            if !rest.is_empty() {
                encode(&rest[rest.len().saturating_sub(count)..], write);
            }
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
            ..0xc4 => hash_decoded::<u8>(text),
            0xc4..0xf0 => hash_decoded::<u16>(text),
            0xf0.. => hash_decoded::<u32>(text),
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
    units.chunks(HASHED_PIECE).fold(size_of::<U>() as u64, add_to_hash)
}

fn add_to_hash<U: Unit>(hash: u64, piece: &[U]) -> u64 {
    // SAFETY: a unit is an integer, so all of its bytes are initialised, and bytes need no alignment.
    let bytes = unsafe { std::slice::from_raw_parts(piece.as_ptr().cast(), size_of_val(piece)) };
    hash::pair(hash, fast_hash::bytes(bytes))
}

#[inline(never)]
fn hash_decoded<U: Unit>(mut text: &[u8]) -> u64 {
    let (mut hash, mut piece) = (size_of::<U>() as u64, [U::default(); HASHED_PIECE]);
    while !text.is_empty() {
        let count = tuned(
            #[inline(always)]
            |cpu| decode(cpu, &mut text, &mut piece),
        );
        hash = add_to_hash(hash, &piece[..count]);
    }
    hash
}

#[inline(never)]
fn utf8_len<U: Unit>(units: &[U]) -> usize {
    tuned(
        #[inline(always)]
        |_| units.len() + more_bytes(units),
    )
}

#[inline(always)]
fn more_bytes<U: Unit>(units: &[U]) -> usize {
    // The sums are as narrow as the units, so that the compiler fills whole vectors with them.
    let mut more = 0;
    for block in units.chunks(if size_of::<U>() == 1 { 128 } else { 1 << 14 }) {
        more += block.iter().fold(U::default(), |more, unit| more + unit.more_bytes()).into() as usize;
    }
    more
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

/// Hands `write` the UTF-8, a piece at a time.
#[inline(never)]
fn encode<U: Unit>(units: &[U], write: &mut dyn FnMut(&[u8])) {
    let mut utf8: Encoded = [0; _];
    for piece in units.chunks(PIECE) {
        let length = tuned(
            #[inline(always)]
            |_| match more_bytes(piece) <= piece.len() / 16 {
                true => encode_mostly_ascii(piece, &mut utf8),
                false => encode_dense(piece, &mut utf8),
            },
        );
        write(&utf8[..length]);
    }
}

/// Narrows the piece to bytes, with a mark for each character past ASCII, and copies the stretches between marks.
#[inline(always)]
fn encode_mostly_ascii<U: Unit>(piece: &[U], utf8: &mut Encoded) -> usize {
    const MARK: u8 = 0x80;
    let mut narrowed = [0; PIECE];
    for (byte, unit) in narrowed.iter_mut().zip(piece) {
        *byte = (*unit).min(U::from(MARK)).into() as u8;
    }
    let (narrowed, mut start, mut length) = (&narrowed[..piece.len()], 0, 0);
    for end in memchr::memchr_iter(MARK, narrowed).chain([piece.len()]) {
        utf8[length..][..end - start].copy_from_slice(&narrowed[start..end]);
        (length, start) = (length + end - start, end + 1);
        if let Some(unit) = piece.get(end) {
            length = put(utf8, length, sequence_of(*unit), unit.more_bytes().into() as u8);
        }
    }
    length
}

/// Works out all the sequences first, which the compiler does in vectors, so that no branch depends on the text.
#[inline(always)]
fn encode_dense<U: Unit>(piece: &[U], utf8: &mut Encoded) -> usize {
    let (mut sequences, mut more) = ([0; PIECE], [0; PIECE]);
    for ((sequence, more), unit) in sequences.iter_mut().zip(&mut more).zip(piece) {
        (*sequence, *more) = (sequence_of(*unit), unit.more_bytes().into() as u8);
    }
    let all = sequences[..piece.len()].iter().zip(&more);
    all.fold(0, |length, (sequence, more)| put(utf8, length, *sequence, *more))
}

/// Writes all four bytes, and gives the place after those that count.
#[inline(always)]
fn put(utf8: &mut Encoded, at: usize, sequence: u32, more_bytes: u8) -> usize {
    // The remainder changes nothing, but spares a bounds check.
    utf8[at % (4 * PIECE)..][..4].copy_from_slice(&sequence.to_le_bytes());
    at + 1 + usize::from(more_bytes)
}

/// A code point's bytes, the first one lowest.
#[inline(always)]
fn sequence_of<U: Unit>(unit: U) -> u32 {
    let point = unit.into();
    let next = |shift: u32| 0x80 | point >> shift & 0x3f;
    let two = 0xc0 | point >> 6 | next(0) << 8;
    let three = 0xe0 | point >> 12 | next(6) << 8 | next(0) << 16;
    let four = 0xf0 | point >> 18 | next(12) << 8 | next(6) << 16 | next(0) << 24;
    let short = select_unpredictable(point < 0x80, point, two);
    select_unpredictable(point < 0x800, short, select_unpredictable(point < 0x1_0000, three, four))
}

/// Fills `units` from the start of `text`, and gives their number. Bytes that are no UTF-8 give some units too.
#[inline(always)]
fn decode<U: Unit>(cpu: Cpu, text: &mut &[u8], units: &mut [U]) -> usize {
    let mut count = 0;
    while let (Some(&first), Some(unit)) = (text.first(), units.get_mut(count)) {
        let (mut read, mut written) = (1, 1);
        if !first.is_ascii() {
            let length = first.leading_ones().min(4);
            read = text.len().min(length as usize);
            let add = |point: u32, byte: &u8| point << 6 | u32::from(byte & 0x3f);
            *unit = U::truncated(text[1..read].iter().fold(u32::from(first & 0x7f >> length), add));
        } else if let (Some(bytes @ [_, 0..=0x7f, ..]), Some(block)) =
            (text.first_chunk::<BLOCK>(), units[count..].first_chunk_mut::<BLOCK>())
        {
            // A whole block is widened at once, and its bytes count up to the first that is not ASCII.
            widen(bytes, block);
            read = cpu.find(bytes, [b"\x80\xff"]).trailing_zeros() as usize;
            written = read;
        } else {
            units[count] = first.into();
        }
        (*text, count) = (&text[read..], count + written);
    }
    count
}

#[inline(always)]
fn widen<U: Unit>(bytes: &[u8; BLOCK], units: &mut [U; BLOCK]) {
    for (unit, byte) in units.iter_mut().zip(bytes) {
        *unit = U::from(*byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_agrees_with_the_standard_encoder() {
        let alphabet =
            ['a', '\x7f', '\u{80}', 'ÿ', 'Ā', '\u{7ff}', '\u{800}', '\u{ffff}', '\u{10000}', char::MAX];
        let mut state = 0;
        for length in (0..150).chain([255, 256, 257, 4095, 4096, 4097, 20_000]) {
            for (letters, rarity) in
                (1..=alphabet.len()).flat_map(|letters| [(letters, 1), (letters, 20), (letters, 200)])
            {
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
                let mut written = vec![];
                points.write_ends(40, &mut |piece| written.extend_from_slice(piece));
                assert_eq!(written, String::from_iter(ends).into_bytes());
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
