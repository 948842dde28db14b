//! The hash by which guards compare texts. Unlike [`super::hash`], it is free to change between releases.
//!
//! It takes under half of XXH3's instructions, since it mixes each word into its lane's state and so needs
//! no table of keys. Two texts that were not made to collide do so at worst about once in four billion.

use super::cpu::{Cpu, tuned};
use super::lanes::{Lanes, LanesWork};

/// A text of up to this many bytes takes a few instructions and no call.
pub const SHORT: usize = 32;

/// Odd numbers with their bits well mixed: one to start each of the sixteen lanes.
const SEEDS: [[u64; 4]; 4] = {
    let (mut seeds, mut index) = ([[0; 4]; 4], 0);
    while index < 16 {
        seeds[index / 4][index % 4] = super::hash::pair(index as u64, 0) | 1;
        index += 1;
    }
    seeds
};

/// Hashes every byte.
#[inline(always)]
pub fn bytes(data: &[u8]) -> u64 {
    if data.len() <= SHORT {
        return short::<false>(data);
    }
    tuned(
        #[inline(always)]
        move |cpu| cpu.with_lanes(Long::<false>(data)),
    )
}

/// As [`bytes`], with every ASCII digit read as `0`.
#[inline(always)]
pub fn ignoring_digits(cpu: Cpu, data: &[u8]) -> u64 {
    if data.len() <= SHORT { short::<true>(data) } else { cpu.with_lanes(Long::<true>(data)) }
}

#[inline(always)]
fn multiply(first: u64, second: u64) -> u64 {
    let product = u128::from(first) * u128::from(second);
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
fn finish(first: u64, second: u64, length: usize) -> u64 {
    multiply(first.wrapping_add(length as u64) ^ SEEDS[1][0], second.wrapping_add(SEEDS[1][1]))
}

#[inline(always)]
fn mix_four([a, b, c, d]: [u64; 4], length: usize) -> u64 {
    finish(multiply(a, b), multiply(c, d), length)
}

/// Words from both ends overlap to cover any length, where a loop would mispredict.
#[inline(always)]
fn short<const IGNORES_DIGITS: bool>(data: &[u8]) -> u64 {
    let read = |word: u64| if IGNORES_DIGITS { super::lanes::zero_digits(word) } else { word };
    let (first, last) = if let (Some(first), Some(last)) = (data.first_chunk(), data.last_chunk()) {
        let [first, last] = [*first, *last].map(u128::from_le_bytes);
        let words = [first as u64, (first >> 64) as u64, last as u64, (last >> 64) as u64];
        let seeded = |index: usize| read(words[index]) ^ SEEDS[0][index];
        return mix_four([seeded(0), seeded(1), seeded(2), seeded(3)], data.len());
    } else if let (Some(first), Some(last)) = (data.first_chunk(), data.last_chunk()) {
        (read(u64::from_le_bytes(*first)), read(u64::from_le_bytes(*last)))
    } else if let (Some(first), Some(last)) = (data.first_chunk(), data.last_chunk()) {
        (read(u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))), 0)
    } else if let (Some(first), Some(last)) = (data.first(), data.last()) {
        (read(u32::from_le_bytes([*first, data[data.len() / 2], *last, 0]).into()), 0)
    } else {
        (0, 0)
    };
    finish(multiply(first ^ SEEDS[0][0], last ^ SEEDS[0][1]), 0, data.len())
}

/// A text that is not short, in four vectors of four lanes. The last bytes overlap those before them.
struct Long<'a, const IGNORES_DIGITS: bool>(&'a [u8]);

impl<const IGNORES_DIGITS: bool> LanesWork for Long<'_, IGNORES_DIGITS> {
    type Output = u64;

    #[inline(always)]
    fn run<L: Lanes>(self, lanes: L) -> u64 {
        let data = self.0;
        macro_rules! absorb {
            ($state:expr, $bytes:expr, $at:expr) => {{
                let vector =
                    lanes.load($bytes[$at..].first_chunk().expect("the place is 32 or more from the end"));
                lanes.mix($state, if IGNORES_DIGITS { lanes.zero_digits(vector) } else { vector })
            }};
        }
        let (mut a, mut b) = (lanes.pack(SEEDS[0]), lanes.pack(SEEDS[1]));
        let Some(last) = data.last_chunk::<64>() else {
            let both = lanes.mix(absorb!(a, data, 0), absorb!(b, data, data.len() - 32));
            return mix_four(lanes.unpack(both), data.len());
        };
        let (mut c, mut d) = (lanes.pack(SEEDS[2]), lanes.pack(SEEDS[3]));
        for block in data[..data.len() - 1].as_chunks::<128>().0 {
            (a, b) = (absorb!(a, block, 0), absorb!(b, block, 32));
            (c, d) = (absorb!(c, block, 64), absorb!(d, block, 96));
        }
        let before = data.last_chunk::<128>().map_or(&data[..64], |end| &end[..64]);
        let first_half = lanes.mix(absorb!(a, before, 0), absorb!(b, before, 32));
        let second_half = lanes.mix(absorb!(c, last, 0), absorb!(d, last, 32));
        mix_four(lanes.unpack(lanes.mix(first_half, second_half)), data.len())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::base::cpu::odd_texts;

    #[test]
    fn every_path_gives_the_same_hash() {
        for text in odd_texts() {
            let zeroed: Vec<_> = text.iter().map(|it| if it.is_ascii_digit() { b'0' } else { *it }).collect();
            assert_eq!(ignoring_digits(Cpu::Portable, &text), bytes(&zeroed), "{text:?}");
            assert_eq!(tuned(|cpu| ignoring_digits(cpu, &text)), bytes(&zeroed), "{text:?}");
        }
    }

    #[test]
    fn every_byte_and_the_length_count() {
        let mut seen = HashSet::new();
        for (length, filler) in (1..420).flat_map(|length| [(length, 0), (length, b' ')]) {
            let mut text = vec![filler; length];
            assert!(seen.insert(bytes(&text)), "{length} of {filler}");
            for (at, bit) in (0..length).flat_map(|at| [(at, 1), (at, 0x80)]) {
                text[at] ^= bit;
                assert!(seen.insert(bytes(&text)), "{length} of {filler}, changed at {at}");
                text[at] ^= bit;
            }
        }
    }

    #[test]
    fn two_changes_do_not_cancel_out() {
        let (mut text, mut seen) = ([b'1'; 400], HashSet::new());
        for (first, second) in (0..400).flat_map(|first| (0..first).map(move |second| (first, second))) {
            for changes in [*b"00", *b"02", *b"20", *b"22"] {
                [text[first], text[second]] = changes;
                assert!(seen.insert(bytes(&text)), "changed at {first} and {second}");
            }
            [text[first], text[second]] = *b"11";
        }
    }

    #[test]
    fn a_counter_spreads_over_every_byte_of_the_hash() {
        for width in [5, 12, 24, 48, 100, 1000] {
            let hashes: Vec<_> = (0..4096).map(|n| bytes(format!("{n:^width$}").as_bytes())).collect();
            for shift in (0..64).step_by(8) {
                let values: HashSet<_> = hashes.iter().map(|hash| (hash >> shift) as u8).collect();
                assert_eq!(values.len(), 256, "width {width}, bits from {shift}");
            }
        }
    }
}
