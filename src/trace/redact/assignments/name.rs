//! A sensitive name in its line of text, and the test of whether what follows it is code.

use crate::trace::redact::secrecy::{Secrecy, looks_random};

/// A sensitive name, and how it is written.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a [u8],
    pub secrecy: Secrecy,
    /// What stands before it on its line.
    pub lead: &'a [u8],
    /// What stands between it and its value.
    pub operator: &'a [u8],
    /// Whether it may stand inside a string, where `\n` is a line break.
    pub is_escaped: bool,
}

impl Name<'_> {
    pub fn at_most(self, most: Secrecy) -> Self {
        Self { secrecy: self.secrecy.min(most), ..self }
    }

    /// Whether it is first on its line, which may be the first line of a string in JSON.
    pub fn starts_line(&self) -> bool {
        pattern!(r"^(?:.*<Q>: ?<Q>)?(?:<GAP>|[#+>-])*(?:(?:export|ENV|ARG|set) +)?$").is_match(self.lead)
    }

    /// Whether it is written as in a `.env` file or a shell, where a word without quotes is a string.
    pub fn is_environment(&self) -> bool {
        let is_capitals = !self.text.iter().any(u8::is_ascii_lowercase);
        self.operator.starts_with(b"=") && !self.operator.ends_with(b" ") && is_capitals
    }

    /// Whether a word only repeats the name, as in `self.api_key = api_key` or `--api-key API_KEY`.
    fn is_repeated_by(&self, word: &[u8]) -> bool {
        let own = pattern!(r"^(?:self\.|this\.)?[_-]*").replace(self.text, b"");
        let letters = |word: &[u8]| word.to_ascii_lowercase().into_iter().filter(u8::is_ascii_alphanumeric);
        *own == *word
            || self.text.starts_with(b"-")
                && !word.iter().any(u8::is_ascii_lowercase)
                && letters(&own).eq(letters(word))
    }
}

/// Whether a value without quotes can only be code. A lone word may be a variable, but it may be a password too.
pub fn is_code(name: Name<'_>, value: &[u8]) -> bool {
    let keyword_or_collection = pattern!(
        r"^(?:(?:(?i:null|none|nil|undefined|true|false)|&?(?:str|[Ss]tring|bytes|int|bool|boolean|SecretStr))<END>",
        r"|(?:Optional|Option|Union|List|Dict|Vec)[\[<]\w|ConvertTo-SecureString |lambda[ \w,]*: ",
        r"|[\[({]+(?:\s|\\+n|$|[\])}]+(?:<END>|<Q>)|<Q>|\w+[:,]? )|(?:f|rb|br|r#+|[@$LN])<Q>.*<Q>",
        r"|&?\[\]\w+[({]|&\[<Q>|<[a-z]+ |\$\([a-z_]+ |\$?\{\{ )",
    );
    if keyword_or_collection.is_match(value) {
        return true;
    }
    let path = pattern!(r"^(?:await |new )?[&*$]?[A-Za-z_]\w*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*").find(value);
    let Some(path) = path.map(|path| path.as_bytes()).filter(|path| !looks_random(path)) else {
        return false;
    };
    let rest = &value[path.len()..];
    let takes_text =
        pattern!(r"^!?(?:[(\[]+[bfr]?<Q>[\w .:/-]*(?:<Q>|.*<Q>[,)\]])|\(\)(?:<END>|\.\w))").is_match(rest);
    let takes_more = pattern!(
        r"^!?[(\[](?:[\w.*&=:/+\[(-]*(?:,? |[=(\[]<Q>|[)\]](?:<END>|\.[a-z_]+[.(]))|\r?\n|\\+n)|^\{(?:\r?\n|\\+n|\}<END>)"
    );
    let is_lookup = pattern!(
        r"^[&*$]?(?:self|this|cls|args|opts|options|os|process|env|settings|config|conf|cfg|req|request|var|local)",
        r"(?:\??\.|->)",
    );
    let last = path.rsplit(|byte| *byte == b'.').next().unwrap_or(path);
    // Names of functions and tables are words, unlike the start of a generated password.
    let is_words = || pattern!(r"^(?:await |new )?[&*$]?[A-Z_]?[a-z_]{2}|[._]").is_match(path);
    let is_numbered = pattern!(r"^\w+\(\d+\)").is_match(value);
    takes_text
        || !name.is_environment() && is_words() && !is_numbered && takes_more.is_match(rest)
        || pattern!("^!?<END>").is_match(rest)
            && (is_lookup.is_match(path) || !name.is_environment() && name.is_repeated_by(last))
}
