//! OpenHands: the output of its evaluations, saved lists of events, and folders with an event in each file.

mod actions;
mod conversation;
mod sdk;

use std::path::PathBuf;

use super::{files, harbor};
use crate::collections::sort;
use crate::json::{Node, Outline};
use crate::recordings::formats::{Boundary, Format, Reader};
use crate::recordings::{Outcome, Output};
use conversation::{Conversation, Metrics};

pub const FORMAT: Format = Format { name: "openhands", recognises, reader: || Box::<Events>::default() };

const LISTS: [&str; 4] = ["history", "events", "trajectory", "items"];

fn recognises(value: Node<'_>) -> bool {
    is_event(value) || is_run(value) || is_state(value)
}

fn is_event(value: Node<'_>) -> bool {
    actions::recognises(value) || sdk::recognises(value)
}

/// Old versions pair each action with its observation.
fn events(run: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    run.any(LISTS).items().flat_map(Node::one_or_many)
}

/// An instance that could not be started has no events.
fn is_run(value: Node<'_>) -> bool {
    let is_instance =
        || value.pick(["instance_id", "test_result", "history"]).iter().all(|key| !key.is_absent());
    events(value).next().map_or_else(is_instance, |_| events(value).take(4).any(is_event))
}

/// The SDK's `base_state.json`, which is read with the events beside it.
fn is_state(value: Node<'_>) -> bool {
    let [agent, status, old_status] = value.pick(["agent", "execution_status", "agent_status"]);
    !status.or(old_status).is_null() && agent.get("llm").is_object()
}

#[derive(Default)]
struct Events {
    /// The events that stand by themselves in the current list or file.
    loose: Option<Conversation>,
    folder: Option<Folder>,
}

/// A folder lists `10.json` before `2.json`, so its events are held until it ends.
struct Folder {
    path: PathBuf,
    conversation: Conversation,
    events: Vec<(u64, String)>,
}

impl Reader for Events {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        if self.loose.is_none() && is_event(value) {
            if let Some((path, number)) = place_in_folder(out.file()) {
                return self.hold(value, path, number, out);
            } else if is_cached_copy(out.file()) {
                return;
            }
        }
        if is_event(value) || (self.loose.is_some() && !is_run(value)) {
            let conversation = self.loose.get_or_insert_with(|| Conversation::new(out.begin(value)));
            conversation.add(value, &Metrics::default(), out);
            if conversation.run.is_too_long_to_hold() {
                out.flush(&mut conversation.run);
            }
        } else if is_run(value) {
            read_run(value, out);
        }
    }

    fn takes_unknown(&self, value: Node<'_>) -> bool {
        self.loose.is_some() && !value.get("source").is_null()
    }

    fn end(&mut self, of: Boundary, out: &mut Output<'_>) {
        if let Some(mut conversation) = self.loose.take() {
            harbor::label_log(&mut conversation.run);
            conversation.finish(&Metrics::default(), out);
        }
        if of == Boundary::Input {
            self.end_folder(out);
        }
    }
}

impl Events {
    fn hold(&mut self, event: Node<'_>, path: PathBuf, number: u64, out: &mut Output<'_>) {
        if self.folder.as_ref().is_some_and(|folder| folder.path != path) {
            self.end_folder(out);
        }
        let folder = self.folder.get_or_insert_with(|| {
            let mut run = out.begin(event);
            run.set_id(path.parent().map_or("", files::name));
            Folder { path, conversation: Conversation::new(run), events: Vec::new() }
        });
        folder.events.push((number, event.text().into()));
    }

    fn end_folder(&mut self, out: &mut Output<'_>) {
        let Some(Folder { path, mut conversation, mut events }) = self.folder.take() else { return };
        let state = path.parent().and_then(|parent| files::text(&files::find(parent, "base_state.json")?));
        let state = state.as_deref().and_then(Outline::parse);
        let metrics = Metrics::of_stats(state.as_ref().map_or(Node::NULL, |state| state.root().get("stats")));
        sort::by_key(&mut events, |(number, _)| *number);
        for event in events.iter().filter_map(|(_, text)| Outline::parse(text)) {
            conversation.add(event.root(), &metrics, out);
        }
        conversation.finish(&metrics, out);
    }
}

/// The folder and the number of `events/7.json` or `events/event-00007-ID.json`.
fn place_in_folder(file: &str) -> Option<(PathBuf, u64)> {
    let name = files::name(file).strip_suffix(".json")?;
    let number = name.strip_prefix("event-").and_then(|rest| rest.split('-').next()).unwrap_or(name);
    let number = number.parse().ok()?;
    let folder = files::folder(file)?;
    (name.starts_with("event-") || files::name(&folder) == "events").then_some((folder, number))
}

/// A session keeps its events a second time, in pages.
fn is_cached_copy(file: &str) -> bool {
    files::folder(file).is_some_and(|folder| {
        files::name(&folder) == "event_cache" && folder.with_file_name("events").is_dir()
    })
}

fn read_run(value: Node<'_>, out: &mut Output<'_>) {
    let [instance, metadata, metrics, error, report, tests] =
        value.pick(["instance_id", "metadata", "metrics", "error", "report", "test_result"]);
    let mut conversation = Conversation::new(out.begin(value));
    conversation.run.set_task(instance.plain_text());
    conversation.run.set_model(metadata.any(["llm_config", "llm"]).get("model").str());
    let metrics = Metrics::of([metrics]);
    events(value).for_each(|event| conversation.add(event, &metrics, out));
    conversation.note_error(error.str());
    let verdicts = [report, tests.get("report"), tests, value].map(|holder| holder.get("resolved").text());
    let is_solved = verdicts.into_iter().find_map(|verdict| verdict.parse::<bool>().ok());
    let run = &mut conversation.run;
    run.set_outcome(is_solved.map(|is_solved| Outcome::of(is_solved, run.label.reached_limit)));
    conversation.finish(&metrics, out);
}
