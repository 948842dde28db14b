//! What the name of a field, a variable, a header or an option says about its value.

use arrayvec::ArrayString;

use super::secrecy::Secrecy::{self, IfMixed, IfRandom, Open, Secret, UnlessNumber, UnlessPath};
use super::tail;

/// Every sensitive name holds one of these. [`has_clue`] has room for 16.
pub const CLUES: &str = r"(?i:key|token|pass|pw|secret|cred|auth|cookie|dsn|salt|conn|bearer|psk|pat\b)";

/// Only the end of a longer name is read.
pub const NAME_BYTES: usize = 64;

/// Words that mean a secret wherever they end a name, even joined to another word as in `PGPASSWORD`.
const SECRETS: &[&str] =
    &["password", "passwd", "passphrase", "passcode", "secret", "credential", "authorization", "cookie"];

#[rustfmt::skip]
const SECRET_KEYS: &[&str] = &[
    "access", "account", "api", "encryption", "master", "priv", "private", "secret", "signing", "subscription",
];

#[rustfmt::skip]
const LIKELY_KEYS: &[&str] = &[
    "admin", "aes", "app", "application", "auth", "client", "consumer", "crypto", "decryption", "deploy", "hmac",
    "jwt", "licence", "license", "preshared", "service", "shared", "ssh", "webhook",
];

/// Keys that find or order data, and keys that are meant to be shown.
#[rustfmt::skip]
const OPEN_KEYS: &[&str] = &[
    "cache", "dedup", "evaluated", "foreign", "group", "hash", "idempotency", "index", "issue", "item", "lookup",
    "object", "partition", "primary", "project", "pub", "public", "range", "routing", "row", "s3", "shard",
    "sort", "start", "unique",
];

#[rustfmt::skip]
const OPEN_PASSES: &[&str] = &[
    "all", "backward", "boarding", "by", "com", "fastcgi", "first", "forward", "high", "low", "must", "one",
    "proxy", "render", "second", "should", "single", "tests", "to", "uwsgi", "will",
];

/// Words after a sensitive name that leave its meaning as it is, as in `SECRET_KEY_BASE`.
#[rustfmt::skip]
const VARIANTS: &[&str] = &[
    "b", "backup", "base", "bytes", "confirm", "confirmation", "dev", "encoded", "hash", "hex", "live", "new",
    "old", "plain", "prod", "production", "raw", "staging", "str", "string", "v", "val", "value",
];

/// Words that name a fact about a secret, as in `token_id`, or another field beside it, or its type.
#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "address", "arn", "at", "count", "date", "dir", "email", "endpoint", "field", "file", "fingerprint", "host",
    "id", "ids", "label", "length", "login", "name", "path", "phone", "port", "prefix", "ref", "required", "role",
    "status", "str", "string", "text", "time", "type", "uri", "url", "user", "username", "version",
];

#[inline]
pub fn is_name_byte(byte: u8) -> bool {
    static IS_NAME_BYTE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
            byte += 1;
        }
        table
    };
    IS_NAME_BYTE[usize::from(byte)]
}

#[inline]
pub fn is_name(text: &[u8]) -> bool {
    text.len() <= NAME_BYTES && text.iter().all(|byte| is_name_byte(*byte))
}

/// A quick test that rules out most names.
#[inline]
fn has_clue(name: &[u8]) -> bool {
    // For each letter, the clues that have it in their first, second and third place, with a bit for each clue.
    // A clue has begun where its bit is set for three letters in a row.
    static PLACES: [u64; 256] = {
        let (clues, mut table) = (CLUES.as_bytes(), [0; 256]);
        let (mut at, mut clue, mut place) = ("(?i:".len(), 0, 0);
        while at < clues.len() {
            if clues[at] == b'|' {
                (clue, place) = (clue + 1, 0);
            } else if place < 3 {
                // A clue of two letters takes the last two places, and any byte may come first.
                if place == 0 && clues[at + 2] == b'|' {
                    let mut byte = 0;
                    while byte < 256 {
                        table[byte] |= 1 << clue;
                        byte += 1;
                    }
                    place = 1;
                }
                table[clues[at] as usize] |= 1 << (16 * place + clue);
                table[clues[at].to_ascii_uppercase() as usize] |= 1 << (16 * place + clue);
                place += 1;
            }
            at += 1;
        }
        table
    };
    let (mut begun, mut seen) = (PLACES[0], 0);
    for byte in name {
        begun = (begun << 16 | 0xffff) & PLACES[usize::from(*byte)];
        seen |= begun;
    }
    seen >> 32 != 0
}

/// A name's words in small letters with a space between them, whatever its style.
fn words(name: &[u8]) -> ArrayString<{ 2 * NAME_BYTES }> {
    let (name, mut words) = (tail(name, NAME_BYTES), ArrayString::new());
    for (at, byte) in name.iter().enumerate().filter(|(_, byte)| byte.is_ascii_alphanumeric()) {
        let before = name[at.saturating_sub(1)];
        let starts_capitalised = byte.is_ascii_uppercase()
            && (!before.is_ascii_uppercase() || name.get(at + 1).is_some_and(u8::is_ascii_lowercase));
        if !words.is_empty() && (!before.is_ascii_alphanumeric() || starts_capitalised) {
            words.push(' ');
        }
        words.push(byte.to_ascii_lowercase().into());
    }
    words
}

#[inline]
pub fn secrecy(name: &[u8]) -> Secrecy {
    if has_clue(tail(name, NAME_BYTES)) { classify(name) } else { Open }
}

