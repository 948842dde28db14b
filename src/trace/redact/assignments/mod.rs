//! Finds the value that code, a config file or prose assigns to a sensitive name, such as `password`.

mod name;
mod operators;
mod values;

use std::ops::Range;

use self::name::Name;
use super::names::{self, NAME_BYTES, is_name_byte};
use super::secrecy::Secrecy::{self, IfRandom, Open};
use super::secrecy::may_hold_random;
use super::{head, prefix_length, tail};

/// How far from a name its value is looked for, and how much of a value is read before it counts as a secret.
const REACH: usize = 200;

/// The secrets of one text. Names are read in the order in which they stand.
pub struct Assignments<'a> {
    text: &'a [u8],
    pub found: Vec<Range<usize>>,
    /// The secret that ends last. Names inside it are passed over, so that it is read only once.
    furthest: Range<usize>,
    name_end: usize,
}

fn blanks(text: &[u8]) -> usize {
    prefix_length(head(text, REACH), |byte| byte == b' ' || byte == b'\t')
}

impl<'a> Assignments<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, found: Vec::new(), furthest: 0..0, name_end: 0 }
    }

    /// The whole name around a clue, unless it has been read already or is part of a secret.
    pub fn next_name(&mut self, clue: Range<usize>) -> Option<Range<usize>> {
        if clue.start < self.name_end {
            return None;
        }
        let end = clue.end + prefix_length(&self.text[clue.end..], is_name_byte);
        self.name_end = end;
        let mut start = end
            - tail(&self.text[..end], NAME_BYTES)
                .iter()
                .rev()
                .take_while(|byte| is_name_byte(**byte))
                .count();
        if start > 0 && self.text[start - 1] == b'\\' {
            start +=
                pattern!(r"^(?:[nrt]|u00..)").find(&self.text[start..end]).map_or(0, |escape| escape.end());
        }
        // The end of a secret may have taken in the next name, whose value reaches further.
        let is_hidden = self.furthest.start <= start && end + NAME_BYTES < self.furthest.end;
        (!is_hidden && start < end && self.text[end - 1] != b'.').then_some(start..end)
    }

    /// Adds the secrets that are given to this name.
    pub fn read(&mut self, name: Range<usize>) {
        let (text, before) = (&self.text[name.clone()], tail(&self.text[..name.start], REACH));
        // Prose and forms write names in several words: "API key", "page token".
        let is_last_word = matches!(text, b"key" | b"Key" | b"KEY" | b"token" | b"Token")
            && matches!(before, [.., b'A'..=b'z', b' ']);
        let secrecy = names::secrecy(if is_last_word { tail(&self.text[..name.end], 24) } else { text });
        // Names such as `key` are common, and seldom have a stretch after them that is long enough to be random.
        if secrecy == Open || secrecy == IfRandom && !may_hold_random(self.ahead(name.end)) {
            return;
        }
        let is_break = |at: &usize| before[*at] == b'\n' || before[..=*at].ends_with(br"\n");
        let lead = &before[(0..before.len()).rfind(is_break).map_or(0, |at| at + 1)..];
        let line = &before[memchr::memrchr(b'\n', before).map_or(0, |at| at + 1)..];
        let is_escaped = line.len() == REACH || line.iter().any(|byte| b"\"'\\".contains(byte));
        // Tests report `PASS: test_name`, and choose between `"PASS" : "FAIL"`.
        let secrecy = if text == b"PASS" && !self.ahead(name.end).trim_ascii_start().starts_with(b"=") {
            IfRandom
        } else {
            secrecy
        };
        let (at, name) = (name.end, Name { text, secrecy, lead, operator: b"", is_escaped });
        self.after_operator(name, at);
        self.in_pair(name, before, at);
    }

    fn ahead(&self, at: usize) -> &'a [u8] {
        head(&self.text[at..], REACH)
    }

    fn hide(&mut self, secret: Range<usize>) {
        if secret.is_empty() {
            return;
        }
        if secret.end > self.furthest.end {
            self.furthest = secret.clone();
        }
        self.found.push(secret);
    }

    fn hide_if_secret(&mut self, secrecy: Secrecy, value: Range<usize>) {
        if secrecy.hides_text(&self.text[value.clone()]) {
            self.hide(value);
        }
    }

    /// Reads XML elements, and names that are the value of one field while the secret is that of another.
    fn in_pair(&mut self, name: Name<'a>, before: &[u8], at: usize) {
        let is_label = pattern!(
            r"(?i:name|key|header|field|variable|label|selector|type)<Q>?(?: ?[:=] ?<Q>?#?| +[:=]? *<Q>)$"
        )
        .is_match(name.lead);
        let after = self.ahead(at);
        let in_tag = if is_label { pattern!(r"<LT>[\w:.-]+ ") } else { pattern!(r"<LT>(?:\w+:)?$") };
        let element = if in_tag.is_match(name.lead) {
            pattern!(r"^<Q>?(?: (?:[^<>]*?[^<>/])??)?<GT><GAP>*(?:<LT>value<GT>)?(?:<LT>!\[CDATA\[)?")
                .find(after)
        } else {
            pattern!(r"^<LT>/[\w-]*(?i:key|name)<GT><GAP>*<LT>[\w-]*(?i:string|value)<GT>").find(after)
        };
        if let Some(tag) = element {
            let start = at + tag.end();
            let rest = &self.text[start..];
            let next = pattern!(r"(?:\]\]<GT>\s*)?<LT>/?[\w:.-]+(?: |<Q>|<GT>)").find(rest);
            let content = rest[..next.map_or(rest.len(), |next| next.start())].trim_ascii_end();
            // Without an end tag it is a placeholder, as in `login <password> <host>`, unless the text was cut.
            let is_closed = next.is_some_and(|next| next.as_bytes().contains(&b'/'))
                || content.len() > REACH && !content.contains(&b' ');
            if is_closed && !pattern!(r"^(?i:password|token|api key):?$").is_match(content) {
                self.hide_if_secret(name.secrecy, start..start + content.len());
            }
        }
        if is_label {
            let value_after = pattern!(
                r#"^<Q>?(?:(?:<GAP>|[,{])+<Q>?\w+<Q>? *[:=] *(?:<Q>[^"'\n]*<Q>|\w+))*?"#,
                r"(?:<GAP>|[,{])+<Q>?(?i:\w*value|default)<Q>? *[:=] *",
            );
            let value_before = pattern!(
                r#"\b(?i:value)<Q>? *[:=] *(<Q>[^"'\n]*<Q>|\S+)(?:<GAP>|,)+<Q>?(?i:name|key)<Q>? *[:=] *<Q>?$"#
            );
            let name = Name { lead: b"", operator: b":", ..name };
            if let Some(field) = value_after.find(after) {
                self.value(name, at + field.end());
            } else if let Some(value) = value_before.captures(before).and_then(|groups| groups.get(1)) {
                self.value(name, at - name.text.len() - before.len() + value.start());
            }
        }
    }
}
