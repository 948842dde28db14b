//! Where a value ends in text, with or without quotes. The text may itself be escaped, as in JSON inside JSON.

use std::ops::Range;

use super::{head, prefix_length};

/// Quotes in text that was escaped three times have this many backslashes.
const MOST_BACKSLASHES: usize = 7;

pub struct Literal {
    pub content: Range<usize>,
    /// Where the text goes on after the closing quote.
    pub end: usize,
}

fn backslashes(text: &[u8]) -> usize {
    prefix_length(head(text, MOST_BACKSLASHES), |byte| byte == b'\\')
}

/// The length of the line break, plain or escaped, that the text starts with.
pub fn line_break(text: &[u8]) -> Option<usize> {
    match text {
        [b'\r', b'\n', ..] => Some(2),
        [b'\n' | b'\r', ..] => Some(1),
        [b'\\', b'r', b'\\', b'n', ..] => Some(4),
        [b'\\', ..] => {
            let escapes = backslashes(text);
            matches!(text.get(escapes), Some(b'n' | b'r')).then_some(escapes + 1)
        }
        _ => None,
    }
}

/// The length of the first line.
pub fn line_length(text: &[u8]) -> usize {
    (0..text.len()).find(|at| line_break(&text[*at..]).is_some()).unwrap_or(text.len())
}

/// The quoted string that starts at `at`. One that is not closed on its line ends there.
pub fn literal(text: &[u8], at: usize) -> Option<Literal> {
    string(text, at, false)
}

/// As [`literal`], but if it `spans_lines`, only its closing quote or the end of the text ends it.
pub fn string(text: &[u8], at: usize, spans_lines: bool) -> Option<Literal> {
    if matches!(text.get(at), Some(b'&' | b'%')) {
        let quote = pattern!("^<Q>").find(head(&text[at..], 8))?.as_bytes();
        let start = at + quote.len();
        let length = memchr::memmem::find(&text[start..], quote)?;
        return Some(Literal { content: start..start + length, end: start + length + quote.len() });
    }
    let escapes = backslashes(&text[at..]);
    let quote = *text.get(at + escapes).filter(|byte| matches!(byte, b'"' | b'\'' | b'`'))?;
    let single = &text[at..=at + escapes];
    let is_triple = text[at..].chunks(single.len()).take(3).filter(|next| *next == single).count() == 3;
    let delimiter = &text[at..at + single.len() * if is_triple { 3 } else { 1 }];
    let start = at + delimiter.len();
    let mut end = start;
    while end < text.len() && (spans_lines || is_triple || text[end] != b'\n') {
        let slashes = prefix_length(&text[end..], |byte| byte == b'\\');
        end += slashes;
        if text.get(end) == Some(&quote) {
            // Each level of escaping doubles the backslashes of the content, and adds one to a quote.
            if slashes < escapes {
                return Some(Literal { content: start..end - slashes, end: end - slashes });
            } else if slashes % (2 * escapes + 2) == escapes && text[end - escapes..].starts_with(delimiter) {
                // YAML and SQL write a quote inside a string by doubling it, and shells in two longer ways.
                let inner = pattern!(r#"^'(?:\\+'|\\*"'\\*")?'"#).find(head(&text[end..], 24));
                let Some(inner) = inner.filter(|_| delimiter == b"'" && end > start) else {
                    return Some(Literal {
                        content: start..end - escapes,
                        end: end - escapes + delimiter.len(),
                    });
                };
                end += inner.len() - 1;
            }
        }
        end = text.len().min(end + 1);
    }
    Some(Literal { content: start..end, end })
}

/// The length of a value without quotes, which is one word unless it `has_blanks`. Punctuation belongs to it,
/// unless the `lead`, which is what stands before the value's name on its line, gives it another meaning.
pub fn unquoted_length(text: &[u8], lead: &[u8], is_escaped: bool, has_blanks: bool) -> usize {
    let follows = |marks: &[u8]| lead.iter().any(|byte| marks.contains(byte));
    let separator = match lead {
        [.., b'?' | b'&'] | [.., b'&', b'a', b'm', b'p', b';'] => b'&',
        [.., last @ b';', b' '] | [.., last] => *last,
        [] => 0,
    };
    let mut open = 0usize;
    let ends_at = |at: &usize| {
        let (byte, rest) = (text[*at], head(&text[*at..], 64));
        let is_last = || pattern!(r"^.(?:<END>|\.\w+\(|/?>\s)").is_match(rest);
        let starts_field =
            || pattern!(r"^(?:<Q>?[\]}]*, ?[\[{]*<Q>[\w .-]*<Q>|<Q>[\]}]*, ?<Q>)").is_match(rest);
        match byte {
            b' ' | b'\t' => !has_blanks || pattern!(r"^[ \t]+(?:#|\r|\n|$)").is_match(rest),
            // A backslash continues the line.
            b'\n' => !(has_blanks && text[..*at].ends_with(b"\\")),
            b'\r' | 0 => true,
            b'\\' if is_escaped && line_break(rest).is_some() => true,
            b'\\' | b'"' if has_blanks && pattern!(r"^<Q>; \w+=").is_match(rest) => false,
            b'\\' | b'"' | b'\'' | b'`' => {
                (is_escaped || follows(b"`")) && pattern!(r"^<Q>(?:<END>|/?>)").is_match(rest)
                    || starts_field()
            }
            b'<' => pattern!(r"^<(?:/[\w:-]+|br ?/?)>").is_match(rest),
            b'(' | b'[' | b'{' => {
                open += 1;
                false
            }
            b')' | b']' | b'}' if open > 0 => {
                open -= 1;
                false
            }
            b')' => follows(b"(") && is_last(),
            b']' | b'}' => follows(b"[{\"") && is_last() || starts_field(),
            b'&' | b';' | b',' => {
                let starts_setting = || pattern!(r"^(?:&amp;|.)[A-Za-z][\w. -]{0,30}=").is_match(rest);
                let ends_clause = || !lead.is_empty() && pattern!(r"^[,;](?:\s|$)").is_match(rest);
                byte == separator && starts_setting()
                    || (byte == separator || !has_blanks) && ends_clause()
                    || starts_field()
            }
            _ => false,
        }
    };
    (0..text.len()).find(ends_at).unwrap_or(text.len())
}
