//! A conversation in terms that every API shares.

use super::apis::Api;
use super::reply::ToolCall;
use crate::base::hash;
use crate::json::{Node, Outline};
use crate::prompt::MAX_DEPTH;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// One for each message, in order. A message keeps its hash when a client sends it again, whatever its
    /// key order, spacing or cache marks, and whether its text is a string or a block.
    pub hashes: Vec<u64>,
    /// Where the model's last reply begins in `hashes`, and its fingerprint. A prefill is no reply.
    pub last_reply: Option<(usize, u64)>,
    /// The tool results after that reply.
    pub results: Vec<ToolResult>,
    /// The user's text after that reply. With no reply, that of the last message.
    pub text: String,
    /// The id under which the provider keeps earlier messages.
    pub stored_under: Option<String>,
    /// The provider adds each turn under that same id. Any other id stands for a history that never changes.
    pub grows_in_place: bool,
    /// The user has sent more than text after the last reply, such as an image.
    pub has_attachment: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub call_id: String,
    /// JSON text.
    pub content: String,
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Model,
    Tool,
    Unknown,
}

impl Role {
    pub fn named(name: &str) -> Self {
        match name {
            "user" => Self::User,
            "assistant" | "model" => Self::Model,
            "tool" | "function" => Self::Tool,
            "system" | "developer" => Self::System,
            _ if name.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                Self::named(&name.to_ascii_lowercase())
            }
            _ => Self::Unknown,
        }
    }
}

/// A piece of a message. An id is empty where the API has none.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Text(&'a str),
    /// `arguments` is a value, or a string of JSON. The provider runs a `hosted` tool itself.
    Call {
        id: &'a str,
        tool: &'a str,
        arguments: Node<'a>,
        hosted: bool,
    },
    Result {
        id: &'a str,
        tool: &'a str,
        content: Node<'a>,
        failed: bool,
    },
    /// Reasoning, which clients may or may not send back.
    Thought(&'a str),
    Other(Node<'a>),
}

pub type Visit<'v, 'a> = &'v mut dyn FnMut(Part<'a>);

impl History {
    pub(super) fn read(api: &dyn Api, messages: Node<'_>) -> Self {
        let mut history = Self::default();
        // Where the last two runs of the model's messages begin, and where the last one that was answered ends.
        let (mut latest, mut answered, mut previous) = (0, None, Role::Unknown);
        for (index, message) in messages.one_or_many().enumerate() {
            let mut sum = 0;
            let role = api.read_message(message, &mut |part| sum = hash_part(sum, part));
            history.hashes.push(hash::pair(sum, role as u64));
            match (previous, role) {
                (Role::Model, Role::Model) => {}
                (_, Role::Model) => latest = index,
                (Role::Model, _) => answered = Some(latest..index),
                _ => {}
            }
            previous = role;
        }
        let reply = answered.clone().unwrap_or(0..0);
        let (mut said, mut calls) = (String::new(), Vec::new());
        for (index, message) in messages.one_or_many().enumerate().skip(reply.start) {
            if index < reply.end {
                api.read_message(message, &mut |part| match part {
                    Part::Text(text) => said.push_str(text),
                    Part::Call { id, tool, arguments, hosted: false } => {
                        calls.push(ToolCall::new(id, tool, arguments));
                    }
                    _ => {}
                });
            } else {
                history.read_answer(api, message, answered.is_some() || index + 1 == history.hashes.len());
            }
        }
        name_calls(&mut calls);
        history.last_reply =
            answered.map(|reply| (reply.start, fingerprint(&said, api.identifying_calls(&calls))));
        history.name_results(&calls);
        history
    }

