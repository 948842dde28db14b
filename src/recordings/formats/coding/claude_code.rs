//! Claude Code's transcripts, and what it prints with `--output-format stream-json`. A reply is split over
//! lines that share its id, and each sub-agent is a run of its own.

use super::harbor;
use crate::base::hash;
use crate::collections::{RecentMap, sort};
use crate::json::Node;
use crate::recordings::content::message_text;
use crate::recordings::formats::{Boundary, Format, Reader};
use crate::recordings::time::timestamp;
use crate::recordings::{Content, Output, Transcript};
use crate::wire::{Part, read_recorded};

pub const FORMAT: Format = Format { name: "claude-code", recognises, reader: || Box::<Session>::default() };

/// Lines that may come before the first message.
const NOTES: [&str; 14] = [
    "system",
    "progress",
    "result",
    "attachment",
    "queue-operation",
    "permission-mode",
    "mode",
    "custom-title",
    "ai-title",
    "agent-name",
    "agent-setting",
    "last-prompt",
    "stream_event",
    "rate_limit_event",
];
/// How the user's commands to Claude Code itself, and their output, begin.
const LOCAL_COMMANDS: [&str; 2] = ["<command-name>", "<local-command-"];
const MOST_OPEN_AGENTS: usize = 64;
const MOST_REMEMBERED: usize = 16_384;
const OTHER_STYLE: &str = "this line resembles Claude Code's, but its message or call is not in Anthropic's \
                           style; convert the run to messages";
const ONLY_RESULT: &str =
    "this is only Claude Code's result, without its calls; record `--output-format stream-json --verbose`";

fn recognises(line: Node<'_>) -> bool {
    let [kind, message, session, stream, leaf, snapshot] =
        line.pick(["type", "message", "sessionId", "session_id", "leafUuid", "snapshot"]);
    match kind.str() {
        "" => false,
        kind @ ("user" | "assistant") => {
            let [role, content] = message.pick(["role", "content"]);
            !content.is_null() && (role.str() == kind || !session.or(stream).is_null())
        }
        "summary" => !leaf.is_null(),
        "file-history-snapshot" => !snapshot.is_null(),
        kind => !session.or(stream).is_null() && NOTES.contains(&kind),
    }
}

type Seen = RecentMap<(), MOST_REMEMBERED>;

/// False if the id has been seen before.
fn note_seen(seen: &mut Seen, id: u64) -> bool {
    let is_new = !seen.contains(id);
    if is_new {
        seen.insert(id, ());
    }
    is_new
}

fn key(id: &str) -> u64 {
    hash::bytes(id.as_bytes())
}

struct Agent {
    /// Empty for the main agent.
    name: String,
    run: Transcript,
    /// Its lines and calls, which a transcript may repeat.
    seen: Seen,
}

#[derive(Default)]
struct Session {
    id: String,
    /// The one that spoke last comes last.
    agents: Vec<Agent>,
    /// What a stream says that all of its agents have cost.
    cost_usd: Option<f64>,
    has_closed_an_agent: bool,
}

impl Reader for Session {
    fn read(&mut self, line: Node<'_>, out: &mut Output<'_>) {
        let [kind, subtype, message, session, stream, uuid, parent, compacted] = line.pick([
            "type",
            "subtype",
            "message",
            "sessionId",
            "session_id",
            "uuid",
            "parentUuid",
            "logicalParentUuid",
        ]);
        let (kind, id) = (kind.str(), session.or(stream).str());
        let is_message = matches!(kind, "user" | "assistant");
        if !id.is_empty() && id != self.id && (is_message || !parent.is_absent() || subtype.str() == "init") {
            // A session that is resumed takes a new id, and goes on from the old one's last line.
            if parent.or(compacted).is_null() {
                self.end(Boundary::List, out);
            }
            self.id = id.into();
        }
        match kind {
            "result" => self.add_result(line, out),
            "user" | "assistant" | "tool_call" | "tool_use" => {
                let agent = self.agent(line, parent.str(), out);
                if message.get("content").is_null() {
                    agent.run.reject();
                    out.damage(line, OTHER_STYLE);
                } else if uuid.is_null() || note_seen(&mut agent.seen, key(uuid.str())) {
                    agent.add(line, message, kind == "assistant");
                }
                // Only a stream has a cost at its end.
                if !session.is_null() || agent.run.is_too_long_to_hold() {
                    out.flush(&mut agent.run);
                }
            }
            _ => {}
        }
    }

    fn claims(&self, line: Node<'_>) -> bool {
        let [kind, session, stream] = line.pick(["type", "sessionId", "session_id"]);
        !kind.is_null() && session.or(stream).as_str() == Some(&self.id)
    }

    fn takes_unknown(&self, line: Node<'_>) -> bool {
        line.get("type").as_str().is_some()
    }

