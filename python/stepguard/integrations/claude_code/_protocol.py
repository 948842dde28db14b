"""Claude Code's hook protocol: what an event says, and how to answer it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Answer = dict[str, Any]

PROMPT = "UserPromptSubmit"
BEFORE_TOOL = "PreToolUse"
TOOL_FAILED = "PostToolUseFailure"
# Comes when every call of one reply has its result, just before the model is asked again.
BATCH = "PostToolBatch"
ANSWERED = "Stop"
SUB_AGENT_ANSWERED = "SubagentStop"
# The events at which an agent can be stopped, and those at which it has stopped by itself.
GATES = (PROMPT, BEFORE_TOOL, "PostToolUse", TOOL_FAILED, BATCH)
ENDINGS = (ANSWERED, SUB_AGENT_ANSWERED, "SessionEnd")
EVENTS = (*GATES, *ENDINGS)
# Longer than a request waits by default for other calls' holds on its budget.
TIMEOUT_SECONDS = 660

_LONGEST_ID = 100


class ToolCall:
    """A call as guards should see it. `result` is None until it has one."""

    def __init__(self, fields: object, event: str) -> None:
        if not isinstance(fields, dict):
            raise ValueError('each of the hook input\'s "tool_calls" must be an object')
        self.tool = _text(fields, "tool_name", required=True)
        self.id = _text(fields, "tool_use_id")
        self.args: object = fields.get("tool_input")
        self.result: object = fields.get("tool_response")
        self.failed = event == TOOL_FAILED
        if self.failed:
            self.result = fields.get("error")
        elif event == BATCH and isinstance(self.result, str):
            # A call refused as invalid, such as an edit whose text is missing, is reported only here.
            self.failed = self.result.startswith("<tool_use_error>")
        if self.tool in ("Bash", "PowerShell"):
            self._unwrap_command()

    def _unwrap_command(self) -> None:
        """Drops a shell call's description and constant result fields, which would distort loop detection."""
        if isinstance(self.args, dict):
            self.args = {name: value for name, value in self.args.items() if name != "description"}
        if isinstance(self.result, dict) and not self.result.get("backgroundTaskId"):
            streams = [self.result.get("stdout"), self.result.get("stderr", "")]
            if all(isinstance(stream, str) for stream in streams):
                self.result = "\n".join(filter(None, streams))


class Event:
    """A checked hook input. Text that is absent is empty, as `agent` is for the main agent."""

    def __init__(self, payload: object) -> None:
        if not isinstance(payload, dict):
            raise ValueError("the hook input must be a JSON object")
        self.name = _text(payload, "hook_event_name", required=True)
        self.calls: list[ToolCall] = []
        if self.name not in EVENTS:
            return
        self.session = _id(payload, "session_id", required=True)
        self.agent = _id(payload, "agent_id")
        self.prompt = _id(payload, "prompt_id")
        self.transcript = _text(payload, "transcript_path")
        # When a background task ends, Claude Code wakes the agent with a prompt that no person sent.
        self.is_wake_up = self.name == PROMPT and _text(payload, "prompt").startswith("<task-notification>")
        # Another hook has answered an earlier Stop by making the agent go on, and may do so again.
        self.is_sent_back = self.name in ENDINGS and payload.get("stop_hook_active") is True
        self.reply = _text(payload, "last_assistant_message") if self.is_sent_back else ""
        if self.name == BATCH:
            if not isinstance(calls := payload.get("tool_calls"), list):
                raise ValueError('the hook input needs "tool_calls", a list')
            self.calls = [ToolCall(call, self.name) for call in calls]
        elif self.name in GATES and self.name != PROMPT:
            self.calls = [ToolCall(payload, self.name)]


def name_of(payload: object) -> str | None:
    """The event's name, if even a faulty payload has one that is known."""
    name = payload.get("hook_event_name") if isinstance(payload, dict) else None
    return name if name in EVENTS else None


def passing(event: str, context: list[str], notices: list[str]) -> Answer:
    """The answer that lets the agent go on. It never says "allow", which would skip the user's own rules."""
    answer: Answer = {}
    if context:
        answer["hookSpecificOutput"] = {"hookEventName": event, "additionalContext": "\n".join(context)}
    if notices:
        answer["systemMessage"] = "\n".join(f"stepguard: {notice}" for notice in notices)
    return answer


def unused(event: str) -> Answer:
    return passing(event, [], [f"{event[:60]!r} is ignored; the hook belongs on {', '.join(EVENTS)}"])


def stopping(event: str | None, reason: str, is_sent_back: bool = False) -> Answer:
    """The answer that stops the agent.

    It needs both parts: a denial alone lets the agent go on, and `continue: false` alone lets the tool run.
    """
    if event in ENDINGS and not is_sent_back:
        return passing(event, [], [reason])
    reason = f"stepguard: {reason}"
    answer: Answer = {"continue": False, "stopReason": reason}
    if event == BEFORE_TOOL:
        answer["hookSpecificOutput"] = {
            "hookEventName": event,
            "permissionDecision": "deny",
            "permissionDecisionReason": reason,
        }
    elif event == PROMPT:
        answer.update(decision="block", reason=reason)
    return answer


def _text(fields: dict[str, Any], name: str, required: bool = False) -> str:
    value = fields.get(name)
    if value in (None, "") and required:
        raise ValueError(f'the hook input has no "{name}"')
    if value is not None and not isinstance(value, str):
        raise ValueError(f'the hook input\'s "{name}" must be text, not {type(value).__name__}')
    return value or ""


def _id(fields: dict[str, Any], name: str, required: bool = False) -> str:
    value = _text(fields, name, required)
    if len(value.encode("utf-8", "surrogatepass")) > _LONGEST_ID:
        raise ValueError(f'the hook input\'s "{name}" is longer than {_LONGEST_ID} bytes')
    return value
