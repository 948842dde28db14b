//! One attempt at a model call: what it holds, how it is edited, and what it is charged.

use std::sync::Mutex;

use super::trials;
use crate::base::hash;
use crate::base::money::Money;
use crate::base::sync::lock;
use crate::ledger::Amount;
use crate::prices::{Tier, Totals, Usage};
use crate::run;
use crate::wire::{Billing, Edits, Headers, Kind, Reader, Reply, Request, Streamed, WorstCase};

/// The mark at which SDKs stop reading a stream.
const DONE: &[u8] = b"data: [DONE]";

/// What may be done to a request.
#[derive(Clone, Copy, Default)]
pub struct AllowedEdits {
    /// The least output that its hold may be lowered to, if it may be lowered at all.
    pub least_output_tokens: Option<u64>,
    /// Whether a lowered hold goes into the request as its cap.
    pub may_cap: bool,
    /// The cap of a trial, if the request may have one.
    pub trial_cap: Option<u64>,
    pub may_edit: bool,
    /// The server is known to reject `stream_options`.
    pub rejects_usage_option: bool,
}

/// How far an attempt has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It was never sent, or the provider has turned it down.
    Free,
    /// It was sent, and its reply was not read to the end.
    Unfinished,
    Finished,
}

impl Outcome {
    pub fn may_be_billed(self, reply: &Reply) -> bool {
        reply.billing != Billing::Nothing && (self != Outcome::Free || reply.output_seen_tokens > 0)
    }
}

/// What an attempt is charged in place of its hold.
pub struct Charge {
    /// `None` if nothing was spent.
    pub usage: Option<Usage>,
    /// `None` if the price is unknown.
    pub cost_usd: Option<f64>,
    pub is_estimate: bool,
}

#[derive(Default)]
struct Progress {
    edits: Edits,
    held_output_tokens: u64,
    reader: Option<Reader>,
    /// What an adapter has said of the reply.
    declared: Reply,
    is_trial: bool,
    /// An earlier attempt was a trial, and the server rejected it.
    follows_rejected_trial: bool,
    is_second_try: bool,
    is_success: bool,
    has_ended: bool,
}

impl Progress {
    fn reply(&self) -> &Reply {
        self.reader.as_ref().map_or(&self.declared, Reader::reply)
    }

    /// Some servers count a few tokens of their own framing as output.
    fn is_past_cap(&self) -> bool {
        let most = self.held_output_tokens.saturating_add(self.held_output_tokens / 8);
        self.reply().usage.as_ref().is_some_and(|usage| usage.totals().output > most)
    }

    /// The cap that we gave the request, if the reply has run into it.
    fn cut_at(&self, outputs: u64) -> Option<u64> {
        let (cap, reply) = (self.edits.output_cap?, self.reply());
        // Any one of several choices may have been cut. A trial can afford to assume so.
        let reach = if self.is_trial { cap } else { cap.saturating_mul(outputs) };
        let may_have_reached = match reply.usage.as_ref().filter(|_| reply.usage_is_final) {
            Some(usage) => usage.totals().output >= reach && !self.is_past_cap(),
            None => {
                let is_whole = self.is_success && self.has_ended && reply.billing == Billing::Unknown;
                self.is_trial && is_whole && (!reply.has_stop_reason || reply.output_seen_tokens >= reach)
            }
        };
        (reply.cut_short || (may_have_reached && reply.may_hide_a_cut())).then_some(cap)
    }
}

pub struct Exchange {
    pub request: Request,
    pub worst: WorstCase,
    allowed: AllowedEdits,
    /// The caller's own hold pays for it.
    is_prepaid: bool,
    progress: Mutex<Progress>,
}

fn money(usd: f64) -> Money {
    Money::from_usd(usd).unwrap_or(Amount::UNLIMITED.cost)
}

fn usage_of(input: u64, output: u64) -> Usage {
    let (input, output) = (input.min(Totals::LIMIT), output.min(Totals::LIMIT));
    Usage::new(Totals { input, output, ..Totals::default() }.split().unwrap_or_default(), Tier::default())
}

