//! Inspect's logs: one document, or the header and the samples of an archive. Each epoch of a sample is a run.

mod attachments;
mod events;

use self::attachments::Attachments;
use self::events::Events;
use super::{Format, Reader};
use crate::base::hash;
use crate::json::Node;
use crate::recordings::dialects::{Dialogue, inspect};
use crate::recordings::time::timestamp;
use crate::recordings::{Outcome, Output};

pub const FORMAT: Format = Format {
    name: "inspect",
    recognises: |value| is_header(value) || is_sample(value),
    reader: || Box::<Log>::default(),
};

fn is_header(value: Node<'_>) -> bool {
    value.get("eval").pick(["task", "model", "created"]).iter().all(|field| field.as_str().is_some())
}

fn is_sample(value: Node<'_>) -> bool {
    let [id, epoch, target, messages] = value.pick(["id", "epoch", "target", "messages"]);
    !id.is_null() && epoch.as_f64().is_some() && !target.is_absent() && messages.is_array()
}

/// What the latest header says.
#[derive(Default)]
struct Log {
    /// How the paths of its samples begin.
    home: String,
    task: String,
    model: String,
}

impl Reader for Log {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        if is_header(value) {
            let [task, model] = value.get("eval").pick(["task", "model"]).map(|field| field.str().to_owned());
            let home = out.file().trim_end_matches("header.json").trim_end_matches("_journal/start.json");
            *self = Self { home: home.into(), task, model };
            value.get("samples").items().for_each(|sample| self.read_sample(sample, out));
        } else if out.file().starts_with(&self.home) {
            self.read_sample(value, out);
        } else {
            Self::default().read_sample(value, out);
        }
    }
}

impl Log {
    fn read_sample(&self, sample: Node<'_>, out: &mut Output<'_>) {
        let [id, epoch, messages, started, usage, output] =
            sample.pick(["id", "epoch", "messages", "started_at", "model_usage", "output"]);
        if !messages.is_array() {
            return out.damage(sample, "this sample has no list of `messages`");
        }
        let (events, mut attachments) = (Events::of(sample), Attachments::of(sample));
        let mut dialogue = Dialogue::new(out.begin(sample));
        let run = &mut dialogue.run;
        run.set_id(&format!("{}_epoch_{}", id.plain_text(), epoch.plain_text()));
        run.set_task(id.plain_text());
        // The samples of most tasks are numbered from one.
        run.label.task = hash::pair(run.label.task, hash::bytes(self.task.as_bytes()));
        run.set_model(if self.model.is_empty() { output.get("model").str() } else { &self.model });
        run.set_outcome(outcome(sample));
        run.set_time(timestamp(started).or(events.began));
        if events.has_tools() {
            dialogue.suspect();
        }
        for recorded in messages.items() {
            let mut began = None;
            let parsed = inspect::parse(recorded).map(|mut message| {
                attachments.resolve(&mut message);
                began = events.describe(recorded, &mut message);
                message
            });
            dialogue.add(parsed, recorded, out);
            if let Some(reply) = dialogue.run.latest_reply().filter(|_| began.is_some()) {
                reply.started = began;
            }
        }
        // Any other model is a grader's or a helper's.
        let only = usage.members().next().filter(|_| usage.members().count() == 1).map(|(_, usage)| usage);
        let own = usage.get(&self.model).or(only.unwrap_or(Node::NULL));
        let totals = events::tokens(own);
        dialogue.run.share_tokens(totals.input, totals.output);
        dialogue.run.share_cost(own.get("total_cost").as_f64());
        dialogue.finish(out);
    }
}

/// By the first scorer, whose result Inspect shows as the task's.
fn outcome(sample: Node<'_>) -> Option<Outcome> {
    let [scores, only, limit] = sample.pick(["scores", "score", "limit"]);
    let value = scores.members().next().map_or(only, |(_, score)| score).get("value");
    let is_solved = match value.plain_text().to_ascii_lowercase().as_str() {
        "c" | "true" | "yes" => true,
        "i" | "p" | "n" | "false" | "no" => false,
        // A number on another scale has no known pass mark.
        number => number.parse::<f64>().ok().filter(|score| (0.0..=1.0).contains(score))? == 1.0,
    };
    Some(Outcome::of(is_solved, limit.is_object() && limit.get("type").str() != "operator"))
}
