//! One run while it is read. A format says what happened; this pairs results with calls and counts turns.

use std::collections::VecDeque;

use super::entries::{Entry, ModelReply, RunHead, ToolStep};
use super::{Content, Label, Outcome, start_of};
use crate::base::hash;
use crate::guards::step::RESPOND;
use crate::json::Node;
use crate::prices::{Tier, Totals, Usage};
use crate::trace::redact::redact;

/// A run that is passed on while it is read keeps this many entries back, for results that come late.
const KEPT_BACK: usize = 256;
/// Past this many calls without a result, the oldest will never get one.
const MOST_UNANSWERED: usize = 4096;
/// A run with more entries or text than this is not held whole for the sake of its totals.
const MOST_HELD: (usize, u64) = (16_384, 16 << 20);
const PROMPT_BYTES: usize = 600;
const BYTES_PER_TOKEN: u64 = 4;
/// Agents trim or summarise a history that is longer than this.
const MOST_CONTEXT_TOKENS: u64 = 200_000;

/// A call that awaits its result. An id or a name that is absent is zero.
struct Unanswered {
    place: usize,
    turn: u64,
    id: u64,
    tool: u64,
}

pub struct Transcript {
    pub label: Label,
    serial: u64,
    /// `None` where a `respond` step was removed because a tool call followed it.
    entries: VecDeque<Option<Entry>>,
    /// How many entries have been passed on. A place counts from the run's start.
    passed: usize,
    unanswered: VecDeque<Unanswered>,
    turn: u64,
    /// The place of the latest reply, and the hash of its id.
    reply: Option<(usize, u64)>,
    has_called: bool,
    /// Only the model has added to the run since that reply began.
    is_models_turn: bool,
    is_in_pieces: bool,
    /// The place of the `respond` step that the user's next message answers.
    said: Option<usize>,
    model: String,
    began: Option<f64>,
    now: Option<f64>,
    /// When the model was last given something.
    asked: Option<f64>,
    context_bytes: u64,
    reply_bytes: u64,
    has_task: bool,
    has_prompt: bool,
    is_rejected: bool,
}

pub(super) fn key(name: &str) -> u64 {
    if name.is_empty() { 0 } else { hash::bytes(name.as_bytes()) }
}

/// What the run is.
impl Transcript {
    pub(super) fn new(serial: u64, label: Label) -> Self {
        Self {
            label,
            serial,
            entries: VecDeque::new(),
            passed: 0,
            unanswered: VecDeque::new(),
            turn: 0,
            reply: None,
            has_called: false,
            is_models_turn: false,
            is_in_pieces: false,
            said: None,
            model: String::new(),
            began: None,
            now: None,
            asked: None,
            context_bytes: 0,
            reply_bytes: 0,
            has_task: false,
            has_prompt: false,
            is_rejected: false,
        }
    }

    /// An empty id leaves the run named by its file and line.
    pub fn set_id(&mut self, id: &str) {
        if !id.is_empty() {
            self.label.id = id.into();
        }
    }

    /// The name that attempts at one task share. Without it, they are known by the user's first message.
    pub fn set_task(&mut self, name: &str) {
        if !name.is_empty() {
            (self.label.task, self.label.task_name, self.has_task) = (key(name), name.into(), true);
        }
    }

    pub fn set_outcome(&mut self, outcome: Option<Outcome>) {
        self.label.outcome = outcome;
    }

    /// The model of later replies, and of the latest if that has none.
    pub fn set_model(&mut self, model: &str) {
        if !model.is_empty() && model != self.model {
            self.model = model.into();
            if let Some(reply) = self.latest_reply().filter(|reply| reply.model.is_empty()) {
                reply.model = model.into();
            }
        }
    }

    /// Leaves the run out, since what was read of it would mislead. Name the cause as damage.
    pub fn reject(&mut self) {
        self.is_rejected = true;
    }
}

/// What happened, in order.
impl Transcript {
    /// Sets the time of what follows.
    pub fn set_time(&mut self, seconds: Option<f64>) {
        (self.began, self.now) = (self.began.or(seconds), seconds.or(self.now));
    }

