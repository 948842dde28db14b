//! Passwords that programs take by position, or after an option that means something else to other programs.

use std::ops::Range;

use super::literals::{line_break, literal};
use super::prefix_length;
use super::secrecy::Secrecy;
use Form::{After, Joined, Password, Words};

/// Part of the name of each program that [`options_of`] knows. The blank keeps URLs from being looked at.
pub const CLUES: &str = "curl|mysql|mariadb|login|redis|mongo|sqlcmd|ldap|zip|mosquitto|openssl|smbclient|lftp|vault|rabbitmqctl|https? ";

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `-p PASSWORD` or `-pPASSWORD`.
    Password,
    /// `-pPASSWORD` only: the word after a bare `-p` is something else.
    Joined,
    /// What follows this sign, as in `-u USER:PASSWORD`.
    After(u8),
    /// The words that follow, but for options and for this many at first.
    Words(u8),
}

type Options = &'static [(&'static str, Form)];

fn options_of(program: &[u8]) -> Option<Options> {
    const USER: Form = After(b':');
    Some(match program {
        b"curl" | b"curl.exe" => {
            &[("--user", USER), ("--proxy-user", USER), ("-u", USER), ("-U", USER), ("-b", After(b'='))]
        }
        b"http" | b"https" => &[("-a", USER), ("--auth", USER)],
        b"smbclient" => &[("-U", After(b'%')), ("--user", After(b'%'))],
        b"mysql" | b"mysqldump" | b"mariadb" | b"mariadb-dump" => &[("-p", Joined)],
        b"mysqladmin" => &[("-p", Joined), ("password", Password)],
        // `login` is a subcommand of docker, podman, helm, az and others.
        b"sshpass" | b"login" | b"mongo" | b"mongosh" | b"mongodump" | b"mongorestore" => &[("-p", Password)],
        b"sqlcmd" | b"zip" | b"unzip" | b"mosquitto_pub" | b"mosquitto_sub" => &[("-P", Password)],
        b"ldapsearch" | b"ldapadd" | b"ldapmodify" => &[("-w", Password)],
        b"redis-cli" => &[("-a", Password), ("AUTH", Password)],
        b"ssh-keygen" => &[("-N", Password), ("-P", Password)],
        b"lftp" => &[("-u", After(b','))],
        b"openssl" => &[("-k", Password)],
        // With `-n` no file is named.
        b"htpasswd" => &[("-n", Words(1)), ("-b", Words(2))],
        b"vault" => &[("login", Words(0)), ("unseal", Words(0))],
        b"rabbitmqctl" => &[("add_user", Words(1)), ("change_password", Words(1))],
        _ => return None,
    })
}

pub fn takes_password(program: &[u8]) -> bool {
    options_of(program).is_some()
}

/// Follows the words of a command, whether they come from a list or from a line of text.
#[derive(Default)]
pub struct Arguments {
    options: Options,
    /// What an earlier word said about the next.
    expected: Option<Form>,
}

/// Where the option's value starts in a word that gives the option. At the word's end, the value is the next word.
fn value_start(word: &[u8], option: &str, form: Form) -> Option<usize> {
    match (word.strip_prefix(option.as_bytes()), form) {
        (Some([]), _) => Some(word.len()),
        // Options of one letter may be joined, as in `curl -sSu`.
        (_, After(_) | Words(_)) if option.len() == 2 && pattern!(r"^-[A-Za-z]{2,7}$").is_match(word) => {
            let letters = if matches!(form, Words(_)) { word } else { super::tail(word, 1) };
            letters.contains(&option.as_bytes()[1]).then_some(word.len())
        }
        (Some([b'=', ..]), _) => Some(option.len() + 1),
        // Longer options begin others, as in `--user-agent`, and so does openssl's `-k`.
        (Some(_), _) if option.len() == 2 && option != "-k" => Some(2),
        _ => None,
    }
}

