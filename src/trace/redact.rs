//! Finds secrets: by the name that they are stored under, and by their shape in text.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

pub const MARK: &str = "[REDACTED]";

/// How the names of secrets end. `_` stands for any separator, or none.
const NAME_ENDINGS: [&str; 23] = [
    "access_key",
    "account_key",
    "api_key",
    "api_keys",
    "authorization",
    "connection_string",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "encryption_key",
    "master_key",
    "passphrase",
    "passwd",
    "password",
    "passwords",
    "private_key",
    "secret",
    "secret_key",
    "secrets",
    "signing_key",
    "subscription_key",
    "token",
];

/// Cursors, which tell one page of a listing from the next and unlock nothing.
const CURSOR_ENDINGS: [&str; 3] = ["page_token", "next_token", "continuation_token"];

/// Keys that their issuers mark with a prefix.
const ISSUED: &str = concat!(
    r"sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|whsec_\w{20,}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}",
    r"|A[KS]IA[A-Z0-9]{16}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{10,}",
    r"|(?:hf|gsk|npm|r8)_[A-Za-z0-9]{30,}|(?:xai|pplx|nvapi|tvly|pypi)-[\w-]{30,}|lsv2_\w{30,}",
    r"|eyJ[A-Za-z0-9]{8,}\.[\w-]{8,}\.[\w-]*",
);

/// No secret is found in less than this: `?key=` and one character.
const SHORTEST: usize = 6;

/// In each alternative, the one group that takes part is the secret.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let names = NAME_ENDINGS.join("|").replace('_', "[_.-]?");
    // Quotes may be escaped, as in JSON inside JSON.
    let assigned = r#"(?:\\?["'])?[ \t]*(?::|=>?)[ \t]*"#;
    let value = concat!(
        r#"(?:b?"((?:[^"\\\n]|\\.)+)|b?'((?:[^'\\\n]|\\.)+)|\\"([^"\\\n]+)"#,
        r#"|([^\s"'\\&,;=:<>()\[\]{}][^\s"'\\&,;<>)\]}]*))"#
    );
    let shapes = [
        r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]+-----|\z))".to_owned(),
        format!(r"(?:\b|_|\\[nrt]|%[[:xdigit:]]{{2}})({ISSUED})"),
        r#"(?i:authorization|cookie):[ \t]*([^\s"'\\][^\r\n"'\\]*)"#.to_owned(),
        r"\b(?i:bearer)(?: +|%20)([\w.~+/=-]{16,}|[A-Za-z_.-]*[0-9][\w.~+/=-]{4,})".to_owned(),
        r#"://[^\s/:@"']*:([^\s/"']+)@"#.to_owned(),
        r"hooks\.slack\.com/services/([\w/]+)".to_owned(),
        r#"[?&](?i:key|auth|pwd|sig|(?:x-\w+-)?signature)=([^\s"'\\&#<>]+)"#.to_owned(),
        format!(r"(?i:{names}){assigned}(?:(?i:bearer|basic) +)?{value}"),
        format!(r"--(?:[a-z]+-)*(?:{names}) +{value}"),
    ];
    Regex::new(&format!("(?-u){}", shapes.join("|"))).expect("the pattern is a constant")
});

/// Whether `name` ends with `ending`, whatever its letter case and separators.
fn ends_with(name: &[u8], ending: &str) -> bool {
    let mut letters = name.iter().rev().filter(|byte| !b"_-. ".contains(byte));
    let mut wanted = ending.bytes().rev().filter(|byte| *byte != b'_');
    wanted.all(|letter| letters.next().is_some_and(|byte| byte.to_ascii_lowercase() == letter))
}

/// What the name of a field says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Open,
    /// A token, which as a number is a count or a price.
    UnlessNumber,
    Secret,
}

/// The last two letters of each of [`NAME_ENDINGS`], which rule out most names at a glance.
const LAST_LETTERS: [[u8; 2]; NAME_ENDINGS.len()] = {
    let (mut letters, mut at) = ([[0; 2]; NAME_ENDINGS.len()], 0);
    while at < letters.len() {
        letters[at] = *NAME_ENDINGS[at].as_bytes().last_chunk().unwrap();
        at += 1;
    }
    letters
};

pub fn secrecy(name: &[u8]) -> Secrecy {
    let &[.., before, last] = name else { return Secrecy::Open };
    let matches = |ending: &&str| ends_with(name, ending);
    if !LAST_LETTERS.contains(&[before.to_ascii_lowercase(), last.to_ascii_lowercase()])
        || !NAME_ENDINGS.iter().any(matches)
        || CURSOR_ENDINGS.iter().any(matches)
    {
        Secrecy::Open
    } else if ends_with(name, "token") {
        Secrecy::UnlessNumber
    } else {
        Secrecy::Secret
    }
}

/// Whether, in a list, the item after this one is a secret: `["--token", ...]`, `("X-Api-Key", ...)`.
pub fn announces_secret(item: &[u8]) -> bool {
    let header_or_option = || {
        item.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
            && (item.contains(&b'-') || ends_with(item, "authorization") || ends_with(item, "cookie"))
    };
    item.len() <= 64 && header_or_option() && secrecy(item) != Secrecy::Open
}

/// Where the secrets in a text are, in order.
#[inline]
pub fn secrets(text: &[u8]) -> Vec<Range<usize>> {
    if text.len() < SHORTEST || !SHAPES.is_match(text) { Vec::new() } else { locate(text) }
}

#[cold]
fn locate(text: &[u8]) -> Vec<Range<usize>> {
    let secret = |found: regex::bytes::Captures<'_>| {
        let value = found.iter().skip(1).flatten().next()?;
        let before = &text[value.start().saturating_sub(64)..value.start()];
        let name = &before[..before.iter().rposition(u8::is_ascii_alphanumeric).map_or(0, |at| at + 1)];
        let is_number = || value.len() < 12 && value.as_bytes().iter().all(|b| b"0123456789.".contains(b));
        let is_cursor = || CURSOR_ENDINGS.iter().any(|ending| ends_with(name, ending));
        let harmless =
            matches!(value.as_bytes(), b"null" | b"None" | b"true" | b"false" | b"True" | b"False")
                || ends_with(name, "token") && (is_number() || is_cursor());
        (!harmless).then(|| value.range())
    };
    SHAPES.captures_iter(text).filter_map(secret).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_matched_in_any_style() {
        for name in ["api_key", "X-Api-Key", "openaiApiKey", "DB_PASSWORD", "Set-Cookie"] {
            assert_eq!(secrecy(name.as_bytes()), Secrecy::Secret, "{name}");
        }
        for name in ["input_tokens", "token_count", "key", "nextPageToken", "author", ""] {
            assert_eq!(secrecy(name.as_bytes()), Secrecy::Open, "{name}");
        }
        assert_eq!(secrecy(b"access_token"), Secrecy::UnlessNumber);
    }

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
