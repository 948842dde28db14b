//! The events of OpenHands's SDK, which are told by their `kind`.

use super::conversation::{Conversation, Metrics};
use crate::json::Node;
use crate::recordings::Content;
use crate::recordings::content::message_text;
use crate::recordings::formats::coding::{is_failure, without};

pub fn recognises(event: Node<'_>) -> bool {
    let [kind, source] = event.pick(["kind", "source"]);
    let kind = kind.str();
    matches!(source.str(), "agent" | "user" | "environment" | "hook")
        && (kind.ends_with("Event") || kind.starts_with("Condensation") || kind == "UserRejectObservation")
}

pub fn add(
    event: Node<'_>,
    conversation: &mut Conversation,
    metrics: &Metrics<'_>,
) -> Result<(), &'static str> {
    let [kind, source, tool, id, response] =
        event.pick(["kind", "source", "tool_name", "tool_call_id", "llm_response_id"]);
    let (tool, id) = (tool.str(), id.str());
    match kind.str() {
        "SystemPromptEvent" => conversation.run.add_instruction(event.get("system_prompt").get("text").str()),
        "MessageEvent" => {
            let text = message_text(event.get("llm_message").get("content"));
            if source.str() == "agent" {
                conversation.reply(response.str(), metrics);
                conversation.run.add_text(&text);
            } else {
                conversation.run.user(Some(Content::Text(text)));
            }
        }
        "ActionEvent" if tool.is_empty() => {
            return Err("an `ActionEvent` of OpenHands must have a `tool_name`");
        }
        "ActionEvent" => {
            let [call, action] = event.pick(["tool_call", "action"]);
            let arguments = call.get("function").or(call).get("arguments");
            let args =
                if arguments.is_null() { without(action, &["kind"]) } else { Content::arguments(arguments) };
            conversation.reply(response.str(), metrics);
            conversation.run.call(id, tool, args);
        }
        // An agent behind the Agent Client Protocol runs its own tools, and reports each as it goes.
        "ACPToolCallEvent" => {
            let [status, kind, title, input, output, is_error] =
                event.pick(["status", "tool_kind", "title", "raw_input", "raw_output", "is_error"]);
            if matches!(status.str(), "completed" | "failed") {
                conversation.run.begin_reply();
                conversation.run.call(id, kind.as_str().unwrap_or("other"), Content::exact(input.or(title)));
                let failed = is_error.is_true() || status.str() == "failed";
                conversation.run.result(id, "", Content::result(output), failed);
            }
        }
        "ObservationEvent" => {
            let observation = event.get("observation");
            let [content, output, is_error, error, code] =
                observation.pick(["content", "output", "is_error", "error", "exit_code"]);
            let failed = is_error.or(error).is_truthy() || (is_failure(code) && code.text() != "-1");
            conversation.run.result(id, tool, Content::result(content.or(output).or(observation)), failed);
        }
        "AgentErrorEvent" | "UserRejectObservation" => {
            conversation.run.result(
                id,
                tool,
                Content::result(event.any(["error", "rejection_reason"])),
                true,
            );
        }
        "ConversationErrorEvent" => conversation.note_error(event.get("code").str()),
        "ConversationStateUpdateEvent" => {
            let [key, value] = event.pick(["key", "value"]);
            let stats = if key.str() == "stats" { value } else { value.get("stats") };
            if !stats.is_null() {
                conversation.note_totals(&Metrics::of_stats(stats));
            }
        }
        _ => {}
    }
    Ok(())
}
