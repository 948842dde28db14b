//! Finds secrets: by the name that they are stored under, and by their shape in text.
//!
//! One pass over a text finds the shapes, and the words that deserve a closer look. That look reads a bounded
//! stretch unless it finds a secret, which is then passed over, so the time is linear in the text's length.

/// A pattern over bytes, compiled on first use. `<Q>` stands for a quote, which may be escaped as in JSON
/// inside JSON, `<LT>` and `<GT>` for angle brackets, `<GAP>` for a blank, a line break or a line's number, and
/// `<END>` for what follows a whole expression.
macro_rules! pattern {
    ($($part:expr),+ $(,)?) => {{
        static PATTERN: std::sync::LazyLock<regex::bytes::Regex> =
            std::sync::LazyLock::new(|| $crate::trace::redact::compile(&[$($part),+]));
        &*PATTERN
    }};
}

mod assignments;
mod commands;
mod literals;
mod names;
mod secrecy;
mod shapes;

use std::borrow::Cow;
use std::ops::Range;

use regex::bytes::{Match, Regex};

use crate::collections::sort;
use assignments::Assignments;
pub use commands::Arguments;
pub use names::{holds_label, holds_value, is_name, secrecy, secrecy_of_next};
pub use secrecy::{Secrecy, rest_of_encoded_data};

pub const MARK: &str = "[REDACTED]";

/// A text that is only a name and shorter than this has no room for a known shape.
const SHORTEST_TOKEN: usize = 19;

fn compile(parts: &[&str]) -> Regex {
    let pattern =
        parts.concat().replace("<END>", r"(?:[)\]}]|<Q>)*(?:[,;:]?(?:\s|\\+[nr]|$)|[,;]<Q>|,[\[{]<Q>)");
    let pattern = pattern.replace("<Q>", r#"(?:\\*["'`]|&(?:quot|apos|#34|#39|#x27);|%22)"#);
    let pattern =
        pattern.replace("<LT>", r"(?:<|&lt;|\\+u003[cC])").replace("<GT>", r"(?:>|&gt;|\\+u003[eE])");
    let pattern = pattern.replace("<GAP>", r"(?:\s|\\+[nrt]|\d+(?:[:\t]|\\t|→))");
    Regex::new(&format!("(?-u){pattern}")).expect("the pattern is a constant")
}

/// Where the secrets in a text are, in order and apart from each other.
#[inline]
pub fn secrets(text: &[u8]) -> Vec<Range<usize>> {
    if text.len() < SHORTEST_TOKEN && is_name(text) {
        return Vec::new();
    }
    // Asking whether there is a clue costs less than asking where, but a long text should be read only once.
    if text.len() < 256 && !clues().is_match(text) {
        return Vec::new();
    }
    clues().find(text).map_or_else(Vec::new, |first| locate(text, first))
}

/// Matches a shape, or else letters alone: part of a sensitive name, or of a program's name.
fn clues() -> &'static Regex {
    pattern!(shapes::SHAPES, "|", names::CLUES, "|", commands::CLUES)
}

#[inline(never)]
fn locate(text: &[u8], first: Match<'_>) -> Vec<Range<usize>> {
    let (mut assignments, mut found, mut command_end) = (Assignments::new(text), Vec::new(), 0);
    for clue in std::iter::successors(Some(first), |last| clues().find_at(text, last.end())) {
        let word = clue.as_bytes().trim_ascii_end();
        if !word.iter().all(u8::is_ascii_alphabetic) || clue.len() >= SHORTEST_TOKEN {
            let groups = clues().captures_at(text, clue.start());
            found.extend(groups.and_then(|groups| shapes::secret(text, &groups)));
        } else if let Some(name) = assignments.next_name(clue.start()..clue.start() + word.len()) {
            if name.start >= command_end && commands::takes_password(&text[name.clone()]) {
                command_end = commands::read(text, name.start, &mut found);
            }
            assignments.read(name);
        }
    }
    found.append(&mut assignments.found);
    sort::by_key(&mut found, |secret| secret.start);
    found.dedup_by(|next, secret| {
        let touches = next.start <= secret.end;
        if touches {
            secret.end = secret.end.max(next.end);
        }
        touches
    });
    found
}

/// The text with [`MARK`] in place of each secret.
pub fn redact(text: &str) -> Cow<'_, str> {
    let found = secrets(text.as_bytes());
    if found.is_empty() {
        return Cow::Borrowed(text);
    }
    let (mut clean, mut from) = (Vec::new(), 0);
    for secret in found {
        clean.extend_from_slice(&text.as_bytes()[from..secret.start]);
        clean.extend_from_slice(MARK.as_bytes());
        from = secret.end;
    }
    clean.extend_from_slice(&text.as_bytes()[from..]);
    Cow::Owned(String::from_utf8_lossy(&clean).into_owned())
}

/// The first `length` bytes, or all if there are fewer.
fn head(text: &[u8], length: usize) -> &[u8] {
    &text[..text.len().min(length)]
}

/// The last `length` bytes, or all if there are fewer.
fn tail(text: &[u8], length: usize) -> &[u8] {
    &text[text.len().saturating_sub(length)..]
}

/// How many bytes at the start pass the test.
fn prefix_length(text: &[u8], passes: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|byte| passes(**byte)).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_is_replaced() {
        assert_eq!(
            redact("redis://me:p@ss@host/0?key=abc&n=1"),
            "redis://me:[REDACTED]@host/0?key=[REDACTED]&n=1"
        );
        assert_eq!(redact(r#"{"password": "a \" é", "n": 1}"#), r#"{"password": "[REDACTED]", "n": 1}"#);
        assert!(matches!(redact("max_tokens=100, per token: 0.5"), Cow::Borrowed(_)));
    }
}
