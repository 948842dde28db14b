//! Decides, before a request is admitted, the most that it can cost and how it may be edited.

use std::sync::Mutex;

use super::{AllowedEdits, MeterState};
use crate::base::sync::lock;
use crate::run::Host;
use crate::wire::{Headers, Request, WorstCase};

/// A request that a front end has seen on the wire.
pub struct Outgoing<'a> {
    pub request: &'a Request,
    pub headers: Headers<'a>,
    /// The hash of its URL and its model.
    pub server: u64,
    /// What its run has used so far.
    pub tokens_used: u64,
    /// False if it has to be sent unchanged or not at all, as a signed one does.
    pub may_edit: bool,
    /// False if the user or the front end rules out an output cap.
    pub may_cap: bool,
}

impl AllowedEdits {
    /// For a call that an adapter has declared. It may let the hold be lowered as far as `least_output_tokens`.
    pub fn declared(worst: &WorstCase, least_output_tokens: Option<u64>, may_cap: bool) -> Self {
        let least_output_tokens = least_output_tokens.map(|least| least.max(worst.least_output_tokens));
        Self { least_output_tokens, may_cap, ..Self::default() }
    }
}

impl Outgoing<'_> {
    /// `memory` is never locked while a header is read, since that may run the host's code.
    pub fn plan<H: Host, Job>(&self, memory: &Mutex<MeterState<H, Job>>) -> (WorstCase, AllowedEdits) {
        let Self { request, headers, server, tokens_used, may_edit, may_cap } = *self;
        let known = lock(memory);
        let (stored_tokens, uploaded) = (known.stored_tokens(request, tokens_used), known.uploaded(request));
        let rejects_usage_option = request.lacks_usage_option && known.rejects_usage_option(server);
        drop(known);
        let worst = uploaded.unwrap_or_else(|| request.worst_case(stored_tokens));
        let may_cap = may_cap && may_edit && request.can_cap;
        let may_try = may_cap && request.can_be_resent();
        let trial_cap = may_try.then(|| lock(memory).trials.trial_cap(server, &worst)).flatten();
        // A server that is given a key for the request would answer the second attempt with the first one's reply.
        let has_key = || headers("idempotency-key").is_some();
        let allowed = AllowedEdits {
            trial_cap: trial_cap.filter(|cap| 2 * cap <= worst.output_tokens && !has_key()),
            least_output_tokens: may_cap.then_some(worst.least_output_tokens),
            may_cap,
            may_edit,
            rejects_usage_option,
        };
        (worst, allowed)
    }
}
