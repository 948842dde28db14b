//! The table in which conversations wait between two requests.
//!
//! The next request takes its conversation out. So of several requests that branch from one history only the
//! first continues the conversation, and each of the others begins a new one.

use std::collections::{BTreeMap, BTreeSet};

use super::conversation::Conversation;
use super::links::{Link, Scope, hash_of, request_hash};
use super::notes::Notes;
use super::prompts::RecentPrompts;
use super::steps::LastReply;
use crate::collections::RecentMap;
use crate::run::Host;
use crate::wire::History;

const MOST_UNFINISHED: usize = 16_384;
const MOST_ANSWERED: usize = 4_096;
const HISTORIES_WITH_NOTES: usize = 4_096;
/// How many conversations under one key a request looks at.
const MOST_CANDIDATES: usize = 8;

/// A conversation, and how many of the request's messages are from its last request.
type Found<H> = (Box<Conversation<H>>, usize);

pub struct ConversationTable<H: Host> {
    /// Those that wait for the results of tools or for another try, by when they began to.
    unfinished: BTreeMap<u64, Box<Conversation<H>>>,
    /// The others. Most are over, which nothing tells us, so they must not crowd out the first kind.
    answered: BTreeMap<u64, Box<Conversation<H>>>,
    /// Each key, with each conversation under it.
    index: BTreeSet<(u64, u64)>,
    clock: u64,
    /// The notes of each request that had any, for requests that branch from it or are in another scope.
    notes: RecentMap<Notes, HISTORIES_WITH_NOTES>,
}

impl<H: Host> Default for ConversationTable<H> {
    fn default() -> Self {
        let (unfinished, answered, index, notes) = Default::default();
        Self { unfinished, answered, index, clock: 0, notes }
    }
}

impl<H: Host> ConversationTable<H> {
    /// The conversation that a request continues, or else a new one, which has neither a run nor a number.
    pub fn take(
        &mut self,
        scope: Scope,
        history: &History,
        prompts: &mut RecentPrompts,
    ) -> Box<Conversation<H>> {
        let (messages, hash) = (&history.hashes[..], request_hash(history));
        let (earlier, all_but_last) =
            (history.last_reply.map_or(0, |(start, _)| start), messages.len().saturating_sub(1));
        let head = hash_of(&messages[..all_but_last]);
        // The same request again is another sample, unless the provider has added to the history since.
        let moves_on = |waiting: &Conversation<H>| history.grows_in_place || waiting.last_request != hash;
        let mut found = self
            .find(scope.key(Link::Retry, &[hash]), |_| true)
            .or_else(|| scope.lookup_keys(history).into_iter().find_map(|key| self.find(key, moves_on)))
            .map(|found| (found, earlier))
            .or_else(|| self.interleaved(scope, history, hash))
            .or_else(|| Some((self.find(scope.key(Link::EmptyReply, &[head]), |_| true)?, all_but_last)));
        if history.last_reply.is_none() && !history.text.is_empty() {
            found = found.or_else(|| self.grown(scope, history, head, prompts));
            prompts.add(hash_of(messages), head, &history.text);
        }
        let (mut conversation, earlier) = found.unwrap_or_else(|| self.begin(scope, history, earlier));
        (conversation.pending.hash, conversation.pending.earlier_messages) = (hash, earlier);
        conversation
    }

    /// A branch has the notes of the request that it repeats, or else of the one that it goes on from.
    fn begin(&self, scope: Scope, history: &History, earlier: usize) -> Found<H> {
        let lengths = [history.hashes.len(), earlier].into_iter().filter(|_| earlier > 0);
        let mut noted =
            lengths.filter_map(|length| Some((self.notes.get(hash_of(&history.hashes[..length]))?, length)));
        let (notes, earlier) =
            noted.next().map_or((Notes::default(), earlier), |(notes, length)| (notes.clone(), length));
        (Box::new(Conversation::new(scope, notes)), earlier)
    }

    fn interleaved(&mut self, scope: Scope, history: &History, hash: u64) -> Option<Found<H>> {
        let fits = |waiting: &Conversation<H>| {
            waiting.last_request != hash
                && waiting.unanswered.as_ref().is_some_and(LastReply::has_several_calls)
        };
        scope.keys_interleaved(history).find_map(|(key, earlier)| Some((self.find(key, fits)?, earlier)))
    }

    fn grown(
        &mut self,
        scope: Scope,
        history: &History,
        head: u64,
        prompts: &RecentPrompts,
    ) -> Option<Found<H>> {
        let last = *history.hashes.last()?;
        prompts.grown_into(head, &history.text).find_map(|(whole, insertion)| {
            let fits = |waiting: &Conversation<H>| {
                waiting.unanswered.as_ref().is_some_and(|reply| reply.explains(insertion))
            };
            let mut found = self.find(scope.key(Link::Messages, &[whole]), fits)?;
            found.notes.follow(last);
            found.pending.insertion = Some(insertion.into());
            // The recent prompts now end with this one, so another try could not be linked in this way.
            found.keys.push(scope.key(Link::Retry, &[request_hash(history)]));
            Some((found, history.hashes.len()))
        })
    }

    /// Takes out the conversation that has come under `key` last, of those that `fit`.
    fn find(&mut self, key: u64, fits: impl Fn(&Conversation<H>) -> bool) -> Option<Box<Conversation<H>>> {
        let mut candidates = self.index.range((key, 0)..=(key, u64::MAX)).rev().take(MOST_CANDIDATES);
        let waits = |since: &u64| self.unfinished.get(since).or_else(|| self.answered.get(since));
        let (_, since) = *candidates.find(|(_, since)| waits(since).is_some_and(|waiting| fits(waiting)))?;
        self.remove(since)
    }

    fn remove(&mut self, since: u64) -> Option<Box<Conversation<H>>> {
        let conversation = self.unfinished.remove(&since).or_else(|| self.answered.remove(&since))?;
        conversation.keys.iter().for_each(|key| _ = self.index.remove(&(*key, since)));
        Some(conversation)
    }

    /// Keeps a conversation for its next request, and gives back any that had to make room.
    #[must_use]
    pub fn put(
        &mut self,
        conversation: Box<Conversation<H>>,
        history: &History,
    ) -> Option<Box<Conversation<H>>> {
        if !conversation.notes.is_empty() && conversation.last_request == conversation.pending.hash {
            self.notes.insert(hash_of(&history.hashes), conversation.notes.clone());
        }
        self.clock += 1;
        self.index.extend(conversation.keys.iter().map(|key| (*key, self.clock)));
        let (kind, most) = match conversation.unanswered.as_ref().is_none_or(LastReply::asks_for_tools) {
            true => (&mut self.unfinished, MOST_UNFINISHED),
            false => (&mut self.answered, MOST_ANSWERED),
        };
        kind.insert(self.clock, conversation);
        let oldest = *kind.keys().next().filter(|_| kind.len() > most)?;
        self.remove(oldest)
    }
}