    /// Text that the model is given and that answers nothing, such as a system prompt.
    pub fn add_instruction(&mut self, text: &str) {
        self.note_input(text.len());
    }

    /// A message of the user, which is the result of a reply that called no tool.
    pub fn user(&mut self, message: Option<Content>) {
        let text = message.as_ref().map_or("", Content::as_str);
        if !std::mem::replace(&mut self.has_prompt, true) {
            // A secret that lies across the cut is found only with the text after it.
            self.label.prompt = start_of(&redact(start_of(text, 8 * PROMPT_BYTES)), PROMPT_BYTES).into();
            if !self.has_task {
                self.label.task = hash::bytes(text.as_bytes());
            }
        }
        self.note_input(text.len());
        if let Some(step) = self.said.take().and_then(|place| self.step_at(place)) {
            step.result = message;
        }
    }

    /// Begins a reply of the model, which is a new turn.
    pub fn begin_reply(&mut self) {
        let input = (self.context_bytes / BYTES_PER_TOKEN).min(MOST_CONTEXT_TOKENS);
        let sent = |earlier: &mut ModelReply| match &earlier.usage {
            Some(usage) if earlier.is_cache_unknown => usage.totals().input,
            _ => earlier.estimate.input.min(input),
        };
        let cache_read = self.latest_reply().map_or(0, sent);
        self.turn += 1;
        (self.reply, self.has_called, self.is_models_turn, self.reply_bytes) =
            (Some((self.next_place(), 0)), false, true, 0);
        self.entries.push_back(Some(Entry::Reply(Box::new(ModelReply {
            turn: self.turn,
            model: self.model.clone(),
            estimate: Totals { input, cache_read, ..Totals::default() },
            started: self.asked,
            ended: self.now,
            ..ModelReply::default()
        }))));
    }

    /// For a piece of a reply: begins one unless the model was the last to speak.
    pub fn continue_reply(&mut self) {
        if !self.is_models_turn {
            self.begin_reply();
        }
        self.is_in_pieces = true;
    }

    /// For a whole message of the model: begins a reply, unless it directly follows a piece of one.
    pub fn begin_message(&mut self) {
        if !(std::mem::take(&mut self.is_in_pieces) && self.is_models_turn) {
            self.begin_reply();
        }
    }

    /// For a piece of the reply that has this id. Results may lie between its pieces.
    pub fn continue_reply_with_id(&mut self, id: &str) {
        if id.is_empty() || self.reply.is_none_or(|(_, latest)| latest != key(id)) {
            self.begin_reply();
            self.reply = self.reply.map(|(place, _)| (place, key(id)));
        }
    }

    /// Text of the latest reply. Unless a call follows before the user speaks, it is a step of `respond`.
    pub fn add_text(&mut self, text: &str) {
        self.note_output(text.len());
        if text.is_empty() || self.has_called {
            return;
        }
        let turn = Some(self.turn);
        match self.said.and_then(|place| self.step_at(place)).filter(|step| step.turn == turn) {
            Some(ToolStep { args: Content::Text(said), .. }) => said.extend(["\n", text]),
            _ => {
                self.said = Some(self.next_place());
                self.push(RESPOND, Content::text(text));
            }
        }
    }

    /// A call of the latest reply. `id` may be empty.
    pub fn call(&mut self, id: &str, tool: &str, args: Content) {
        self.note_output(tool.len() + args.as_str().len());
        if let Some(said) = self.said.take().and_then(|place| self.entry_at(place)) {
            *said = None;
        }
        if self.unanswered.len() == MOST_UNANSWERED {
            self.unanswered.pop_front();
        }
        let (place, turn) = (self.next_place(), self.turn);
        self.unanswered.push_back(Unanswered { place, turn, id: key(id), tool: key(tool) });
        self.has_called = true;
        self.push(tool, args);
    }