fn classify(name: &[u8]) -> Secrecy {
    // These come with every model call, and `path` only looks like the start of a clue.
    if matches!(name, b"input_tokens" | b"output_tokens" | b"path") {
        return Open;
    }
    let words = words(name);
    let mut backwards = words.rsplit(' ').peekable();
    // A sensitive word that is not the last, as in `API_KEY_STRIPE`, says less.
    let mut most = Secret;
    while let Some(word) = backwards.next() {
        let word = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        match word_secrecy(backwards.peek().copied().unwrap_or(""), word) {
            // Programs read their secrets from variables such as `STRIPE_KEY`.
            Some(IfRandom) if most == Secret && name.ends_with(b"_KEY") => return IfMixed,
            Some(secrecy) => return secrecy.min(most),
            None if word.is_empty() || VARIANTS.contains(&word) => {}
            None if most == Secret && FIELDS.contains(&word) => return Open,
            None => most = IfRandom,
        }
    }
    Open
}

/// What a word says, given the word before it, if it is a sensitive one.
fn word_secrecy(before: &str, word: &str) -> Option<Secrecy> {
    let singular = word.strip_suffix('s').filter(|_| !word.ends_with("pass")).unwrap_or(word);
    let kind_of =
        |ending: &str| singular.strip_suffix(ending).map(|rest| if rest.is_empty() { before } else { rest });
    let is_connection = |kind: &str| kind.ends_with("connection") || kind.ends_with("conn");
    Some(if let Some(kind) = kind_of("token") {
        match kind {
            "access" | "api" | "auth" | "bearer" | "refresh" => UnlessNumber,
            _ if word != singular => IfRandom,
            // Cursors tell one page of a listing from the next, and unlock nothing.
            _ if ["page", "next", "continuation"].iter().any(|cursor| kind.ends_with(cursor)) => Open,
            _ => UnlessNumber,
        }
    } else if let Some(kind) = kind_of("key") {
        match kind {
            _ if SECRET_KEYS.iter().any(|secret| kind.ends_with(secret)) => Secret,
            _ if LIKELY_KEYS.contains(&kind) => UnlessPath,
            _ if OPEN_KEYS.contains(&kind) => Open,
            _ => IfRandom,
        }
    } else if let Some(kind) = kind_of("pass").or_else(|| kind_of("pwd")) {
        match kind {
            "db" | "admin" | "root" | "user" | "mysql" | "smtp" => Secret,
            _ if OPEN_PASSES.contains(&kind) => Open,
            _ => UnlessPath,
        }
    } else {
        match (before, singular) {
            _ if SECRETS.iter().any(|secret| singular.ends_with(secret)) => Secret,
            ("pass", "word" | "phrase" | "code") => Secret,
            _ if kind_of("string").or_else(|| kind_of("str")).is_some_and(is_connection) => Secret,
            (_, "pw" | "rootpw" | "bindpw" | "dsn") | ("basic", "auth") => UnlessPath,
            (_, "auth" | "cred" | "bearer" | "psk") | ("secret", "id") => IfMixed,
            (_, "salt" | "pat") => IfRandom,
            _ => return None,
        }
    })
}

/// Whether a name is that of an option or an HTTP header, which its value always follows.
fn announces_value(name: &[u8]) -> bool {
    name.contains(&b'-')
        || [&b"authorization"[..], b"cookie"].iter().any(|own| name.eq_ignore_ascii_case(own))
}

/// What a string in a list, whose own secrecy as a name is `secrecy`, says about the `next` one. The list may be
/// a command's arguments or a name with its value, but it may also list the names of fields.
pub fn secrecy_of_next(name: &[u8], secrecy: Secrecy, next: &[u8], is_pair: bool) -> Secrecy {
    let is_field = || {
        let words = words(next);
        let last = words.rsplit(' ').next().unwrap_or("");
        next.iter().all(|byte| byte.is_ascii_alphabetic() || b"_ ".contains(byte))
            && (FIELDS.contains(&last) || classify(next) != Open)
    };
    if !is_name(name) || next.starts_with(b"--") {
        Open
    } else if announces_value(name) || is_pair && !is_field() {
        secrecy
    } else {
        secrecy.min(IfMixed)
    }
}

/// Whether a field holds the value of a pair such as `{"name": "DB_PASSWORD", "value": ...}`.
#[inline]
pub fn holds_value(field: &[u8]) -> bool {
    tail(field, 5).eq_ignore_ascii_case(b"value")
}

/// Whether a field holds the name of such a pair.
pub fn holds_label(field: &[u8]) -> bool {
    let endings = ["name", "key", "header", "field", "variable", "label", "selector"];
    endings.iter().any(|ending| tail(field, ending.len()).eq_ignore_ascii_case(ending.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_matched_in_any_style() {
        let levels = [
            (
                Secret,
                "api_key X-Api-Key openaiAPIKey PGPASSWORD Set-Cookie SECRET_KEY_BASE DB_PASS password2",
            ),
            (UnlessNumber, "access_token LAUNCHPAD_TOKEN refreshTokens"),
            (UnlessPath, "pwd MAIL_PASS SENTRY_DSN"),
            (IfMixed, "AZURE_OPENAI_KEY auth"),
            (IfRandom, "key max_tokens API_KEY_STRIPE"),
            (Open, "token_count nextPageToken author sort_key bypass password_file "),
        ];
        for (level, names) in levels {
            names.split(' ').for_each(|name| assert_eq!(secrecy(name.as_bytes()), level, "{name}"));
        }
    }

    #[test]
    fn the_quick_test_knows_every_clue() {
        assert!(CLUES[4..CLUES.len() - 1].split('|').all(|clue| has_clue(clue.as_bytes())));
    }
}
