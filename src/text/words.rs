//! Splits a bounded sample of a text into hashed words.

use std::hint::select_unpredictable;

use crate::base::cpu::{BLOCK, Cpu};

/// The most that is read of a text.
pub const SAMPLE: usize = 384;

/// A power of two, so that a remainder does the work of a bounds check. After the sample come line breaks.
const ROOM: usize = 512;
const BLOCKS: usize = ROOM / BLOCK;

/// Aligned, so that no block straddles two cache lines. The slack lets any place be read 16 bytes wide.
#[repr(align(64))]
struct Buffer([u8; ROOM + 16]);

#[derive(Clone, Copy)]
pub struct Word<'a> {
    /// In lower case.
    pub text: &'a [u8],
    pub hash: u64,
    /// A number, a path or an identifier, as opposed to a word of prose.
    pub literal: bool,
    /// A literal that is a whole argument: alone on its line, or the value of a URL's parameter.
    pub field: bool,
    /// Any word that is a whole argument: alone on its line, in quotes, or after `=`.
    pub alone: bool,
    pub has_digit: bool,
}

/// The sample of a text that is longer than three parts is its start, its middle and its end.
#[inline(always)]
pub fn sample_starts<const PART: usize>(length: usize) -> [usize; 3] {
    [0, (length - PART) / 2, length - PART]
}

#[inline(always)]
pub fn sample_parts<const PART: usize>(text: &[u8]) -> [&[u8; PART]; 3] {
    let [first, middle, last] = sample_starts::<PART>(text.len());
    let part = |start: usize| text[start..].first_chunk().expect("a part ends within the text");
    [part(first), part(middle), part(last)]
}

