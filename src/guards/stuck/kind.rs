//! What a call does, as far as its name tells.

use crate::step::Call;
use crate::text::lexicon::{Sense, sense_of, split_last_word};

/// Where a name has several verbs, the last in this order decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Other,
    Talk,
    Look,
    Write,
}

impl Kind {
    /// Whether the call may alter what other calls return. In doubt it may, which excuses their repeats.
    pub fn acts(self) -> bool {
        matches!(self, Kind::Write | Kind::Other)
    }

    fn named(mut name: &[u8]) -> Kind {
        let mut kind = Kind::Other;
        while let Some((_, shorter)) = name.split_last() {
            let (rest, word) = split_last_word(name);
            name = if word.is_empty() { shorter } else { rest };
            kind = kind.max(match sense_of(word) {
                Some(Sense::Write) => Kind::Write,
                Some(Sense::Look) => Kind::Look,
                Some(Sense::Talk) => Kind::Talk,
                _ => Kind::Other,
            });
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
        if known.1 == Kind::Other && is_shell_read(call.args.bytes) { Kind::Look } else { known.1 }
    }
}

/// True of `cat notes.txt`, and not of `cat > notes.txt`.
#[inline]
fn is_shell_read(request: &[u8]) -> bool {
    let start = &request[..request.len().min(128)];
    let (command, rest) = start.split_at(start.iter().take_while(|byte| byte.is_ascii_lowercase()).count());
    rest.first() == Some(&b' ') && sense_of(command) == Some(Sense::Look) && !rest.contains(&b'>')
}
