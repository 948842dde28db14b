//! The results of tau-bench: a run is OpenAI's messages under `traj`, with a reward.

use super::{Format, Stateless};
use crate::base::hash;
use crate::json::Node;
use crate::recordings::dialects::{self, Dialogue, Item, Message, hermes};
use crate::recordings::{Content, Outcome, Output};

pub const FORMAT: Format = Format {
    name: "tau-bench",
    recognises: |value| {
        let [messages, task] = value.pick(["traj", "task_id"]);
        messages.is_array() && !task.is_null()
    },
    reader: || Box::new(Stateless(read)),
};

/// The benchmark allows this much for rounding.
pub fn is_full(reward: f64) -> bool {
    reward >= 1.0 - 1e-6
}

fn read(value: Node<'_>, out: &mut Output<'_>) {
    let [task, trial, reward, info, messages] = value.pick(["task_id", "trial", "reward", "info", "traj"]);
    let mut dialogue = Dialogue::new(out.begin(value));
    let run = &mut dialogue.run;
    run.set_task(task.plain_text());
    // Each domain numbers its tasks from zero.
    run.label.task =
        hash::pair(run.label.task, hash::bytes(info.get("task").get("instruction").str().as_bytes()));
    if !trial.is_null() {
        run.set_id(&format!("{}_trial_{}", task.plain_text(), trial.plain_text()));
    }
    // A run that used up its steps was never graded, and one that crashed has a reward of zero by default.
    let [grading, error] = info.pick(["reward_info", "error"]);
    let reached_limit = grading.is_null() && !grading.is_absent();
    let reward = reward.as_f64().filter(|_| error.is_null());
    run.set_outcome(reward.map(|reward| Outcome::of(is_full(reward), reached_limit)));
    let is_native = messages.items().any(|message| message.get("tool_calls").is_truthy());
    for message in messages.items() {
        dialogue.add(dialects::parse(message).map(|message| adapt(message, is_native)), message, out);
    }
    dialogue.finish(out);
}

/// The `act` and `react` agents write a call after `Action:`, and get its result as a message of the user.
fn adapt(mut message: Message<'_>, is_native: bool) -> Message<'_> {
    for item in &mut message.items {
        let replacement = match &*item {
            _ if is_native => None,
            Item::Text(text) => {
                text.rsplit_once("Action:").map(|(_, action)| match hermes::call_in(action.trim()) {
                    Some(Item::Call { tool, args, .. }) if tool == "respond" => {
                        Item::Text(args.as_str().to_owned().into())
                    }
                    Some(call) => call,
                    None => Item::Text(text.clone()),
                })
            }
            Item::Prompt(Some(Content::Text(text))) => {
                text.strip_prefix("API output: ").map(|output| Item::Result {
                    id: "".into(),
                    tool: "".into(),
                    content: Some(Content::text(output)),
                    failed: false,
                })
            }
            _ => None,
        };
        if let Some(replacement) = replacement {
            *item = replacement;
        }
        if let Item::Result { content: Some(content), failed, .. } = item {
            *failed |= content.as_str().starts_with("Error:");
        }
    }
    message
}