/// Gives every word of the sample, and then every short run of neighbouring wide characters. Those stand in
/// for words in scripts without spaces.
#[inline(always)]
pub fn scan<const PART: usize>(cpu: Cpu, text: &[u8], mut each: impl FnMut(Word<'_>)) {
    let Buffer(buffer) = &mut Buffer([b'\n'; _]);
    let length = text.len().min(3 * PART);
    if text.len() == length {
        buffer[..length].copy_from_slice(text);
    } else {
        for (index, part) in sample_parts::<PART>(text).into_iter().enumerate() {
            buffer[index * PART..][..PART].copy_from_slice(part);
        }
    }
    // Knowing the bound, the compiler unrolls the loops, which multiplies the branches to mispredict.
    let blocks = std::hint::black_box(length / BLOCK + 1);
    // The bytes of words, and the first byte of each character of three or four.
    let (mut letters, mut wide, mut any_wide) = ([0; BLOCKS], [0; BLOCKS], 0);
    for index in (0..blocks).map(|index| index % BLOCKS) {
        let block = &mut buffer.as_chunks_mut().0[index];
        block.make_ascii_lowercase();
        letters[index] = cpu.find(block, [b"az", b"09", b"__", b"\x80\xff"]);
        wide[index] = cpu.find(block, [b"\xe0\xff"]);
        any_wide |= wide[index];
    }
    if any_wide != 0 {
        sort_wide(&mut letters, &mut wide, buffer);
    }

    let [mut marks, mut digits, mut openings, mut quotings] = [Flagged(false); 4];
    let (mut start, mut letter_before, mut word_before, mut opener_before, mut quote_before) =
        (0, 0, 0, 1, 0);
    for index in (0..blocks).map(|index| index % BLOCKS) {
        let (block, base, letter) = (&buffer.as_chunks().0[index], index * BLOCK, letters[index]);
        let between = (letter << 1 | letter_before) & (letter >> 1 | letters[(index + 1) % BLOCKS] << 63);
        let word = letter | cpu.find(block, [b"-/", b"\\\\"]) & between;
        let (shifted, opener) = (word << 1 | word_before, cpu.find(block, [b"\n\n", b"==", b"//"]));
        let (mut starts, mut ends) = (word & !shifted, shifted & !word);

        let literal = marks.ends(word, cpu.find(block, [b".9", b"__", b"\\\\"]));
        let has_digit = digits.ends(word, cpu.find(block, [b"09"]));
        let opened = openings.ends(word, starts & (opener << 1 | opener_before));
        let (unquoted, quote) = (opened & cpu.find(block, [b"\n\n", b"&&"]), cpu.find(block, [b"\"\""]));
        let field = literal & unquoted;
        let alone = unquoted | quotings.ends(word, starts & (quote << 1 | quote_before)) & quote;

        let next = |bits: u64| (base + bits.trailing_zeros() as usize, bits & bits.wrapping_sub(1));
        (start, starts) = select_unpredictable(word_before == 0, next(starts), (start, starts));
        while ends != 0 {
            let (end, later) = next(ends);
            let [literal, field, alone, has_digit] =
                [literal, field, alone, has_digit].map(|bits| bits & (ends ^ later) != 0);
            let (text, hash) = (buffer.get(start..end).unwrap_or_default(), hash(buffer, start, end));
            each(Word { text, hash, literal, field, alone, has_digit });
            ((start, starts), ends) = (next(starts), later);
        }
        (letter_before, word_before, opener_before) = (letter >> 63, word >> 63, opener >> 63);
        quote_before = quote >> 63;
    }

    if any_wide != 0 {
        for (start, end) in wide_characters(wide, buffer) {
            let next = |end: usize| if is_set(&wide, end) { end + width(buffer[end]) } else { end };
            let end = (2..run_length(&buffer[start..])).fold(next(end), |end, _| next(end));
            let (text, hash) = (&buffer[start..end], hash(buffer, start, end));
            each(Word { text, hash, literal: false, field: false, alone: false, has_digit: false });
        }
    }
}

/// Finds the words that hold a byte of some class. It keeps the carry from one block to the next.
#[derive(Clone, Copy)]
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

fn width(first_byte: u8) -> usize {
    if first_byte >= 0xf0 { 4 } else { 3 }
}

fn is_set(bits: &[u64; BLOCKS], at: usize) -> bool {
    bits[at / BLOCK] >> (at % BLOCK) & 1 != 0
}

/// How many characters make about a word, in the script of the wide character that `text` begins with. It is
/// zero for an alphabet that puts spaces between its words.
#[inline(always)]
fn run_length(text: &[u8]) -> usize {
    let point = match *text {
        [first @ ..0xe2, second, third, ..] => {
            u32::from(first & 0xf) << 12 | u32::from(second & 0x3f) << 6 | u32::from(third & 0x3f)
        }
        _ => return 2,
    };
    match point {
        // India's full stops, and Ethiopia's punctuation.
        0x0964..=0x0965 | 0x1360..=0x1368 => 2,
        // Thai, Lao, Tibetan, Burmese and Khmer.
        0x0e00..=0x109f | 0x1780..=0x17ff => 5,
        // The scripts of South Asia, Georgia and Ethiopia, and the accented letters of Vietnamese and Greek.
        0x0800.. => 0,
        _ => 2,
    }
}

fn wide_characters(wide: [u64; BLOCKS], buffer: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    wide.into_iter().enumerate().flat_map(move |(block, mut wide)| {
        std::iter::from_fn(move || {
            let start = (wide != 0).then(|| block * BLOCK + wide.trailing_zeros() as usize)?;
            wide &= wide - 1;
            Some((start, start + width(buffer[start])))
        })
    })
}

/// Leaves each wide character either among the letters, or in `wide`.
#[cold]
fn sort_wide(letters: &mut [u64; BLOCKS], wide: &mut [u64; BLOCKS], buffer: &[u8]) {
    let clear = |bits: &mut [u64; BLOCKS], at: usize| bits[at / BLOCK] &= !(1 << (at % BLOCK));
    for (start, end) in wide_characters(*wide, buffer) {
        match run_length(&buffer[start..]) {
            0 => clear(wide, start),
            _ => (start..end).for_each(|at| clear(letters, at)),
        }
    }
}

/// Masks for the first so many of 16 bytes.
pub const KEEP: [u128; 17] = {
    let mut keep = [0; 17];
    let mut bytes = 1;
    while bytes <= 16 {
        keep[bytes] = u128::MAX >> (128 - 8 * bytes);
        bytes += 1;
    }
    keep
};

/// One multiplication per 16 bytes. A general hash would branch on the length, and mispredict.
#[inline(always)]
fn hash(buffer: &[u8; ROOM + 16], mut start: usize, end: usize) -> u64 {
    let sixteen =
        |at: usize| buffer[at % ROOM..].first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
    let mut hash = 0;
    while end - start > 16 {
        (hash, start) = (mix(hash, sixteen(start)), start + 16);
    }
    mix(hash, sixteen(start) & KEEP[end - start])
}

/// From zero, this is the hash of a word of up to 16 bytes, taken in little-endian order.
#[inline(always)]
pub const fn mix(hash: u64, piece: u128) -> u64 {
    let low = piece as u64 ^ hash ^ 0xa076_1d64_78bd_642f;
    let product = low as u128 * ((piece >> 64) as u64 ^ 0xe703_7ed1_a0b4_28db) as u128;
    (product >> 64) as u64 ^ product as u64
}
