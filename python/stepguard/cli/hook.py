"""`stepguard hook claude-code`: answers one event of Claude Code, or prints the settings that install it."""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys

from stepguard._settings import resolve
from stepguard.errors import GuardError
from stepguard.integrations.claude_code import _protocol as protocol
from stepguard.integrations.claude_code import _stored as stored

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from typing import Any

_AGENT = "claude-code"
_MAX_INPUT_BYTES = 64 << 20
_OPTIONS = {
    "--config": (
        "FILE",
        "The configuration file. The default is the project's stepguard.json, if it exists.",
    ),
    "--budget": ("DOLLARS", "The most that one session may spend, in US dollars."),
    "--profile": ("NAME", "The set of guards to use: default or coding-agent."),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "agent", choices=[_AGENT], type=str.lower, help="The agent whose hook event is on standard input."
    )
    parser.add_argument(
        "--print-settings", action="store_true", help="Print the JSON settings that install this hook."
    )
    for option, (metavar, summary) in _OPTIONS.items():
        parser.add_argument(option, metavar=metavar, help=summary)


def run(args: argparse.Namespace) -> int:
    options = {option: value for option in _OPTIONS if (value := getattr(args, option[2:])) is not None}
    if not args.print_settings and not sys.stdin.isatty():
        return _answer(options)
    resolve(_given(options))
    if "--config" in options:
        options["--config"] = os.path.abspath(options["--config"])
    print(json.dumps(_settings(options), indent=2))
    print("Merge this into .claude/settings.local.json, or ~/.claude/settings.json.", file=sys.stderr)
    return 0


def shortcut(arguments: list[str]) -> int | None:
    """Answers a command line of the form that is installed, without the time that argparse takes."""
    names, values = arguments[1::2], arguments[2::2]
    is_plain = arguments[:1] == [_AGENT] and len(names) == len(values) and set(names) <= set(_OPTIONS)
    if not is_plain or any(value.startswith("-") for value in values) or sys.stdin.isatty():
        return None
    # The agent waits for the exit, and Python would first search every module for garbage.
    atexit.register(gc.freeze)
    return _answer(dict(zip(names, values, strict=True)))


def _answer(options: dict[str, str]) -> int:
    """Answers one event. Any failure stops the agent, since Claude Code treats a failed hook as approval."""
    payload, status = None, 0
    try:
        payload = _read_input()
        answer = _decide(protocol.Event(payload), options)
    except Exception as problem:
        is_expected = isinstance(problem, OSError | ValueError | ImportError | GuardError)
        reason = str(problem) if is_expected else f"the hook failed: {problem!r}"
        print(f"stepguard hook: {reason}", file=sys.stderr)
        answer = protocol.stopping(protocol.name_of(payload), reason)
        # A denial must name its event. Status 2 blocks any.
        status = 0 if protocol.name_of(payload) else 2
    if answer:
        print(json.dumps(answer))
    return status


def _read_input() -> object:
    content = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
    if len(content) > _MAX_INPUT_BYTES:
        raise ValueError(f"the hook input is larger than the limit of {_MAX_INPUT_BYTES >> 20} MiB")
    if not content.strip():
        raise ValueError("there is no hook input on stdin; to install the hook, add --print-settings")
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("the hook input is nested too deeply") from None
    except ValueError as flaw:
        raise ValueError(f"the hook input is not JSON: {flaw}") from None


def _decide(event: protocol.Event, options: dict[str, str]) -> dict[str, Any]:
    if event.name not in protocol.EVENTS:
        return protocol.unused(event.name)
    # A hook starts wherever the agent last went with `cd`, which must not take it out of its budget.
    os.chdir(os.environ.get("CLAUDE_PROJECT_DIR") or os.curdir)
    settings, guards = resolve(_given(options))
    if settings.get("trace_file") is None:
        return stored.answer(event, guards)
    from stepguard.sinks.jsonl import JsonlFileSink
    from stepguard.tracing import Tracer

    tracer = Tracer(JsonlFileSink(settings["trace_file"]), settings.get("service") or _AGENT, event.session)
    return stored.answer(event, guards, tracer)


def _given(options: dict[str, str]) -> dict[str, Any]:
    return {"budget_usd" if option == "--budget" else option[2:]: value for option, value in options.items()}


def _settings(options: dict[str, str]) -> dict[str, Any]:
    program, *arguments = _this_program()
    arguments += ["hook", _AGENT, *(word for pair in options.items() for word in pair)]
    # With `args` no shell is involved, so nothing needs quoting.
    hook = {"type": "command", "command": program, "args": arguments}
    gate = {**hook, "timeout": protocol.TIMEOUT_SECONDS, "onFailure": "block"}
    events = protocol.EVENTS
    return {"hooks": {event: [{"hooks": [gate if event in protocol.GATES else hook]}] for event in events}}


def _this_program() -> list[str]:
    """The command that starts stepguard, with a full path, since Claude Code seldom has it on its PATH."""
    import shutil
    import sysconfig

    if script := shutil.which("stepguard", path=sysconfig.get_path("scripts")):
        return [os.path.abspath(script)]
    # Plain `-m` would let a project's own json.py stand in for the real one.
    return [sys.executable, "-P" if sys.version_info >= (3, 11) else "-I", "-m", "stepguard"]
