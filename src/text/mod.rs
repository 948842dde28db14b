//! Text as guards see it, and what they read from it: words, a sketch, a tone and a status.

mod escapes;
mod lazy_sketch;
pub mod lexicon;
mod sketch;
pub mod status;
mod words;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

pub use escapes::{Escapes, unescaped};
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
    /// Empty, and so shorter than `length`, for a string that cannot be read in place.
    bytes: &'a [u8],
    length: usize,
    is_string: bool,
    tone: OnceCell<Tone>,
    /// A string that is not ASCII. Most results are new, and then only their hash and their length are needed.
    points: Option<CodePoints<'a>>,
    /// Those code points once they have been encoded, or a string that had to be copied in order to be read.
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
        let (tone, utf8) = (OnceCell::new(), OnceCell::new());
        Self { hash: hash.into(), bytes, length: bytes.len(), is_string: true, tone, points: None, utf8 }
    }

    /// A string in UTF-8.
    #[inline]
    pub fn plain(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::string(hash_utf8(text.as_ref()), text.as_ref())
    }

    #[cold]
    pub fn owned(text: Vec<u8>) -> Self {
        let (hash, length) = (hash_utf8(&text), text.len());
        Self { length, utf8: text.into(), ..Self::string(hash, &[]) }
    }

    /// A string that is all ASCII.
    #[inline(always)]
    pub fn ascii(bytes: &'a [u8]) -> Self {
        Self::string(if bytes.len() > fast_hash::SHORT { 0 } else { fast_hash::bytes(bytes) }, bytes)
    }

    /// Any other string, as Python stores it.
    pub fn unencoded(points: CodePoints<'a>) -> Self {
        Self { length: points.utf8_len(), points: Some(points), ..Self::string(points.hash(), &[]) }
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
        self.utf8.get_or_init(|| self.points.map(|points| points.to_utf8(self.length)).unwrap_or_default())
    }

    /// The code points of a string that has not been encoded, if its UTF-8 would be longer than `length`.
    #[inline(always)]
    fn unencoded_past(&self, length: usize) -> Option<&CodePoints<'a>> {
        self.points.as_ref().filter(|_| self.utf8.get().is_none() && self.length > length)
    }

    /// The first `length` of [`Self::bytes`], or all if there are fewer. It does not encode all of a long string.
    #[inline(always)]
    pub fn start(&self, length: usize) -> Cow<'_, [u8]> {
        match self.unencoded_past(4 * length) {
            Some(points) => points.utf8_start(length).into(),
            None => self.bytes()[..length.min(self.length)].into(),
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
        self.is_string
    }

    /// Shows `read` bytes that have the same sample as the text, and says if they are only those.
    #[inline(always)]
    fn read_sample<const LENGTH: usize, T>(&self, read: impl FnOnce(&[u8], bool) -> T) -> T {
        let unencoded = self.unencoded_past(12 * LENGTH);
        let sample = unencoded.map(|points| points.utf8_parts(sample_starts::<LENGTH>(self.length), LENGTH));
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
        *self
            .tone
            .get_or_init(|| self.read_sample::<{ SAMPLE / 3 }, _>(|sample, _| tone_of(&unescaped(sample))))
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
            let read = |text: Text<'_>| {
                (text.start(100).to_vec(), text.sketch(), text.shape(Cpu::Portable), text.tone())
            };
            assert_eq!(read(Text::unencoded(CodePoints::Ucs2(&units))), read(Text::plain(&text)));
        }
    }
}