impl Exchange {
    /// `draw` deducts a cost from a hold that the caller has made itself, and says whether there was one.
    pub fn new(
        request: Request,
        worst: WorstCase,
        allowed: AllowedEdits,
        draw: impl FnOnce(Money) -> bool,
    ) -> Self {
        // A program pays for an unpriced model, or for media or a batch, by making the call inside a hold of
        // its own.
        let output_usd =
            worst.usd_per_output_token * worst.output_tokens.saturating_mul(worst.outputs) as f64;
        let is_prepaid = match request.kind {
            Kind::Upload | Kind::ReadJob { .. } => false,
            _ if worst.unpriced.is_some() => draw(Money::ZERO),
            Kind::Media | Kind::StartJob { .. } => draw(money(worst.fixed_usd + output_usd)),
            Kind::Generation | Kind::Embedding => false,
        };
        let ask_for_usage = request.lacks_usage_option && allowed.may_edit && !allowed.rejects_usage_option;
        let edits = Edits { ask_for_usage, ..Edits::default() };
        let progress = Progress { edits, ..Progress::default() };
        Self { request, worst, allowed, is_prepaid, progress: progress.into() }
    }

    /// Whether the request needs a hold. Uploading a job's input and reading its results are free.
    pub fn is_paid(&self) -> bool {
        !matches!(self.request.kind, Kind::Upload | Kind::ReadJob { .. })
    }

    /// The model or endpoint that has no known price, and that a dollar cap therefore has to refuse.
    pub fn unpriced(&self) -> Option<&str> {
        self.worst.unpriced.as_deref().filter(|_| !self.is_prepaid)
    }

    fn most_output_tokens(&self) -> u64 {
        self.worst.output_tokens.saturating_mul(self.worst.outputs)
    }

    /// The worst case, as budgets take it.
    pub fn demand(&self) -> run::Request {
        let (worst, share) = (&self.worst, if self.is_prepaid { 0.0 } else { 1.0 });
        let least = self.allowed.least_output_tokens.unwrap_or(u64::MAX).min(worst.output_tokens);
        run::Request {
            fixed: Amount { tokens: worst.input_tokens, calls: 1, cost: money(worst.fixed_usd * share) },
            output_tokens: self.most_output_tokens(),
            least_output_tokens: least.saturating_mul(worst.outputs),
            output_price: money(worst.usd_per_output_token * share * 1e3).0,
            trial_output_tokens: self.allowed.trial_cap.map(|cap| cap.saturating_mul(worst.outputs)),
            rate: run::RateRequest {
                model: Some(hash::bytes(self.request.model.as_bytes())),
                uncapped_replies: if self.request.output_cap().is_none() { worst.outputs } else { 0 },
                is_job: matches!(self.request.kind, Kind::StartJob { .. }),
            },
        }
    }

    /// Takes the output that the budgets have granted, and the notes to add.
    pub fn start(&self, output_tokens: u64, is_trial: bool, notes: Vec<(usize, String)>) {
        let mut progress = lock(&self.progress);
        (progress.held_output_tokens, progress.edits.notes) = (output_tokens, notes);
        if output_tokens < self.most_output_tokens() && self.allowed.may_cap {
            progress.is_trial = is_trial;
            let cap = output_tokens / self.worst.outputs.max(1);
            progress.edits.output_cap = Some(cap.min(self.worst.largest_added_cap.unwrap_or(cap)));
        }
    }

    /// Takes over the output cap from an adapter's earlier report of this request, whose hold this exchange
    /// reuses.
    pub fn inherit_cap(&self, earlier: &Self) {
        let output_cap = earlier.output_cap();
        lock(&self.progress).edits.output_cap = output_cap;
    }

    pub fn held_output_tokens(&self) -> u64 {
        lock(&self.progress).held_output_tokens
    }

    /// Whether a lowered hold goes into the request as its cap.
    pub fn may_cap(&self) -> bool {
        self.allowed.may_cap
    }

    /// The cap that we give the request, if any.
    pub fn output_cap(&self) -> Option<u64> {
        lock(&self.progress).edits.output_cap
    }

    pub fn edits(&self) -> Edits {
        lock(&self.progress).edits.clone()
    }

    /// The body to send in place of `body`, if that needs any change.
    pub fn edit(&self, body: &[u8]) -> Option<Vec<u8>> {
        let edits = self.edits();
        let is_tidied = self.request.has_null_usage_option && self.allowed.may_edit;
        (edits != Edits::default() || is_tidied).then(|| self.request.edit(body, &edits))
    }

