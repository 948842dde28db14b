//! The messages of Vercel's AI SDK: those for a model, and those for a UI, whose parts span several replies.

use super::{Dialect, Item, Message, Unread};
use crate::json::Node;
use crate::recordings::Content;
use crate::recordings::content::message_text;
use crate::wire::Role;

pub const DIALECT: Dialect = Dialect { recognises, parse };

fn recognises(message: Node<'_>) -> bool {
    let [role, parts, content, invocations] = message.pick(["role", "parts", "content", "toolInvocations"]);
    role.as_str().is_some()
        && (parts.items().any(|part| part.get("type").as_str().is_some())
            || content.items().any(|block| matches!(block.get("type").str(), "tool-call" | "tool-result"))
            || invocations.is_array())
}

fn parse(recorded: Node<'_>) -> Result<Message<'_>, Unread> {
    let [role, parts, content, invocations] = recorded.pick(["role", "parts", "content", "toolInvocations"]);
    let blocks = parts.or(content);
    let items = match Role::named(role.str()) {
        Role::Unknown => return Err(Unread::unknown_role(recorded)),
        Role::System => vec![Item::Instruction(message_text(blocks).into())],
        Role::User => vec![Item::Prompt(Content::result(blocks))],
        Role::Tool => {
            blocks.items().filter(|block| block.get("type").str() == "tool-result").map(result).collect()
        }
        // Version 4 repeats the parts' calls in `toolInvocations`.
        Role::Model => replies(blocks, if parts.is_null() { invocations } else { Node::NULL }),
    };
    Message::of("vercel-ai", items).with_details(recorded).checked(recorded, blocks)
}

fn replies<'a>(blocks: Node<'a>, invocations: Node<'a>) -> Vec<Item<'a>> {
    let (mut items, mut step) = (vec![Item::Reply], 0.0);
    for invocation in invocations.items() {
        let own = invocation.get("step").as_f64().unwrap_or(step);
        items.extend((std::mem::replace(&mut step, own) != own).then_some(Item::Reply));
        invoke(invocation, invocation.get("toolName").str(), &mut items);
    }
    items.extend(blocks.as_str().map(|text| Item::Text(text.into())));
    for block in blocks.items() {
        let [kind, text, name, invocation] = block.pick(["type", "text", "toolName", "toolInvocation"]);
        match kind.str() {
            "text" => items.push(Item::Text(text.str().into())),
            "step-start" if !matches!(items.last(), Some(Item::Reply)) => items.push(Item::Reply),
            "tool-result" | "tool-error" => items.push(result(block)),
            "tool-approval-request" => {}
            "tool-call" | "dynamic-tool" => invoke(block, name.str(), &mut items),
            "tool-invocation" => invoke(invocation, invocation.get("toolName").str(), &mut items),
            kind => kind.strip_prefix("tool-").into_iter().for_each(|tool| invoke(block, tool, &mut items)),
        }
    }
    items
}

/// A call, and its result if it has one yet.
fn invoke<'a>(call: Node<'a>, tool: &'a str, items: &mut Vec<Item<'a>>) {
    items.push(Item::call(
        call.get("toolCallId").plain_text(),
        tool,
        call.any(["input", "args", "rawInput"]),
    ));
    if !call.any(["output", "result", "errorText"]).is_null() {
        items.push(result(call));
    }
}

fn result(block: Node<'_>) -> Item<'_> {
    let [id, name, output, old, error, is_error] =
        block.pick(["toolCallId", "toolName", "output", "result", "errorText", "isError"]);
    // Only a message for a model wraps its output.
    let wrapper = if block.get("type").str() == "tool-result" { output } else { Node::NULL };
    let [kind, value] = wrapper.pick(["type", "value"]);
    let failed = error.is_truthy() || is_error.is_true() || kind.str().starts_with("error-");
    Item::result(id.plain_text(), name.str(), value.or(output).or(old).or(error), failed)
}
