//! A reply, as it is put together from a body or from the events of a stream.

use std::collections::BTreeMap;

use super::apis::Api;
use super::history::{Part, fingerprint, name_calls};
use super::name;
use super::streamed::{Channel, Field, Streamed};
use crate::json::Node;
use crate::prices::{Media, Tier, Usage};
use crate::prompt::PromptSize;

/// No API gives more. A choice with a higher index is counted, but not kept.
const MOST_CHOICES: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub usage: Option<Usage>,
    pub usage_is_final: bool,
    /// What to charge if there is no final usage.
    pub billing: Billing,
    /// The model has said why it stopped, so only trailing events such as usage remain.
    pub stopped: bool,
    /// The last event has come.
    pub ended: bool,
    /// It says that the output cap has ended it.
    pub cut_short: bool,
    pub has_stop_reason: bool,
    pub served_model: Option<String>,
    /// Under which the provider keeps the history, the job or the uploaded file.
    pub id: Option<String>,
    /// `usage` is all that the job will cost.
    pub job_is_over: bool,
    /// The job is done, and its usage is in the file that has this id.
    pub results_under: Option<String>,
    pub choices: Vec<Choice>,
    /// The request was rejected, and an edit may be why.
    pub blames_edit: bool,
    /// The rejection says that the output cap is more than the model has room for.
    pub cap_is_too_large: bool,
    /// The provider has rejected the call for its load, and asks for this delay.
    pub retry_after_ns: Option<u64>,
    /// A generous estimate of the output so far.
    pub output_seen_tokens: u64,
}

impl Reply {
    /// Whether there is anything that a client could send back.
    pub fn has_begun(&self) -> bool {
        self.stopped || self.ended || !self.choices.is_empty()
    }

    /// Whether it may have been cut by the cap without saying so. Some servers give `tool_calls` as the reason
    /// whenever a call was begun, and Gemini drops half a call and names it malformed.
    pub fn may_hide_a_cut(&self) -> bool {
        !self.has_stop_reason
            || self.choices.iter().any(|choice| !choice.tool_calls.is_empty() || choice.text.is_empty())
    }

