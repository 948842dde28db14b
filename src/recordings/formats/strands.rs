//! The sessions of Strands Agents: Bedrock's messages, numbered, and often in a file each.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Boundary, Format, Reader, count};
use crate::json::{Node, Outline};
use crate::recordings::Output;
use crate::recordings::dialects::{self, Dialogue};

pub const FORMAT: Format = Format {
    name: "strands",
    recognises: |value| {
        let [session, kind, agent, state] =
            value.pick(["session_id", "session_type", "agent_id", "conversation_manager_state"]);
        is_message(value)
            || (!session.is_null() && kind.str() == "AGENT")
            || (!agent.is_null() && state.is_object())
    },
    reader: || Box::<Sessions>::default(),
};

/// Past this many messages that wait for an earlier one, that one is missing.
const MOST_WAITING: usize = 10_000;

fn is_message(value: Node<'_>) -> bool {
    let [message, number] = value.pick(["message", "message_id"]);
    number.as_f64().is_some() && message.get("role").as_str().is_some() && message.get("content").is_array()
}

#[derive(Default)]
struct Sessions(Option<Session>);

struct Session {
    dialogue: Dialogue,
    /// The folder of its files, or its one file.
    home: String,
    next: u64,
    /// By name, `message_10.json` comes before `message_2.json`.
    waiting: BTreeMap<u64, String>,
}

impl Session {
    fn read_waiting(&mut self, is_over: bool, out: &mut Output<'_>) {
        while let Some((&number, _)) = self.waiting.first_key_value()
            && (is_over || number == self.next || self.waiting.len() > MOST_WAITING)
        {
            self.next = number.saturating_add(1);
            let text = self.waiting.remove(&number).unwrap_or_default();
            if let Some(outline) = Outline::parse(&text) {
                let message = outline.root();
                let parsed = dialects::parse(message).or_else(|_| dialects::parse(message.get("message")));
                self.dialogue.add(parsed, message, out);
            }
        }
    }
}

impl Reader for Sessions {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        if !is_message(value) {
            return;
        }
        let (file, number) = (Path::new(out.file()), count(value.get("message_id")));
        let is_one_of_many =
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"message_"));
        let home = file.parent().filter(|_| is_one_of_many).unwrap_or(file).to_string_lossy().into_owned();
        let is_another =
            |open: &Session| open.home != home || number < open.next || open.waiting.contains_key(&number);
        if self.0.as_ref().is_some_and(is_another) {
            self.end(Boundary::Input, out);
        }
        let session = self.0.get_or_insert_with(|| Session {
            dialogue: Dialogue::new(out.begin(value)),
            home,
            next: 0,
            waiting: BTreeMap::new(),
        });
        session.waiting.insert(number, value.text().into());
        session.read_waiting(false, out);
        session.dialogue.flush(out);
    }

    fn end(&mut self, of: Boundary, out: &mut Output<'_>) {
        if let Some(mut session) = self.0.take_if(|_| of == Boundary::Input) {
            session.read_waiting(true, out);
            session.dialogue.finish(out);
        }
    }
}
