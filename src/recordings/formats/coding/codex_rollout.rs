//! Codex's saved sessions. They hold items of the Responses API: each under a `payload`, bare in older
//! versions, and as a list in the oldest.

use super::codex_output;
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::content::message_text;
use crate::recordings::formats::{Boundary, Format, Reader, count};
use crate::recordings::time::timestamp;
use crate::recordings::{Output, Transcript, dialects};

pub const FORMAT: Format = Format { name: "codex", recognises, reader: || Box::<Rollouts>::default() };

const LINES: [&str; 5] = ["session_meta", "response_item", "event_msg", "turn_context", "compacted"];
const HEADER_KEYS: [&str; 7] = ["id", "timestamp", "instructions", "git", "cwd", "originator", "cli_version"];
const UUID_LENGTH: usize = 36;
/// How the messages begin that Codex sends in the user's name.
const CONTEXT: [&str; 3] = ["<environment_context>", "<user_instructions>", "# AGENTS.md instructions"];

fn recognises(line: Node<'_>) -> bool {
    let [kind, payload, record, session, items] =
        line.pick(["type", "payload", "record_type", "session", "items"]);
    (payload.is_object() && LINES.contains(&kind.str()))
        || record.str() == "state"
        || (items.is_array() && !session.get("instructions").is_absent())
        || is_header(line)
}

fn is_header(line: Node<'_>) -> bool {
    line.members().all(|(key, _)| HEADER_KEYS.contains(&key))
        && line.get("timestamp").as_str().is_some()
        && (line.get("id").str().len() == UUID_LENGTH || !line.get("instructions").is_absent())
}

/// Codex's count of tokens, whose input includes what was cached.
pub(super) fn tokens(usage: Node<'_>) -> Totals {
    let keys = ["input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens"];
    let [input, cache_read, output, reasoning] = usage.pick(keys).map(count);
    Totals { input, cache_read, output, reasoning, ..Totals::default() }
}

fn combine(left: Totals, right: Totals, by: fn(u64, u64) -> u64) -> Totals {
    Totals {
        input: by(left.input, right.input),
        cache_read: by(left.cache_read, right.cache_read),
        output: by(left.output, right.output),
        reasoning: by(left.reasoning, right.reasoning),
        ..Totals::default()
    }
}

#[derive(Default)]
struct Rollouts {
    open: Option<Rollout>,
}

struct Rollout {
    run: Transcript,
    id: String,
    has_items: bool,
    /// Its items have no `payload` around them.
    is_bare: bool,
    /// The latest running total.
    total: Totals,
    /// Tokens that were counted before their reply was written, as some versions do.
    early: Option<Totals>,
}

impl Reader for Rollouts {
    fn read(&mut self, line: Node<'_>, out: &mut Output<'_>) {
        if self.open.is_none() && !recognises(line) {
            return;
        }
        let [kind, payload, time, session, items] =
            line.pick(["type", "payload", "timestamp", "session", "items"]);
        let header = match kind.str() {
            "session_meta" => payload,
            "" if is_header(line) => line,
            _ => session,
        };
        let id = header.get("id").str();
        // A fork begins with its own header, and then its parent's.
        if !header.is_null() && self.open.as_ref().is_some_and(|open| open.has_items && open.id != id) {
            self.end(Boundary::List, out);
        }
        let rollout = self.open.get_or_insert_with(|| {
            let (mut run, total) = (out.begin(line), Totals::default());
            run.set_id(id);
            Rollout { run, id: id.into(), has_items: false, is_bare: false, total, early: None }
        });
        rollout.is_bare = payload.is_null();
        match kind.str() {
            "response_item" => rollout.add_item(payload, timestamp(time), out),
            "turn_context" => rollout.run.set_model(payload.get("model").str()),
            "event_msg" => rollout.add_event(payload),
            "" => items.items().for_each(|item| rollout.add_item(item, None, out)),
            _ if rollout.is_bare => rollout.add_item(line, timestamp(time), out),
            _ => {}
        }
        out.flush(&mut rollout.run);
    }

    fn claims(&self, line: Node<'_>) -> bool {
        self.open.as_ref().is_some_and(|open| match open.is_bare {
            true => line.get("type").as_str().is_some(),
            false => line.pick(["type", "payload"]).iter().all(|member| !member.is_null()),
        })
    }

    fn takes_unknown(&self, line: Node<'_>) -> bool {
        line.get("type").as_str().is_some() && !line.get("payload").is_null()
    }

    fn end(&mut self, _of: Boundary, out: &mut Output<'_>) {
        let Some(Rollout { mut run, early, .. }) = self.open.take() else { return };
        if let Some(early) = early {
            let own = run.latest_reply().and_then(|reply| reply.usage.as_ref().map(|usage| usage.totals()));
            run.set_tokens(combine(own.unwrap_or_default(), early, u64::saturating_add));
        }
        out.finish(run);
    }
}

impl Rollout {
    fn add_item(&mut self, item: Node<'_>, time: Option<f64>, out: &mut Output<'_>) {
        let [kind, role, content, id, output, tools] =
            item.pick(["type", "role", "content", "call_id", "output", "tools"]);
        self.has_items = true;
        self.run.set_time(time);
        let is_context = |text: &str| CONTEXT.iter().any(|start| text.trim_start().starts_with(start));
        if kind.str().ends_with("_output") {
            let (result, failed) = codex_output::read(output.or(tools));
            self.run.result(id.str(), "", result, failed);
        } else if let Some(text) =
            (role.str() == "user").then(|| message_text(content)).filter(|text| is_context(text))
        {
            self.run.add_instruction(&text);
        } else if !role.is_null() || kind.str() == "reasoning" || kind.str().ends_with("_call") {
            if let Err(problem) = dialects::read(item, &mut self.run) {
                self.run.reject();
                out.damage(item, problem.reason);
            }
            self.give_tokens();
        }
    }

    /// Other events echo the items.
    fn add_event(&mut self, event: Node<'_>) {
        let [kind, info, error] = event.pick(["type", "info", "codex_error_info"]);
        match kind.str() {
            "token_count" => {
                let [total, last] = info.pick(["total_token_usage", "last_token_usage"]);
                let is_repeat = !total.is_null() && tokens(total) == self.total;
                let spent = match (last.is_null(), total.is_null()) {
                    (false, _) => tokens(last),
                    (true, false) => combine(tokens(total), self.total, u64::saturating_sub),
                    (true, true) => tokens(event),
                };
                if !total.is_null() {
                    self.total = tokens(total);
                }
                if !is_repeat && spent != Totals::default() {
                    self.early = Some(combine(self.early.unwrap_or_default(), spent, u64::saturating_add));
                    self.give_tokens();
                }
            }
            "error" => self.run.label.reached_limit = error.str() == "context_window_exceeded",
            "user_message" => self.run.label.reached_limit = false,
            _ => {}
        }
    }

    fn give_tokens(&mut self) {
        if self.run.latest_reply().is_some_and(|reply| reply.usage.is_none())
            && let Some(tokens) = self.early.take()
        {
            self.run.set_tokens(tokens);
        }
    }
}
