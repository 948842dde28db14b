//! JSON as Python writes it: `NaN`, `Infinity` and lone surrogates included.

mod outline;
mod skim;

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, JsonValue};
use memchr::memmem::Finder;

pub use self::outline::{Node, Outline};

/// How deep the parser lets values nest.
const MAX_DEPTH: usize = 200;
/// The first of the private-use characters that stand for lone surrogates.
const SURROGATE_SUBSTITUTES: u32 = 0x10_f000;

/// Why some text is not what it should be.
#[derive(Clone, Debug, PartialEq)]
pub struct ParseError {
    pub reason: String,
    /// How far into the text the parser came.
    pub offset: usize,
    /// The text is valid as far as it goes.
    pub unfinished: bool,
}

impl ParseError {
    #[cold]
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), offset: 0, unfinished: false }
    }
}

impl From<JiterError> for ParseError {
    #[cold]
    fn from(error: JiterError) -> Self {
        use JsonErrorType::*;
        let (reason, unfinished) = match &error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
            ) => ("the JSON breaks off before its end".to_owned(), true),
            JiterErrorType::JsonError(RecursionLimitExceeded) => {
                (format!("nested deeper than the limit of {MAX_DEPTH} levels"), false)
            }
            JiterErrorType::JsonError(problem) => (format!("not JSON ({problem})"), false),
            JiterErrorType::WrongType { .. } => ("not a JSON object".to_owned(), false),
        };
        Self { reason, offset: error.index, unfinished }
    }
}

/// The text of one JSON value that is known to be valid. Its parts are parsed when they are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw<'a>(&'a str);

impl Default for Raw<'_> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<'a> Raw<'a> {
    pub const NULL: Raw<'static> = Raw("null");

    pub fn parse(text: &'a str) -> Result<Self, ParseError> {
        let (raw, rest) = Self::parse_first(text)?;
        if skim::skip_spaces(rest.as_bytes(), 0) == rest.len() { Ok(raw) } else { Err(parse_error_of(text)) }
    }

    /// The value that `text` starts with, and the text after it.
    pub fn parse_first(text: &'a str) -> Result<(Self, &'a str), ParseError> {
        let start = skim::skip_spaces(text.as_bytes(), 0);
        let end = end_of(text, start).ok_or_else(|| parse_error_of(text))?;
        Ok((Raw(&text[start..end]), &text[end..]))
    }

    /// Whether it is the string `word`, in any letter case.
    #[inline]
    pub fn is(self, word: &str) -> bool {
        self.0.len() == word.len() + 2
            && self.0.as_bytes()[0] == b'"'
            && self.0.as_bytes()[1..=word.len()].eq_ignore_ascii_case(word.as_bytes())
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    #[inline]
    pub fn is_object(self) -> bool {
        self.0.as_bytes()[0] == b'{'
    }

    pub fn is_array(self) -> bool {
        self.0.as_bytes()[0] == b'['
    }

    /// `None` for a null.
    #[inline]
    pub fn present(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }

    /// What Python's `bool` makes of it.
    pub fn is_truthy(self) -> bool {
        match self.0.as_bytes()[0] {
            b'{' | b'[' => self.0[1..].trim_start().len() > 1,
            _ => !matches!(self.0, "null" | "false" | "\"\"") && self.as_f64() != Some(0.0),
        }
    }

    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let [b'"', inside @ .., b'"'] = self.0.as_bytes() else { return None };
        if memchr::memchr(b'\\', inside).is_none() {
            return Some(self.0[1..=inside.len()].into());
        }
        Jiter::new(self.0.as_bytes()).next_str().ok().map(|text| text.to_owned().into())
    }

    /// A string's content, and the JSON text of anything else.
    #[inline]
    pub fn to_text(self) -> Cow<'a, str> {
        self.as_str().unwrap_or(self.0.into())
    }

    /// As [`Self::to_text`], but empty for a null.
    #[inline]
    pub fn plain_text(self) -> Cow<'a, str> {
        self.present().map(Raw::to_text).unwrap_or_default()
    }

    #[inline]
    pub fn as_f64(self) -> Option<f64> {
        self.present()?.0.parse().ok()
    }

    /// A whole number that is not negative, whether written as `3` or as `3.0`.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        let whole = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
        self.0.parse().ok().or_else(|| self.as_f64().filter(whole).map(|number| number as u64))
    }

    /// Visits the members of an object. Anything else has none.
    #[inline]
    pub fn for_each(self, visit: impl FnMut(&str, Raw<'a>)) {
        if self.is_object() && self.0.len() > 2 {
            // The text has been parsed once already, so this cannot fail.
            walk_members(self.0, visit);
        }
    }

    /// Several members in one pass. One that is absent is null.
    #[inline]
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Raw<'a>; N] {
        let mut found = [Raw::NULL; N];
        self.pick_into(&keys, &mut found);
        found
    }

    /// Not inlined, since each copy would hold the whole parser of an object.
    #[inline(never)]
    fn pick_into(self, keys: &[&str], found: &mut [Raw<'a>]) {
        self.for_each(|key, value| {
            if let Some(place) = keys.iter().position(|wanted| is_same_key(wanted, key)) {
                found[place] = value;
            }
        });
    }

    /// A member, or null.
    #[inline]
    pub fn get(self, key: &str) -> Raw<'a> {
        self.pick([key])[0]
    }

    /// This value, or `other` in place of a null.
    #[must_use]
    pub fn or(self, other: Raw<'a>) -> Raw<'a> {
        if self.is_null() { other } else { self }
    }

    /// The items of an array. Anything else has none.
    pub fn items(self) -> impl Iterator<Item = Raw<'a>> {
        let mut next = skim::skip_past(self.0.as_bytes(), 0, b'[');
        std::iter::from_fn(move || {
            let start = next?;
            let end = end_of(self.0, start)?;
            next = skim::skip_past(self.0.as_bytes(), end, b',');
            Some(Raw(&self.0[start..end]))
        })
    }

    /// All of it, parsed. [`crate::base::value::Json`] shows that to guards.
    pub fn tree(self) -> JsonValue<'a> {
        parser(self.0).next_value().unwrap_or(JsonValue::Null)
    }
}