impl Arguments {
    /// Takes the next word, and says which part of it is a password.
    #[inline]
    pub fn password_in(&mut self, word: &[u8]) -> Option<Range<usize>> {
        if !self.options.is_empty()
            && let Some(password) = self.argument(word)
        {
            return Some(password);
        }
        let program = if word.starts_with(b"/") {
            super::tail(word, 16).rsplit(|byte| *byte == b'/').next()?
        } else {
            word
        };
        self.options = options_of(program).filter(|_| self.expected.is_none())?;
        None
    }

    fn argument(&mut self, word: &[u8]) -> Option<Range<usize>> {
        let option =
            self.options.iter().find_map(|(option, form)| Some((*form, value_start(word, option, *form)?)));
        let (form, start) = match (self.expected.take(), option) {
            (Some(Words(skipped)), _) if word.starts_with(b"-") => {
                self.expected = Some(Words(if let Some((Words(fewer), _)) = option {
                    skipped.min(fewer)
                } else {
                    skipped
                }));
                return None;
            }
            (Some(form), None) if !word.starts_with(b"--") => (form, 0),
            (_, option) => option?,
        };
        if start > 0 && start == word.len() {
            self.expected = Some(form).filter(|form| *form != Joined);
            return None;
        }
        let password = match form {
            After(sign) => {
                // With an empty password, the user's name is the key.
                let at = start + memchr::memchr(sign, &word[start..])?;
                if at + 1 == word.len() { start..at } else { at + 1..word.len() }
            }
            Words(skipped) => {
                self.expected = Some(Words(skipped.saturating_sub(1)));
                // Vault's tokens are generated, which tells them from its settings and from prose about it.
                let is_other = self.options[0].1 == Words(0)
                    && (!Secrecy::IfMixed.hides(word) || pattern!("^[a-z_]+=").is_match(word));
                (skipped == 0 && !is_other).then_some(0..word.len())?
            }
            Password | Joined => {
                // What follows may be another program with its own options, as in `sshpass -p ... ssh -p 22`.
                self.options = if self.options.len() == 1 { &[] } else { self.options };
                start..word.len()
            }
        };
        let quotes = |byte| matches!(byte, b'"' | b'\'');
        let value = &word[password.clone()];
        let quoted = usize::from(value.len() > 2 && quotes(value[0]) && value[0] == value[value.len() - 1]);
        let password = password.start + quoted..password.end - quoted;
        Secrecy::Secret.hides_text(&word[password.clone()]).then_some(password)
    }
}

/// Adds the passwords of the command that starts at `at`, and says where it ends. It may be written as a list.
pub fn read(text: &[u8], mut at: usize, found: &mut Vec<Range<usize>>) -> usize {
    let mut arguments = Arguments::default();
    let is_quoting = |byte| matches!(byte, b'"' | b'\'' | b'\\');
    let is_plain = |byte: u8| !byte.is_ascii_whitespace() && !is_quoting(byte);
    let program = prefix_length(&text[at..], super::names::is_name_byte);
    arguments.password_in(&text[at..at + program]);
    at += program;
    let closing_quote = prefix_length(&text[at..], is_quoting);
    let is_list = closing_quote > 0 && text.get(at + closing_quote) == Some(&b',');
    at += if is_list { closing_quote } else { 0 };
    while let Some(&byte) = text.get(at) {
        let continued = prefix_length(super::head(&text[at..], 2), |byte| byte == b'\\');
        let word = if continued > 0
            && let Some(length) = line_break(&text[at + continued..])
        {
            at += continued + length;
            continue;
        } else if b"|;&]>".contains(&byte) || !is_list && line_break(&text[at..]).is_some() {
            break;
        } else if let Some(quoted) = literal(text, at) {
            at = quoted.end;
            quoted.content
        } else if is_plain(byte) && !(is_list && byte == b',') {
            let start = at;
            at += prefix_length(&text[at..], is_plain);
            // A quoted part belongs to the word, as in `-p'two words'`.
            if matches!(text[at - 1], b'p' | b':' | b'=' | b'%') {
                at = literal(text, at).map_or(at, |quoted| quoted.end);
            }
            start..at
        } else {
            at += 1;
            continue;
        };
        let password = arguments.password_in(&text[word.clone()]);
        found.extend(password.map(|part| word.start + part.start..word.start + part.end));
    }
    at
}
