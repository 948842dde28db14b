//! Which values count as secrets, given how strongly their name suggests one.

use super::{MARK, head, prefix_length, tail};

/// How much of a value is read to judge it.
const JUDGED_BYTES: usize = 256;

/// What a name says about its value. Each level hides all that the levels before it hide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secrecy {
    Open,
    /// A name with everyday uses, such as `key`. Its value is a secret if it looks randomly generated.
    IfRandom,
    /// Its value is a secret if it is one word that mixes letters and digits.
    IfMixed,
    /// A name such as `pwd` or `ssh_key`, whose value may also be a path or a number.
    UnlessPath,
    /// A token, which as a number is a count or a price.
    UnlessNumber,
    Secret,
}

impl Secrecy {
    /// Whether a string is a secret under such a name.
    pub fn hides(self, value: &[u8]) -> bool {
        let value = head(value, JUDGED_BYTES);
        let is_one_word = || !value.contains(&b' ') && !value.windows(3).any(|three| three == b"://");
        let has = |class: fn(&u8) -> bool| value.iter().any(class);
        match self {
            Self::Open => false,
            Self::IfRandom => looks_random(value) && is_one_word() && !is_path(value),
            Self::IfMixed => {
                let is_mixed = value.len() >= 7 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
                Self::IfRandom.hides(value)
                    || is_mixed
                        && value.is_ascii()
                        && is_one_word()
                        && (!value.contains(&b'/') || value.contains(&b'+'))
            }
            Self::UnlessPath => Self::UnlessNumber.hides(value) && !is_path(value),
            Self::UnlessNumber => {
                value.len() >= 12 || !value.iter().all(|byte| b"0123456789.".contains(byte))
            }
            Self::Secret => true,
        }
    }

    /// As [`Self::hides`], for a value in code or a template, where something may stand in for the secret.
    pub(super) fn hides_text(self, value: &[u8]) -> bool {
        self.hides(value) && !is_placeholder(head(value, JUDGED_BYTES))
    }
}

fn is_path(value: &[u8]) -> bool {
    pattern!(r"^(?:~|\.\.?|[A-Z]:)?[/\\][\w./\\ @-]*$").is_match(value)
        && (value.contains(&b'.') || !looks_random(value))
}

fn is_placeholder(value: &[u8]) -> bool {
    let variable = pattern!(
        r"^(?:(?i:bearer|basic|token) +)?(?:\$[A-Z_][A-Z0-9_]*|\$[a-z]+_[a-z_]+|\$(?:env:\w+|\d)",
        r"|\$(?i:pass|password|pwd?|token|secret|key)|\$\([a-z_]+(?: .*)?|\$\([A-Z_]+\)|\$?\{\{(?:[ .].*|[\w.]*\}\})?",
        r"|[$#%]\{(?:env:)?[\w.\[\]'() ]*(?::\?.*|:-)?\}|\{[A-Za-z_.\[\]'()]*\}|%(?:\(\w+\)|\+)?[qrsvw]|%[A-Z_]+%",
        r"|None|json:.*|<[A-Za-z_ /-]+>|true|false|Bearer|[[:punct:] ]{0,2})?$",
    );
    value.starts_with(MARK.as_bytes()) || variable.is_match(value) && !looks_random(value)
}

/// Whether a value holds a long hexadecimal number, or a stretch that changes between small letters, capitals
/// and digits more often than words do. Less change is enough where there are too few vowels for words.
pub(super) fn looks_random(value: &[u8]) -> bool {
    let is_hex = value.len() >= 16
        && value.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
        && value.iter().any(u8::is_ascii_alphabetic);
    let is_random = |stretch: &[u8]| {
        let count = |class: fn(&&u8) -> bool| stretch.iter().filter(class).count();
        let has_few_vowels =
            count(|byte| b"aeiouAEIOU".contains(byte)) * 7 < count(|byte| byte.is_ascii_alphabetic()) * 2;
        let (mut words, mut numbers) = (1, usize::from(stretch[0].is_ascii_digit()));
        for (at, (before, byte)) in stretch.iter().zip(&stretch[1..]).enumerate() {
            let ends_capitals = at > 0 && before.is_ascii_uppercase() && stretch[at - 1].is_ascii_uppercase();
            numbers += usize::from(byte.is_ascii_digit() && !before.is_ascii_digit());
            words += usize::from(
                byte.is_ascii_digit() != before.is_ascii_digit()
                    || byte.is_ascii_uppercase() && before.is_ascii_lowercase()
                    || byte.is_ascii_lowercase() && ends_capitals,
            );
        }
        words * 3 > stretch.len()
            || numbers >= 3
            || has_few_vowels && (numbers == 2 || words * (4 + numbers) > stretch.len() && words >= 4)
    };
    value.len() >= 12
        && (is_hex
            || value
                .split(|byte| !byte.is_ascii_alphanumeric())
                .any(|part| part.len() >= 12 && is_random(part)))
}

/// A quick test that a text passes if it holds a value that [`looks_random`].
pub(super) fn may_hold_random(text: &[u8]) -> bool {
    pattern!(r"[A-Za-z0-9]{12}").is_match(text)
}

/// Whether a byte can be part of lines of Base64, which may be numbered, or have escaped line breaks.
pub(super) fn is_encoded_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=_-\r\n\\:\t".contains(&byte)
}

/// If `before` is all encoded data, how many bytes of `after` continue it. Such data may be the end of a key
/// whose name or prefix is too far back to be seen.
pub fn rest_of_encoded_data(before: &[u8], after: &[u8]) -> usize {
    let length = |text: &[u8]| {
        let mut at = 0;
        while text.get(at).is_some_and(|byte| is_encoded_byte(*byte) || *byte == b'.') {
            at += 1 + if text[at] == b'\n' { prefix_length(&text[at + 1..], |byte| byte == b' ') } else { 0 };
        }
        at
    };
    let (before, indent) = (before.trim_ascii_start(), prefix_length(after, |byte| byte == b' '));
    if length(before) < before.len() || !looks_random(tail(before, JUDGED_BYTES)) {
        return 0;
    }
    indent + length(&after[indent..])
}
