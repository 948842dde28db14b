//! Steps over the small, plain values that make up nearly all of a trace.
//!
//! Each function takes a position and gives the one after the value, or `None` for anything unusual or
//! wrong, which is left to the real parser. That one's cost per call dominates on values this short.

/// The real parser is faster on longer strings.
const LONGEST_STRING: usize = 96;
const DEEPEST: u32 = 3;

#[inline(always)]
pub fn skip_spaces(bytes: &[u8], mut at: usize) -> usize {
    while matches!(bytes.get(at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
        at += 1;
    }
    at
}

/// The position after `byte`, and after any spaces around it.
#[inline(always)]
pub fn skip_past(bytes: &[u8], at: usize, byte: u8) -> Option<usize> {
    let at = if bytes.get(at) == Some(&byte) { at } else { skip_spaces(bytes, at) };
    (bytes.get(at) == Some(&byte)).then(|| skip_spaces(bytes, at + 1))
}

const ONES: u64 = u64::MAX / 255;

/// The lowest bit that this sets is in the first byte below `limit`.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

#[inline(always)]
fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

/// The position of the next quote or backslash. One is often too near to be worth a call of `memchr`.
/// If `STRICT`, there is none past a control character.
#[inline(always)]
pub fn quote_or_escape<const STRICT: bool>(bytes: &[u8], mut at: usize) -> Option<usize> {
    for _ in 0..4 {
        let Some(word) = bytes.get(at..)?.first_chunk() else { break };
        let word = u64::from_le_bytes(*word);
        let found = equal(word, b'"') | equal(word, b'\\') | if STRICT { below(word, b' ') } else { 0 };
        if found != 0 {
            at += found.trailing_zeros() as usize / 8;
            return (!STRICT || bytes[at] >= b' ').then_some(at);
        }
        at += 8;
    }
    let end = at + memchr::memchr2(b'"', b'\\', &bytes[at..])?;
    (!STRICT || bytes[at..end].iter().fold(u8::MAX, |least, &byte| least.min(byte)) >= b' ').then_some(end)
}

/// A string without escapes, eight bytes at a time.
#[inline(always)]
pub fn string(bytes: &[u8], start: usize) -> Option<usize> {
    if bytes.get(start) != Some(&b'"') {
        return None;
    }
    let mut at = start + 1;
    while at - start < LONGEST_STRING {
        let Some(word) = bytes[at..].first_chunk() else {
            at += bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
            return (bytes[at] == b'"').then_some(at + 1);
        };
        let word = u64::from_le_bytes(*word);
        let special = equal(word, b'"') | equal(word, b'\\') | below(word, b' ');
        if special != 0 {
            at += special.trailing_zeros() as usize / 8;
            return (bytes[at] == b'"').then_some(at + 1);
        }
        at += 8;
    }
    None
}

#[inline(always)]
pub fn value(bytes: &[u8], at: usize, depth: u32) -> Option<usize> {
    match bytes.get(at..)? {
        [b'"', ..] => string(bytes, at),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        [b'0'..=b'9', ..] => number(bytes, at),
        [b'{', ..] if depth < DEEPEST => object(bytes, at, depth),
        _ => None,
    }
}

#[inline]
fn number(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |at: usize| {
        let count = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (1..=20).contains(&count).then_some(at + count)
    };
    let whole = digits(start).filter(|end| bytes[start] != b'0' || *end == start + 1)?;
    let end = if bytes.get(whole) == Some(&b'.') { digits(whole + 1)? } else { whole };
    (!matches!(bytes.get(end), Some(b'e' | b'E'))).then_some(end)
}

fn object(bytes: &[u8], start: usize, depth: u32) -> Option<usize> {
    let mut at = skip_spaces(bytes, start + 1);
    if bytes.get(at) != Some(&b'}') {
        loop {
            at = value(bytes, skip_past(bytes, string(bytes, at)?, b':')?, depth + 1)?;
            let Some(next) = skip_past(bytes, at, b',') else { break };
            at = next;
        }
    }
    at = skip_spaces(bytes, at);
    (bytes.get(at) == Some(&b'}')).then_some(at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_skimmed_the_real_parser_ends_at_the_same_place() {
        let sample =
            r#"{"name": "café and more", "n":10.25,"z":0,"o":{"a":null , "b":{}},"t":true}"#.as_bytes();
        assert_eq!(value(sample, 0, 0), Some(sample.len()));
        for place in 0..sample.len() {
            for byte in 0..=255 {
                let mut changed = sample.to_vec();
                changed[place] = byte;
                for text in [&changed[..], &changed[..=place]] {
                    if let Some(end) = value(text, 0, 0) {
                        let mut parser = jiter::Jiter::new(text);
                        assert_eq!(parser.next_skip().map(|()| parser.current_index()).ok(), Some(end));
                    }
                }
            }
        }
    }
}
