//! Text as guards see it, and what they read from it: words, a sketch, a tone and a status.

mod lazy_sketch;
pub mod lexicon;
mod sketch;
pub mod status;
mod words;

use std::cell::{Cell, OnceCell};

pub use lazy_sketch::LazySketch;
pub use sketch::{Novelty, Sketch};
pub use words::{SAMPLE, scan};

use self::sketch::PART;
use self::words::{sample_parts, sample_starts};
use crate::base::code_points::{CodePoints, hash_utf8};
use crate::base::cpu::{self, Cpu};
use crate::base::fast_hash;

/// The default `similarity` of `FuzzyLoopGuard`.
pub const SIMILAR_CALLS: f32 = 0.5;
/// The default `similarity` of `LoopDetectionGuard`. It can be lower, since the results must agree too.
pub const SIMILAR_STEPS: f32 = 0.41;

/// A call's arguments or its result.
pub struct Text<'a> {
    /// Zero for long ASCII until somebody asks. By then it has reached the cache, and some guards never ask.
    hash: Cell<u64>,
    /// Empty if the `form` has them.
    bytes: &'a [u8],
    length: usize,
    form: Form<'a>,
}

enum Form<'a> {
    /// Any value but a string.
    Structure,
    String,
    /// A string that is not ASCII. Most results are new, and then only their hash and their length are needed.
    Unencoded(CodePoints<'a>, OnceCell<Vec<u8>>),
    /// A string that had to be copied in order to be read.
    Owned(Vec<u8>),
}

impl<'a> Text<'a> {
    /// Any value but a string, by its hash and the text that stands for it.
    #[inline(always)]
    pub fn structure(hash: u64, bytes: &'a [u8]) -> Self {
        Self { hash: hash.into(), bytes, length: bytes.len(), form: Form::Structure }
    }

    /// A string in UTF-8 whose hash is known.
    #[inline(always)]
    pub fn string(hash: u64, bytes: &'a [u8]) -> Self {
        Self { hash: hash.into(), bytes, length: bytes.len(), form: Form::String }
    }

    /// A string in UTF-8.
    #[inline]
    pub fn plain(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::string(hash_utf8(text.as_ref()), text.as_ref())
    }

    #[cold]
    pub fn owned(text: Vec<u8>) -> Self {
        Self { hash: hash_utf8(&text).into(), bytes: &[], length: text.len(), form: Form::Owned(text) }
    }

    /// A string as Python stores it.
    #[inline(always)]
    pub fn stored(points: CodePoints<'a>) -> Self {
        match points {
            CodePoints::Ascii(bytes) if bytes.len() > fast_hash::SHORT => Self::string(0, bytes),
            CodePoints::Ascii(bytes) => Self::string(fast_hash::bytes(bytes), bytes),
            _ => Self {
                hash: points.hash().into(),
                bytes: &[],
                length: points.utf8_len(),
                form: Form::Unencoded(points, OnceCell::new()),
            },
        }
    }

    /// Starts to fetch a text that will soon be hashed.
    #[inline(always)]
    pub fn prefetch(&self) {
        cpu::prefetch(self.bytes);
    }

    /// The exact hash of the whole value.
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        if self.hash.get() == 0 && self.bytes.len() > fast_hash::SHORT {
            self.hash.set(fast_hash::bytes(self.bytes));
        }
        self.hash.get()
    }

    /// Usually UTF-8, but any bytes may occur.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        match &self.form {
            Form::Structure | Form::String => self.bytes,
            _ => self.copied_bytes(),
        }
    }

    #[inline(never)]
    fn copied_bytes(&self) -> &[u8] {
        match &self.form {
            Form::Unencoded(points, utf8) => utf8.get_or_init(|| points.to_utf8(self.length)),
            Form::Owned(utf8) => utf8,
            Form::Structure | Form::String => self.bytes,
        }
    }

    /// The length of [`Self::bytes`], which is known without encoding anything.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Whether the value is a string, as opposed to a structure that the text stands for.
    pub fn is_string(&self) -> bool {
        !matches!(self.form, Form::Structure)
    }

    /// Shows `read` bytes that have the same sample as the text, and says if they are only those.
    #[inline(always)]
    pub fn read_sample<const LENGTH: usize, T>(&self, read: impl FnOnce(&[u8], bool) -> T) -> T {
        let sample = match &self.form {
            Form::Unencoded(points, utf8) if utf8.get().is_none() && self.length > 12 * LENGTH => {
                Some(points.utf8_parts(sample_starts::<LENGTH>(self.length), LENGTH))
            }
            _ => None,
        };
        match &sample {
            Some(sample) => read(sample, true),
            None => read(self.bytes(), false),
        }
    }

    /// Equal for texts whose samples differ only in their digits, and have them in the same places.
    #[inline(always)]
    pub fn shape(&self, cpu: Cpu) -> u64 {
        let mut bytes = self.bytes();
        let sample;
        if bytes.len() > 3 * PART {
            let [first, middle, last] = sample_parts::<PART>(bytes);
            sample = [*first, *middle, *last];
            bytes = sample.as_flattened();
        }
        fast_hash::ignoring_digits(cpu, bytes)
    }

    #[inline]
    pub fn sketch(&self) -> Sketch {
        self.read_sample::<PART, _>(|bytes, is_cut| Sketch::of(self.hash(), bytes, is_cut))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_make_no_difference_to_a_shape() {
        let shape = |text| Text::plain(text).shape(Cpu::Portable);
        assert_eq!(shape("python try_17.py"), shape("python try_42.py"));
        assert_ne!(shape("python try_17.py"), shape("python run_17.py"));
    }

    #[test]
    fn a_string_has_the_same_sketch_whether_or_not_it_has_been_encoded() {
        for length in (1..3000).step_by(37) {
            let text: String = "Les résultats: 結果 42. ".chars().cycle().take(length + 20).collect();
            let units: Vec<_> = text.encode_utf16().collect();
            assert_eq!(Text::stored(CodePoints::Ucs2(&units)).sketch(), Text::plain(&text).sketch());
        }
    }
}
