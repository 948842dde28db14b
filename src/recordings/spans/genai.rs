//! Messages of OpenTelemetry's GenAI conventions: a `role`, and `parts` that each have a `type`.

use super::messages::{Message, MessagePart};
use crate::json::Node;
use crate::recordings::Content;
use crate::recordings::transcript::key;

/// Others who give their parts a `type` put the words under `text`.
pub fn recognises(message: Node<'_>) -> bool {
    message.get("parts").items().any(|part| match part.get("type").str() {
        "tool_call" | "tool_call_response" | "server_tool_call" => true,
        "text" | "reasoning" | "thinking" => part.get("text").is_absent(),
        _ => false,
    })
}

pub fn read(message: Node<'_>) -> Message {
    let [role, parts] = message.pick(["role", "parts"]);
    let texts = parts.items().filter(|part| part.get("type").str() == "text");
    let text = texts.filter_map(|part| part.get("content").as_str()).collect::<Vec<_>>().join("\n");
    let mut said = match role.str() {
        "assistant" | "model" => vec![MessagePart::Text(text)],
        "user" => vec![MessagePart::User(Content::Text(text))],
        _ => Vec::new(),
    };
    for part in parts.items() {
        let [kind, id, name] = part.pick(["type", "id", "name"]);
        let id = key(id.plain_text());
        match kind.str() {
            "tool_call" | "server_tool_call" => {
                let args = Content::arguments(part.any(["arguments", "server_tool_call"]));
                said.push(MessagePart::Call { id, tool: name.as_str()?.into(), args });
            }
            "tool_call_response" => {
                let content = Content::result(part.any(["response", "result"]));
                said.push(MessagePart::Result { id, tool: name.str().into(), content, failed: false });
            }
            _ => {}
        }
    }
    Some(said)
}
