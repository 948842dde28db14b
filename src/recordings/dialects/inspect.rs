//! Inspect's messages, which differ from OpenAI's in that `function` is a tool's name.

use super::{Dialect, Item, Message, Unread};
use crate::json::Node;
use crate::wire::{Part, Role};

pub const DIALECT: Dialect = Dialect { recognises, parse };

fn recognises(message: Node<'_>) -> bool {
    let [role, function, calls] = message.pick(["role", "function", "tool_calls"]);
    let first_call = calls.items().next().unwrap_or(Node::NULL);
    match role.str() {
        "tool" => function.as_str().is_some(),
        "assistant" => first_call.get("function").as_str().is_some(),
        _ => false,
    }
}

pub fn parse(recorded: Node<'_>) -> Result<Message<'_>, Unread> {
    let [role, content, calls, id, function, error, old_error] =
        recorded.pick(["role", "content", "tool_calls", "tool_call_id", "function", "error", "tool_error"]);
    let (role, error) = (Role::named(role.str()), error.or(old_error));
    if role == Role::Unknown {
        return Err(Unread::unknown_role(recorded));
    } else if role == Role::Tool {
        let content = if content.is_truthy() { content } else { error.get("message").or(error).or(content) };
        return Ok(Message::of(
            "inspect",
            vec![Item::result(id.plain_text(), function.str(), content, error.is_truthy())],
        ));
    }
    let mut parts = Vec::new();
    for block in content.one_or_many() {
        let [kind, text, id, name, arguments, content, error] =
            block.pick(["type", "text", "id", "name", "arguments", "result", "error"]);
        if kind.str() == "tool_use" {
            let (id, tool, failed) = (id.plain_text(), name.str(), error.is_truthy());
            parts.extend([
                Part::Call { id, tool, arguments, hosted: true },
                Part::Result { id, tool, content, failed },
            ]);
        } else {
            parts.push(Part::Text(text.or(block).str()));
        }
    }
    parts.extend(calls.items().map(|call| {
        let [id, function, arguments] = call.pick(["id", "function", "arguments"]);
        Part::Call { id: id.plain_text(), tool: function.str(), arguments, hosted: false }
    }));
    Message::from_parts("inspect", role, content, &parts).with_details(recorded).checked(recorded, content)
}
