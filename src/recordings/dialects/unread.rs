//! Signs of tool calls that no dialect has read. Without its calls, a run would seem to be a mere chat.

use crate::json::{Node, Outline};

/// Why a message was not read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    Role,
    Nameless,
    /// A call in an unknown form, for which the whole run is left out.
    Call,
}

impl Unread {
    /// For a message whose speaker is unknown.
    pub(super) fn unknown_role(message: Node<'_>) -> Self {
        let mut blocks = message.any(["content", "parts"]).items();
        let has_call = is_call(message) || names_call(message.any(["role", "from"]).str());
        if has_call || blocks.any(is_call) { Self::Call } else { Self::Role }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Role => "a message's `role` must be system, developer, user, assistant or tool",
            Self::Nameless => "a tool call has no `name`",
            Self::Call => {
                "this message has a tool call in a form that is not read, so its run is left out; convert \
                 the call to OpenAI's `tool_calls`"
            }
        }
    }
}

/// Whether `name` is one of `words`, whatever its case and whatever joins its parts.
fn spells(name: &str, words: &[&str]) -> bool {
    let letters = name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
    words.iter().any(|word| letters.clone().eq(word.bytes()))
}

fn names_call(name: &str) -> bool {
    let words =
        ["toolcall", "tooluse", "functioncall", "toolinvocation", "toolrequest", "toolexecutionrequest"];
    name.starts_with(['t', 'T', 'f', 'F']) && spells(name.strip_suffix('s').unwrap_or(name), &words)
}

/// Whether a key such as `toolCalls` has something in it, which may be written as JSON text.
pub fn holds_calls(holder: Node<'_>) -> bool {
    holder.members().any(|(key, value)| {
        names_call(key)
            && match value.as_str() {
                Some(text) => text.contains(['{', '(']),
                None => (value.is_object() || value.is_array()) && value.is_truthy(),
            }
    })
}

/// Whether a block looks like a call.
pub fn is_call(block: Node<'_>) -> bool {
    let kind = block.any(["type", "part_kind", "kind", "block_type"]).str();
    let is_named = || {
        let kind = kind.to_ascii_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| kind.contains(word));
        has(&["call", "use"])
            && has(&["tool", "function"])
            && !has(&["result", "output", "response", "return"])
    };
    (kind != "text" && (names_call(kind) || spells(kind, &["tool", "function"]) || is_named()))
        || holds_calls(block)
}

pub(super) fn hints_at_call(holder: Node<'_>) -> bool {
    let keys = ["action", "actions", "tool", "tool_name", "toolName", "function", "command", "commands"];
    holder.pick(keys).into_iter().any(Node::is_truthy)
}

/// How much the text of a reply says that it is a call.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sign {
    #[default]
    None,
    /// Code or an action, which is a call if a program answers it.
    Runnable,
    /// JSON that names an action, which may also be the answer to one question.
    Likely,
    Sure,
}

/// How agents without native tool calls mark one.
const MARKS: &[&str] = &[
    "<tool_call>",
    "<tool_calls>",
    "<tool_use>",
    "<tool_code>",
    "<tool_name>",
    "<function=",
    "<function_call>",
    "<function_calls>",
    "<functioncall>",
    "<invoke name=",
    "<execute>",
    "<execute_bash>",
    "<execute_ipython>",
    "<execute_command>",
    "<use_mcp_tool>",
    "<read_file>",
    "<write_to_file>",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁call",
    "[TOOL_CALLS]",
];

pub fn sign_in(reply: &str) -> Sign {
    let is_marked = |prose: &str| {
        memchr::memchr2_iter(b'<', b'[', prose.as_bytes())
            .any(|at| MARKS.iter().any(|mark| prose[at..].starts_with(mark)))
    };
    let (mut is_code, mut has_code, mut has_thought, mut has_action) = (false, false, false, false);
    for line in reply.lines().map(str::trim_ascii_start) {
        if let Some(language) = line.strip_prefix("```") {
            if ["tool_code", "tool_call", "mswea_bash_command"].contains(&language.trim_ascii_end()) {
                return Sign::Sure;
            }
            (is_code, has_code) = (is_code == language.contains("```"), true);
        } else if !is_code {
            has_thought |= is_labelled(line, "Thought");
            has_action |= is_labelled(line, "Action");
            if (has_action && (has_thought || is_labelled(line, "Action Input")))
                || line.split('`').step_by(2).any(is_marked)
            {
                return Sign::Sure;
            }
        }
    }
    match sign_in_json(reply.trim_ascii()) {
        Sign::None if has_code || has_action || reply.contains("</code>") => Sign::Runnable,
        sign => sign,
    }
}

fn sign_in_json(reply: &str) -> Sign {
    let fenced = reply.strip_prefix("```json").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.unwrap_or(reply).trim_ascii_start();
    let Some(outline) = json.starts_with(['{', '[']).then(|| Outline::parse(json)).flatten() else {
        return Sign::None;
    };
    let value = outline.root().one_or_many().next().unwrap_or(Node::NULL);
    let has_name = value.any(["name", "tool", "tool_name", "function", "action"]).as_str().is_some();
    let has_arguments =
        !value.any(["arguments", "args", "parameters", "tool_input", "action_input"]).is_null();
    match (has_name && has_arguments) || holds_calls(value) {
        true if fenced.is_none() => Sign::Sure,
        true => Sign::Likely,
        false if fenced.is_none() && hints_at_call(value) => Sign::Likely,
        false => Sign::None,
    }
}

/// Whether a line begins like `Action:` or `ACTION 2:`.
fn is_labelled(line: &str, label: &str) -> bool {
    line.split_at_checked(label.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(label)
            && rest.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with(':')
    })
}

/// Whether a message of the user is plainly a program's output.
pub(super) fn is_output(message: &str) -> bool {
    let message = message.trim_ascii();
    let labels = ["Observation", "exitcode", "API output", "Execution output", "Execution result"];
    let tags = ["<returncode>", "<tool_response>", "<tool_result", "<observation>", "<function_results>"];
    labels.iter().any(|label| is_labelled(message, label))
        || tags.iter().any(|tag| message.starts_with(tag))
        || message.ends_with("bash-$")
}