/// The length and the first byte tell most keys apart, without a call of `memcmp`.
#[inline(always)]
fn is_same_key(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.as_bytes().first() == other.as_bytes().first() && one == other
}

fn parser(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

/// Where the value that starts at `at` ends.
#[inline(always)]
fn end_of(text: &str, at: usize) -> Option<usize> {
    skim::value(text.as_bytes(), at, 0).or_else(|| Some(at + length_of(text.get(at..)?)?))
}

#[inline(never)]
fn length_of(text: &str) -> Option<usize> {
    let mut parser = parser(text);
    parser.next_skip().ok().map(|()| parser.current_index())
}

/// What the parser has to say of text that is not one valid object.
#[cold]
fn parse_error_of(text: &str) -> ParseError {
    let mut parser = parser(text);
    let problem = parser.next_skip().and_then(|()| parser.finish()).err();
    problem.map_or_else(|| ParseError::new("not a JSON object"), ParseError::from)
}

/// Parses `text` as one object, and visits its members on the way.
#[inline]
pub fn members<'a>(text: &'a str, visit: impl FnMut(&str, Raw<'a>)) -> Result<Raw<'a>, ParseError> {
    walk_members(text, visit).map(|()| Raw(text.trim_ascii())).ok_or_else(|| parse_error_of(text))
}

#[inline]
fn walk_members<'a>(text: &'a str, mut visit: impl FnMut(&str, Raw<'a>)) -> Option<()> {
    let bytes = text.as_bytes();
    let mut at = skim::skip_past(bytes, 0, b'{')?;
    if bytes.get(at) != Some(&b'}') {
        loop {
            let (key, key_end) = match skim::string(bytes, at) {
                Some(end) => (Cow::Borrowed(text.get(at + 1..end - 1)?), end),
                None => end_of(text, at).and_then(|end| Some((Raw(text.get(at..end)?).as_str()?, end)))?,
            };
            let start = skim::skip_past(bytes, key_end, b':')?;
            at = end_of(text, start)?;
            visit(&key, Raw(text.get(start..at)?));
            let Some(next) = skim::skip_past(bytes, at, b',') else { break };
            at = next;
        }
    }
    (skim::skip_past(bytes, at, b'}')? == bytes.len()).then_some(())
}

/// Replaces each escape of a lone surrogate, which no Rust string can hold, by a private-use character
/// of its own, so that different values stay different.
#[inline]
pub fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"\\u"));
    if ESCAPE.find(text.as_bytes()).is_some() { replace_lone_surrogates(text) } else { text.into() }
}

