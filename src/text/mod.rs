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

use self::lexicon::{Tone, tone_of};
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
    /// Empty if `copy` has them.
    bytes: &'a [u8],
    length: usize,
    is_string: bool,
    tone: OnceCell<Tone>,
    copy: Option<Box<Utf8Copy<'a>>>,
}

/// A string that cannot be read in place.
struct Utf8Copy<'a> {
    /// What `utf8` is made from when it is first needed. Most results are new, and then it never is.
    points: Option<CodePoints<'a>>,
    utf8: OnceCell<Vec<u8>>,
}

impl<'a> Text<'a> {
    /// Any value but a string, by its hash and the text that stands for it.
    #[inline(always)]
    pub fn structure(hash: u64, bytes: &'a [u8]) -> Self {
        Self { is_string: false, ..Self::string(hash, bytes) }
    }

    /// A string in UTF-8 whose hash is known.
    #[inline(always)]
    pub fn string(hash: u64, bytes: &'a [u8]) -> Self {
        Self {
            hash: hash.into(),
            bytes,
            length: bytes.len(),
            is_string: true,
            tone: OnceCell::new(),
            copy: None,
        }
    }

    /// A string in UTF-8.
    #[inline]
    pub fn plain(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::string(hash_utf8(text.as_ref()), text.as_ref())
    }

    #[cold]
    pub fn owned(text: Vec<u8>) -> Self {
        let (hash, length) = (hash_utf8(&text), text.len());
        Self::copied(hash, length, Utf8Copy { points: None, utf8: text.into() })
    }

    /// A string that is all ASCII.
    #[inline(always)]
    pub fn ascii(bytes: &'a [u8]) -> Self {
        Self::string(if bytes.len() > fast_hash::SHORT { 0 } else { fast_hash::bytes(bytes) }, bytes)
    }

    /// Any other string, as Python stores it.
    pub fn unencoded(points: CodePoints<'a>) -> Self {
        Self::copied(
            points.hash(),
            points.utf8_len(),
            Utf8Copy { points: Some(points), utf8: OnceCell::new() },
        )
    }

    fn copied(hash: u64, length: usize, copy: Utf8Copy<'a>) -> Self {
        Self { length, copy: Some(Box::new(copy)), ..Self::string(hash, &[]) }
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
        if self.bytes.len() == self.length { self.bytes } else { self.copied_bytes() }
    }

    #[inline(never)]
    fn copied_bytes(&self) -> &[u8] {
        let Some(Utf8Copy { points, utf8 }) = self.copy.as_deref() else { return self.bytes };
        utf8.get_or_init(|| points.map(|points| points.to_utf8(self.length)).unwrap_or_default())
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
        self.is_string
    }

    /// Shows `read` bytes that have the same sample as the text, and says if they are only those.
    #[inline(always)]
    fn read_sample<const LENGTH: usize, T>(&self, read: impl FnOnce(&[u8], bool) -> T) -> T {
        let sample = match self.copy.as_deref() {
            Some(Utf8Copy { points: Some(points), utf8 })
                if utf8.get().is_none() && self.length > 12 * LENGTH =>
            {
                Some(points.utf8_parts(sample_starts::<LENGTH>(self.length), LENGTH))
            }
            _ => None,
        };
        read(sample.as_deref().unwrap_or_else(|| self.bytes()), sample.is_some())
    }

    /// Shows `read` the sample that a sketch is made from, in one piece.
    #[inline(always)]
    fn read_joined_sample<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        self.read_sample::<PART, _>(
            #[inline(always)]
            |bytes, _| {
                let parts;
                read(if bytes.len() > 3 * PART {
                    let [first, middle, last] = sample_parts::<PART>(bytes);
                    parts = [*first, *middle, *last];
                    parts.as_flattened()
                } else {
                    bytes
                })
            },
        )
    }

    /// Equal for texts whose samples differ only in their digits, and have them in the same places.
    #[inline(always)]
    pub fn shape(&self, cpu: Cpu) -> u64 {
        self.read_joined_sample(
            #[inline(always)]
            |sample| fast_hash::ignoring_digits(cpu, sample),
        )
    }

    /// Whether it reports success or failure. Many tools fail without raising.
    #[inline(never)]
    pub fn tone(&self) -> Tone {
        *self.tone.get_or_init(|| self.read_sample::<{ SAMPLE / 3 }, _>(|sample, _| tone_of(sample)))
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
    fn a_string_reads_the_same_whether_or_not_it_has_been_encoded() {
        for length in (1..3000).step_by(37) {
            let text: String = "Les résultats: 結果 42. ".chars().cycle().take(length + 20).collect();
            let units: Vec<_> = text.encode_utf16().collect();
            let read = |text: Text<'_>| (text.sketch(), text.shape(Cpu::Portable), text.tone());
            assert_eq!(read(Text::unencoded(CodePoints::Ucs2(&units))), read(Text::plain(&text)));
        }
    }
}
