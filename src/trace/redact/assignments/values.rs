//! Finds where the secret in an assigned value ends: in a word, a string, a YAML block or an expression.

use std::ops::Range;

use super::name::{Name, is_code};
use super::{Assignments, REACH, blanks};
use crate::trace::redact::literals::{Literal, line_break, line_length, literal, string, unquoted_length};
use crate::trace::redact::names::is_name_byte;
use crate::trace::redact::secrecy::Secrecy::{
    self, IfMixed, IfRandom, Open, Secret, UnlessNumber, UnlessPath,
};
use crate::trace::redact::{MARK, prefix_length, tail};

impl<'a> Assignments<'a> {
    /// Reads the value of an assignment.
    pub(super) fn value(&mut self, name: Name<'a>, at: usize) {
        let ahead = self.ahead(at);
        if ahead.strip_prefix(b"[").is_some_and(|list| list.starts_with(MARK.as_bytes()))
            || ahead.starts_with(MARK.as_bytes())
        {
            return;
        }
        if pattern!(r"^[bru]?<Q>").is_match(ahead) {
            self.quoted(name, at);
        } else if let Some(gap) = pattern!(r"^\\*(?:\r?\n|\\+n)<GAP>*<Q>").find(ahead)
            && (name.operator.starts_with(b" =") || name.lead.ends_with(b"\""))
        {
            // A formatter moved a long string to the next line.
            let quote = pattern!(r"<Q>$").find(gap.as_bytes()).map_or(0, |quote| quote.start());
            if literal(self.text, at + quote).is_some_and(|next| !self.ahead(next.end).starts_with(b":")) {
                self.quoted(name, at + quote);
            }
        } else if let Some(header) =
            pattern!(r"^(?:(?:!+\w+ )?[|>][1-9+-]{0,2}(?: +#[^\n\\]*)?)? *(?:\r?\n|\\+[rn][\s\d\\+-])")
                .find(ahead)
        {
            if name.operator.starts_with(b":") {
                self.yaml_lines(name, at, matches!(header.as_bytes()[0], b'|' | b'>' | b'!'));
            }
        } else if let Some(header) =
            pattern!(r"^(?:\$\(cat )?<<[-~]?<Q>?(\w+)<Q>?(?:\r?\n|\\+n)").captures(ahead)
        {
            let start = at + header[0].len();
            let length =
                memchr::memmem::find(&self.text[start..], &header[1]).unwrap_or(self.text.len() - start);
            self.hide(start..start + self.text[start..start + length].trim_ascii_end().len());
        } else if pattern!(r"^\[[\w-]+(?:, *[\w-]*)*(?:\]|$)").is_match(ahead) && name.operator == b": " {
            // A YAML list on one line needs no quotes.
            for item in pattern!(r"[\w-]+").find_iter(&ahead[..prefix_length(ahead, |byte| byte != b']')]) {
                let start = at + item.start();
                self.unquoted(Name { operator: b"", lead: b"[", ..name }, start);
            }
        } else if is_code(name, ahead) {
            self.expression(name.secrecy, at);
        } else {
            let scheme = pattern!(r"^(?i:bearer|basic|token) +").find(ahead);
            self.unquoted(name, at + scheme.map_or(0, |scheme| scheme.end()));
        }
    }

    /// Reads a value without quotes.
    pub(super) fn unquoted(&mut self, name: Name<'a>, at: usize) {
        let (ahead, starts_line) = (self.ahead(at), name.starts_line());
        let lead = if starts_line && !name.lead.contains(&b'"') { b"" } else { name.lead };
        let length = |text, has_blanks| unquoted_length(text, lead, name.is_escaped, has_blanks);
        let (word, line) = (&ahead[..length(ahead, false)], &ahead[..length(ahead, true)]);
        let is_sure = name.secrecy >= UnlessPath && !name.text.starts_with(b"-");
        // In a config file the value is the rest of the line, but in a shell a command may follow it.
        let has_line = is_sure
            && starts_line
            && matches!(name.operator, [b':' | b'=', b' ', ..] | [b' ', .., b'=', b' ']);
        let has_blanks = has_line
            || is_sure && starts_line && word.ends_with(b"\\")
            || is_sure && lead.ends_with(b";") && !name.is_environment()
            || is_sure
                && name.operator.starts_with(b":")
                && pattern!(r"(?i:authorization|cookie)$").is_match(name.text)
            || is_sure
                && starts_line
                && pattern!(r"^(?: [\w!@$%^&*]+)+$").is_match(line.get(word.len()..).unwrap_or(b""));
        // Sentences use the word too, as in "first pass: count the lines".
        let is_prose = name.text == b"pass" && name.operator == b": " && !starts_line;
        if name.at_most(if is_prose { IfMixed } else { Secret }).secrecy.hides_text(word) {
            let end = at + length(&self.text[at..], has_blanks);
            self.hide(at..end);
            if has_line && name.operator == b": " {
                self.yaml_lines(name, end, true);
            }
        }
    }

