//! What `codex exec --json` prints: what Codex did, without the prompt, the model's name or any times.

use std::collections::HashSet;

use super::{codex_rollout, harbor, is_failure, without};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::formats::{Boundary, Format, Reader};
use crate::recordings::{Content, Output, Transcript};

pub const FORMAT: Format = Format { name: "codex-exec", recognises, reader: || Box::<ExecLog>::default() };

const MOST_RUNNING: usize = 4096;

fn recognises(event: Node<'_>) -> bool {
    let [kind, thread, item] = event.pick(["type", "thread_id", "item"]);
    match kind.str() {
        "thread.started" => !thread.is_null(),
        "item.started" | "item.updated" | "item.completed" => item.is_object(),
        kind => matches!(kind, "turn.started" | "turn.completed" | "turn.failed"),
    }
}

#[derive(Default)]
struct ExecLog {
    open: Option<Thread>,
}

struct Thread {
    run: Transcript,
    /// The calls that have started and not completed.
    running: HashSet<String>,
    /// Each turn ends with the thread's total so far.
    tokens: Totals,
}

impl Reader for ExecLog {
    fn read(&mut self, event: Node<'_>, out: &mut Output<'_>) {
        let [kind, id, item, usage, error] = event.pick(["type", "thread_id", "item", "usage", "error"]);
        if self.open.is_none() && !recognises(event) {
            return;
        }
        if kind.str() == "thread.started"
            && self.open.as_ref().is_some_and(|open| open.run.label.id != id.str())
        {
            self.end(Boundary::List, out);
        }
        let thread = self.open.get_or_insert_with(|| {
            let mut run = out.begin(event);
            run.set_id(id.str());
            Thread { run, running: HashSet::new(), tokens: Totals::default() }
        });
        match kind.str() {
            "turn.started" => thread.run.user(None),
            "turn.completed" => thread.tokens = codex_rollout::tokens(usage),
            "turn.failed" => {
                thread.run.label.reached_limit = error.get("message").str().contains("context window")
            }
            kind @ ("item.started" | "item.updated" | "item.completed") => {
                thread.add(item, kind == "item.completed");
            }
            _ => {}
        }
        if thread.run.is_too_long_to_hold() {
            out.flush(&mut thread.run);
        }
    }

    fn takes_unknown(&self, event: Node<'_>) -> bool {
        event.get("type").as_str().is_some()
    }

    fn end(&mut self, _of: Boundary, out: &mut Output<'_>) {
        let Some(Thread { mut run, tokens, .. }) = self.open.take() else { return };
        // With no prompt, nothing says that two threads are attempts at one task.
        run.label.task = run.label.key();
        run.share_totals(tokens);
        harbor::label_log(&mut run);
        out.finish(run);
    }
}

impl Thread {
    fn add(&mut self, item: Node<'_>, is_complete: bool) {
        let [id, kind, old_kind, text, tool, status, code, error] =
            item.pick(["id", "type", "item_type", "text", "tool", "status", "exit_code", "error"]);
        let (run, id, kind) = (&mut self.run, id.plain_text(), kind.or(old_kind).str());
        let args = match kind {
            "agent_message" | "assistant_message" | "plan" if is_complete => {
                run.continue_reply();
                return run.add_text(text.str());
            }
            "" | "agent_message" | "assistant_message" | "plan" | "reasoning" | "error" => return,
            // The list starts and changes by a call each, and completes when the turn does.
            "todo_list" if is_complete => return,
            "todo_list" => {
                run.continue_reply();
                run.call(id, kind, Content::exact(item.get("items")));
                run.result(id, kind, None, false);
                return;
            }
            "command_execution" => Content::exact(item.get("command")),
            "mcp_tool_call" => Content::arguments(item.get("arguments")),
            // Other items may start without their arguments.
            _ if !is_complete => return,
            // The patch is not shown, so only the id keeps two edits of one file from looking like a repeat.
            "file_change" => without(item, &["type", "item_type", "status"]),
            _ => without(item, &["id", "type", "item_type", "status", "agents_states"]),
        };
        if !self.running.contains(id) {
            run.continue_reply();
            run.call(id, tool.as_str().unwrap_or(kind), args);
        }
        if is_complete {
            self.running.remove(id);
            let output = item.any(["aggregated_output", "result", "agents_states"]);
            let result = Content::result(output.get("content").or(output).or(error.get("message")));
            run.result(id, "", result, is_failure(code) || matches!(status.str(), "failed" | "declined"));
        } else {
            if self.running.len() == MOST_RUNNING {
                self.running.clear();
            }
            self.running.insert(id.into());
        }
    }
}
