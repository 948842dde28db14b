//! Features of text, computed at most once per step and shared by all guards.

mod classes;
pub mod lexicon;
mod sketch;
mod words;

use std::cell::OnceCell;

pub use sketch::Sketch;
pub use words::SAMPLE;

use crate::hash;

/// The default `similarity` of `FuzzyLoopGuard`.
pub const SIMILAR_CALLS: f32 = 0.5;
/// The default `similarity` of `LoopDetectionGuard`. It can be lower, since the results must agree too.
pub const SIMILAR_STEPS: f32 = 0.41;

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

    #[inline]
    pub fn sketch(&self) -> &Sketch {
        self.sketch_from(None)
    }

    /// Takes the sketch of an equal text, if one is at hand.
    #[inline]
    pub fn sketch_from(&self, known: Option<&Sketch>) -> &Sketch {
        self.sketch.get_or_init(|| known.copied().unwrap_or_else(|| Sketch::of(self.hash, self.bytes)))
    }
}