    /// Answers the call that has this id; without one, a call of this tool; without that either, any call.
    /// Of several, it is the first of the latest turn, since some servers give every call the same id.
    /// False if there is no such call, as in a history that was trimmed.
    pub fn result(&mut self, id: &str, tool: &str, content: Option<Content>, failed: bool) -> bool {
        self.note_input(content.as_ref().map_or(0, |content| content.as_str().len()));
        let (id, tool, now) = (key(id), key(tool), self.now);
        let is_meant = |call: &Unanswered| match id != 0 && call.id != 0 {
            true => call.id == id,
            false => tool == 0 || call.tool == tool,
        };
        let turn = self.unanswered.iter().rfind(|call| is_meant(call)).map(|call| call.turn);
        let found = self.unanswered.iter().position(|call| Some(call.turn) == turn && is_meant(call));
        let call = found.and_then(|index| self.unanswered.remove(index));
        let Some(step) = call.and_then(|call| self.step_at(call.place)) else { return false };
        (step.result, step.error, step.ended) = (content, failed, now);
        true
    }

    /// A step of the latest reply that is known whole.
    pub fn step(&mut self, step: ToolStep) {
        self.note_output(step.tool.len() + step.args.as_str().len());
        self.note_input(step.result.as_ref().map_or(0, |result| result.as_str().len()));
        self.entries.push_back(Some(Entry::Step(step)));
    }

    /// The latest reply, whose usage, cost and times may be set until the next begins.
    pub fn latest_reply(&mut self) -> Option<&mut ModelReply> {
        match self.entry_at(self.reply?.0)? {
            Some(Entry::Reply(reply)) => Some(reply),
            _ => None,
        }
    }

    /// Gives the latest reply a usage in any provider's own shape, or what holds one. False if it is none.
    pub fn set_usage(&mut self, usage: Node<'_>) -> bool {
        let usage = usage.is_object().then(|| Usage::parse(&usage, None, None, 0)).flatten();
        let reply = self.latest_reply().zip(usage.filter(|usage| usage.tokens() > 0));
        reply.map(|(reply, usage)| reply.usage = Some(usage)).is_some()
    }

    /// Gives the latest reply its tokens. Zeros mean that they were not recorded.
    pub fn set_tokens(&mut self, totals: Totals) {
        if let Some((reply, usage)) = self.latest_reply().zip(usage_of(totals)) {
            reply.usage = Some(usage);
        }
    }

    pub fn set_cost(&mut self, usd: Option<f64>) {
        if let Some((reply, usd)) = self.latest_reply().zip(usd.filter(is_cost)) {
            reply.cost_usd = Some(usd);
        }
    }

    /// Shares the whole run's input and output tokens among its replies by their size, unless any has its own.
    pub fn share_tokens(&mut self, input: u64, output: u64) {
        self.share_totals(Totals { input, output, ..Totals::default() });
    }

    /// As [`Self::share_tokens`], and each reply reads its part of the input from the cache.
    pub fn share_totals(&mut self, Totals { input, output, cache_read, .. }: Totals) {
        let mut cached = Shares::new(cache_read.min(input), input);
        let sum = |(input, output), reply: &mut ModelReply| {
            (input + reply.estimate.input + 1, output + reply.estimate.output + 1)
        };
        let (all_input, all_output) = self.replies().fold((0, 0), sum);
        if self.is_whole() && self.replies().all(|reply| reply.usage.is_none()) {
            let (mut inputs, mut outputs) = (Shares::new(input, all_input), Shares::new(output, all_output));
            for reply in self.replies() {
                let Totals { input, output, .. } = reply.estimate;
                let (input, output) = (inputs.take(input + 1), outputs.take(output + 1));
                let cache_read = cached.take(input);
                reply.usage = usage_of(Totals { input, output, cache_read, ..Totals::default() });
            }
        }
    }

    /// Shares the whole run's cost among its replies by their tokens, unless any has its own.
    pub fn share_cost(&mut self, usd: Option<f64>) {
        let all = self.size();
        if let Some(usd) = usd.filter(is_cost)
            && self.is_whole()
            && self.replies().all(|reply| reply.cost_usd.is_none())
        {
            self.replies().for_each(|reply| reply.cost_usd = Some(usd * size(reply) / all));
        }
    }

    /// The weight of its replies, by which several runs share one cost.
    pub fn size(&mut self) -> f64 {
        self.replies().map(|reply| size(reply)).sum()
    }

    /// Whether none of it has been passed on, so that totals can still be shared.
    pub fn is_whole(&self) -> bool {
        self.passed == 0
    }

