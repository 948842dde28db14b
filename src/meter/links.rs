//! The keys by which a request finds the conversation that it continues.

use smallvec::SmallVec;

use crate::base::hash::{self, pair};
use crate::wire::{Choice, History, Reply};

/// In messages, with the results of its calls among them.
const LONGEST_REPLY: usize = 64;

pub(super) type Keys = SmallVec<[u64; 8]>;

/// Only requests of one scope continue each other: those of one open run, or those outside any.
#[derive(Clone, Copy)]
pub struct Scope(pub u64);

/// What a request may have in common with the one before it.
#[derive(Clone, Copy)]
pub(super) enum Link {
    /// It is that very request, which failed.
    Retry,
    /// The provider's id for the history.
    Stored,
    /// All of its messages, and then its reply.
    Exact,
    /// All of its messages. The framework may have rewritten the reply.
    Messages,
    /// All of its messages, and no reply, since that was empty.
    EmptyReply,
    /// Its last message and its reply. Older messages may have been dropped or changed.
    Tail,
    /// The same, and its first two messages, for a reply that is just like the one before it.
    Repeat,
    /// Its reply, and its messages but for the last one or two, which the client has dropped or changed.
    Start,
    /// Its messages but for the last, if one follows its last reply. The reply has been rewritten too.
    Results,
    /// Its reply alone, if that has tool calls, with the provider's ids, and is not just like the one before it.
    Calls,
}

impl Scope {
    pub(super) fn key(self, link: Link, parts: &[u64]) -> u64 {
        pair(pair(self.0, link as u64), hash_of(parts))
    }
}

pub(super) fn hash_of(parts: &[u64]) -> u64 {
    parts.iter().fold(0, |sum, part| pair(sum, *part))
}

/// The hashes of the first two messages and of the last.
fn ends(messages: &[u64]) -> u64 {
    pair(hash_of(&messages[..messages.len().min(2)]), messages.last().copied().unwrap_or(0))
}

fn stored_id(history: &History) -> Option<u64> {
    history.stored_under.as_ref().map(|id| hash::bytes(id.as_bytes()))
}

/// Equal for requests that say the same.
pub(super) fn request_hash(history: &History) -> u64 {
    pair(hash_of(&history.hashes), stored_id(history).unwrap_or(0))
}

impl Scope {
    /// The keys under which a conversation waits after this request and its reply.
    pub(super) fn keys_after(self, history: &History, reply: &Reply) -> Keys {
        let (messages, whole) = (&history.hashes[..], hash_of(&history.hashes));
        let (start, previous) = history.last_reply.unzip();
        // Requests with the same examples have all before their last reply in common.
        let shortest = messages.len().saturating_sub(2).max(start.map_or(usize::MAX, |start| start + 1));
        let starts: SmallVec<[u64; 2]> =
            (shortest..messages.len()).map(|length| hash_of(&messages[..length])).collect();
        let ids = [
            reply.id.as_ref().map(|id| hash::bytes(id.as_bytes())),
            stored_id(history).filter(|_| history.grows_in_place),
        ];
        let mut keys: Keys = ids.into_iter().flatten().map(|id| self.key(Link::Stored, &[id])).collect();
        keys.push(self.key(Link::Messages, &[whole]));
        if start.is_some_and(|start| start + 2 < messages.len()) {
            keys.extend(starts.last().map(|start| self.key(Link::Results, &[*start])));
        }
        for &Choice { fingerprint, ref tool_calls, .. } in &reply.choices {
            keys.extend(starts.iter().map(|start| self.key(Link::Start, &[*start, fingerprint])));
            keys.push(self.key(Link::Exact, &[whole, fingerprint]));
            if previous == Some(fingerprint) {
                keys.push(self.key(Link::Repeat, &[ends(messages), fingerprint]));
            } else {
                keys.push(self.key(Link::Tail, &[*messages.last().unwrap_or(&0), fingerprint]));
                let has_ids = tool_calls.iter().any(|call| !call.id.contains('#'));
                keys.extend(has_ids.then(|| self.key(Link::Calls, &[fingerprint])));
            }
        }
        if reply.choices.iter().all(|choice| choice.text.trim().is_empty() && choice.tool_calls.is_empty()) {
            keys.push(self.key(Link::EmptyReply, &[whole]));
        }
        keys
    }

    /// Some clients put each result straight after its call, so that a reply begins before its last part. This
    /// gives a key for each place where it may begin, with that place.
    pub(super) fn keys_interleaved(self, history: &History) -> impl Iterator<Item = (u64, usize)> {
        let (start, fingerprint) =
            history.last_reply.filter(|_| !history.results.is_empty()).unwrap_or_default();
        let first = start.saturating_sub(LONGEST_REPLY);
        let mut whole = hash_of(&history.hashes[..first]);
        (first..start).map(move |earlier| {
            let key = self.key(Link::Exact, &[whole, fingerprint]);
            whole = pair(whole, history.hashes[earlier]);
            (key, earlier)
        })
    }

    /// The keys to look a request up by, from the id or the reply that it sends back. The most reliable comes
    /// first.
    pub(super) fn lookup_keys(self, history: &History) -> Keys {
        let mut keys: Keys = stored_id(history).into_iter().map(|id| self.key(Link::Stored, &[id])).collect();
        if let Some((start, fingerprint)) = history.last_reply {
            let (earlier, whole) = (&history.hashes[..start], hash_of(&history.hashes[..start]));
            let but_last = hash_of(&earlier[..start.saturating_sub(1)]);
            keys.extend([
                self.key(Link::Exact, &[whole, fingerprint]),
                self.key(Link::Messages, &[whole]),
                self.key(Link::Tail, &[*earlier.last().unwrap_or(&0), fingerprint]),
                self.key(Link::Repeat, &[ends(earlier), fingerprint]),
                self.key(Link::Start, &[whole, fingerprint]),
                self.key(Link::Start, &[but_last, fingerprint]),
                self.key(Link::Calls, &[fingerprint]),
                self.key(Link::Results, &[but_last]),
            ]);
        }
        keys
    }
}
