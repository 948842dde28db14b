//! Reads the size of an inline image from its header.

use super::base64;

/// The width and height of a PNG, JPEG, GIF or WebP image, given as base64 or as a `data:` URL.
pub fn dimensions(text: &[u8]) -> Option<(u64, u64)> {
    let text = if text.starts_with(b"data:") { &text[memchr::memchr(b',', text)? + 1..] } else { text };
    let big = |at, length| {
        let bytes = base64::decode(text, at).take(length);
        let (read, number) =
            bytes.fold((0, 0), |(read, number), byte| (read + 1, number << 8 | u64::from(byte)));
        (read == length).then_some(number)
    };
    let little = |at, length: usize| Some(big(at, length)?.swap_bytes() >> (64 - 8 * length));
    let tag = |at| Some((big(at, 4)? as u32).to_be_bytes());
    match &tag(0)? {
        b"\x89PNG" if tag(12)? == *b"IHDR" => big(16, 4).zip(big(20, 4)),
        b"GIF8" => little(6, 2).zip(little(8, 2)),
        b"RIFF" => match &tag(12)? {
            b"VP8 " => Some((little(26, 2)? & 0x3fff, little(28, 2)? & 0x3fff)),
            b"VP8L" => little(21, 4).map(|bits| ((bits & 0x3fff) + 1, (bits >> 14 & 0x3fff) + 1)),
            b"VP8X" => Some((little(24, 3)? + 1, little(27, 3)? + 1)),
            _ => None,
        },
        [0xff, 0xd8, ..] => {
            let mut at = 2;
            loop {
                match big(at, 2)? {
                    0xffc0..=0xffc3 => break big(at + 7, 2).zip(big(at + 5, 2)),
                    0xffc4..=0xfffe => at += 2 + big(at + 2, 2)? as usize,
                    _ => break None,
                }
            }
        }
        _ => None,
    }
    .filter(|&(width, height)| width > 0 && height > 0)
}
