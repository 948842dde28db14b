//! LangChain's messages, as `dumps`, `messages_to_dict` and `model_dump` write them.

use std::collections::HashSet;

use super::{Dialect, Item, Message, Unread};
use crate::json::Node;
use crate::wire::{Part, Role, read_recorded_chat};

pub const DIALECT: Dialect = Dialect { recognises: |message| unwrapped(message).is_some(), parse };

const NAME: &str = "langchain";

/// A message's role and fields. The role is unknown for a `RemoveMessage`, which says nothing.
fn unwrapped(message: Node<'_>) -> Option<(Role, Node<'_>)> {
    let [kind, path, kwargs, data, role] = message.pick(["type", "id", "kwargs", "data", "role"]);
    let (class, fields) = match kind.as_str()? {
        "constructor" => (path.items().last()?.str(), kwargs),
        kind => (kind, if data.is_object() { data } else { message }),
    };
    let role = match class.strip_suffix("Chunk").unwrap_or(class) {
        "human" | "HumanMessage" => Role::User,
        "ai" | "AIMessage" => Role::Model,
        "chat" | "ChatMessage" => Role::named(fields.get("role").str()),
        _ if !role.is_null() => return None,
        "system" | "SystemMessage" => Role::System,
        "tool" | "ToolMessage" | "function" | "FunctionMessage" => Role::Tool,
        "remove" | "RemoveMessage" => Role::Unknown,
        _ => return None,
    };
    (kwargs.is_object() || !fields.get("content").is_absent()).then_some((role, fields))
}

fn parse(recorded: Node<'_>) -> Result<Message<'_>, Unread> {
    let (role, fields) = unwrapped(recorded).ok_or(Unread::Role)?;
    let [content, id, name, status, extra] =
        fields.pick(["content", "tool_call_id", "name", "status", "additional_kwargs"]);
    if role == Role::Tool {
        let result = Item::result(id.plain_text(), name.str(), content, status.str() == "error");
        return Ok(Message::of(NAME, vec![result]).with_details(fields));
    }
    let mut message = Message::from_parts(NAME, role, content, &parts_of(fields));
    for call in fields.get("invalid_tool_calls").items() {
        let [id, name, arguments, error] = call.pick(["id", "name", "args", "error"]);
        let tool = name.as_str().filter(|name| !name.is_empty()).unwrap_or("invalid_tool_call");
        message.items.extend([
            Item::call(id.plain_text(), tool, arguments),
            Item::result(id.plain_text(), tool, error, true),
        ]);
    }
    // Before LangChain had calls of its own, it kept only the provider's.
    if !message.items.iter().any(Item::is_call) && extra.is_object() {
        read_recorded_chat(extra, &mut |part| {
            if let Part::Call { id, tool, arguments, .. } = part {
                message.items.push(Item::call(id, tool, arguments));
            }
        });
    }
    message.with_details(fields).checked(extra, content)
}

/// Content blocks repeat the listed calls. Only those that the provider ran itself are new.
fn parts_of(fields: Node<'_>) -> Vec<Part<'_>> {
    let [valid, invalid] = fields.pick(["tool_calls", "invalid_tool_calls"]);
    let listed: HashSet<_> =
        valid.items().chain(invalid.items()).map(|call| call.get("id").plain_text()).collect();
    let (mut parts, valid) = (Vec::new(), valid.items().count());
    read_recorded_chat(fields, &mut |part| match part {
        // The codec gives the listed calls first.
        Part::Call { id, .. }
            if parts.len() >= valid && !listed.is_empty() && (id.is_empty() || listed.contains(id)) => {}
        Part::Result { id: "", .. } => {}
        part => parts.push(part),
    });
    parts
}