    /// Takes the head of the response.
    pub fn respond(&self, status: u16, headers: Headers<'_>) {
        let reader = self.request.reader(status, headers, &self.edits());
        let mut progress = lock(&self.progress);
        (progress.reader, progress.is_success, progress.has_ended) = (Some(reader), status < 300, false);
    }

    /// Takes the next bytes of the decompressed body, or `None` at its end. Gives what the caller is to see, and
    /// the text that the model has streamed in them.
    pub fn feed(&self, bytes: Option<&[u8]>) -> (Vec<u8>, Streamed) {
        let (mut out, mut text, progress) = (Vec::new(), Streamed::default(), &mut *lock(&self.progress));
        let Some(reader) = &mut progress.reader else { return (out, text) };
        match bytes {
            Some(bytes) => reader.feed(bytes, &mut out, &mut |channel, piece| text.push(channel, piece)),
            None if progress.has_ended => {}
            None => reader.end(&mut out),
        }
        progress.has_ended |= bytes.is_none();
        // The caller must go on reading, to meet the error that says that the reply is not whole.
        if self.request.stream && progress.cut_at(self.worst.outputs).is_some() {
            out.truncate(out.trim_ascii_end().strip_suffix(DONE).map_or(out.len(), <[u8]>::len));
        }
        (out, text)
    }

    /// Lets an adapter describe the reply.
    pub fn declare(&self, describe: impl FnOnce(&mut Reply)) {
        describe(&mut lock(&self.progress).declared);
    }

    /// Looks at the reply so far. `look` must run none of the host's code.
    pub fn reply<T>(&self, look: impl FnOnce(&Reply) -> T) -> T {
        look(lock(&self.progress).reply())
    }

    /// Whether nothing more can be learnt from the body.
    pub fn is_complete(&self) -> bool {
        let progress = lock(&self.progress);
        let reply = progress.reply();
        progress.has_ended || (reply.ended && (reply.usage_is_final || self.request.stream))
    }

    /// Whether the model has finished and the usage is still to come, so that the rest of the body is worth
    /// reading even if the caller has left.
    pub fn wants_rest(&self) -> bool {
        let has_finished =
            self.reply(|reply| !reply.usage_is_final && (reply.stopped || !self.request.stream));
        has_finished && matches!(self.request.kind, Kind::Generation | Kind::Embedding) && !self.is_complete()
    }

    /// After a rejection that our edits may have caused, takes back those that the budget does not need. True
    /// if the request is worth sending once more.
    pub fn take_back_edits(&self) -> bool {
        let progress = &mut *lock(&self.progress);
        // A server that finds our cap too large has a lower one of its own.
        let is_needless = progress.reply().cap_is_too_large && self.request.output_cap().is_none();
        let fewer =
            Edits { output_cap: progress.edits.output_cap.filter(|_| !is_needless), ..Edits::default() };
        if !progress.reply().blames_edit || progress.is_second_try || fewer == progress.edits {
            return false;
        }
        (progress.edits, progress.reader, progress.is_second_try, progress.has_ended) =
            (fewer, None, true, false);
        true
    }

    pub fn is_trial(&self) -> bool {
        lock(&self.progress).is_trial
    }

    /// Whether this was a trial whose reply ran into its cap, or whose server would not take that.
    pub fn is_failed_trial(&self) -> bool {
        let progress = lock(&self.progress);
        progress.is_trial && (progress.cut_at(self.worst.outputs).is_some() || progress.reply().blames_edit)
    }

    /// What there is to learn from the attempt for later trials.
    pub fn attempt(&self) -> trials::Attempt {
        let (is_wasted, progress) = (self.is_failed_trial(), lock(&self.progress));
        let (usage, is_trial) = (progress.reply().usage.as_ref(), progress.is_trial);
        let output_tokens = usage.map_or(0, |usage| usage.totals().output);
        let is_unread = usage.is_none() && progress.cut_at(self.worst.outputs).is_some();
        let written = if is_unread { progress.held_output_tokens } else { output_tokens };
        trials::Attempt {
            output_tokens: written / self.worst.outputs.max(1),
            cost: if written > 0 { trials::cost_of(&self.worst, written as f64) } else { 0.0 },
            is_wasted,
            // Only a second attempt that succeeds shows that the cap was what the server rejected.
            shows_cap_is_useless: (is_trial && progress.is_past_cap())
                || (progress.follows_rejected_trial && progress.reply().stopped),
        }
    }

