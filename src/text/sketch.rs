//! A text's words as a set of fixed size, and how alike two such sets are.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::words;
use crate::base::cpu::{Cpu, tuned};
use crate::base::{fast_hash, hash};

/// Sketching is most of the cost of a step with long arguments, and grows with the sample.
pub(super) const PART: usize = 80;
/// Different literals count as this many more different words.
const OTHER_LITERALS: u32 = 5;
/// What is left of the similarity after a decisive change: less than any guard's default.
const DECISIVE: f32 = 0.4;

/// What a guard keeps of a text in order to compare later ones with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "SavedSketch", into = "SavedSketch")]
pub struct Sketch {
    words: [u64; 16],
    hash: u64,
    /// Sums of word hashes, and zero where there are no such words.
    literals: u64,
    fields: u64,
    alone: u64,
    all: u64,
    without_digits: u64,
    /// The hash of the two ends of a text that was sampled, and otherwise zero.
    ends: u64,
}

/// A text's words, counted by where they have occurred before.
#[derive(Clone, Copy, Debug)]
pub struct Novelty {
    /// In no earlier text.
    pub new: u32,
    /// In some of them.
    pub reused: u32,
    /// In all of them.
    pub constant: u32,
    /// In the one that has the most of them.
    pub closest: u32,
    /// No earlier text has the same one-word arguments.
    pub new_argument: bool,
    /// None has the same numbers, paths and identifiers.
    pub new_literal: bool,
    /// One of them differs from it only in words that have a digit.
    pub is_renumbered: bool,
    /// It is long, and differs from one of them only between the two ends, where most of a text is not read.
    pub has_same_ends: bool,
}

/// The places of the bits that are set in `words`, which are few, and then the hashes.
#[derive(Serialize, Deserialize)]
struct SavedSketch(Vec<u16>, [u64; 7]);

impl From<Sketch> for SavedSketch {
    fn from(Sketch { words, hash, literals, fields, alone, all, without_digits, ends }: Sketch) -> Self {
        let mut bits = vec![];
        for (index, mut word) in (0..).zip(words) {
            while word != 0 {
                bits.push(index * 64 + word.trailing_zeros() as u16);
                word &= word - 1;
            }
        }
        Self(bits, [hash, literals, fields, alone, all, without_digits, ends])
    }
}

impl From<SavedSketch> for Sketch {
    fn from(
        SavedSketch(bits, [hash, literals, fields, alone, all, without_digits, ends]): SavedSketch,
    ) -> Self {
        let mut words = [0; 16];
        bits.into_iter().for_each(|bit| words[usize::from(bit) / 64 % 16] |= 1 << (bit % 64));
        Self { words, hash, literals, fields, alone, all, without_digits, ends }
    }
}

impl Sketch {
    /// `is_cut` says that `text` is only the sample of a longer one.
    #[inline]
    pub(super) fn of(hash: u64, text: &[u8], is_cut: bool) -> Self {
        tuned(
            #[inline(always)]
            |cpu| Self::with(cpu, hash, text, is_cut),
        )
    }

    #[inline(always)]
    fn with(cpu: Cpu, hash: u64, text: &[u8], is_cut: bool) -> Self {
        let mut words = [0; 16];
        let [mut literals, mut fields, mut alone, mut all, mut without_digits] = [0u64; 5];
        words::scan::<PART>(
            cpu,
            text,
            #[inline(always)]
            |word| {
                let bit = word.hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54;
                words[bit as usize / 64] |= 1 << (bit % 64);
                literals = literals.wrapping_add(word.hash * u64::from(word.literal));
                fields = fields.wrapping_add(word.hash * u64::from(word.field));
                alone = alone.wrapping_add(word.hash * u64::from(word.alone));
                all = all.wrapping_add(word.hash);
                without_digits = without_digits.wrapping_add(word.hash * u64::from(!word.has_digit));
            },
        );
        let ends = match is_cut || text.len() > 3 * PART {
            true => hash::pair(fast_hash::bytes(&text[..PART]), fast_hash::bytes(&text[text.len() - PART..])),
            false => 0,
        };
        Self { words, hash, literals, fields, alone, all, without_digits, ends }
    }

