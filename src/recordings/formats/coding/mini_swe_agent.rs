//! mini-swe-agent's trajectories. They look like a plain chat: a command is the one fenced block of a reply,
//! and the next message is its result. Newer versions may call a tool instead.

use super::{files, harbor, is_failure, refuse_reply};
use crate::guards::step::RESPOND;
use crate::json::Node;
use crate::recordings::content::message_text;
use crate::recordings::formats::steps::read_labels;
use crate::recordings::formats::{Boundary, Format, Reader};
use crate::recordings::time::timestamp;
use crate::recordings::{Content, Output, Transcript};
use crate::wire::{Part, read_recorded};

pub const FORMAT: Format =
    Format { name: "mini-swe-agent", recognises, reader: || Box::<Trajectories>::default() };

const TOOL: &str = "bash";
/// The oldest files are bare lists of messages, which only this phrase of the system prompt tells apart.
const RULE: &str = "exactly ONE bash code block";
/// How a command opens and closes. The last is the oldest, and counts only where no other is in use.
const FENCES: [(&str, &str); 3] = [
    ("```mswea_bash_command", "\n```"),
    ("<mswea_bash_command>", "</mswea_bash_command>"),
    ("```bash", "\n```"),
];
/// How the result of a command that timed out begins.
const TIMED_OUT: &str = "The last command <command>";
const LIMITS: [&str; 3] = ["LimitsExceeded", "TimeExceeded", "ContextWindowExceededError"];
const NOT_FOUND: &str = "mini-swe-agent ran commands that are in no known fence (bash or mswea_bash_command); \
                         convert the run to `steps`";

fn recognises(value: Node<'_>) -> bool {
    let [format, messages, info] = value.pick(["trajectory_format", "messages", "info"]);
    let Some(first) = messages.items().next() else {
        return format.str().starts_with(FORMAT.name) || is_system_prompt(value);
    };
    format.str().starts_with(FORMAT.name) || !info.get("mini_version").is_null() || is_system_prompt(first)
}

fn is_system_prompt(message: Node<'_>) -> bool {
    let [role, content] = message.pick(["role", "content"]);
    role.str() == "system" && content.one_or_many().any(|text| text.get("text").or(text).str().contains(RULE))
}

#[derive(Default)]
struct Trajectories {
    /// The messages that stand by themselves in the current list or file.
    loose: Option<Chat>,
}

impl Reader for Trajectories {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        let [role, messages, info, instance] = value.pick(["role", "messages", "info", "instance_id"]);
        if role.is_null() || role.str() == "system" {
            self.end(Boundary::List, out);
        }
        if !role.is_null() {
            let chat = self.loose.get_or_insert_with(|| Chat::new(value, out));
            chat.add(value, out);
            return out.flush(&mut chat.run);
        }
        let [status, stats, config] = info.pick(["exit_status", "model_stats", "config"]);
        let mut chat = Chat::new(value, out);
        read_labels(value, &mut chat.run, out);
        chat.run.set_task(instance.or(info.get("instance_id")).str());
        chat.run.set_model(config.get("model").get("model_name").str());
        messages.items().for_each(|message| chat.add(message, out));
        chat.run.share_cost(stats.get("instance_cost").as_f64());
        chat.run.label.reached_limit = LIMITS.contains(&status.str());
        chat.finish(out);
    }

    fn claims(&self, value: Node<'_>) -> bool {
        self.loose.is_some() && !matches!(value.get("role").str(), "" | "system")
    }

    fn end(&mut self, _of: Boundary, out: &mut Output<'_>) {
        self.loose.take().into_iter().for_each(|chat| chat.finish(out));
    }
}

struct Chat {
    run: Transcript,
    /// The fence that the prompts ask for, if it is not the oldest.
    fence: Option<(&'static str, &'static str)>,
    has_replied: bool,
    has_called: bool,
    /// The latest message is a reply.
    is_after_reply: bool,
    /// How many calls of the latest reply have no result.
    waiting: usize,
    is_rejected: bool,
}

impl Chat {
    fn new(at: Node<'_>, out: &mut Output<'_>) -> Self {
        let mut run = out.begin(at);
        run.set_task(files::instance(out.file()));
        let (has_replied, has_called, is_after_reply, is_rejected) = (false, false, false, false);
        Self { run, fence: None, has_replied, has_called, is_after_reply, waiting: 0, is_rejected }
    }

    fn finish(mut self, out: &mut Output<'_>) {
        harbor::label_log(&mut self.run);
        out.finish(self.run);
    }

