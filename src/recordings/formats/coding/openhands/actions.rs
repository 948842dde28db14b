//! OpenHands's events before its SDK: actions, and observations that name theirs as their `cause`.

use super::conversation::{Conversation, Metrics, tokens};
use crate::json::Node;
use crate::recordings::Content;
use crate::recordings::formats::coding::{is_failure, refuse_reply, without};

/// Actions that the agent's source records, and that no model asked for.
const BOOKKEEPING: [&str; 4] = ["null", "recall", "change_agent_state", "condensation"];

pub fn recognises(event: Node<'_>) -> bool {
    let [source, action, args, observation, extras] =
        event.pick(["source", "action", "args", "observation", "extras"]);
    matches!(source.str(), "agent" | "user" | "environment")
        && ((action.as_str().is_some() && args.is_object())
            || (observation.as_str().is_some() && extras.is_object()))
}

pub fn add(event: Node<'_>, conversation: &mut Conversation, metrics: &Metrics<'_>) {
    let [id, source, action, args, call, spent, message] =
        event.pick(["id", "source", "action", "args", "tool_call_metadata", "llm_metrics", "message"]);
    let text = args.get("content").or(message).str();
    match (source.str(), action.str()) {
        (_, "") => add_observation(event, conversation),
        (_, "system") => conversation.run.add_instruction(text),
        ("user", "message") => conversation.run.user(Some(Content::text(text))),
        ("user" | "environment", _) => {}
        (_, action) if call.is_null() && BOOKKEEPING.contains(&action) => {}
        (_, action) => {
            let [tool, call_id, response] = call.pick(["function_name", "tool_call_id", "model_response"]);
            add_reply(response, spent, conversation, metrics);
            conversation.is_waiting = action != "message" || !tool.is_null();
            if conversation.is_waiting {
                let args =
                    arguments(response, call_id.str()).unwrap_or_else(|| without(args, thoughts(action)));
                conversation.run.call(id.plain_text(), tool.as_str().unwrap_or(action), args);
            } else {
                conversation.run.add_text(text);
            }
        }
    }
}

/// What an action's `args` hold of the reply's prose.
fn thoughts(action: &str) -> &'static [&'static str] {
    if action == "think" { &[] } else { &["thought"] }
}

/// The arguments as the model gave them.
fn arguments(response: Node<'_>, id: &str) -> Option<Content> {
    let calls = response.get("choices").items().next()?.get("message").get("tool_calls");
    let mut named = calls.items().filter(|call| call.get("id").str() == id);
    let call = named.next().filter(|_| named.next().is_none())?;
    Some(Content::arguments(call.get("function").get("arguments")))
}

/// `spent` has the run's cost so far.
fn add_reply(response: Node<'_>, spent: Node<'_>, conversation: &mut Conversation, metrics: &Metrics<'_>) {
    let [id, model, usage] = response.pick(["id", "model", "usage"]);
    let [cost, usages] = spent.pick(["accumulated_cost", "token_usages"]);
    conversation.run.set_model(model.str());
    conversation.reply(id.str(), metrics);
    let run = &mut conversation.run;
    if run.latest_reply().is_some_and(|reply| reply.usage.is_none()) && !run.set_usage(usage) {
        run.set_tokens(tokens(usages.items().last().unwrap_or(Node::NULL)));
    }
    if let Some(total) = cost.as_f64().filter(|total| *total > conversation.cost_usd) {
        let own = run.latest_reply().and_then(|reply| reply.cost_usd).unwrap_or(0.0);
        run.set_cost(Some(own + total - conversation.cost_usd));
        conversation.cost_usd = total;
    }
}

fn add_observation(event: Node<'_>, conversation: &mut Conversation) {
    let [kind, cause, content, extras] = event.pick(["observation", "cause", "content", "extras"]);
    let [reason, code, metadata] = extras.pick(["reason", "exit_code", "metadata"]);
    let code = code.or(metadata.get("exit_code"));
    // A command that is still running has the code -1.
    let failed = matches!(kind.str(), "error" | "user_rejected")
        || (is_failure(code) && code.text() != "-1")
        || extras.get("error").is_true()
        || content.str().starts_with("ERROR:");
    match kind.str() {
        "agent_state_changed" => conversation.note_error(reason.str()),
        "" | "null" | "recall" | "condense" => {}
        _ if !cause.is_null() || conversation.is_waiting => {
            conversation.is_waiting &=
                !conversation.run.result(cause.plain_text(), "", Content::result(content), failed);
        }
        "error" => {
            conversation.note_error(content.str());
            // The agent made no action of the model's reply, and only its complaint is recorded.
            if !conversation.run.label.reached_limit {
                conversation.run.begin_reply();
                refuse_reply(&mut conversation.run, "", Content::result(content));
            }
        }
        _ => {}
    }
}
