//! Computes a conversation's keys identically in every process, so that a request can be routed to the meter
//! that has its conversation.

use super::links::{Link, Scope, hash_of, request_hash};
use crate::wire::{Kind, Reply, Request};

const ANYWHERE: Scope = Scope(0);

/// The keys that `ConversationTable::take` would look up, or the key of the job that the request needs.
pub fn keys_sought(request: &Request) -> Vec<u64> {
    let history = &request.history;
    match &request.kind {
        Kind::Generation => {
            let head = hash_of(&history.hashes[..history.hashes.len().saturating_sub(1)]);
            let mut keys = vec![ANYWHERE.key(Link::Retry, &[request_hash(history)])];
            keys.extend(ANYWHERE.lookup_keys(history));
            keys.extend(ANYWHERE.keys_interleaved(history).map(|(key, _)| key));
            keys.push(ANYWHERE.key(Link::EmptyReply, &[head]));
            keys
        }
        Kind::ReadJob { id } | Kind::StartJob { file: Some(id) } => vec![stored(id)],
        _ => Vec::new(),
    }
}

/// The keys by which a later request may follow this one. For a generation, the first is the key of a retry.
pub fn keys_left(request: &Request, reply: &Reply) -> Vec<u64> {
    if request.kind != Kind::Generation {
        return reply.id.iter().map(|id| stored(id)).collect();
    }
    let mut keys = vec![ANYWHERE.key(Link::Retry, &[request_hash(&request.history)])];
    if reply.has_begun() {
        keys.extend(ANYWHERE.keys_after(&request.history, reply));
    }
    keys
}

fn stored(id: &str) -> u64 {
    ANYWHERE.key(Link::Stored, &[crate::base::hash::bytes(id.as_bytes())])
}
