//! What a call does, as far as its name or its command tells.

use serde::{Deserialize, Serialize};

use crate::base::memo::Memo;
use crate::guards::step::Call;
use crate::text::Text;
use crate::text::lexicon::{Sense, sense_of, split_last_word};

/// So many bytes of a command decide its kind.
const COMMAND_READ: usize = 128;
/// The most that [`command_in`] takes off the start of a request.
const LONGEST_WRAPPER: usize = 16;

/// Where a name has several verbs, the last in this order decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Other,
    /// A command that only prints its own words, or does nothing.
    Idle,
    /// Gives a task to another agent.
    Delegate,
    Talk,
    /// Works a screen.
    Click,
    Look,
    /// Asks how work is going.
    Poll,
    Search,
    /// Asks for the next part, so that even a result with only other ids or times is new.
    Advance,
    /// A write that may set work going.
    Start,
    Write,
    /// Waits, or waits for output.
    Wait,
}

impl Kind {
    const ALL: [Kind; 12] = {
        use Kind::*;
        [Other, Idle, Delegate, Talk, Click, Look, Poll, Search, Advance, Start, Write, Wait]
    };

    /// Whether the call may alter what other calls return. In doubt it may, which excuses their repeats.
    pub fn acts(self) -> bool {
        !matches!(self, Kind::Idle | Kind::Talk | Kind::Look | Kind::Poll | Kind::Search)
    }

    pub fn writes(self) -> bool {
        matches!(self, Kind::Start | Kind::Write)
    }

    pub fn looks(self) -> bool {
        matches!(self, Kind::Look | Kind::Search)
    }

    #[inline(always)]
    pub fn of(call: &Call<'_>) -> Kind {
        match Kind::of_tool(call) {
            Kind::Other => Kind::of_command(&call.args),
            kind => kind,
        }
    }

    /// Reading a name costs a fifth of a step, and runs are short, so all runs share the answers.
    #[inline(always)]
    fn of_tool(call: &Call<'_>) -> Kind {
        static KNOWN: Memo = Memo::new();
        KNOWN.get(call.tool_hash, &Kind::ALL, || Kind::named(call.tool.as_bytes()))
    }

    #[inline]
    fn of_verb(word: &[u8]) -> Kind {
        match sense_of(word) {
            Some(Sense::Write) => Kind::Write,
            Some(Sense::Start) => Kind::Start,
            Some(Sense::Search) => Kind::Search,
            Some(Sense::Look) => Kind::Look,
            Some(Sense::Advance) => Kind::Advance,
            Some(Sense::Talk | Sense::Plan) => Kind::Talk,
            Some(Sense::Click | Sense::Key) => Kind::Click,
            Some(Sense::Delegate) => Kind::Delegate,
            Some(Sense::Poll) => Kind::Poll,
            Some(Sense::Wait) => Kind::Wait,
            _ => Kind::Other,
        }
    }

    /// `cd src && cat a | head` looks. `cat > a` and `grep -l x * | xargs rm` do not.
    #[inline]
    fn of_command(args: &Text<'_>) -> Kind {
        let wrapped = args.start(LONGEST_WRAPPER + COMMAND_READ);
        let start = command_in(&wrapped);
        let start = &start[..start.len().min(COMMAND_READ)];
        let first = verb_of(start);
        // The start rules out nearly all commands, whose rest then need not be encoded.
        if is_idle(first, start) && is_idle(first, command_in(args.bytes())) {
            return Kind::Idle;
        }
        if !matches!(start.get(first.len()), Some(b' ' | b'\n')) {
            return Kind::Other;
        }
        let mut kind = Kind::of_program(first, start);
        if !(first == b"cd" || kind.looks()) {
            return Kind::Other;
        }
        for at in memchr::memchr3_iter(b'&', b'|', b';', start) {
            let next = start[at + 1..].trim_ascii_start();
            match (start[at], verb_of(next)) {
                (_, b"xargs" | b"tee" | b"sh" | b"bash") => return Kind::Other,
                (b'|', _) | (_, b"cd") => {}
                (_, b"") if start.get(at + 1).is_none_or(|next| *next == b'&') => {}
                (_, verb) => match Kind::of_program(verb, next) {
                    next if next.looks() => kind = kind.max(next),
                    _ => return Kind::Other,
                },
            }
        }
        if memchr::memchr(b'>', start).is_none() { kind } else { Kind::Other }
    }

    #[cold]
    fn named(name: &[u8]) -> Kind {
        if name.eq_ignore_ascii_case(b"task") {
            return Kind::Delegate;
        }
        let (mut name, mut kind, mut object) = (name, Kind::Other, None);
        while let Some((_, shorter)) = name.split_last() {
            let (rest, word) = split_last_word(name);
            name = if word.is_empty() { shorter } else { rest };
            // In a result these two words have other senses.
            let polls = word.eq_ignore_ascii_case(b"status") || word.eq_ignore_ascii_case(b"output");
            kind = kind.max(if polls { Kind::Poll } else { Kind::of_verb(word) });
            if matches!(sense_of(word), Some(Sense::Plan | Sense::Delegate | Sense::Key)) {
                object = Some(Kind::of_verb(word));
            }
        }
        // To write a plan is to talk, to start an agent is to delegate, and to send keys is to work a screen.
        object.filter(|_| kind.writes()).unwrap_or(kind)
    }

    /// The kind of one command of a pipeline, by its first words.
    #[inline]
    fn of_program(verb: &[u8], command: &[u8]) -> Kind {
        match (verb, &command[verb.len()..]) {
            (b"sed", [_, b'-', b'n', ..]) => Kind::Look,
            (b"git", [_, rest @ ..]) if matches!(verb_of(rest), b"log" | b"diff" | b"show" | b"status") => {
                Kind::Look
            }
            _ => Kind::of_verb(verb),
        }
    }
}

#[inline]
fn verb_of(command: &[u8]) -> &[u8] {
    &command[..command.iter().take_while(|byte| byte.is_ascii_lowercase()).count()]
}

/// The command in arguments that came as JSON text, or as a list that starts a shell.
#[inline]
fn command_in(request: &[u8]) -> &[u8] {
    let wrappers: &[&[u8]] = match request.first() {
        Some(b'{') => {
            &[br#"{"command": ""#, br#"{"command":""#, br#"{"cmd": ""#, br#"{"cmd":""#, br#"{"code": ""#]
        }
        Some(b'b') => &[b"bash\n-lc\n", b"bash\n-c\n"],
        _ => return request,
    };
    wrappers.iter().find_map(|wrapper| request.strip_prefix(*wrapper)).unwrap_or(request)
}

/// Whether a command does nothing, or prints a text with nothing to expand, redirect or run in it.
#[inline(always)]
fn is_idle(verb: &[u8], command: &[u8]) -> bool {
    let rest = &command[verb.len()..];
    let line = || rest.split(|byte| *byte == b'\n').next().unwrap_or_default();
    // What follows may be another argument, such as a description, but is no further command.
    let is_last = || rest[line().len()..].iter().all(|byte| !b"=(>|$/-".contains(byte));
    match (verb, rest) {
        (b"echo" | b"printf", [b' ', ..]) => !line().iter().any(|byte| b"$`>|&;".contains(byte)) && is_last(),
        (b"print", [b'(', b'"' | b'\'', ..] | [b'(', b'\\', b'"', ..]) => {
            !line()[1..].iter().any(|byte| b"({%*+".contains(byte)) && is_last()
        }
        (b"true" | b"pass", [b' ', b'#', ..]) | (b"", [b'#' | b':', b' ', ..]) => line().len() == rest.len(),
        _ => false,
    }
}