    fn end(&mut self, _of: Boundary, out: &mut Output<'_>) {
        let Self { mut agents, cost_usd, has_closed_an_agent, .. } = std::mem::take(self);
        let can_share = !has_closed_an_agent && agents.iter().all(|agent| agent.run.is_whole());
        let all: f64 = agents.iter_mut().map(|agent| agent.run.size()).sum();
        sort::by_key(&mut agents, |agent| agent.run.label.line);
        for Agent { name, mut run, .. } in agents {
            let part = run.size() / all;
            run.share_cost(cost_usd.filter(|_| can_share).map(|usd| usd * part));
            if name.is_empty() {
                harbor::label_log(&mut run);
            }
            out.finish(run);
        }
    }
}

impl Session {
    /// Whose line this is.
    fn agent(&mut self, line: Node<'_>, parent: &str, out: &mut Output<'_>) -> &mut Agent {
        let [is_side, named, call, uuid] =
            line.pick(["isSidechain", "agentId", "parent_tool_use_id", "uuid"]);
        let named = if is_side.is_true() { named } else { call }.str();
        let agents = &self.agents;
        let (name, place) = if is_side.is_true() && named.is_empty() {
            // Old versions name no agent, so only the chain of parents tells sidechains apart.
            let is_known = |agent: &Agent| [parent, uuid.str()].iter().any(|id| agent.seen.contains(key(id)));
            let is_side = |agent: &Agent| !agent.name.is_empty();
            let latest = || agents.iter().rposition(is_side).filter(|_| !parent.is_empty() || uuid.is_null());
            let known = agents.iter().rposition(|agent| is_side(agent) && is_known(agent));
            (uuid.as_str().filter(|id| !id.is_empty()).unwrap_or("sidechain"), known.or_else(latest))
        } else {
            (named, agents.iter().rposition(|agent| agent.name == named))
        };
        if let Some(place) = place {
            self.agents[place..].rotate_left(1);
        } else {
            let idle = self.agents.iter().position(|agent| !agent.name.is_empty());
            if let Some(idle) = idle.filter(|_| self.agents.len() >= MOST_OPEN_AGENTS) {
                out.finish(self.agents.remove(idle).run);
                self.has_closed_an_agent = true;
            }
            let mut run = out.begin(line);
            run.label.is_sub_agent = !name.is_empty();
            if !self.id.is_empty() {
                run.set_id(&if name.is_empty() { self.id.clone() } else { format!("{}/{name}", self.id) });
            }
            self.agents.push(Agent { name: name.into(), run, seen: Seen::default() });
        }
        let last = self.agents.len() - 1;
        &mut self.agents[last]
    }

    fn add_result(&mut self, line: Node<'_>, out: &mut Output<'_>) {
        let [subtype, total, old_total] = line.pick(["subtype", "total_cost_usd", "total_cost"]);
        let Some(main) = self.agents.iter_mut().find(|agent| agent.name.is_empty()) else {
            return out.damage(line, ONLY_RESULT);
        };
        main.run.label.reached_limit = matches!(subtype.str(), "error_max_turns" | "error_max_budget_usd");
        self.cost_usd = total.or(old_total).as_f64().or(self.cost_usd);
    }
}

impl Agent {
    fn add(&mut self, line: Node<'_>, message: Node<'_>, is_reply: bool) {
        let [time, cost, is_meta, is_summary] =
            line.pick(["timestamp", "costUSD", "isMeta", "isCompactSummary"]);
        let [id, model, content, usage] = message.pick(["id", "model", "content", "usage"]);
        let (Self { run, seen, .. }, time) = (self, timestamp(time));
        // Claude Code writes its own errors as replies of this model.
        if model.str() == "<synthetic>" {
            return;
        }
        run.set_time(time);
        if is_reply {
            run.continue_reply_with_id(id.str());
            run.set_usage(usage);
            run.set_cost(cost.as_f64());
            if let Some(reply) = run.latest_reply() {
                model.str().clone_into(&mut reply.model);
                reply.ended = time.or(reply.ended);
            }
            run.add_text(message_text(content).trim());
        }
        let (reply, mut has_results) = (id.str(), false);
        let mut is_new =
            |id: &str| id.is_empty() || reply.is_empty() || note_seen(seen, hash::pair(key(reply), key(id)));
        read_recorded(message, &mut |part| match part {
            Part::Call { id, tool, arguments, .. } if is_new(id) => {
                run.call(id, tool, Content::arguments(arguments))
            }
            Part::Result { id, tool, content, failed } => {
                has_results = true;
                run.result(id, tool, Content::result(content), failed);
            }
            _ => {}
        });
        if !is_reply && !has_results {
            let text = message_text(content);
            let is_local = LOCAL_COMMANDS.iter().any(|start| text.starts_with(start));
            match is_local || is_meta.is_true() || is_summary.is_true() {
                true => run.add_instruction(&text),
                false => run.user(Some(Content::Text(text))),
            }
        }
    }
}
