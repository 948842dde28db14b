//! What one conversation carries from a request to the next: its run, its last reply and its notes.

use super::links::{Keys, Link, Scope, hash_of};
use super::notes::{Notes, longest_plain_stretch};
use super::refusal::{RaisedStop, Refusal, StopKind};
use super::steps::{self, ClaimedStep, LastReply};
use crate::base::verdict::{Nudge, NudgeKind};
use crate::run::{Host, Run};
use crate::wire::{History, Reply, Request};

/// Where a conversation is in an open run.
#[derive(Clone, Copy)]
pub struct ConversationPlace {
    scope: Scope,
    number: u32,
    has_had_reply: bool,
}

impl ConversationPlace {
    /// Its number, and whether it has gone beyond its first request. Zero if it is not in this run.
    pub fn within<H: Host>(self, run: &Run<H>) -> (u32, bool) {
        if self.scope.0 == run.identity() { (self.number, self.has_had_reply) } else { (0, false) }
    }
}

/// The request in flight.
#[derive(Default)]
pub(super) struct Pending {
    pub hash: u64,
    /// How many of its messages are from the request before it.
    pub earlier_messages: usize,
    /// The text that it has inserted in the last of those.
    pub insertion: Option<String>,
}

/// Dropping one may run the host's code, so it is never dropped under a lock.
pub struct Conversation<H: Host> {
    /// Its own run, unless it is inside an open one.
    pub run: Option<H::Ref>,
    /// Its number in that open run.
    pub number: u32,
    scope: Scope,
    pub(super) keys: Keys,
    pub(super) pending: Pending,
    replies: u32,
    /// The hash of the last request that had a reply. The next two fields have its notes and that reply.
    pub(super) last_request: u64,
    pub(super) notes: Notes,
    pub(super) unanswered: Option<LastReply>,
    /// Nudges that have been fetched for it, and that no request has carried yet.
    unsent: Vec<String>,
    wrap_ups_sent: u32,
    refusal: Option<Box<Refusal<H::Error>>>,
    /// The key that its latest refused request has added.
    refused_key: Option<u64>,
}

impl<H: Host> Conversation<H> {
    pub(super) fn new(scope: Scope, notes: Notes) -> Self {
        Self {
            run: None,
            number: 0,
            scope,
            keys: Keys::new(),
            pending: Pending::default(),
            replies: 0,
            last_request: 0,
            notes,
            unanswered: None,
            unsent: Vec::new(),
            wrap_ups_sent: 0,
            refusal: None,
            refused_key: None,
        }
    }