    fn add(&mut self, message: Node<'_>, out: &mut Output<'_>) {
        let [role, content, output, extra, time, id, call_id] =
            message.pick(["role", "content", "output", "extra", "timestamp", "tool_call_id", "call_id"]);
        let [own_time, response, code, interrupt, refused] =
            extra.pick(["timestamp", "response", "returncode", "interrupt_type", "model_response"]);
        self.run.set_time(timestamp(own_time.or(time).or(response.get("created"))));
        let id = id.or(call_id);
        // A reply of the Responses API is stored whole.
        let is_reply = role.str() == "assistant" || (id.is_null() && output.is_array());
        let follows_reply = std::mem::replace(&mut self.is_after_reply, is_reply);
        if is_reply {
            return self.add_reply(message, extra);
        }
        let result = Content::result(content.or(output));
        let text = result.as_ref().map_or("", Content::as_str);
        if !self.has_replied {
            self.fence = self.fence.or_else(|| newer_fence(text));
        }
        let shown_code = text.strip_prefix("<returncode>");
        let failed = is_failure(code)
            || shown_code.is_some_and(|code| !code.starts_with("0<"))
            || text.starts_with(TIMED_OUT);
        match role.str() {
            "system" => self.run.add_instruction(text),
            "exit" => {}
            _ if self.waiting > 0 => {
                self.waiting -= 1;
                self.run.result(id.str(), "", result, failed);
            }
            // Newer versions keep only their complaint about a reply that they could not run.
            _ if interrupt.str() == "FormatError" && !follows_reply => {
                self.begin_reply(response, extra);
                let said = response.get("choices").items().next().unwrap_or(Node::NULL).get("message");
                refuse_reply(&mut self.run, refused.or(said.get("content")).str(), result);
            }
            _ if follows_reply && !self.has_called && (shown_code.is_some() || !code.is_null()) => {
                self.run.reject();
                if !std::mem::replace(&mut self.is_rejected, true) {
                    out.damage(message, NOT_FOUND);
                }
            }
            _ if follows_reply => _ = self.run.result("", RESPOND, result, true),
            _ => self.run.user(result),
        }
    }

    fn begin_reply(&mut self, response: Node<'_>, extra: Node<'_>) {
        let [model, usage] = response.pick(["model", "usage"]);
        (self.has_replied, self.waiting) = (true, 0);
        self.run.set_model(model.str());
        self.run.begin_reply();
        self.run.set_usage(usage);
        self.run.set_cost(extra.get("cost").or(usage.get("cost")).as_f64());
    }

    fn add_reply(&mut self, message: Node<'_>, extra: Node<'_>) {
        let [response, actions] = extra.pick(["response", "actions"]);
        let [content, output] = message.pick(["content", "output"]);
        self.begin_reply(response.or(message), extra);
        let (Self { run, waiting, .. }, text) = (&mut *self, message_text(content));
        run.add_text(&text);
        for item in std::iter::once(message).chain(output.items()) {
            read_recorded(item, &mut |part| {
                if let Part::Call { id, tool, arguments, .. } = part {
                    run.call(id, tool, Content::arguments(arguments));
                    *waiting += 1;
                }
            });
        }
        if self.waiting == 0 {
            let fence = self.fence.or_else(|| newer_fence(&text)).unwrap_or(FENCES[2]);
            let commands: Vec<_> = match actions.is_array() {
                true => actions.items().map(|action| action.get("command").or(action).plain_text()).collect(),
                false => only_command(&text, fence).into_iter().collect(),
            };
            self.waiting = commands.len();
            commands.into_iter().for_each(|command| self.run.call("", TOOL, Content::text(command)));
        }
        match self.waiting {
            0 => self.run.call("", RESPOND, Content::Text(text)),
            _ => self.has_called = true,
        }
    }
}

fn newer_fence(text: &str) -> Option<(&'static str, &'static str)> {
    FENCES[..2].iter().copied().find(|(opening, _)| text.contains(opening))
}

/// A reply with no command, or with several, is not run.
fn only_command<'t>(mut text: &'t str, (opening, closing): (&str, &str)) -> Option<&'t str> {
    let mut commands = std::iter::from_fn(|| {
        loop {
            text = text.split_once(opening)?.1;
            if opening.ends_with('>') || text.trim_start_matches([' ', '\t', '\r']).starts_with('\n') {
                let (command, rest) = text.split_once(closing)?;
                text = rest;
                return Some(command.trim());
            }
        }
    });
    commands.next().filter(|_| commands.next().is_none())
}
