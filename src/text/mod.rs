//! Features of text, computed at most once per step and shared by all guards.

use std::cell::OnceCell;

use crate::hash;

/// A call's arguments or its result.
pub struct Text<'a> {
    /// The exact fingerprint of the whole value.
    pub hash: u64,
    /// Usually UTF-8, but any bytes may occur.
    pub bytes: &'a [u8],
    sketch: OnceCell<Sketch>,
}

impl<'a> Text<'a> {
    /// Takes what [`crate::digest::digest`] returns.
    #[inline]
    pub fn new((hash, bytes): (u64, &'a [u8])) -> Self {
        Self { hash, bytes, sketch: OnceCell::new() }
    }

    pub fn plain(text: &'a str) -> Self {
        Self::new((hash::bytes(text.as_bytes()), text.as_bytes()))
    }

    pub fn sketch(&self) -> &Sketch {
        self.sketch.get_or_init(|| Sketch::of(self))
    }
}

/// What a guard keeps of a text in order to compare later ones with it.
#[derive(Clone, Copy)]
pub struct Sketch {
    hash: u64,
    words: [u64; 16],
}

impl Sketch {
    fn of(text: &Text<'_>) -> Self {
        let mut words = [0; 16];
        for word in text.bytes.split(u8::is_ascii_whitespace).take(64) {
            let bit = hash::bytes(word) % 1024;
            words[bit as usize / 64] |= 1 << (bit % 64);
        }
        Self { hash: text.hash, words }
    }

    /// From 0 to 1, and 1 for equal values.
    pub fn similarity(&self, other: &Sketch) -> f32 {
        if self.hash == other.hash {
            return 1.0;
        }
        let pairs = || self.words.iter().zip(&other.words);
        let shared: u32 = pairs().map(|(a, b)| (a & b).count_ones()).sum();
        let all: u32 = pairs().map(|(a, b)| (a | b).count_ones()).sum();
        shared as f32 / all.max(1) as f32
    }
}

/// The default `similarity` of `FuzzyLoopGuard`.
pub const SIMILAR_CALLS: f32 = 0.6;
/// The default `similarity` of `LoopDetectionGuard`.
pub const SIMILAR_STEPS: f32 = 0.5;