    /// A copy without what the model said.
    pub fn without_choices(&self) -> Self {
        let (usage, served_model) = (self.usage.clone(), self.served_model.clone());
        Self { usage, served_model, id: None, results_under: None, choices: Vec::new(), ..*self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Billing {
    /// It may have been billed in full.
    #[default]
    Unknown,
    /// An error status, or a refusal or an error before any output.
    Nothing,
    /// An empty reply with zero usage, or a prompt that Azure's content filter read and refused.
    InputAtMost,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    /// Equal to that of `History::last_reply` when the client sends this back. Set once the reply has stopped.
    pub fingerprint: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    /// Made up, and the same each time, where the API has none.
    pub id: String,
    pub tool: String,
    /// JSON text, or whatever the model wrote in its place.
    pub arguments: String,
}

impl ToolCall {
    pub(super) fn new(id: &str, tool: &str, arguments: Node<'_>) -> Self {
        Self { id: id.into(), tool: tool.into(), arguments: arguments.plain_text().into() }
    }
}

#[derive(Default)]
pub struct ReplyBuilder {
    pub reply: Reply,
    /// The text that the reader has yet to pass on. Only a stream has any.
    pub streamed: Option<Streamed>,
    /// What the request says of itself, for APIs whose usage leaves it out.
    pub tier: Option<Tier>,
    pub regional: bool,
    pub media: Media,
    pub image_tool: Option<(String, u64)>,
    pub searches: u64,
    pub expected_choices: u64,
    /// The model has begun to write, if only unseen reasoning.
    pub began: bool,
    /// The provider reported an error, or declined in a way that it does not bill.
    pub failed: bool,
    /// An attempt that was refused and passed to a fallback is billed.
    pub bills_refusals: bool,
    /// Some of the body could not be read.
    pub has_unreadable_part: bool,
    /// Some of a batch's results have come.
    pub has_results: bool,
    /// The event just read holds nothing but usage.
    pub only_usage: bool,
    /// The usage that was last reported covers all the output so far.
    pub usage_is_current: bool,
    usage_is_zero: bool,
    stops: u64,
    seen: PromptSize,
    /// By choice and position: a call's place among the choice's calls, and whether pieces have come for it.
    streamed_calls: BTreeMap<(usize, u64), (usize, bool)>,
    is_sealed: bool,
}

impl ReplyBuilder {
    fn choice(&mut self, index: usize) -> Option<&mut Choice> {
        if (self.reply.choices.len()..MOST_CHOICES).contains(&index) {
            self.reply.choices.resize_with(index + 1, Choice::default);
        }
        self.is_sealed = false;
        self.reply.choices.get_mut(index)
    }

    /// Counts output.
    pub fn count_output(&mut self, output: &str) {
        if !output.is_empty() {
            (self.began, self.usage_is_current) = (true, false);
            self.seen.add_text(output.as_bytes());
            self.reply.output_seen_tokens = self.seen.tokens();
        }
    }

    /// Counts output, and passes it on if it is streamed.
    pub fn write(&mut self, choice: usize, field: Field, output: &str) {
        self.count_output(output);
        self.pass_on(choice, field, output);
    }

    pub fn pass_on(&mut self, choice: usize, field: Field, output: &str) {
        if let Some(streamed) = &mut self.streamed {
            streamed.push(Channel { choice, field }, output);
        }
    }

    /// Adds reasoning, which is counted but not kept.
    pub fn add_reasoning(&mut self, choice: usize, field: Field, thought: &str) {
        self.write(choice, field, thought);
        self.choice(choice);
        self.began = true;
    }

    /// How many calls a choice has so far.
    pub fn calls_in(&self, choice: usize) -> usize {
        self.reply.choices.get(choice).map_or(0, |choice| choice.tool_calls.len())
    }

    pub fn add(&mut self, choice: usize, part: Part<'_>) {
        match part {
            Part::Text(text) => {
                self.write(choice, Field::Text, text);
                if let Some(choice) = self.choice(choice) {
                    choice.text.push_str(text);
                }
            }
            Part::Thought(thought) => self.add_reasoning(choice, Field::Reasoning(0), thought),
            Part::Call { id, tool, arguments, hosted } => {
                self.count_output(tool);
                // A hosted tool's item may hold a whole image.
                let field = Field::Arguments(self.calls_in(choice));
                self.write(choice, field, if hosted { "" } else { arguments.plain_text() });
                if let Some(choice) = self.choice(choice).filter(|_| !hosted && !tool.is_empty()) {
                    choice.tool_calls.push(ToolCall::new(id, tool, arguments));
                }
            }
            Part::Result { .. } | Part::Other(_) => self.began = true,
        }
    }

    /// Adds a part of the first choice whose pieces have been counted and passed on already.
    pub fn add_uncounted(&mut self, part: Part<'_>) {
        let (seen, streamed) = (self.seen, self.streamed.take());
        self.add(0, part);
        (self.seen, self.streamed, self.reply.output_seen_tokens) = (seen, streamed, seen.tokens());
    }

    /// Takes the messages of a finished reply. The end of a stream repeats them, except on some servers.
    pub fn add_whole<'a>(&mut self, api: &dyn Api, messages: impl Iterator<Item = Node<'a>>) {
        let was_streamed = self.reply.output_seen_tokens > 0;
        for (place, message) in messages.enumerate() {
            if place == 0 {
                self.reply.choices.clear();
                self.streamed_calls.clear();
            }
            api.read_message(message, &mut |part| {
                if was_streamed { self.add_uncounted(part) } else { self.add(0, part) }
            });
        }
    }

    /// Adds a part. If it is a call, its arguments may follow in pieces that give the same `position`.
    pub fn start(&mut self, choice: usize, position: u64, part: Part<'_>) {
        let place = self.calls_in(choice);
        self.add(choice, part);
        if self.calls_in(choice) > place {
            self.streamed_calls.insert((choice, position), (place, false));
        }
    }

    pub fn call_at(&self, choice: usize, position: u64) -> Option<&ToolCall> {
        let &(place, _) = self.streamed_calls.get(&(choice, position))?;
        Some(&self.reply.choices[choice].tool_calls[place])
    }

    pub fn extend_call(&mut self, choice: usize, position: u64, piece: &str) {
        let mut field = Field::ArgumentsAt(position);
        if let Some((place, extended)) =
            self.streamed_calls.get_mut(&(choice, position)).filter(|_| !piece.is_empty())
        {
            let arguments = &mut self.reply.choices[choice].tool_calls[*place].arguments;
            // What a call starts with is a placeholder, such as `{}`.
            if !std::mem::replace(extended, true) {
                arguments.clear();
            }
            arguments.push_str(piece);
            (field, self.is_sealed) = (Field::Arguments(*place), false);
        }
        self.write(choice, field, piece);
    }

    /// One choice has said why it stopped.
    pub fn stop(&mut self, choice: usize, cut_short: bool) {
        self.choice(choice);
        self.stops += 1;
        self.reply.stopped |= self.stops >= self.expected_choices;
        self.reply.cut_short |= cut_short;
        self.reply.has_stop_reason = true;
    }

    pub fn has_any_stop(&self) -> bool {
        self.stops > 0
    }

    /// The last event has come.
    pub fn finish(&mut self) {
        self.reply.ended = true;
        self.reply.stopped |= !self.failed;
        self.reply.usage_is_final |= self.usage_is_current && !self.failed;
    }

    /// The body has ended. The reply counts as complete only if the model had stopped or its usage had come.
    pub fn end_of_body(&mut self) {
        if self.stops > 0 || (self.usage_is_current && !self.has_unreadable_part) {
            self.finish();
        }
        self.reply.ended = true;
    }

    pub fn served_by(&mut self, model: Node<'_>) {
        if !model.str().is_empty() && self.reply.served_model.as_deref() != model.as_str() {
            self.reply.served_model = name(model);
        }
    }

    /// Takes the usage so far. It is final if the model has stopped.
    pub fn report(&mut self, usage: Node<'_>, tier: Node<'_>) {
        if usage.is_null() {
            return;
        }
        let asked = self.tier.filter(|_| self.reply.usage.is_none() || self.reply.usage_is_final);
        let tier = tier.as_str().and_then(|name| Tier::named(name.as_bytes())).or(asked);
        let parsed = Usage::parse(&usage, self.reply.usage.as_ref(), tier, self.searches);
        self.usage_is_current = parsed.is_some();
        if let Some(mut usage) = parsed {
            usage.regional |= self.regional;
            if usage.media.is_empty() {
                usage.media = self.media;
            }
            if self.bills_refusals {
                usage.bill_refused_attempts();
            }
            (self.reply.usage, self.reply.usage_is_final) = (Some(usage), self.reply.stopped);
        } else {
            let members = usage.get("usage").or(usage).members();
            let mut counts = members
                .filter(|(key, count)| key.contains("oken") && !count.is_object() && !count.is_null())
                .peekable();
            self.usage_is_zero =
                counts.peek().is_some() && counts.all(|(_, count)| count.as_f64() == Some(0.0));
        }
    }

    /// Takes the final usage from somewhere other than a usage object.
    pub fn settle(&mut self, mut usage: Usage) {
        usage.regional |= self.regional;
        (self.reply.usage, self.reply.usage_is_final) = (Some(usage), true);
    }

    /// Recomputes the billing, and the fingerprints once the model has stopped.
    pub fn conclude(&mut self, api: &dyn Api) {
        let reply = &mut self.reply;
        reply.billing = if self.began || self.has_unreadable_part || reply.cut_short || reply.usage_is_final {
            Billing::Unknown
        } else if self.failed {
            reply.usage = None;
            Billing::Nothing
        } else if self.usage_is_zero && reply.stopped {
            Billing::InputAtMost
        } else {
            Billing::Unknown
        };
        if (reply.stopped || reply.ended) && !std::mem::replace(&mut self.is_sealed, true) {
            for choice in &mut reply.choices {
                name_calls(&mut choice.tool_calls);
                choice.fingerprint = fingerprint(&choice.text, api.identifying_calls(&choice.tool_calls));
            }
        }
    }
}
