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
    /// Asks for the next part, so that even a result with only other ids or times is new.
    Advance,
    Write,
}

impl Kind {
    /// Whether the call may alter what other calls return. In doubt it may, which excuses their repeats.
    pub fn acts(self) -> bool {
        matches!(self, Kind::Write | Kind::Advance | Kind::Other)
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
            Some(Sense::Advance) => Kind::Advance,
            Some(Sense::Talk) => Kind::Talk,
            _ => Kind::Other,
        }
    }

    /// `cd src && cat a | head` looks. `cat > a` and `grep -l x * | xargs rm` do not.
    #[inline]
    fn of_command(request: &[u8]) -> Kind {
        let start = &request[..request.len().min(128)];
        let first = verb_of(start);
        if start.get(first.len()) != Some(&b' ') || !(first == b"cd" || Kind::of_verb(first).looks()) {
            return Kind::Other;
        }
        let mut kind = Kind::of_verb(first);
        for at in memchr::memchr3_iter(b'&', b'|', b';', start) {
            match (start[at], verb_of(start[at + 1..].trim_ascii_start())) {
                (_, b"xargs" | b"tee" | b"sh" | b"bash") => return Kind::Other,
                (b'|', _) | (_, b"cd") => {}
                (_, b"") if start.get(at + 1).is_none_or(|next| *next == b'&') => {}
                (_, verb) if Kind::of_verb(verb).looks() => kind = kind.max(Kind::of_verb(verb)),
                _ => return Kind::Other,
            }
        }
        if memchr::memchr(b'>', start).is_none() { kind } else { Kind::Other }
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

#[inline]
fn verb_of(command: &[u8]) -> &[u8] {
    &command[..command.iter().take_while(|byte| byte.is_ascii_lowercase()).count()]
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
