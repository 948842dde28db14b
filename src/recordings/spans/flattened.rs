//! Messages that are spread over numbered attributes, as OpenInference's `llm.input_messages.0.message.role` and
//! OpenLLMetry's `gen_ai.prompt.0.role` are.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::Attributes;
use super::messages::{Message, MessagePart, Visit, in_order};
use crate::collections::sort;
use crate::json::Node;
use crate::recordings::Content;
use crate::recordings::transcript::key;

/// A message's number, the rest of an attribute's name, and its value.
type Field<'a> = (u32, &'a str, Node<'a>);

pub struct Flattened<'a> {
    fields: Vec<Field<'a>>,
    /// Of a message that names none.
    role: &'static str,
}

impl<'a> Flattened<'a> {
    /// The messages under the first of `starts` that has any.
    pub fn of(attributes: &'a Attributes<'a>, starts: &[&'static str], role: &'static str) -> Option<Self> {
        starts.iter().find_map(|start| {
            let field = |(name, value): (&'a str, Node<'a>)| {
                let (number, rest) = numbered(name)?;
                Some((number, rest.strip_prefix("message.").unwrap_or(rest), value))
            };
            let mut fields: Vec<_> = attributes.under(start).filter_map(field).collect();
            sort::by_key(&mut fields, |field| field.0);
            (!fields.is_empty()).then_some(Self { fields, role })
        })
    }

    pub fn each(&self, backwards: bool, visit: Visit<'_>) -> ControlFlow<()> {
        in_order(self.fields.chunk_by(|a, b| a.0 == b.0), backwards, |fields| visit(self.read(fields)))
    }

    fn read(&self, fields: &[Field<'_>]) -> Message {
        let get = |wanted| fields.iter().find(|field| field.1 == wanted).map_or(Node::NULL, |field| field.2);
        let mut text = get("content").plain_text().to_owned();
        let mut calls = BTreeMap::<u32, [Node<'_>; 3]>::new();
        for &(_, name, value) in fields {
            let call = name.strip_prefix("tool_calls.").and_then(numbered);
            if let Some((number, name)) = call.or(name.strip_prefix("function_call").map(|name| (0, name))) {
                let last = name.rsplit(['.', '_']).find(|word| *word != "json");
                if let Some(slot) = ["id", "name", "arguments"].iter().position(|word| Some(*word) == last) {
                    calls.entry(number).or_insert([Node::NULL; 3])[slot] = value;
                }
            } else if name.ends_with("message_content.text") {
                text.push_str(value.str());
            }
        }
        let (answered, role) = (get("tool_call_id").plain_text(), get("role").as_str().unwrap_or(self.role));
        let mut said = vec![match role {
            "assistant" | "model" | "ai" => MessagePart::Text(text),
            "system" | "developer" => return Some(Vec::new()),
            _ if matches!(role, "tool" | "function") || !answered.is_empty() => {
                let (tool, content) = (get("name").str().into(), Some(Content::Text(text)));
                MessagePart::Result { id: key(answered), tool, content, failed: false }
            }
            _ => MessagePart::User(Content::Text(text)),
        }];
        for [id, tool, args] in calls.into_values() {
            let (id, args) = (key(id.plain_text()), Content::arguments(args));
            said.push(MessagePart::Call { id, tool: tool.as_str()?.into(), args });
        }
        Some(said)
    }
}

fn numbered(name: &str) -> Option<(u32, &str)> {
    let (number, rest) = name.split_once('.')?;
    Some((number.parse().ok()?, rest))
}