    /// Whether both texts were too long to be read whole, and begin and end alike.
    #[inline]
    pub fn has_ends_of(&self, other: &Sketch) -> bool {
        self.ends != 0 && self.ends == other.ends
    }

    /// Equal for texts that differ only in case, spacing, punctuation or the order of their words.
    #[inline]
    pub fn wording(&self) -> u64 {
        if self.all == 0 || self.ends != 0 { self.hash } else { self.all }
    }

    /// The share of their words that two texts have in common: from 0 to 1, and 1 for equal values.
    ///
    /// Another number or path counts for more than another word. Another value in a field of its own,
    /// or a change between two long texts' identical ends, is decisive.
    #[inline]
    pub fn similarity(&self, other: &Sketch) -> f32 {
        if self.hash == other.hash {
            return 1.0;
        }
        let (shared, all) = self.overlap(other);
        let swapped = |ours: u64, theirs: u64| ours != theirs && ours != 0 && theirs != 0;
        let all = all + OTHER_LITERALS * u32::from(swapped(self.literals, other.literals));
        let share = shared as f32 / all.max(1) as f32;
        let decisive = swapped(self.fields, other.fields) || self.has_ends_of(other);
        if decisive { share * DECISIVE } else { share }
    }

    /// The plain share of their words that two texts have in common, whatever the others are.
    #[inline]
    pub fn resemblance(&self, other: &Sketch) -> f32 {
        let (shared, all) = self.overlap(other);
        shared as f32 / all.max(1) as f32
    }

    /// How a text differs from some earlier ones taken together.
    #[inline(always)]
    pub fn novelty(&self, earlier: impl Iterator<Item = impl Deref<Target = Sketch>>) -> Novelty {
        let (mut in_any, mut in_all) = ([0; 16], [u64::MAX; 16]);
        let (mut new_argument, mut new_literal) = (self.alone != 0, self.literals != 0);
        let (mut closest, mut is_renumbered, mut has_same_ends) = (0, false, false);
        for other in earlier {
            closest = closest.max(self.count(&other).0);
            for ((any, all), words) in in_any.iter_mut().zip(&mut in_all).zip(&other.words) {
                (*any, *all) = (*any | words, *all & words);
            }
            is_renumbered |= other.without_digits == self.without_digits;
            has_same_ends |= self.has_ends_of(&other);
            new_argument &= other.alone != self.alone;
            new_literal &= other.literals != self.literals;
        }
        let (mut all, mut known, mut constant) = (0, 0, 0);
        for ((words, any), every) in self.words.iter().zip(&in_any).zip(&in_all) {
            all += words.count_ones();
            known += (words & any).count_ones();
            constant += (words & every).count_ones();
        }
        let new = all - known;
        Novelty {
            new,
            reused: known.saturating_sub(constant),
            constant,
            closest,
            new_argument,
            new_literal,
            is_renumbered,
            has_same_ends,
        }
    }

    /// How many words are in both, and how many in either.
    #[inline]
    fn overlap(&self, other: &Sketch) -> (u32, u32) {
        tuned(
            #[inline(always)]
            |_| self.count(other),
        )
    }

    #[inline(always)]
    fn count(&self, other: &Sketch) -> (u32, u32) {
        let pairs = self.words.iter().zip(&other.words);
        pairs
            .fold((0, 0), |(shared, all), (a, b)| (shared + (a & b).count_ones(), all + (a | b).count_ones()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portable_path_agrees_with_the_one_this_cpu_takes() {
        let mut last = Sketch::default();
        for text in crate::base::cpu::odd_texts() {
            let sketch = Sketch::of(1, &text, false);
            assert_eq!(sketch, Sketch::with(Cpu::Portable, 1, &text, false), "{text:?}");
            assert_eq!(sketch.overlap(&last), sketch.count(&last));
            last = sketch;
        }
    }
}
