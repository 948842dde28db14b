//! Messages as the model APIs take them, which the wire codecs read: OpenAI's chat messages and Responses
//! items, and Anthropic's messages.

use super::{Dialect, Item, Message, PLAIN, Unread};
use crate::json::Node;
use crate::wire::{Role, read_recorded};

pub const DIALECT: Dialect = Dialect { recognises, parse };

fn recognises(message: Node<'_>) -> bool {
    let [role, kind] = message.pick(["role", "type"]);
    let is_item =
        |kind: &str| kind == "reasoning" || ["_call", "_call_output"].iter().any(|end| kind.ends_with(end));
    !role.is_null() || kind.as_str().is_some_and(|kind| is_item(&kind.to_ascii_lowercase()))
}

fn parse(recorded: Node<'_>) -> Result<Message<'_>, Unread> {
    let [named, content, calls, old_call, error, status] =
        recorded.pick(["role", "content", "tool_calls", "function_call", "error", "status"]);
    let mut parts = Vec::new();
    let role = read_recorded(recorded, &mut |part| parts.push(part));
    if role == Role::Unknown {
        return Err(Unread::unknown_role(recorded));
    }
    let mut message = Message::from_parts(PLAIN, role, content, &parts).with_details(recorded);
    if named.is_null() {
        // A reply of the Responses API is a series of items, which may have messages among them.
        message = message.into_reply_part();
        message.dialect = "openai-responses";
    } else if role == Role::Tool || calls.or(old_call).is_truthy() {
        message.dialect = "openai-chat";
    } else if content.items().any(|block| block.get("type").str().ends_with("tool_use")) {
        message.dialect = "anthropic";
    }
    if let [Item::Result { failed, .. }] = &mut message.items[..] {
        *failed |= error.is_truthy() || status.str() == "error";
    }
    message.checked(recorded, if role == Role::Tool { Node::NULL } else { content })
}
