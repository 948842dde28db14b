//! Bytes as the inside of a JSON string, which is always UTF-8 and safe to print.

/// How many bytes a byte takes in a JSON string.
fn width(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        0..0x20 | 0x7f => 6,
        _ => 1,
    }
}

/// How many of these bytes fit in `room` once they are escaped.
pub fn fitting<'a>(bytes: impl Iterator<Item = &'a u8>, room: usize) -> usize {
    bytes.scan(room, |room, byte| room.checked_sub(width(*byte)).map(|left| *room = left)).count()
}

#[inline]
pub fn fits(text: &[u8], room: usize) -> bool {
    // Nearly all text takes under twice its length, and this test for that is vectorised.
    let is_wide =
        |byte: u8| (byte < 0x20) & (byte != b'\n') & (byte != b'\r') & (byte != b'\t') | (byte == 0x7f);
    text.len() <= room / 6
        || text.len() <= room / 2 && !text.iter().fold(false, |found, byte| found | is_wide(*byte))
        || text.len() <= room && fitting(text.iter(), room) == text.len()
}

/// How many bytes at the start are printable ASCII that needs no escape.
#[inline]
fn plain_prefix(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // A byte's top bit is set if it is special. Borrows and carries only disturb the bytes after it.
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let outside = word.wrapping_sub(ONES * 0x20) | word.wrapping_add(ONES) | word;
        let special = (outside | equal(b'"') | equal(b'\\')) & (ONES << 7);
        if special != 0 {
            return index * 8 + special.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| byte.is_ascii() && width(**byte) == 1).count()
}

pub fn escape(out: &mut Vec<u8>, mut text: &[u8]) {
    out.reserve(text.len() + text.len() / 8);
    loop {
        let (plain, rest) = text.split_at(plain_prefix(text));
        out.extend_from_slice(plain);
        let letter = match rest {
            [] => return,
            [byte @ (b'"' | b'\\'), ..] => *byte,
            [b'\n', ..] => b'n',
            [b'\r', ..] => b'r',
            [b'\t', ..] => b't',
            _ => {
                text = &rest[escape_character(out, rest)..];
                continue;
            }
        };
        out.extend_from_slice(&[b'\\', letter]);
        text = &rest[1..];
    }
}

/// Appends the first character, which is a control or not ASCII, and says how many bytes it had.
fn escape_character(out: &mut Vec<u8>, text: &[u8]) -> usize {
    let bytes = &text[..text.len().min((text[0].leading_ones() as usize).max(1))];
    match str::from_utf8(bytes).ok().and_then(|valid| valid.chars().next()) {
        // JSON allows some of these bare, but terminals obey them, or `str.splitlines` splits at them.
        Some(c) if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') => {
            out.extend_from_slice(b"\\u");
            out.extend_from_slice(&hex_digits(c.into())[4..]);
        }
        Some(_) => out.extend_from_slice(bytes),
        None => {
            out.extend_from_slice("\u{fffd}".as_bytes());
            let is_surrogate = matches!(bytes, [0xed, 0xa0..0xc0, 0x80..0xc0]);
            return if is_surrogate { 3 } else { 1 };
        }
    }
    bytes.len()
}

/// A number's eight hexadecimal digits, all at once: a record has up to 112 of them.
#[inline]
pub fn hex_digits(number: u32) -> [u8; 8] {
    const ONES: u64 = u64::MAX / 255;
    let mut nibbles = u64::from(number);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles << 4) & (ONES * 15);
    let letters = ((nibbles + ONES * 6) >> 4) & ONES;
    (nibbles + ONES * u64::from(b'0') + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_at_a_time_paths_agree_with_plain_ones() {
        for (byte, at) in (0..=255u8).flat_map(|byte| (0..19).map(move |at| (byte, at))) {
            let mut text = *b" !#[]~ !#[]~ !#[]~ ";
            text[at] = byte;
            let is_plain = (0x20..0x7f).contains(&byte) && !b"\"\\".contains(&byte);
            assert_eq!(plain_prefix(&text), if is_plain { text.len() } else { at }, "{byte} at {at}");
        }
        for number in [0, 0x0123_4567, 0x89ab_cdef, u32::MAX] {
            assert_eq!(hex_digits(number), format!("{number:08x}").as_bytes());
        }
    }
}