    /// Whether to flush a run whose totals come at its end.
    pub fn is_too_long_to_hold(&self) -> bool {
        !self.is_whole() || self.entries.len() > MOST_HELD.0 || self.context_bytes > MOST_HELD.1
    }
}

fn size(reply: &ModelReply) -> f64 {
    1.0 + reply.usage.as_ref().map_or(reply.estimate.input + reply.estimate.output, Usage::tokens) as f64
}

/// Recorders write zero where they know no price.
fn is_cost(usd: &f64) -> bool {
    usd.is_finite() && *usd > 0.0
}

fn usage_of(totals: Totals) -> Option<Usage> {
    let is_sound = (1..=Totals::LIMIT).contains(&totals.input.saturating_add(totals.output));
    let plain = Totals { input: totals.input, output: totals.output, ..Totals::default() };
    is_sound.then(|| totals.split().or(plain.split()))?.map(|counts| Usage::new(counts, Tier::default()))
}

/// Splits a whole number by weights, so that the parts add up to it.
struct Shares {
    left: u64,
    weight_left: u64,
}

impl Shares {
    fn new(left: u64, weight_left: u64) -> Self {
        Self { left, weight_left }
    }

    fn take(&mut self, weight: u64) -> u64 {
        let part = (u128::from(self.left) * u128::from(weight) / u128::from(self.weight_left.max(1))) as u64;
        (self.left, self.weight_left) = (self.left - part, self.weight_left - weight);
        part
    }
}

impl Transcript {
    fn next_place(&self) -> usize {
        self.passed + self.entries.len()
    }

    fn entry_at(&mut self, place: usize) -> Option<&mut Option<Entry>> {
        self.entries.get_mut(place.checked_sub(self.passed)?)
    }

    fn step_at(&mut self, place: usize) -> Option<&mut ToolStep> {
        match self.entry_at(place)? {
            Some(Entry::Step(step)) => Some(step),
            _ => None,
        }
    }

    fn replies(&mut self) -> impl Iterator<Item = &mut ModelReply> {
        self.entries.iter_mut().filter_map(|entry| match entry {
            Some(Entry::Reply(reply)) => Some(&mut **reply),
            _ => None,
        })
    }

    fn push(&mut self, tool: &str, args: Content) {
        let (turn, started) = (Some(self.turn), self.now);
        let step =
            ToolStep { tool: tool.into(), args, result: None, error: false, turn, started, ended: None };
        self.entries.push_back(Some(Entry::Step(step)));
    }

    fn note_input(&mut self, bytes: usize) {
        (self.is_models_turn, self.asked) = (false, self.now);
        self.context_bytes += bytes as u64;
    }

    fn note_output(&mut self, bytes: usize) {
        if self.reply.is_none() {
            self.begin_reply();
        }
        self.context_bytes += bytes as u64;
        self.reply_bytes += bytes as u64;
        let tokens = self.reply_bytes.div_ceil(BYTES_PER_TOKEN);
        if let Some(reply) = self.latest_reply() {
            reply.estimate.output = tokens;
        }
    }

    /// The next entry to pass on. Until the run is over, that is only one that is well behind the latest reply.
    pub(super) fn take(&mut self, is_over: bool) -> Option<Entry> {
        let is_ready = |run: &Self| {
            let latest_reply = run.reply.map_or(0, |(place, _)| place);
            run.passed + KEPT_BACK < latest_reply || run.entries.len() > KEPT_BACK + 2 * MOST_UNANSWERED
        };
        while is_over || is_ready(self) {
            let entry = self.entries.pop_front()?;
            self.passed += 1;
            if self.unanswered.front().is_some_and(|call| call.place < self.passed) {
                self.unanswered.pop_front();
            }
            if entry.is_some() && !self.is_rejected {
                return entry;
            }
        }
        None
    }

    /// False for a run that was rejected before any of it was passed on.
    pub(super) fn is_wanted(&self) -> bool {
        !self.is_rejected || self.passed > 0
    }

    pub(super) fn is_task_known(&self) -> bool {
        self.has_task || self.has_prompt
    }

    pub(super) fn head(&self) -> RunHead<'_> {
        RunHead { serial: self.serial, label: &self.label, began: self.began }
    }
}
