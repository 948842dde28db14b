//! ShareGPT's turns, which are `from` a speaker. Some data sets give those speakers as a `role`.

use super::{Dialect, Item, Message, Unread, hermes};
use crate::json::{Node, Outline};
use crate::recordings::Content;

pub const DIALECT: Dialect = Dialect { recognises, parse };

fn recognises(turn: Node<'_>) -> bool {
    let [from, value, role] = turn.pick(["from", "value", "role"]);
    (from.as_str().is_some() && (value.as_str().is_some() || names_speaker(from.str())))
        || names_speaker(role.str())
}

fn names_speaker(name: &str) -> bool {
    matches!(name, "human" | "gpt" | "function_call" | "observation")
}

fn parse(turn: Node<'_>) -> Result<Message<'_>, Unread> {
    let value = turn.any(["value", "content"]);
    let items = match turn.any(["from", "role"]).str() {
        "system" => vec![Item::Instruction(value.plain_text().into())],
        "human" | "user" => vec![Item::Prompt(Content::result(value))],
        "gpt" | "chatgpt" | "assistant" | "model" | "bard" | "bing" => {
            vec![Item::Reply, Item::Text(value.plain_text().into())]
        }
        "function_call" | "tool_call" => calls(value.plain_text()).ok_or(Unread::Call)?,
        "observation" | "tool" | "function" | "function_response" | "tool_response" => {
            vec![Item::result("", "", value, false)]
        }
        _ => return Err(Unread::unknown_role(turn)),
    };
    Message::of("sharegpt", items).with_details(turn).checked(turn, value)
}

/// One call or a list of them, which may follow the model's thoughts and may be tagged.
fn calls(text: &str) -> Option<Vec<Item<'_>>> {
    let text = text.trim_ascii();
    let said = text.strip_prefix("<think>").and_then(|text| text.split_once("</think>"));
    let text = said.map_or(text, |(_, said)| said.trim_ascii());
    let mut message = Message::of("", vec![Item::ReplyPart]);
    match Outline::parse(text) {
        Some(outline) => {
            for call in outline.root().one_or_many() {
                message.items.push(hermes::call(call)?);
            }
        }
        None if text.starts_with('{') => message.items.push(hermes::call_in(text)?),
        None => {
            message.items.push(Item::Text(text.into()));
            hermes::untag(&mut message, false).then_some(())?;
        }
    }
    Some(message.items)
}
