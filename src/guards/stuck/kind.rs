//! What a call does, as far as its name tells.

use crate::step::Call;
use crate::text::lexicon::{Sense, sense_of, split_last_word};

/// Where a name has several verbs, the last in this order decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Other,
    Talk,
    Look,
    Search,
    Write,
}

impl Kind {
    /// Whether the call may alter what other calls return. In doubt it may, which excuses their repeats.
    pub fn acts(self) -> bool {
        matches!(self, Kind::Write | Kind::Other)
    }

    pub fn looks(self) -> bool {
        matches!(self, Kind::Look | Kind::Search)
    }

    #[inline]
    fn of_verb(word: &[u8]) -> Kind {
        match sense_of(word) {
            Some(Sense::Write) => Kind::Write,
            Some(Sense::Search) => Kind::Search,
            Some(Sense::Look) => Kind::Look,
            Some(Sense::Talk) => Kind::Talk,
            _ => Kind::Other,
        }
    }

    /// `cat notes.txt` looks, and `cat > notes.txt` does not.
    #[inline]
    fn of_command(request: &[u8]) -> Kind {
        let start = &request[..request.len().min(128)];
        let (verb, rest) = start.split_at(start.iter().take_while(|byte| byte.is_ascii_lowercase()).count());
        let kind = if rest.first() == Some(&b' ') { Kind::of_verb(verb) } else { Kind::Other };
        if kind.looks() && memchr::memchr(b'>', rest).is_none() { kind } else { Kind::Other }
    }

    fn named(mut name: &[u8]) -> Kind {
        let mut kind = Kind::Other;
        while let Some((_, shorter)) = name.split_last() {
            let (rest, word) = split_last_word(name);
            name = if word.is_empty() { shorter } else { rest };
            kind = kind.max(Kind::of_verb(word));
        }
        kind
    }
}

/// Remembers the kinds of the tools in use.
pub struct Kinds([(u64, Kind); 16]);

impl Kinds {
    pub fn new() -> Self {
        Self([(0, Kind::Other); 16])
    }

    #[inline]
    pub fn of(&mut self, call: &Call<'_>) -> Kind {
        let known = &mut self.0[call.tool_hash as usize % 16];
        if known.0 != call.tool_hash {
            *known = (call.tool_hash, Kind::named(call.tool.as_bytes()));
        }
        if known.1 == Kind::Other { Kind::of_command(call.args.bytes) } else { known.1 }
    }
}
