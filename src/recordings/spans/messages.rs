//! Finds the messages in what a model span records as its input and its output. The dialects read them.

use std::ops::ControlFlow::{self, Break, Continue};

use super::attributes::with_decoded;
use super::genai;
use super::span::{is_left_out, recorded, size};
use crate::json::{Node, Outline};
use crate::recordings::dialects::unread::{self, Sign, Unread};
use crate::recordings::dialects::{self, Item};
use crate::recordings::transcript::key;
use crate::recordings::{Content, start_of};

const DEEPEST: u8 = 8;
/// How far into a history the user's first message is looked for, and how much of it is kept.
const OPENING_MESSAGES: usize = 4;
const OPENING_BYTES: usize = 600;

#[derive(PartialEq)]
pub struct Call {
    pub id: u64,
    pub tool: String,
    pub args: Option<Content>,
}

pub struct Answer {
    pub id: u64,
    pub tool: String,
    pub content: Option<Content>,
    pub failed: bool,
}

/// A part of a message. An id that is absent is zero.
pub enum MessagePart {
    User(Content),
    Text(String),
    Call { id: u64, tool: String, args: Content },
    Result { id: u64, tool: String, content: Option<Content>, failed: bool },
}

impl MessagePart {
    fn of(item: Item<'_>) -> Option<Self> {
        match item {
            Item::Prompt(content) => content.map(Self::User),
            Item::Text(text) => Some(Self::Text(text.into())),
            Item::Call { id, tool, args } => Some(Self::Call { id: key(&id), tool: tool.into(), args }),
            Item::Result { id, tool, content, failed } => {
                Some(Self::Result { id: key(&id), tool: tool.into(), content, failed })
            }
            _ => None,
        }
    }
}

/// The parts of one message, or `None` for one that was not understood.
pub type Message = Option<Vec<MessagePart>>;

/// What a model gave.
#[derive(Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
    /// There are signs of calls that are not in `calls`.
    pub hides_calls: bool,
}

impl Reply {
    pub fn of(output: Node<'_>) -> Self {
        let mut reply = Self::default();
        _ = Walk { role: "assistant", backwards: false }.value(output, DEEPEST, &mut |message| {
            reply.add(message);
            Continue(())
        });
        reply
    }

