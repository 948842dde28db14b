//! Splits a bounded sample of a text into hashed words.

use super::classes::{BLOCK, Classes, Kernel, Portable};

/// The most that is read of a text.
pub const SAMPLE: usize = 384;

/// Room for a line break before the sample, and for a block that no word reaches after it.
const BUFFER: usize = SAMPLE + 2 * BLOCK;
const BLOCKS: usize = BUFFER / BLOCK;

#[derive(Clone, Copy)]
pub struct Word<'a> {
    /// In lower case.
    pub text: &'a [u8],
    pub hash: u64,
    /// A number, a path or an identifier, as opposed to a word of prose.
    pub literal: bool,
    /// A literal that is a whole argument: alone on its line, or the value of a URL's parameter.
    pub field: bool,
    pub has_digit: bool,
}

/// Gives every word of the sample, and then every pair of neighbouring wide characters, which stand in
/// for words in scripts without spaces. The sample of a long text is `PART` bytes of its start, of its
/// middle and of its end.
#[inline(always)]
pub fn scan<const PART: usize>(kernel: impl Kernel, text: &[u8], mut each: impl FnMut(Word<'_>)) {
    let mut buffer = [b'\n'; BUFFER];
    let length = text.len().min(3 * PART);
    if text.len() <= 3 * PART {
        buffer[1..=length].copy_from_slice(text);
    } else {
        let last = text.len() - PART;
        for (part, from) in [0, last / 2, last].into_iter().enumerate() {
            buffer[1 + part * PART..][..PART].copy_from_slice(&text[from..][..PART]);
        }
    }
    // Knowing the bound, the compiler unrolls the loops, which multiplies the branches to mispredict.
    let blocks = std::hint::black_box((length + 1) / BLOCK + 1);
    let mut classes = [Classes::default(); BLOCKS];
    let mut wide = 0;
    for (classes, block) in classes.iter_mut().zip(buffer.as_chunks_mut().0).take(blocks) {
        *classes = kernel.classify(block);
        wide |= classes.wide;
    }
    if wide != 0 {
        drop_wide(&mut classes, &buffer);
    }

    let (mut open, mut before, mut marks, mut digits) = (None, 0, Flagged(false), Flagged(false));
    for block in 0..blocks {
        let Classes { word, joiner, mark, digit, .. } = classes[block];
        let joined = word | joiner & (word << 1 | before) & (word >> 1 | classes[block + 1].word << 63);
        before = word >> 63;
        let shifted = joined << 1 | u64::from(open.is_some());
        let (mut starts, mut ends) = (joined & !shifted, shifted & !joined);
        let (marked, numbered) = (marks.ends(joined, mark), digits.ends(joined, digit));
        let mut next_start = || {
            let start = block * BLOCK + starts.trailing_zeros() as usize;
            starts &= starts.wrapping_sub(1);
            start
        };
        while ends != 0 {
            let start = open.take().unwrap_or_else(&mut next_start);
            let end = block * BLOCK + ends.trailing_zeros() as usize;
            let [literal, has_digit] = [marked, numbered].map(|bits| bits >> ends.trailing_zeros() & 1 != 0);
            let alone =
                OPENS[usize::from(buffer[(start - 1) % BUFFER])] & CLOSES[usize::from(buffer[end % BUFFER])];
            let (text, hash) = (buffer.get(start..end).unwrap_or_default(), hash(&buffer, start, end));
            each(Word { text, hash, literal, field: literal & alone, has_digit });
            ends &= ends - 1;
        }
        if joined >> 63 != 0 && open.is_none() {
            open = Some(next_start());
        }
    }

    if wide != 0 {
        for (start, end) in wide_characters(&classes, &buffer) {
            let end = if buffer[end] >= 0xe0 { end + width(buffer[end]) } else { end };
            let (text, hash) = (&buffer[start..end], hash(&buffer, start, end));
            each(Word { text, hash, literal: false, field: false, has_digit: false });
        }
    }
}

/// Finds the words that hold a byte of some class. It keeps the carry from one block to the next.
struct Flagged(bool);

impl Flagged {
    /// Adding a word's flags to its bits carries into the bit after its end.
    #[inline(always)]
    fn ends(&mut self, words: u64, flags: u64) -> u64 {
        let sum = u128::from(words) + u128::from(flags & words) + u128::from(self.0);
        self.0 = sum >> 64 != 0;
        sum as u64
    }
}

/// [`scan`] with the best kernel that this CPU has.
#[inline]
pub fn each_word(text: &[u8], each: impl FnMut(Word<'_>)) {
    #[cfg(target_arch = "x86_64")]
    if let Some(kernel) = super::classes::Avx2::detect() {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2(kernel: impl Kernel, text: &[u8], each: impl FnMut(Word<'_>)) {
            scan::<{ SAMPLE / 3 }>(kernel, text, each);
        }
        // SAFETY: `kernel` proves that the CPU has the features.
        return unsafe { with_avx2(kernel, text, each) };
    }
    scan::<{ SAMPLE / 3 }>(Portable, text, each);
}

const OPENS: [bool; 256] = table(b"\n=/");
const CLOSES: [bool; 256] = table(b"\n&");

const fn table(mut members: &[u8]) -> [bool; 256] {
    let mut table = [false; 256];
    while let [member, rest @ ..] = members {
        table[*member as usize] = true;
        members = rest;
    }
    table
}

fn width(first_byte: u8) -> usize {
    if first_byte >= 0xf0 { 4 } else { 3 }
}

fn wide_characters(
    classes: &[Classes; BLOCKS],
    buffer: &[u8; BUFFER],
) -> impl Iterator<Item = (usize, usize)> {
    classes.iter().enumerate().flat_map(move |(block, classes)| {
        let mut wide = classes.wide;
        std::iter::from_fn(move || {
            let start = (wide != 0).then(|| block * BLOCK + wide.trailing_zeros() as usize)?;
            wide &= wide - 1;
            Some((start, start + width(buffer[start])))
        })
    })
}

#[cold]
fn drop_wide(classes: &mut [Classes; BLOCKS], buffer: &[u8; BUFFER]) {
    let found = *classes;
    for at in wide_characters(&found, buffer).flat_map(|(start, end)| start..end) {
        classes[at / BLOCK].word &= !(1 << (at % BLOCK));
    }
}

/// One multiplication per 16 bytes. A general hash would branch on the length, and mispredict.
#[inline(always)]
fn hash(buffer: &[u8; BUFFER], mut start: usize, end: usize) -> u64 {
    const KEEP: [u128; 17] = {
        let mut keep = [0; 17];
        let mut bytes = 1;
        while bytes <= 16 {
            keep[bytes] = u128::MAX >> (128 - 8 * bytes);
            bytes += 1;
        }
        keep
    };
    let mut hash = 0;
    loop {
        let sixteen = buffer[start..].first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
        hash = mix(hash, sixteen & KEEP[(end - start).min(16)]);
        start += 16;
        if start >= end {
            return hash;
        }
    }
}

/// From zero, this is the hash of a word of up to 16 bytes, taken in little-endian order.
#[inline(always)]
pub const fn mix(hash: u64, piece: u128) -> u64 {
    let low = piece as u64 ^ hash ^ 0xa076_1d64_78bd_642f;
    let product = low as u128 * ((piece >> 64) as u64 ^ 0xe703_7ed1_a0b4_28db) as u128;
    (product >> 64) as u64 ^ product as u64
}
