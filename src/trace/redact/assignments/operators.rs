//! Decides how to read a value from what stands between it and its name: `=`, `:`, a blank, "is" and so on.

use super::name::Name;
use super::{Assignments, REACH, blanks};
use crate::trace::redact::literals::{line_length, literal};
use crate::trace::redact::secrecy::Secrecy::{IfMixed, IfRandom, Secret};
use crate::trace::redact::{head, names, tail};

impl<'a> Assignments<'a> {
    /// Reads what follows the name, by the sign that stands between them.
    pub(super) fn after_operator(&mut self, name: Name<'a>, name_end: usize) {
        if name.text.starts_with(b"--") && pattern!(r"^ +[^ =:]").is_match(self.ahead(name_end)) {
            return self
                .after_blank(Name { operator: b" ", ..name }, name_end + blanks(self.ahead(name_end)));
        }
        let closers = pattern!(r"^<Q>?(?:\[\d*\]|[\])]+!?|\*\*)?").find(self.ahead(name_end));
        let start = name_end + closers.map_or(0, |closers| closers.end());
        let typed = pattern!(
            r"^(?:[?!]? ?: *&?(?:'static )?[A-Za-z_][\w.:]*(?:[\[<][^=\n]*[\]>])?\??(?: ?\| ?\w+)*",
            r"| +(?:As )?(?i:string|text)) +=|^: ?(?i:str|string|Optional\[str\])=",
        );
        if let Some(annotation) = typed.find(self.ahead(start)) {
            let at = start + 1 + memchr::memrchr(b'=', annotation.as_bytes()).unwrap_or(0);
            return self.expression(name.secrecy, at + blanks(&self.text[at..]));
        }
        let sign = pattern!(
            r"^[ \t]*(?:[=!]==?|=>|(?:::?|[?+]|\|\||\?\?)?=|::|:-|:(?:\*\* )?|：|%3[ADad]|<-|->|\|\|?|\?[?:]|[,(]",
            r"|(?:or|is|to):? )?[ \t]*",
        );
        let operator = sign.find(self.ahead(start)).map_or(&[][..], |sign| sign.as_bytes());
        let (name, at) = (Name { operator, ..name }, start + operator.len());
        let sure_or = |most| if name.secrecy == Secret { name } else { name.at_most(most) };
        match operator.trim_ascii() {
            // LDIF marks a value in Base64 with a second colon.
            b"::" if operator == b":: " => self.value(name, at),
            b"::" => self.value(name.at_most(IfRandom), at),
            b"" if operator.is_empty() => {}
            b"" if start > name_end && !name.lead.ends_with(b"`") => self.quoted(name.at_most(IfRandom), at),
            b"" => self.after_blank(name, at),
            b"is" | b"is:" | b"to" | b"to:" | b"|" => self.in_prose(sure_or(IfRandom), at),
            b"==" | b"===" if operator == b"==" => self.value(name, at),
            b"==" | b"===" | b"!=" | b"!==" | b"->" => self.quoted(sure_or(IfRandom), at),
            b"||" | b"??" | b"?:" | b"or" | b"or:" => self.quoted(name, at),
            b"," if start > name_end || name.lead.ends_with(b":") => self.next_item(name, at),
            b"," => {}
            b"(" => {
                let sets =
                    pattern!(r"(?:^|\.)(?:(?i:set|with)\w+|(?i:password|api_?key)|token|\w+Credential)$");
                self.quoted(if sets.is_match(name.text) { name } else { name.at_most(IfRandom) }, at);
            }
            // In `${NAME:?message}` and `${NAME:0:4}` no value follows.
            b":" if name.lead.ends_with(b"${") && matches!(self.ahead(at), [b'?' | b'+' | b'0', ..]) => {}
            // The last of several names takes the last of the values, as in `user, password = "me", "..."`.
            b"=" if name.lead.ends_with(b", ") && operator == b" = " => {
                let others = pattern!(r#"^(?:<Q>[^"'\n]*<Q>, )*"#)
                    .find(self.ahead(at))
                    .map_or(0, |others| others.end());
                self.value(name, at);
                if others > 0 && !name.lead.contains(&b'=') && !name.lead.contains(&b'(') {
                    self.quoted(name, at + others);
                }
            }
            _ => self.value(name, at),
        }
    }

    /// Reads `--password VALUE`, `ENV PASSWORD VALUE`, a netrc file, and the like.
    fn after_blank(&mut self, name: Name<'a>, at: usize) {
        let line = self.ahead(at);
        let line = &line[..line_length(line)];
        // A dash after a character outside ASCII joins two words, and starts no option.
        let is_option = name.text.starts_with(b"-") && name.text.len() > 3 && tail(name.lead, 1).is_ascii();
        let is_setting = is_option
            || name.text.starts_with(b"--")
            || pattern!(r"\b(?:ENV|ARG|setx|setenv|config(?:ure)?(?: set| --\w+)?(?: //\S+)?|set -\w+|login +\S+)(?:\s+|:)$")
                .is_match(name.lead)
            || matches!(name.text, b"requirepass" | b"masterauth")
            || (name.text == b"password" || name.operator != b" " && name.lead.is_empty())
                && name.starts_line()
                && pattern!(r"^\S+\s*$").is_match(line);
        let is_usage = pattern!(r"^(?:--[a-z-]+|-[A-Za-z]?)(?:[\s=]|$)").is_match(line);
        if is_setting && !is_usage {
            self.value(name, at);
        } else if let Some(option) = pattern!(r"^--(?:value|body)[ =]").find(line) {
            self.value(Name { operator: b"=", ..name }, at + option.end());
        } else if name.secrecy == Secret || name.lead.ends_with(b"define ") {
            self.in_prose(name, at);
        } else {
            self.in_prose(name.at_most(IfRandom), at);
        }
    }

    /// Reads a value that words alone lead to, as in "the password is ...".
    fn in_prose(&mut self, name: Name<'a>, at: usize) {
        match literal(self.text, at) {
            Some(found) if found.end > found.content.end => self.quoted(name, at),
            Some(_) => {}
            None if pattern!(r"^[\w!@#$%^&*+/~-]+=*\.?<END>").is_match(self.ahead(at)) => {
                self.unquoted(name.at_most(IfMixed), at);
            }
            None => {}
        }
    }

    /// Reads the string after the name in a list or a call, as in `getenv("PASSWORD", "default")`.
    fn next_item(&mut self, name: Name<'a>, at: usize) {
        let gap = pattern!(r"^<GAP>*(?:default ?[=:] ?|b)?").find(self.ahead(at));
        let Some(next) = literal(self.text, at + gap.map_or(0, |gap| gap.end())) else { return };
        let after = self.ahead(next.end).trim_ascii_start();
        if !after.starts_with(b":") && !after.starts_with(b"=") {
            let is_pair = pattern!(r"[(\[{] *(?:[\w.]+, *)?(?:b?<Q>|:)$").is_match(name.lead)
                && !pattern!(r"^,\s*<Q>").is_match(after);
            let value = head(&self.text[next.content.clone()], REACH);
            self.hide_if_secret(
                names::secrecy_of_next(name.text, name.secrecy, value, is_pair),
                next.content,
            );
        }
    }

    pub(super) fn quoted(&mut self, name: Name<'a>, at: usize) {
        let at = at + usize::from(matches!(self.ahead(at), [b'b' | b'r' | b'u', b'"' | b'\'' | b'\\', ..]));
        // In `input("Password: ")` the quote closes the string that the name is in.
        let closes = |quote: &u8| {
            let open = name.lead.iter().filter(|byte| *byte == quote).count() % 2 == 1;
            open && pattern!(r"^<Q>(?:<END>|\)*\.\w+\(|[+,] ?[\w.]+[ )+])").is_match(self.ahead(at))
        };
        if literal(self.text, at).is_some_and(|found| !closes(&self.text[found.content.start - 1])) {
            self.expression(name.secrecy, at);
        }
    }
}
