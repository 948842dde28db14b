"""What a Claude Code hook costs for each event, from the start of its process to its exit."""

import itertools
import json
import os
import subprocess
import sys

import pytest

from tests.support.claude_code import hook, reply_line

CALLS = 4
OUTPUT = "a line of what a test run or a source file shows\n" * 40


def script_of(module):
    """What an installed command runs."""
    return [sys.executable, "-c", f"import sys; from {module} import main; sys.exit(main())"]


OURS = [*script_of("stepguard.cli"), "hook", "claude-code"]
PEER = [*script_of("agentguard.cli"), "hook", "claude-code"]


class Session:
    def __init__(self, folder, name, command):
        self.command = command
        self.transcript = folder / f"{name}.jsonl"
        self.transcript.touch()
        self.common = {"session_id": name, "transcript_path": str(self.transcript), "cwd": str(folder)}
        self.numbers = itertools.count()

    def reply(self):
        """Writes a reply to the transcript, and gives its call."""
        name = f"call-{next(self.numbers)}"
        with self.transcript.open("a") as file:
            file.write(reply_line(name, [name]))
        call = {"tool_name": "Read", "tool_input": {"file_path": f"src/{name}.py"}, "tool_use_id": name}
        return {**call, "tool_response": f"{name}\n{OUTPUT}"}

    def send(self, event, **fields):
        payload = json.dumps({**self.common, "hook_event_name": event, **fields}).encode()
        done = subprocess.run(self.command, input=payload, capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")

    def age(self, steps):
        calls = [self.reply() for _ in range(steps)]
        payload = {**self.common, "hook_event_name": "PostToolBatch", "tool_calls": calls}
        assert hook(payload, *self.command[len(OURS) :]) == (0, "", "")

    def events(self):
        for _ in range(CALLS // 2):
            call = self.reply()
            self.send("PreToolUse", **call)
            self.send("PostToolUse", **call)


@pytest.fixture
def session(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("STEPGUARD", "CLAUDE"))]:
        monkeypatch.delenv(name)
    # Both sides run from bytecode, as installed packages do.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path / "bytecode"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def start(name, command):
        started = Session(tmp_path, name, command)
        started.events()
        return started

    return start


def test_against_the_peer(session, compare, tmp_path):
    pytest.importorskip("agentguard")
    peer = session("peer", PEER)
    compare("Claude Code hook, per event", session("plain", OURS).events, peer.events, calls=CALLS, target=4)

    capped = session("capped", [*OURS, "--budget", "1000"])
    capped.age(200)
    name = "Claude Code hook, per event, with a budget and 200 steps behind it"
    compare(name, capped.events, peer.events, calls=CALLS, target=4)

    budget = {"type": "BudgetGuard", "max_cost_usd": 1000, "store": "sqlite:///budget.db", "key": "team"}
    (tmp_path / "shared.json").write_text(json.dumps({"profile": "default", "guards": [budget]}))
    shared = session("shared", [*OURS, "--config", "shared.json"])
    compare("Claude Code hook, per event, with a budget in SQLite", shared.events, peer.events, calls=CALLS)


def test_a_long_prompt(session, compare):
    long, short = (session(name, [*OURS, "--budget", "1000"]) for name in ("long", "short"))
    long.age(10_000)
    short.age(200)
    name = "Claude Code hook, per event, after 10,000 steps of one prompt"
    compare(name, long.events, short.events, calls=CALLS, peer_name="after 200")