    /// Reads the lines under a YAML key: a block of text, or else a list or a value on a line of its own.
    fn yaml_lines(&mut self, name: Name<'a>, mut at: usize, is_block: bool) {
        let margin = |line: &[u8]| {
            pattern!(r"^(?: *\d+(?:[:\t]|\\t|→))?\+? *").find(line).map_or(0, |margin| margin.end())
        };
        // The first line of a text inside JSON starts after a quote.
        let lead = name.lead.rsplit(|byte| *byte == b'"').next().unwrap_or(name.lead);
        let indent = if name.starts_line() { lead.len() } else { margin(name.lead) };
        let mut block = None::<Range<usize>>;
        at += line_length(self.ahead(at));
        while let Some(length) = line_break(&self.text[at..]) {
            let depth = margin(self.ahead(at + length));
            let start = at + length + depth;
            let ahead = self.ahead(start);
            let line = &ahead[..line_length(ahead)];
            if is_block && line.is_empty() {
                at = start;
            } else if is_block && depth > indent && (block.is_some() || name.secrecy.hides(line)) {
                at = start + line_length(&self.text[start..]);
                block = Some(block.map_or(start, |block| block.start)..at);
            } else if !is_block && depth >= indent && pattern!(r"^(?:- +)?[^\s:(]+$").is_match(line) {
                let is_item = line.starts_with(b"- ");
                let value = if is_item { start + 1 + blanks(&line[1..]) } else { start };
                // After `if not token:` the next line is code.
                let is_value = name.starts_line() && depth > indent && !is_item;
                let name = Name {
                    operator: b"",
                    lead: b"",
                    ..name.at_most(if is_value { Secret } else { IfMixed })
                };
                if literal(self.text, value).is_some() {
                    self.quoted(name, value)
                } else {
                    self.unquoted(name, value)
                }
                at = start + line.len();
                if !is_item {
                    break;
                }
            } else {
                break;
            }
        }
        block.into_iter().for_each(|block| self.hide(block));
    }

    /// Reads the strings of an expression. Those that become its value are secrets. The others, such as the
    /// name of a variable to look up, are secrets only if they look random.
    pub(super) fn expression(&mut self, secrecy: Secrecy, start: usize) {
        let gives_value = pattern!(
            r"(?:(?:\|\||\?[?:]|\bor|\belse|(?:default|\bvalue)<Q>? ?[=:]|->|SecureString(?: -String)?) *",
            r"|(?:Secret\w*|String|Some|from|new|of|byte|str|b64decode|unwrap_or\w*|orElse|Field)\((?:\|_?\| )?",
            r#"|(?i:env|environ\.get|env\.fetch)\(<Q>\w+<Q>, *)[bru]?$"#,
        );
        // How many brackets are open, and how many were when the outermost call or subscript began.
        let (mut depth, mut call, mut in_map) = (0usize, None, false);
        let (mut at, mut limit) = (start, start + REACH);
        while at < limit.min(self.text.len()) {
            let before = tail(&self.text[start..at], 64);
            let spans_lines = secrecy >= UnlessNumber && at == start;
            if let Some(Literal { content, end }) = string(self.text, at, spans_lines) {
                let (after, reached) = (self.ahead(end).trim_ascii_start(), self.furthest.end);
                let is_key = depth > 0 && (after.starts_with(b":") || after.starts_with(b"=>"));
                let is_direct = call.is_none()
                    && (depth > 0 || before.len() <= 3 && !before.ends_with(b"}") || before.ends_with(b"+ "));
                if in_map && call.is_none() && !is_key && !gives_value.is_match(before) {
                    self.hide_if_secret(if secrecy > IfRandom { IfRandom } else { Open }, content);
                } else if is_direct && !is_key || gives_value.is_match(before) {
                    // In a shell, and in a password that only starts with a quote, more may be joined to it.
                    let is_joined = spans_lines && pattern!(r"^[\w!@#$%^*=~?-]").is_match(self.ahead(end));
                    let joined = if is_joined && secrecy.hides_text(&self.text[content.clone()]) {
                        end + unquoted_length(&self.text[end..], b"", true, false)
                    } else {
                        content.end
                    };
                    self.hide_if_secret(secrecy, content.start..joined);
                } else if !is_key {
                    self.hide_if_secret(IfRandom, content);
                }
                if depth == 0 && !pattern!(r"^(?:\+|if |-> )").is_match(after) {
                    return;
                }
                // A list of secrets is followed to its end, but only by the first name that leads to it.
                limit = if self.furthest.end > reached { end + REACH } else { limit };
                at = end;
                continue;
            }
            match self.text[at] {
                bracket @ (b'(' | b'[' | b'{') => {
                    let follows_name =
                        before.last().is_some_and(|byte| is_name_byte(*byte) || b")]".contains(byte));
                    if follows_name && bracket != b'{' && !before.ends_with(b"array") {
                        call = call.or(Some(depth));
                    }
                    depth += 1;
                }
                b')' | b']' | b'}' if depth > 0 => {
                    depth -= 1;
                    call = call.filter(|outside| *outside < depth);
                }
                b')' | b']' | b'}' | b',' | b';' | b'=' | b'\n' | b'\\' if depth == 0 => return,
                b':' | b'=' => in_map |= call.is_none() && depth > 0 && !self.text[at - 1].is_ascii_digit(),
                _ => {}
            }
            at += 1;
        }
    }
}