    /// What rate limits learn from the reply. One that we have cut says nothing of how long replies are.
    pub fn rate_feedback(&self, reply: &Reply) -> run::RateFeedback {
        let reported = reply.usage.as_ref().filter(|_| reply.usage_is_final);
        run::RateFeedback {
            output_tokens: reported.filter(|_| self.cut_at().is_none()).map(|usage| usage.totals().output),
            is_estimate: reported.is_none(),
            retry_after_ns: reply.retry_after_ns,
        }
    }

    /// Forgets a failed trial, so that the request can be admitted and sent again.
    pub fn start_over(&self) {
        let mut progress = lock(&self.progress);
        let edits = Edits { ask_for_usage: progress.edits.ask_for_usage, ..Edits::default() };
        let follows_rejected_trial = progress.reply().blames_edit;
        *progress = Progress { edits, follows_rejected_trial, ..Progress::default() };
    }

    /// Whether the server has answered only once we no longer asked for the usage.
    pub fn server_rejects_usage_option(&self) -> bool {
        let asked = self.request.lacks_usage_option && self.allowed.may_edit;
        asked && lock(&self.progress).is_second_try && self.reply(|reply| reply.stopped)
    }

    /// The cap that we gave the request, if the reply has run into it.
    pub fn cut_at(&self) -> Option<u64> {
        lock(&self.progress).cut_at(self.worst.outputs)
    }

    /// An attempt that may have been billed is charged its whole hold, unless its usage can be read. One that
    /// certainly was not billed is charged nothing. Looking up a price may run the host's code.
    pub fn charge(&self, reply: &Reply, outcome: Outcome, has_cost_cap: bool) -> Charge {
        let price = |cost_usd: Option<f64>| if self.is_prepaid { Some(0.0) } else { cost_usd };
        let reported = reply.usage.as_ref().filter(|_| reply.usage_is_final);
        let held = self.held_output_tokens();
        let output = match (reported, reply.billing) {
            (Some(usage), _) => {
                let at_worst = || self.cost_at_worst(usage.totals().output);
                let (usage, cost_usd) = (Some(usage.clone()), self.request.cost(reply));
                let is_estimate = cost_usd.is_none() && self.worst.unpriced.is_none();
                return Charge { usage, cost_usd: price(cost_usd.or_else(at_worst)), is_estimate };
            }
            _ if !outcome.may_be_billed(reply) => None,
            (None, Billing::InputAtMost) => Some(0),
            // Reasoning is billed unseen, so under a cap only the whole hold is safe.
            _ if outcome == Outcome::Finished
                && !has_cost_cap
                && !reply.cut_short
                && self.cut_at().is_none() =>
            {
                Some(reply.output_seen_tokens.min(held))
            }
            _ => Some(held),
        };
        let Some(output) = output else {
            return Charge { usage: None, cost_usd: Some(0.0), is_estimate: false };
        };
        // A stream may have told of its input before it broke off.
        let known = reply.usage.as_ref().map(Usage::totals).filter(|known| known.input > 0);
        let so_far = known.and_then(|known| Some((known, self.request.cost(reply)?)));
        let (usage, cost_usd) = match so_far {
            Some((known, cost_usd)) => {
                let unseen = output.saturating_sub(known.output);
                let usage = usage_of(known.input, known.output + unseen);
                (usage, Some(cost_usd + unseen as f64 * self.worst.usd_per_output_token))
            }
            None => (usage_of(self.worst.input_tokens, output), self.cost_at_worst(output)),
        };
        Charge { usage: Some(usage), cost_usd: price(cost_usd), is_estimate: true }
    }

    fn cost_at_worst(&self, output_tokens: u64) -> Option<f64> {
        let WorstCase { fixed_usd, usd_per_output_token, unpriced, .. } = &self.worst;
        unpriced.is_none().then(|| fixed_usd + output_tokens as f64 * usd_per_output_token)
    }
}
