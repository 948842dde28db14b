//! The times and usage of a sample's messages, which are in its events.

use std::collections::HashMap;

use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::dialects::Message;
use crate::recordings::formats::count;
use crate::recordings::time::timestamp;

pub struct Events<'a> {
    pub began: Option<f64>,
    /// By the key of the message that each gave.
    models: HashMap<&'a str, Node<'a>>,
    /// By the id of the call. An id that several calls have stands for none.
    tools: HashMap<&'a str, Node<'a>>,
}

impl<'a> Events<'a> {
    pub fn of(sample: Node<'a>) -> Self {
        let all = sample.get("events").or(sample.get("transcript").get("events"));
        let began = all.items().find_map(|event| timestamp(event.get("timestamp")));
        let mut events = Self { began, models: HashMap::new(), tools: HashMap::new() };
        for event in all.items() {
            let [kind, id, output] = event.pick(["event", "id", "output"]);
            let (known, key) = match (kind.str(), output.get("choices").items().next()) {
                ("model", Some(choice)) => (&mut events.models, key_of(choice.get("message"))),
                ("tool", _) => (&mut events.tools, id.plain_text()),
                _ => continue,
            };
            known.entry(key).and_modify(|earlier| *earlier = Node::NULL).or_insert(event);
        }
        events
    }

    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    /// Gives a message what its event knows. For a reply, it returns when the model was called.
    pub fn describe(&self, recorded: Node<'_>, message: &mut Message<'_>) -> Option<f64> {
        let event = *match recorded.get("role").str() {
            "assistant" => self.models.get(key_of(recorded))?,
            "tool" => self.tools.get(recorded.get("tool_call_id").plain_text())?,
            _ => return None,
        };
        let [began, ended, output] = event.pick(["timestamp", "completed", "output"]);
        let usage = output.get("usage");
        message.time = timestamp(ended.or(began));
        (message.tokens, message.cost_usd) = (tokens(usage), usage.get("total_cost").as_f64());
        timestamp(began).filter(|_| message.is_reply() && !ended.is_null())
    }
}

/// Messages of older logs have no id.
fn key_of(message: Node<'_>) -> &str {
    let [id, calls, content] = message.pick(["id", "tool_calls", "content"]);
    id.or(calls.items().next().map_or(content, |call| call.get("id"))).plain_text()
}

/// Whether cached tokens are part of `input_tokens` depends on the provider and the version. The total tells.
pub fn tokens(usage: Node<'_>) -> Totals {
    let [input, output, total, cache_read, cache_write, reasoning] = usage
        .pick([
            "input_tokens",
            "output_tokens",
            "total_tokens",
            "input_tokens_cache_read",
            "input_tokens_cache_write",
            "reasoning_tokens",
        ])
        .map(|value| count(value).min(Totals::LIMIT));
    let cached = cache_read + cache_write;
    let is_inside = cached <= input && [0, reasoning].iter().any(|more| total == input + output + more);
    let input = if is_inside { input } else { input + cached };
    // Some providers leave reasoning out of the output.
    let output = output.max(total.saturating_sub(input));
    Totals { input, cache_read, cache_write, output, reasoning: reasoning.min(output), ..Totals::default() }
}
