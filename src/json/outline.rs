//! An index of every value in a text, made in one pass.
//!
//! [`super::Raw`] reads a value again at each level of a descent, which suits a shallow record. A request is
//! deep, and all of it is looked at.

use std::ops::ControlFlow::{self, Continue};
use std::ops::Range;

use super::{MAX_DEPTH, SURROGATE_SUBSTITUTES, end_of, is_same_key, skim};
use crate::base::value::{Value, View};

#[derive(Clone, Copy)]
struct Entry {
    start: u32,
    end: u32,
    /// The entry that follows this value and all that is inside it.
    next: u32,
    /// Where a string with escapes lies in `Outline::unescaped`. Empty for any other value.
    unescaped: (u32, u32),
    first_byte: u8,
}

/// It accepts a little more than JSON, such as `NaN` or a line break in a string, as some servers do.
pub struct Outline<'a> {
    text: &'a str,
    entries: Vec<Entry>,
    unescaped: String,
}

impl<'a> Outline<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        Self::first::<false>(text).and_then(|(outline, rest)| rest.is_empty().then_some(outline))
    }

    /// The value that `text` starts with, and the text after it. It accepts no more than [`super::Raw`] does,
    /// lone surrogates apart.
    pub fn parse_first(text: &'a str) -> Option<(Self, &'a str)> {
        Self::first::<true>(text)
    }

    fn first<const STRICT: bool>(text: &'a str) -> Option<(Self, &'a str)> {
        u32::try_from(text.len()).ok()?;
        let entries = Vec::with_capacity(16 + (text.len() / 32).min(4096));
        let mut outline = Self { text, entries, unescaped: String::new() };
        let end = outline.index::<STRICT>()?;
        Some((outline, text.get(end..)?))
    }

    pub fn root(&self) -> Node<'_> {
        Node { outline: self, index: 0 }
    }

    fn index<const STRICT: bool>(&mut self) -> Option<usize> {
        const NONE: u32 = u32::MAX;
        let bytes = self.text.as_bytes();
        let mut at = skim::skip_spaces(bytes, if self.text.starts_with('\u{feff}') { 3 } else { 0 });
        // While a container is open, its `next` is the container around it, so depth needs no stack.
        let (mut open, mut closer, mut depth) = (NONE, 0, 0);
        loop {
            if closer == b'}' {
                at = skim::skip_past(bytes, self.string::<STRICT>(at)?, b':')?;
            }
            match *bytes.get(at)? {
                b'"' => at = self.string::<STRICT>(at)?,
                opener @ (b'{' | b'[') => {
                    depth += 1;
                    if STRICT && depth > MAX_DEPTH {
                        return None;
                    }
                    self.entries.push(Entry {
                        start: at as u32,
                        end: 0,
                        next: open,
                        unescaped: (0, 0),
                        first_byte: opener,
                    });
                    // In ASCII each closing bracket comes two after its opening one.
                    (open, closer) = (self.entries.len() as u32 - 1, opener + 2);
                    at = skim::skip_spaces(bytes, at + 1);
                    if bytes.get(at) != Some(&closer) {
                        continue;
                    }
                }
                _ if STRICT => at = self.push(at, end_of(self.text, at)?, (0, 0))?,
                _ => at = self.word(at)?,
            }
            loop {
                at = skim::skip_spaces(bytes, at);
                if open == NONE {
                    return Some(at);
                }
                match *bytes.get(at)? {
                    b',' => break at = skim::skip_spaces(bytes, at + 1),
                    byte if byte == closer => at += 1,
                    _ => return None,
                }
                depth -= 1;
                let next = self.entries.len() as u32;
                let entry = &mut self.entries[open as usize];
                (open, entry.next, entry.end) = (entry.next, next, at as u32);
                closer = self.entries.get(open as usize).map_or(0, |outer| outer.first_byte + 2);
            }
        }
    }

    #[inline]
    fn push(&mut self, start: usize, end: usize, unescaped: (u32, u32)) -> Option<usize> {
        let next = self.entries.len() as u32 + 1;
        self.entries.push(Entry {
            start: start as u32,
            end: end as u32,
            next,
            unescaped,
            first_byte: self.text.as_bytes()[start],
        });
        Some(end)
    }

    fn word(&mut self, start: usize) -> Option<usize> {
        let rest = &self.text.as_bytes()[start..];
        let inside = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
        match &rest[..rest.iter().take_while(inside).count()] {
            word @ ([b'0'..=b'9' | b'-', ..] | b"null" | b"true" | b"false" | b"NaN" | b"Infinity") => {
                self.push(start, start + word.len(), (0, 0))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn string<const STRICT: bool>(&mut self, start: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        if bytes.get(start) != Some(&b'"') {
            return None;
        }
        let at = skim::quote_or_escape::<STRICT>(bytes, start + 1)?;
        if bytes[at] == b'"' {
            self.push(start, at + 1, (0, 0))
        } else {
            self.escaped_string::<STRICT>(start, at)
        }
    }

    fn escaped_string<const STRICT: bool>(&mut self, start: usize, mut at: usize) -> Option<usize> {
        let (text, bytes, first) = (self.text, self.text.as_bytes(), self.unescaped.len());
        if first == 0 {
            self.unescaped.reserve(text.len() - start);
        }
        let unit = |at: usize| {
            let [b'\\', b'u', digits @ ..] = bytes.get(at..at + 6)? else { return None };
            digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
        };
        self.unescaped.push_str(&text[start + 1..at]);
        while bytes[at] == b'\\' {
            let (character, length) = match *bytes.get(at + 1)? {
                b'n' => ('\n', 2),
                same @ (b'"' | b'\\' | b'/') => (same.into(), 2),
                b't' => ('\t', 2),
                b'r' => ('\r', 2),
                b'b' => ('\x08', 2),
                b'f' => ('\x0c', 2),
                _ => match unit(at)? {
                    half @ 0xd800..=0xdfff => match unit(at + 6) {
                        Some(low @ 0xdc00..=0xdfff) if half < 0xdc00 => {
                            (char::from_u32(0x1_0000 + ((half - 0xd800) << 10) + low - 0xdc00)?, 12)
                        }
                        _ => (char::from_u32(SURROGATE_SUBSTITUTES + half - 0xd800)?, 6),
                    },
                    whole => (char::from_u32(whole)?, 6),
                },
            };
            self.unescaped.push(character);
            let plain = at + length;
            at = skim::quote_or_escape::<STRICT>(bytes, plain)?;
            if at > plain {
                self.unescaped.push_str(&text[plain..at]);
            }
        }
        self.push(start, at + 1, (first as u32, self.unescaped.len() as u32))
    }
}

/// A value in an [`Outline`]. What is absent, or is asked of a value of another kind, is null.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    outline: &'a Outline<'a>,
    index: usize,
}

impl<'a> Node<'a> {
    pub const NULL: Node<'static> = {
        static EMPTY: Outline<'static> = Outline { text: "", entries: Vec::new(), unescaped: String::new() };
        Node { outline: &EMPTY, index: 0 }
    };

    /// Where it lies in the text. Empty for what is absent.
    #[inline]
    pub fn span(self) -> Range<usize> {
        self.outline.entries.get(self.index).map_or(0..0, |entry| entry.start as usize..entry.end as usize)
    }

    #[inline]
    pub fn text(self) -> &'a str {
        if self.is_absent() { "null" } else { &self.outline.text[self.span()] }
    }

    #[inline]
    fn first_byte(self) -> u8 {
        self.outline.entries.get(self.index).map_or(b'n', |entry| entry.first_byte)
    }

    #[inline]
    pub fn is_absent(self) -> bool {
        self.outline.entries.is_empty()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.first_byte() == b'n'
    }

    #[inline]
    pub fn is_true(self) -> bool {
        self.first_byte() == b't'
    }

    #[inline]
    pub fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    #[inline]
    pub fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    /// Whether it is anything but null, false, zero or empty.
    pub fn is_truthy(self) -> bool {
        match self.first_byte() {
            b'{' | b'[' => self.children().next().is_some(),
            b'"' => !self.str().is_empty(),
            byte => !matches!(byte, b'n' | b'f') && self.as_f64() != Some(0.0),
        }
    }

    #[inline(always)]
    pub fn as_str(self) -> Option<&'a str> {
        let Outline { text, entries, unescaped } = self.outline;
        let entry = entries.get(self.index).filter(|entry| entry.first_byte == b'"')?;
        match entry.unescaped {
            (_, 0) => text.get(entry.start as usize + 1..entry.end as usize - 1),
            (start, end) => unescaped.get(start as usize..end as usize),
        }
    }

    /// A string's content. Empty for anything else.
    #[inline]
    pub fn str(self) -> &'a str {
        self.as_str().unwrap_or_default()
    }

    /// A string's content, nothing for a null, and the JSON text of anything else.
    #[inline(never)]
    pub fn plain_text(self) -> &'a str {
        self.as_str().unwrap_or_else(|| if self.is_null() { "" } else { self.text() })
    }

    pub fn as_f64(self) -> Option<f64> {
        self.text().parse().ok()
    }

    /// This value, or `other` in place of a null.
    #[must_use]
    #[inline]
    pub fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    #[inline]
    fn children(self) -> impl Iterator<Item = Self> + Clone {
        let (entries, mut next) = (&self.outline.entries, self.index + 1);
        let end = entries.get(self.index).map_or(0, |entry| entry.next as usize);
        std::iter::from_fn(move || {
            let index = Some(next).filter(|&index| index < end)?;
            next = entries[index].next as usize;
            Some(Self { index, ..self })
        })
    }

    #[inline]
    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        if self.is_array() { self } else { Node::NULL }.children()
    }

    /// The items of an array, or else the value itself unless it is null.
    pub fn one_or_many(self) -> impl Iterator<Item = Self> + Clone {
        self.items().chain((!self.is_array() && !self.is_null()).then_some(self))
    }

    #[inline]
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.pairs().map(|(key, value)| (key.str(), value))
    }

    #[inline]
    fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = if self.is_object() { self } else { Node::NULL }.children();
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// Several members in one pass. Of a key that is repeated the last counts, as it does for servers.
    #[inline]
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [Node::NULL; N];
        self.pick_into(&keys, &mut found);
        found
    }

    /// This and the lookups below are not inlined, since codecs and readers call them in hundreds of places.
    #[inline(never)]
    fn pick_into(self, keys: &[&str], found: &mut [Self]) {
        for (key, value) in self.members() {
            if let Some(place) = keys.iter().position(|wanted| is_same_key(wanted, key)) {
                found[place] = value;
            }
        }
    }

    #[inline(never)]
    pub fn get(self, wanted: &str) -> Self {
        self.members()
            .filter(|(key, _)| is_same_key(wanted, key))
            .last()
            .map_or(Node::NULL, |(_, value)| value)
    }

    /// The member that goes by any of these names.
    #[inline(never)]
    pub fn any<const N: usize>(self, keys: [&str; N]) -> Self {
        self.pick(keys).into_iter().fold(Node::NULL, Self::or)
    }
}

impl Value for Node<'_> {
    #[inline(always)]
    fn view(&self) -> View<'_> {
        match self.first_byte() {
            b'"' => View::Text(self.str().as_bytes().into()),
            b'{' => View::Map,
            b'[' => View::List,
            b'n' => View::Null,
            byte @ (b't' | b'f') => View::Bool(byte == b't'),
            _ => {
                self.text().parse().map_or_else(|_| View::Float(self.as_f64().unwrap_or(f64::NAN)), View::Int)
            }
        }
    }

    fn items(&self, visit: impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()> {
        Node::items(*self).try_for_each(visit)
    }

    fn entries(&self, mut visit: impl FnMut(Self, Self) -> ControlFlow<()>) -> ControlFlow<()> {
        for (key, value) in self.pairs() {
            visit(key, value)?;
        }
        Continue(())
    }

    fn identity(&self) -> usize {
        self.text().as_ptr().addr()
    }
}
