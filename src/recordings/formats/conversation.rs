//! A conversation in any dialect: a list of messages, an object that holds one, or a message on each line.

use super::steps::read_labels;
use super::{Boundary, Format, Reader};
use crate::json::Node;
use crate::prices::Usage;
use crate::recordings::Output;
use crate::recordings::content::message_text;
use crate::recordings::dialects::{self, Dialogue, unread};

/// Its name is also the source of conversations that name none. They often have a file each, so the file's
/// name would not group them.
pub const FORMAT: Format = Format {
    name: dialects::PLAIN,
    recognises: |value| dialects::of(value).is_some() || messages_in(value).is_some(),
    reader: || Box::<Conversations>::default(),
};

/// Each request repeats the calls of those before it.
const REQUEST_LOG: &str = "this is one request with its response, and no whole run; keep each run's last request, without `response`";

fn messages_in(value: Node<'_>) -> Option<Node<'_>> {
    let keys =
        ["messages", "input", "contents", "conversations", "conversation", "history", "context", "events"];
    let is_conversation = |list: &Node<'_>| list.items().any(|item| dialects::of(item).is_some());
    // LangGraph keeps a thread's messages in its state.
    let in_state = || value.any(["values", "channel_values"]).get("messages");
    value.pick(keys).into_iter().find(is_conversation).or_else(|| Some(in_state()).filter(is_conversation))
}

#[derive(Default)]
struct Conversations {
    /// The messages that stand by themselves in the current list or file.
    loose: Option<Dialogue>,
}

impl Reader for Conversations {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        // A call's `input` may well hold messages.
        let Some(messages) =
            messages_in(value).filter(|_| !unread::is_call(value) || dialects::of(value).is_none())
        else {
            let dialogue = self.loose.get_or_insert_with(|| Dialogue::new(out.begin(value)));
            dialogue.read(value, out);
            return dialogue.flush(out);
        };
        if !value.get("response").any(["choices", "candidates", "output", "stop_reason"]).is_null() {
            return out.damage(value, REQUEST_LOG);
        }
        let mut dialogue = Dialogue::new(out.begin(value));
        read_labels(value, &mut dialogue.run, out);
        let [system, model, usage, cost] = [
            value.any(["system", "instructions", "systemInstruction", "system_instruction"]),
            value.any(["modelId", "model_id", "model_name"]),
            value.any(["usage", "usage_metadata", "usageMetadata"]),
            value.any(["cost_usd", "total_cost_usd", "total_cost", "cost"]),
        ];
        dialogue.run.set_model(model.str());
        dialogue.run.add_instruction(&message_text(system.get("parts").or(system)));
        if unread::holds_calls(value) || value.get("intermediate_steps").is_truthy() {
            dialogue.suspect();
        }
        messages.items().for_each(|message| dialogue.read(message, out));
        let usage = usage.is_object().then(|| Usage::parse(&usage, None, None, 0)).flatten();
        if let Some(totals) = usage.as_ref().map(Usage::totals) {
            dialogue.run.share_tokens(totals.input, totals.output);
        }
        dialogue.run.share_cost(cost.as_f64().or(usage.and_then(|usage| usage.reported_cost_usd)));
        finish(dialogue, out);
    }

    /// A string among messages is the user's, and a call among them must not be passed over.
    fn takes_unknown(&self, value: Node<'_>) -> bool {
        self.loose.is_some()
            && (value.as_str().is_some() || (value.get("v").is_null() && unread::is_call(value)))
    }

    fn end(&mut self, _of: Boundary, out: &mut Output<'_>) {
        self.loose.take().into_iter().for_each(|dialogue| finish(dialogue, out));
    }
}

fn finish(mut dialogue: Dialogue, out: &mut Output<'_>) {
    dialogue.run.label.format = dialogue.dialect;
    dialogue.finish(out);
}
