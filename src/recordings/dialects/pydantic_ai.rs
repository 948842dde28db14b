//! pydantic-ai's requests and responses.

use super::{Dialect, Item, Message, Unread};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::Content;
use crate::recordings::formats::count;
use crate::recordings::time::timestamp;

pub const DIALECT: Dialect = Dialect { recognises, parse };

fn recognises(message: Node<'_>) -> bool {
    let [kind, parts] = message.pick(["kind", "parts"]);
    matches!(kind.str(), "request" | "response") && parts.is_array()
}

fn parse(recorded: Node<'_>) -> Result<Message<'_>, Unread> {
    let [kind, parts, usage] = recorded.pick(["kind", "parts", "usage"]);
    let is_response = kind.str() == "response";
    let mut items = Vec::from_iter(is_response.then_some(Item::Reply));
    for part in parts.items() {
        let [kind, content, id, tool, arguments, outcome, time] =
            part.pick(["part_kind", "content", "tool_call_id", "tool_name", "args", "outcome", "timestamp"]);
        let (id, tool) = (id.plain_text(), tool.str());
        if !is_response {
            items.push(Item::Time(timestamp(time)));
        }
        items.push(match kind.str() {
            "system-prompt" => Item::Instruction(content.plain_text().into()),
            "text" => Item::Text(content.str().into()),
            "tool-call" | "builtin-tool-call" => Item::call(id, tool, arguments),
            "tool-return" | "builtin-tool-return" => {
                Item::result(id, tool, content, matches!(outcome.str(), "failed" | "denied" | "retried"))
            }
            "retry-prompt" if !tool.is_empty() => Item::result(id, tool, content, true),
            "user-prompt" | "retry-prompt" | "retry-feedback" => Item::Prompt(Content::result(content)),
            _ => continue,
        });
    }
    let mut message = Message::of("pydantic-ai", items).with_details(recorded);
    if !is_response {
        // A request is stamped when it is sent, which is after the times of its parts.
        message.items.push(Item::Time(message.time.take()));
    }
    // The names of the counts before version 1.
    let [input, output] = usage.pick(["request_tokens", "response_tokens"]).map(count);
    if input > 0 {
        (message.usage, message.tokens) = (Node::NULL, Totals { input, output, ..Totals::default() });
    }
    message.checked(recorded, parts)
}