fn replace_lone_surrogates(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
        u32::from_str_radix(digits, 16).ok()
    };
    let (mut cleaned, mut copied, mut next) = (String::new(), 0, 0);
    for at in memchr::memchr_iter(b'\\', text.as_bytes()) {
        if at < next {
            continue;
        }
        next = at + 2;
        match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => next = at + 12,
            Some(lone @ 0xd800..=0xdfff) => {
                cleaned.push_str(&text[copied..at]);
                cleaned.extend(char::from_u32(SURROGATE_SUBSTITUTES + lone - 0xd800));
                copied = at + 6;
            }
            _ => {}
        }
    }
    if copied == 0 { text.into() } else { (cleaned + &text[copied..]).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_by_their_decoded_keys() {
        let raw = Raw::parse(r#" {"\u0061": "x\ny", "n": 3.0, "list": [1, [2], NaN], "n2": -1} "#).unwrap();
        let [a, n, list, absent] = raw.pick(["a", "n", "list", "absent"]);
        assert_eq!(a.as_str().unwrap(), "x\ny");
        assert_eq!((n.as_u64(), raw.get("n2").as_u64()), (Some(3), None));
        assert_eq!(list.items().map(Raw::text).collect::<Vec<_>>(), ["1", "[2]", "NaN"]);
        assert!(absent.is_null());
    }

    #[test]
    fn only_lone_surrogates_are_mended() {
        for cleaned in [r#""\ud83d\ude00""#, r#""\\ud83d""#, r#""\u00e9""#] {
            assert!(matches!(without_lone_surrogates(cleaned), Cow::Borrowed(_)));
        }
        let text = |json| Raw::parse(&without_lone_surrogates(json)).unwrap().to_text().into_owned();
        assert_ne!(text(r#""a\udcff""#), text(r#""a\udcfe""#));
        assert!(text(r#""\ud83d\ud83d\ude00""#).ends_with('😀'));
    }

    #[test]
    fn a_strict_outline_accepts_what_the_parser_does() {
        let sample =
            format!(r#"{{"a": [1.5e3, -0, NaN, {{}}], "b": "x\n\u00e9{}", "c": true}} []"#, "y".repeat(40));
        for place in 0..sample.len() {
            for character in (0..128).map(char::from) {
                let text = format!("{}{character}{}", &sample[..place], &sample[place + 1..]);
                let outlined = Outline::parse_first(&text).map(|(_, rest)| rest);
                assert_eq!(
                    outlined,
                    Raw::parse_first(&text)
                        .ok()
                        .map(|(_, rest)| &rest[skim::skip_spaces(rest.as_bytes(), 0)..]),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn nesting_has_its_stated_limit() {
        let nested = |depth| "[".repeat(depth) + "1" + &"]".repeat(depth);
        assert!(Raw::parse(&nested(MAX_DEPTH)).is_ok());
        assert!(Raw::parse(&nested(MAX_DEPTH + 1)).unwrap_err().reason.contains("200 levels"));
    }
}
