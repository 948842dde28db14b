//! The logs of coding agents, and of the harnesses that run them.

pub mod atif;
pub mod claude_code;
pub mod codex_exec;
mod codex_output;
pub mod codex_rollout;
mod files;
pub mod harbor;
pub mod mini_swe_agent;
pub mod openhands;
pub mod swe_agent;

use crate::guards::step::RESPOND;
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::formats::{count, input_with_cache};
use crate::recordings::{Content, Transcript};

/// Tokens as LiteLLM counts them.
fn tokens(prompt: Node<'_>, cache_read: Node<'_>, cache_write: Node<'_>, output: Node<'_>) -> Totals {
    let [input, cache_read, cache_write, output] =
        [prompt, cache_read, cache_write, output].map(|tokens| count(tokens).min(Totals::LIMIT));
    let input = input_with_cache(input, cache_read, cache_write);
    Totals { input, cache_read, cache_write, output, ..Totals::default() }
}

/// An object less the members that would make equal calls differ.
fn without(object: Node<'_>, left_out: &[&str]) -> Content {
    let kept = object.members().filter(|(key, _)| !left_out.contains(key));
    let kept = kept.map(|(key, value)| format!("{}:{}", serde_json::Value::from(key), value.text()));
    Content::Json(format!("{{{}}}", kept.collect::<Vec<_>>().join(",")))
}

/// Whether an exit code is recorded, and is not zero.
fn is_failure(exit_code: Node<'_>) -> bool {
    exit_code.as_f64().is_some_and(|code| code != 0.0)
}

/// Ends a reply in which the agent found no call to run. Its text is not always recorded.
fn refuse_reply(run: &mut Transcript, text: &str, complaint: Option<Content>) {
    run.call("", RESPOND, Content::text(text));
    run.result("", RESPOND, complaint, true);
}
