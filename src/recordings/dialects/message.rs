//! One message in terms that every dialect shares.

use std::borrow::Cow;

use super::unread::{self, Unread};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::time::timestamp;
use crate::recordings::{Content, Transcript};
use crate::wire::{Part, Role};

/// An id or a tool's name is empty where the recording has none.
pub enum Item<'a> {
    /// The time of the items that follow.
    Time(Option<f64>),
    Instruction(Cow<'a, str>),
    Prompt(Option<Content>),
    /// A reply of the model begins.
    Reply,
    /// A reply begins, or goes on if the model was the last to speak.
    ReplyPart,
    Text(Cow<'a, str>),
    Call {
        id: Cow<'a, str>,
        tool: Cow<'a, str>,
        args: Content,
    },
    Result {
        id: Cow<'a, str>,
        tool: Cow<'a, str>,
        content: Option<Content>,
        failed: bool,
    },
}

impl<'a> Item<'a> {
    pub fn prompt(text: &str) -> Self {
        Self::Prompt(Some(Content::text(text)))
    }

    pub fn call(id: &'a str, tool: &'a str, arguments: Node<'_>) -> Self {
        Self::Call { id: id.into(), tool: tool.into(), args: Content::arguments(arguments) }
    }

    pub fn result(id: &'a str, tool: &'a str, content: Node<'_>, failed: bool) -> Self {
        Self::Result { id: id.into(), tool: tool.into(), content: Content::result(content), failed }
    }

    pub fn is_call(&self) -> bool {
        matches!(self, Self::Call { .. })
    }
}

pub struct Message<'a> {
    /// As the commands print it.
    pub dialect: &'static str,
    pub items: Vec<Item<'a>>,
    pub time: Option<f64>,
    /// This and the rest count only for a message of the model.
    pub model: &'a str,
    /// In any provider's own shape. `tokens` serves where it is none.
    pub usage: Node<'a>,
    pub tokens: Totals,
    pub cost_usd: Option<f64>,
    /// Whether a key hints at a call, as `action` does.
    pub(super) hints_at_call: bool,
}

impl<'a> Message<'a> {
    pub fn of(dialect: &'static str, items: Vec<Item<'a>>) -> Self {
        let (usage, tokens) = (Node::NULL, Totals::default());
        Self { dialect, items, time: None, model: "", usage, tokens, cost_usd: None, hints_at_call: false }
    }

    /// From the parts that a wire codec found in `content`.
    pub(super) fn from_parts(
        dialect: &'static str,
        role: Role,
        content: Node<'a>,
        parts: &[Part<'a>],
    ) -> Self {
        let is_result = |part: &Part<'_>| matches!(part, Part::Result { .. });
        let is_reply = role == Role::Model && (parts.is_empty() || !parts.iter().all(is_result));
        let mut items = Vec::with_capacity(parts.len() + 1);
        items.extend(is_reply.then_some(Item::Reply));
        items.extend(parts.iter().filter_map(|part| match *part {
            Part::Text("") => None,
            Part::Text(text) if role == Role::System => Some(Item::Instruction(text.into())),
            Part::Text(text) if is_reply => Some(Item::Text(text.into())),
            Part::Call { id, tool, arguments, .. } => Some(Item::call(id, tool, arguments)),
            Part::Result { id, tool, content, failed } => Some(Item::result(id, tool, content, failed)),
            _ => None,
        }));
        if role == Role::User && !parts.iter().any(is_result) {
            items.push(Item::Prompt(Content::result(content)));
        }
        Self::of(dialect, items)
    }

    /// Makes its reply a piece of a longer one.
    pub(super) fn into_reply_part(mut self) -> Self {
        if let Some(first @ Item::Reply) = self.items.first_mut() {
            *first = Item::ReplyPart;
        }
        self
    }

    /// Takes the time, model, usage and cost that `holder` or its metadata has and the message still lacks.
    pub fn with_details(mut self, holder: Node<'a>) -> Self {
        let metadata = self.take_details(holder);
        self.take_details(metadata);
        self
    }

    fn take_details(&mut self, holder: Node<'a>) -> Node<'a> {
        let mut metadata = Node::NULL;
        for (key, value) in holder.members() {
            match key {
                "timestamp" | "created_at" | "createdAt" => {
                    self.time = self.time.or_else(|| timestamp(value))
                }
                "model" | "model_name" | "model_id" | "modelId" | "model_version" | "modelVersion"
                    if self.model.is_empty() =>
                {
                    self.model = value.str();
                }
                "usage" | "usage_metadata" | "usageMetadata" | "token_usage" | "tokenUsage" => {
                    self.usage = self.usage.or(value);
                }
                "cost" | "cost_usd" => self.cost_usd = self.cost_usd.or(value.as_f64()),
                "response_metadata" | "metadata" => metadata = metadata.or(value),
                _ => {}
            }
        }
        metadata
    }

    /// Fails if the message as it was recorded, with these blocks, seems to have calls that were not found.
    pub(super) fn checked(mut self, recorded: Node<'_>, blocks: Node<'_>) -> Result<Self, Unread> {
        let calls = self.items.iter().filter(|item| item.is_call()).count();
        if blocks.one_or_many().filter(|block| unread::is_call(*block)).count() > calls
            || (calls == 0 && unread::holds_calls(recorded))
        {
            return Err(Unread::Call);
        }
        if self.items.iter().any(|item| matches!(item, Item::Call { tool, .. } if tool.is_empty())) {
            return Err(Unread::Nameless);
        }
        self.hints_at_call = calls == 0 && self.is_reply() && unread::hints_at_call(recorded);
        Ok(self)
    }

    pub fn is_reply(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Reply | Item::ReplyPart))
    }

    pub fn add_to(self, run: &mut Transcript) {
        let is_reply = self.is_reply();
        run.set_time(self.time);
        if is_reply {
            run.set_model(self.model);
        }
        for item in self.items {
            match item {
                Item::Time(seconds) => run.set_time(seconds),
                Item::Instruction(text) => run.add_instruction(&text),
                Item::Prompt(content) => run.user(content),
                Item::Reply => run.begin_message(),
                Item::ReplyPart => run.continue_reply(),
                Item::Text(text) => run.add_text(&text),
                Item::Call { id, tool, args } => run.call(&id, &tool, args),
                Item::Result { id, tool, content, failed } => _ = run.result(&id, &tool, content, failed),
            }
        }
        if is_reply {
            if !run.set_usage(self.usage) {
                run.set_tokens(self.tokens);
            }
            run.set_cost(self.cost_usd);
        }
    }
}
