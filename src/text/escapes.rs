//! Undoes JSON's escapes, so that a tool's arguments and results are judged as what they say.

use std::borrow::Cow;

/// `text` without its escapes, if it spells any character as `\uXXXX`, as Python's `json.dumps` does by default.
#[inline]
pub fn unescaped(text: &[u8]) -> Cow<'_, [u8]> {
    let is_code = |bytes: &[u8]| bytes.starts_with(br"\u") && bytes[2..].iter().all(u8::is_ascii_hexdigit);
    let has_code = |text: &[u8]| {
        // Other escapes are common, and a search that does not stop at each of them is done in vectors.
        let pairs = text.iter().zip(&text[1..]);
        pairs.fold(false, |any, (first, second)| any | ((*first == b'\\') & (*second == b'u')))
            && text.windows(6).any(is_code)
    };
    if memchr::memchr(b'\\', text).is_some_and(|at| has_code(&text[at..])) {
        Escapes::default().undo(text).into()
    } else {
        text.into()
    }
}

/// How far an escape has been read.
#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Outside,
    Backslash,
    /// The digits of `\uXXXX` so far, and how many they are.
    Code(u32, u8),
}

/// Reads text that comes in pieces.
#[derive(Default)]
pub struct Escapes {
    state: State,
    /// The bits of the first half of a surrogate pair.
    high: u32,
}

impl Escapes {
    /// Gives the next piece without its escapes. Of an escape that JSON does not have, only the end is kept.
    pub fn undo(&mut self, mut piece: &[u8]) -> Vec<u8> {
        let mut plain = Vec::with_capacity(piece.len());
        while let Some((&byte, rest)) = piece.split_first() {
            if byte.is_ascii() && (byte == b'\\' || !matches!(self.state, State::Outside)) {
                if let Some(character) = self.take(byte.into()) {
                    plain.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                piece = rest;
            } else {
                let (stretch, rest) = piece.split_at(memchr::memchr(b'\\', piece).unwrap_or(piece.len()));
                plain.extend_from_slice(stretch);
                (self.state, piece) = (State::Outside, rest);
            }
        }
        plain
    }

    fn take(&mut self, character: char) -> Option<char> {
        match (std::mem::take(&mut self.state), character) {
            (State::Outside, '\\') => self.state = State::Backslash,
            (State::Backslash, 'u') => self.state = State::Code(0, 0),
            (State::Backslash, 'n' | 'r') => return Some('\n'),
            (State::Backslash, 't') => return Some('\t'),
            (State::Code(code, digits), _) if character.is_ascii_hexdigit() => {
                match (code << 4 | character.to_digit(16)?, digits + 1) {
                    (code, digits @ ..4) => self.state = State::Code(code, digits),
                    (code @ 0xd800..0xdc00, _) => self.high = (code - 0xd800) << 10,
                    (code @ 0xdc00..0xe000, _) => return char::from_u32(0x10000 + self.high + code - 0xdc00),
                    (code, _) => return char::from_u32(code),
                }
            }
            _ => return Some(character),
        }
        None
    }
}
