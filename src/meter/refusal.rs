//! Keeps a conversation outside any run stopped, until its user says something new.
//!
//! Its run cannot latch, since nobody could resume it when a person goes on with the chat. But a program that
//! catches the stop sends more requests too: the same one, or one with the error or a stock phrase added.

use std::collections::BTreeSet;

use super::notes::longest_plain_stretch;
use crate::base::hash;
use crate::wire::History;

/// Programs cut a long error short, and the gateway rewrites its end.
const QUOTED_CHARS: usize = 80;
/// Anything shorter may be in a message by chance.
const SHORTEST_QUOTE: usize = 12;
/// Bounds each record of lines.
const MOST_LINES: usize = 4096;
/// Stands for a line, in a request that has an image or the like.
const ATTACHMENT: u64 = 0;

/// A guard's error that has reached the program.
pub struct RaisedStop<E> {
    pub error: E,
    pub message: String,
    pub kind: StopKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StopKind {
    /// The agent loops, retries or makes no progress.
    Stuck,
    /// It comes from a budget, a rate limit or their store.
    Spending,
    /// Such as a deadline, a limit on steps, a denied tool or a custom guard.
    Other,
}

pub(super) struct Refusal<E> {
    /// `None` while the conversation may go on.
    stop: Option<E>,
    /// The part of the stop's message by which a request is known to quote it.
    quote: String,
    /// The lines of the user's text in the latest request.
    latest: Vec<u64>,
    /// The lines that the user has sent with a refused request, or to get past a stop.
    lines: BTreeSet<u64>,
}

impl<E> Default for Refusal<E> {
    fn default() -> Self {
        Self { stop: None, quote: String::new(), latest: Vec::new(), lines: BTreeSet::new() }
    }
}

impl<E> Refusal<E> {
    /// `refused` is the request that brought the stop on, unless a tool raised it.
    pub fn begin(&mut self, stop: RaisedStop<E>, refused: Option<&History>) {
        let start: String = stop.message.chars().take(QUOTED_CHARS).collect();
        (self.stop, self.latest) = (Some(stop.error), Vec::new());
        self.quote = longest_plain_stretch(&start).trim().into();
        if let Some(history) = refused {
            self.hear(history);
        }
    }

    /// The stop, unless this request has a new turn of the user, which lifts it.
    pub fn judge(&mut self, history: &History) -> Option<&E> {
        if self.stop.is_some() && self.hear(history) {
            self.stop = None;
        }
        self.stop.as_ref()
    }

    /// Notes what the user has added since the latest request. True if it is new, and does not quote the stop.
    fn hear(&mut self, history: &History) -> bool {
        let lines: Vec<_> = history.text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let hashes: Vec<_> = lines.iter().take(MOST_LINES).map(|line| hash_of(line)).collect();
        let kept = hashes.iter().zip(&self.latest).take_while(|(now, before)| now == before).count();
        let added = &lines[kept..];
        self.latest = hashes;
        if self.lines.len() > MOST_LINES {
            self.lines.clear();
        }
        let known = self.lines.len();
        self.lines.extend(added.iter().rev().take(MOST_LINES / 4).map(|line| hash_of(line)));
        self.lines.extend(history.has_attachment.then_some(ATTACHMENT));
        let quotes = |line: &&str| self.quote.len() >= SHORTEST_QUOTE && line.contains(&self.quote);
        self.lines.len() > known && !added.iter().any(quotes)
    }
}

/// Leaves the digits out, since a program may count its attempts.
fn hash_of(line: &str) -> u64 {
    hash::bytes(line.replace(|letter: char| letter.is_ascii_digit(), "").as_bytes())
}
