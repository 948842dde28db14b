//! The sessions that Gemini CLI records: one document, or a header and then a line for each change.

use super::{Boundary, Format, Reader, count};
use crate::json::{Node, Outline};
use crate::prices::Totals;
use crate::recordings::content::message_text;
use crate::recordings::dialects::{Item, Message, gemini};
use crate::recordings::time::timestamp;
use crate::recordings::{Content, Output, Transcript};

pub const FORMAT: Format =
    Format { name: "gemini-cli", recognises: is_header, reader: || Box::<Sessions>::default() };

fn is_header(value: Node<'_>) -> bool {
    value.pick(["sessionId", "projectHash"]).iter().all(|field| field.as_str().is_some())
}

#[derive(Default)]
struct Sessions {
    run: Option<Transcript>,
    /// The id and text of the latest message, which is written again whenever it gains calls or tokens.
    latest: Option<(String, String)>,
}

impl Sessions {
    fn add_latest(&mut self) {
        if let Some(((_, text), run)) = self.latest.take().zip(self.run.as_mut())
            && let Some(outline) = Outline::parse(&text)
        {
            parse(outline.root()).add_to(run);
        }
    }
}

impl Reader for Sessions {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        if is_header(value) {
            self.end(Boundary::File, out);
            let run = self.run.insert(out.begin(value));
            run.set_id(value.get("sessionId").str());
            value.get("messages").items().for_each(|message| parse(message).add_to(run));
        } else if let Some(id) = value.get("id").as_str() {
            if self.latest.as_ref().is_some_and(|(latest, _)| latest != id) {
                self.add_latest();
                self.run.iter_mut().for_each(|run| out.flush(run));
            }
            self.latest = Some((id.into(), value.text().into()));
        }
    }

    /// What a rewind takes back has still happened, so it is kept.
    fn takes_unknown(&self, value: Node<'_>) -> bool {
        let [id, kind, update, rewind] = value.pick(["id", "type", "$set", "$rewindTo"]);
        self.run.is_some() && (id.as_str().and(kind.as_str()).is_some() || !update.or(rewind).is_null())
    }

    fn end(&mut self, _of: Boundary, out: &mut Output<'_>) {
        self.add_latest();
        self.run.take().into_iter().for_each(|run| out.finish(run));
    }
}

fn parse(recorded: Node<'_>) -> Message<'_> {
    let [kind, content, calls, tokens] = recorded.pick(["type", "content", "toolCalls", "tokens"]);
    let mut message = Message::of(FORMAT.name, Vec::new()).with_details(recorded);
    // The results are with their calls, and may be repeated as the user's.
    let repeats_results = content.items().any(|part| part.get("functionResponse").is_object());
    if kind.str() == "user" && !repeats_results {
        message.items.push(Item::Prompt(Content::result(content)));
    } else if kind.str() == "gemini" {
        message.items.extend([Item::Reply, Item::Text(message_text(content).into())]);
        for call in calls.items() {
            message.items.push(Item::call(
                call.get("id").plain_text(),
                call.get("name").str(),
                call.get("args"),
            ));
        }
        for call in calls.items() {
            let [id, result, status, time] = call.pick(["id", "result", "status", "timestamp"]);
            let result = gemini::result_in(result, id.plain_text(), status.str() == "error");
            message.items.extend([Item::Time(timestamp(time)), result]);
        }
        let [input, tool, cache_read, output, reasoning] =
            tokens.pick(["input", "tool", "cached", "output", "thoughts"]).map(count);
        let (input, output) = (input.saturating_add(tool), output.saturating_add(reasoning));
        message.tokens = Totals { input, cache_read, output, reasoning, ..Totals::default() };
    }
    message
}