    pub(super) fn add(&mut self, message: Message) {
        self.hides_calls |= message.is_none();
        // Some give the whole history as the output. Only what follows the others' last message is new.
        if message.as_ref().is_some_and(|message| !message.is_empty() && !is_reply(message)) {
            *self = Self::default();
        }
        for said in message.into_iter().flatten() {
            match said {
                MessagePart::Text(text) if !is_left_out(&text) => {
                    self.hides_calls |= unread::sign_in(&text) == Sign::Sure;
                    self.text.push_str(&text);
                }
                MessagePart::Call { id, tool, args } => {
                    self.calls.push(Call { id, tool, args: recorded(args) })
                }
                _ => {}
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.calls.is_empty()
    }

    pub fn fill(&mut self, other: Self) {
        if self.text.is_empty() {
            self.text = other.text;
        }
        if self.calls.is_empty() {
            self.calls = other.calls;
        }
        self.hides_calls |= other.hides_calls;
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len() + bytes_of(&self.calls)
    }
}

fn is_reply(message: &[MessagePart]) -> bool {
    message.iter().any(|said| matches!(said, MessagePart::Text(_) | MessagePart::Call { .. }))
}

fn bytes_of(calls: &[Call]) -> usize {
    calls.iter().map(|call| size_of::<Call>() + call.tool.len() + size(call.args.as_ref())).sum()
}

/// The end of a model's input, from its own last reply on. Earlier spans have the rest.
#[derive(Default)]
pub struct ModelInput {
    /// Those of that reply. Like `answers`, they are listed last first.
    pub calls: Vec<Call>,
    pub answers: Vec<Answer>,
    /// The user's last message, if it follows that reply.
    pub user: Option<Content>,
    /// Without that, the start of the user's first message.
    pub opening: Option<Content>,
    has_reply: bool,
}

impl ModelInput {
    pub fn of(input: Node<'_>) -> Self {
        with_decoded(input, |input| {
            Self::from(|backwards, visit| Walk { role: "user", backwards }.value(input, DEEPEST, visit))
        })
    }

    /// `each` visits the messages, backwards if it is told to.
    pub(super) fn from(each: impl Fn(bool, Visit<'_>) -> ControlFlow<()>) -> Self {
        let (mut input, mut seen) = (Self::default(), 0);
        _ = each(true, &mut |message| input.add_earlier(message.unwrap_or_default()));
        if input.user.is_none() {
            _ = each(false, &mut |message| {
                seen += 1;
                input.opening = message.iter().flatten().find_map(opening);
                if input.opening.is_some() || seen == OPENING_MESSAGES { Break(()) } else { Continue(()) }
            });
        }
        input
    }

    fn add_earlier(&mut self, message: Vec<MessagePart>) -> ControlFlow<()> {
        let is_reply = is_reply(&message);
        if self.has_reply && !is_reply {
            return Break(());
        }
        self.has_reply = is_reply;
        for said in message.into_iter().rev() {
            match said {
                MessagePart::Call { id, tool, args } => {
                    self.calls.push(Call { id, tool, args: recorded(args) })
                }
                MessagePart::Result { id, tool, content, failed } => {
                    self.answers.push(Answer { id, tool, content: content.and_then(recorded), failed });
                }
                MessagePart::User(content) if self.user.is_none() => self.user = recorded(content),
                _ => {}
            }
        }
        Continue(())
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.answers.is_empty() && self.user.is_none() && self.opening.is_none()
    }

    pub(super) fn bytes(&self) -> usize {
        let answers = self.answers.iter().map(|answer| size_of::<Answer>() + size(answer.content.as_ref()));
        bytes_of(&self.calls)
            + answers.sum::<usize>()
            + size(self.user.as_ref())
            + size(self.opening.as_ref())
    }
}

fn opening(said: &MessagePart) -> Option<Content> {
    let MessagePart::User(content) = said else { return None };
    recorded(Content::text(start_of(content.as_str(), OPENING_BYTES)))
}

pub(super) type Visit<'v> = &'v mut dyn FnMut(Message) -> ControlFlow<()>;

/// Goes through requests, responses, lists and JSON in strings, down to the messages.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    /// Whose a text or a block is that stands outside any message.
    pub role: &'static str,
    pub backwards: bool,
}

impl Walk {
    pub fn value(self, value: Node<'_>, depth: u8, visit: Visit<'_>) -> ControlFlow<()> {
        let Some(depth) = depth.checked_sub(1) else { return visit(None) };
        with_decoded(value, |value| match value {
            _ if !value.is_truthy() => Continue(()),
            _ if value.is_object() => self.object(value, depth, visit),
            _ if value.is_array() => {
                in_order(value.items(), self.backwards, |item| self.value(item, depth, visit))
            }
            _ => visit(self.text(value.plain_text())),
        })
    }

    fn object(self, object: Node<'_>, depth: u8, visit: Visit<'_>) -> ControlFlow<()> {
        let [role, kind, content, text] = object.pick(["role", "type", "content", "text"]);
        // Langfuse lists the tools on offer as messages.
        if role.str() == "tool" && !content.any(["function", "input_schema", "parameters"]).is_null() {
            return Continue(());
        }
        if let Some(call) = role.is_null().then(|| bare_call(object)).flatten() {
            return visit(Some(vec![call]));
        }
        if genai::recognises(object) {
            return visit(genai::read(object));
        }
        if dialects::of(object).is_some() {
            return visit(read(object));
        }
        let inner = match self.role {
            "assistant" => {
                let first = object.any(["choices", "candidates"]).items().next();
                first.unwrap_or(Node::NULL).or(object.any(["generations", "message", "messages", "output"]))
            }
            _ => object.any(["messages", "contents", "input", "prompts", "prompt", "message"]),
        };
        let calls = object.any(["tool_calls", "toolCalls"]);
        if !inner.is_null() {
            self.value(inner, depth, visit)
        } else if kind.str().starts_with("tool") || !object.any(["toolUse", "toolResult"]).is_null() {
            let role = if self.role == "assistant" { self.role } else { "user" };
            let message = format!(r#"{{"role":"{role}","content":[{}]}}"#, object.text());
            visit(Outline::parse(&message).and_then(|message| read(message.root())))
        } else if calls.is_truthy() {
            self.value(calls, depth, visit)
        } else if !content.or(text).is_null() {
            self.value(content.or(text), depth, visit)
        } else {
            visit(self.text(object.text()))
        }
    }

    /// JSON that was cut short, or whose shape is unknown, is an answer only if nothing in it speaks of a call.
    fn text(self, text: &str) -> Message {
        const SIGNS: [&str; 7] =
            ["tool_call", "toolCall", "tool-call", "tool_use", "toolUse", "function_call", "functionCall"];
        match self.role {
            "assistant" if text.starts_with(['{', '[']) && SIGNS.iter().any(|sign| text.contains(sign)) => {
                None
            }
            "assistant" => Some(vec![MessagePart::Text(text.into())]),
            _ => Some(vec![MessagePart::User(Content::text(text))]),
        }
    }
}

pub(super) fn in_order<T>(
    mut items: impl Iterator<Item = T>,
    backwards: bool,
    visit: impl FnMut(T) -> ControlFlow<()>,
) -> ControlFlow<()> {
    if backwards {
        items.collect::<Vec<_>>().into_iter().rev().try_for_each(visit)
    } else {
        items.try_for_each(visit)
    }
}

fn read(message: Node<'_>) -> Message {
    let said: Message = match dialects::parse(message) {
        Ok(message) => Some(message.items.into_iter().filter_map(MessagePart::of).collect()),
        // A structured answer may have a `role` of its own.
        Err(Unread::Role) => Some(Vec::new()),
        Err(_) => None,
    };
    // Tracing tools put the calls in places that no API does.
    let [calls, camel, more] = message.pick(["tool_calls", "toolCalls", "additional_kwargs"]);
    let has_call = said.iter().flatten().any(|said| matches!(said, MessagePart::Call { .. }));
    match [calls, camel, more.get("tool_calls")].into_iter().find(|calls| calls.is_truthy()) {
        Some(calls) if !has_call => {
            let calls: Vec<_> =
                with_decoded(calls, |calls| calls.items().map(bare_call).collect::<Option<_>>())?;
            Some(said.into_iter().flatten().chain(calls).collect())
        }
        _ => said,
    }
}

/// A call outside any message, as OpenAI, LangChain or Vercel's AI SDK writes it.
fn bare_call(call: Node<'_>) -> Option<MessagePart> {
    let [id, vercel_id, name, vercel_name, function, kind] =
        call.pick(["id", "toolCallId", "name", "toolName", "function", "type"]);
    let args = function.or(call).any(["arguments", "args", "input"]);
    let is_call = kind.str() == "tool_call" || (kind.is_null() && !id.is_null() && !args.is_null());
    let tool = vercel_name.or(function.get("name")).as_str().or(name.as_str().filter(|_| is_call))?;
    let (id, args) = (key(vercel_id.or(id).plain_text()), Content::arguments(args));
    (kind.str() != "tool-result").then(|| MessagePart::Call { id, tool: tool.into(), args })
}