    fn read_answer(&mut self, api: &dyn Api, message: Node<'_>, keeps_text: bool) {
        let (length, results) = (self.text.len(), self.results.len());
        let role = api.read_message(message, &mut |part| match part {
            Part::Text(text) if keeps_text && !text.is_empty() => {
                self.text.extend((!self.text.is_empty()).then_some('\n'));
                self.text.push_str(text);
            }
            Part::Result { id, tool, content, failed } => {
                let call_id = if id.is_empty() { format!("{tool}#") } else { id.into() };
                self.results.push(ToolResult { call_id, content: content.text().into(), failed });
            }
            Part::Other(_) if keeps_text => self.has_attachment = true,
            _ => {}
        });
        if matches!(role, Role::Model | Role::System) {
            self.text.truncate(length);
            self.results.truncate(results);
        }
    }

    /// A result without an id answers the next call of its tool, or of any tool if it names none.
    fn name_results(&mut self, calls: &[ToolCall]) {
        let mut seen = std::collections::BTreeMap::new();
        for (place, result) in self.results.iter_mut().enumerate() {
            if result.call_id == "#" && place < calls.len() {
                result.call_id.clone_from(&calls[place].id);
            } else if result.call_id.ends_with('#') {
                let number = seen.entry(result.call_id.clone()).or_insert(0u64);
                *number += 1;
                result.call_id += &number.to_string();
            }
        }
    }
}

/// Gives each call without an id one made of its tool and its place among that tool's calls.
pub(super) fn name_calls(calls: &mut [ToolCall]) {
    let mut seen = std::collections::BTreeMap::new();
    for ToolCall { id, tool, .. } in calls.iter_mut().filter(|call| call.id.is_empty()) {
        let number = seen.entry(&**tool).or_insert(0u64);
        *number += 1;
        *id = format!("{tool}#{number}");
    }
}

/// Clients drop or reword the text beside a call, and write its arguments afresh.
pub(super) fn fingerprint(text: &str, calls: &[ToolCall]) -> u64 {
    if calls.is_empty() {
        return hash_text(text.trim());
    }
    calls.iter().fold(1, |sum, ToolCall { id, tool, arguments }| {
        let arguments = match Outline::parse(arguments) {
            Some(parsed) if parsed.root().is_truthy() => hash_value(parsed.root(), 0),
            None if !arguments.trim().is_empty() => hash_text(arguments),
            _ => 0,
        };
        [hash_text(id), hash_text(tool), arguments].into_iter().fold(sum, hash::pair)
    })
}

fn hash_text(text: &str) -> u64 {
    hash::bytes(text.as_bytes())
}

fn hash_part(sum: u64, part: Part<'_>) -> u64 {
    let own = match part {
        Part::Text("") | Part::Thought(_) => return sum,
        Part::Text(text) => hash_text(text),
        Part::Call { id, tool, arguments, .. } => {
            hash::pair(hash::pair(hash_text(id), hash_text(tool)), hash_value(arguments, 0))
        }
        Part::Result { id, content, failed, .. } => {
            let block = |sum, block: Node<'_>| {
                hash::pair(sum, block.get("text").as_str().map_or_else(|| hash_value(block, 0), hash_text))
            };
            let seed = hash_text(id) ^ u64::from(failed);
            if content.is_array() {
                content.items().fold(seed, block)
            } else {
                hash::pair(seed, hash_value(content, 0))
            }
        }
        Part::Other(value) => hash_value(value, 0),
    };
    hash::pair(sum, own)
}

fn hash_value(value: Node<'_>, depth: usize) -> u64 {
    if let Some(text) = value.as_str() {
        hash_text(text)
    } else if value.is_object() && depth < MAX_DEPTH {
        let members = value.members().filter(|(key, member)| *key != "cache_control" && !member.is_null());
        members.fold(2, |sum, (key, member)| {
            sum.wrapping_add(hash::pair(hash_text(key), hash_value(member, depth + 1)))
        })
    } else if value.is_array() && depth < MAX_DEPTH {
        value.items().fold(3, |sum, item| hash::pair(sum, hash_value(item, depth + 1)))
    } else {
        // Protocol buffers turn 1 into 1.0.
        hash::pair(4, hash_text(value.text().strip_suffix(".0").unwrap_or(value.text())))
    }
}
