//! Gemini's contents, and the events that Google's Agent Development Kit wraps them in.

use super::{Dialect, Item, Message, Unread};
use crate::json::Node;
use crate::recordings::Content;
use crate::wire::{Part, Role, read_recorded_gemini};

pub const DIALECT: Dialect = Dialect { recognises, parse };
pub const ADK: Dialect = Dialect { recognises: is_event, parse: parse_event };

const CODE_TOOL: &str = "code_execution";

fn recognises(content: Node<'_>) -> bool {
    let [role, parts, other] = content.pick(["role", "parts", "content"]);
    let is_part = |part: Node<'_>| {
        !part
            .any(["text", "functionCall", "function_call", "functionResponse", "function_response"])
            .is_null()
    };
    !parts.is_null() && ((other.is_null() && role.as_str().is_some()) || parts.items().any(is_part))
}

/// A streamed reply is saved as a content for each chunk.
fn parse(content: Node<'_>) -> Result<Message<'_>, Unread> {
    read(content).map(Message::into_reply_part)
}

fn read(content: Node<'_>) -> Result<Message<'_>, Unread> {
    let mut parts = Vec::new();
    let role = read_recorded_gemini(content, &mut |part| parts.push(widen(part)));
    if role == Role::Unknown {
        return Err(Unread::unknown_role(content));
    }
    let has_call = parts.iter().any(|part| matches!(part, Part::Call { .. }));
    let (role, blocks) = (if has_call { Role::Model } else { role }, content.get("parts"));
    Message::from_parts("gemini", role, blocks, &parts).with_details(content).checked(content, blocks)
}

/// Reads the parts that are no concern of the codec: plain strings, and code that Gemini runs itself.
fn widen(part: Part<'_>) -> Part<'_> {
    let Part::Other(other) = part else { return part };
    let code = other.any(["executableCode", "executable_code"]);
    let result = other.any(["codeExecutionResult", "code_execution_result"]);
    if code.is_object() {
        Part::Call { id: "", tool: CODE_TOOL, arguments: code, hosted: true }
    } else if result.is_object() {
        let failed = matches!(result.get("outcome").str(), "OUTCOME_FAILED" | "OUTCOME_DEADLINE_EXCEEDED");
        Part::Result { id: "", tool: CODE_TOOL, content: result.get("output"), failed }
    } else {
        other.as_str().map_or(part, Part::Text)
    }
}

/// What a tool returned, from the parts that carried it to the model.
pub fn result_in<'a>(parts: Node<'_>, id: &'a str, failed: bool) -> Item<'a> {
    let response =
        parts.one_or_many().map(|part| part.get("functionResponse")).find(|found| found.is_object());
    let content = Content::result(response.map_or(parts, |response| response.get("response")));
    Item::Result { id: id.into(), tool: "".into(), content, failed }
}

fn is_event(event: Node<'_>) -> bool {
    let [author, content, invocation, other] =
        event.pick(["author", "content", "invocationId", "invocation_id"]);
    author.as_str().is_some() && (!invocation.or(other).is_null() || content.get("parts").is_array())
}

fn parse_event(event: Node<'_>) -> Result<Message<'_>, Unread> {
    let [content, partial] = event.pick(["content", "partial"]);
    // A later event repeats the partial ones whole.
    let mut message = match partial.is_true() || !content.is_truthy() {
        true => Message::of("", Vec::new()),
        false => read(content)?,
    }
    .with_details(event);
    message.dialect = "adk";
    // Each model call reports its usage once, at its end.
    Ok(if message.usage.is_null() { message.into_reply_part() } else { message })
}