    /// Whether an earlier request has been part of it.
    pub fn is_continued(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Gives it its number in the open run.
    pub fn enter(&mut self, run: &Run<H>) {
        if self.number == 0 {
            self.number = run.begin_conversation();
        } else if self.replies == 1
            && self.unanswered.as_ref().is_some_and(|reply| reply.has_loose_steps(run))
        {
            self.number = run.adopt_loose_steps().unwrap_or(self.number);
        }
    }

    pub fn place(&self) -> ConversationPlace {
        ConversationPlace { scope: self.scope, number: self.number, has_had_reply: self.replies > 0 }
    }

    /// The stop that still refuses this request. The results that led to it have become steps already, so the
    /// guards would let the request through.
    pub fn refusal(&mut self, history: &History) -> Option<H::Error> {
        let stop = self.refusal.as_mut()?.judge(history)?.clone();
        self.follow_refused(history);
        Some(stop)
    }

    /// Refuses further requests if a traced tool has raised a stop for being stuck, which the program has
    /// caught. Any other stop may concern that tool alone.
    pub fn note_tool_stop(&mut self, stop: RaisedStop<H::Error>) {
        if stop.kind == StopKind::Stuck {
            self.refuse(stop, None);
        }
    }

    /// Refuses further requests after the steps in one have brought on a stop. A budget's stop is left to the
    /// budget, which goes on refusing for as long as it has reason to.
    pub fn note_request_stop(&mut self, stop: RaisedStop<H::Error>, refused: &History) {
        if stop.kind != StopKind::Spending {
            self.refuse(stop, Some(refused));
        }
    }

    /// Keeps it stopped. An open run latches its stops, and so needs none of this.
    fn refuse(&mut self, stop: RaisedStop<H::Error>, refused: Option<&History>) {
        if self.run.is_some() {
            self.refusal.get_or_insert_default().begin(stop, refused);
            refused.into_iter().for_each(|history| self.follow_refused(history));
        }
    }

    /// A program may add the error to the history as if the model had said it, and go on from there.
    fn follow_refused(&mut self, history: &History) {
        let key = self.scope.key(Link::Messages, &[hash_of(&history.hashes)]);
        let former = self.refused_key.replace(key);
        self.keys.retain(|kept| Some(*kept) != former);
        self.keys.push(key);
    }

    /// Claims the steps whose results are in the request.
    pub fn claim_steps(&mut self, run: &Run<H>, request: &Request, body: &[u8]) -> Vec<ClaimedStep> {
        let (history, insertion) = (&request.history, self.pending.insertion.take());
        match self.unanswered.take() {
            Some(reply) => reply.claim_steps(
                run,
                self.number,
                request,
                body,
                insertion.as_ref().unwrap_or(&history.text),
            ),
            None if self.is_continued() => Vec::new(),
            // An adapter may have seen the reply.
            None => steps::results(run, None, &history.results),
        }
    }

    /// Fetches the nudges that wait for it, less any that the program itself has put in the request's `body`.
    /// A wrap-up is for every conversation that is under way.
    pub fn fetch_nudges(&mut self, run: &Run<H>, body: &[u8]) {
        let mut nudges: Vec<_> = std::iter::from_fn(|| run.fetch_nudge_for(self.number)).collect();
        let was_waiting = nudges.iter().any(|nudge| nudge.kind == NudgeKind::WrapUp);
        if let Some((wrap_up, count)) = run.latest_wrap_up().filter(|_| was_waiting || self.replies > 0)
            && std::mem::replace(&mut self.wrap_ups_sent, count) != count
            && !was_waiting
        {
            nudges.push(wrap_up);
        }
        self.unsent.extend(nudges.iter().filter(|nudge| !is_in(body, nudge)).map(|nudge| nudge.text.clone()));
    }

    /// The notes of earlier requests, and then the new ones, each after the message with its index.
    pub fn notes(&self, history: &History) -> Vec<(usize, String)> {
        let mut notes = self.notes.placed_in(&history.hashes[..self.pending.earlier_messages]);
        let last = history.hashes.len().checked_sub(1);
        notes.extend(self.unsent.iter().filter_map(|text| Some((last?, text.clone()))));
        notes
    }

    /// Takes the reply of `turn` to a request that was sent with `notes`.
    pub fn replied(
        &mut self,
        run: &Run<H>,
        turn: u64,
        history: &History,
        notes: &[(usize, String)],
        reply: Reply,
    ) {
        self.keys = self.scope.keys_after(history, &reply);
        self.refused_key = None;
        self.unsent.clear();
        (self.last_request, self.replies) = (self.pending.hash, self.replies.saturating_add(1));
        self.notes = Notes::sent(&history.hashes, notes);
        self.unanswered = Some(LastReply::new(run, turn, reply.choices));
    }

    /// Says that the request has had no reply. False if there is nothing worth keeping for another try.
    pub fn failed(&mut self, was_charged: bool) -> bool {
        if !self.is_continued() && (was_charged || !self.unsent.is_empty()) {
            self.keys.push(self.scope.key(Link::Retry, &[self.pending.hash]));
        }
        self.is_continued()
    }
}

fn is_in(body: &[u8], nudge: &Nudge) -> bool {
    let longest = longest_plain_stretch(&nudge.text);
    !longest.is_empty() && memchr::memmem::find(body, longest.as_bytes()).is_some()
}
