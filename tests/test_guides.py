"""Each guide is followed from top to bottom, and shows the output that its commands give.

`STEPGUARD_WRITE_DOCS=1` puts the present output into the guides. Then read their text again, since it quotes
some of it.
"""

import json
import os
import re
import socket
from decimal import Decimal
from pathlib import Path

import pytest

from scripts import draw_stopped_run
from tests.support.guides import Terminal, follow, without_numbers
from tests.support.model_server import Reply

GUIDES = Path(__file__).parents[1] / "docs" / "guides"
CODEX_OFFLINE = """
model = "gpt-6.2-sol"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false, remote_plugin = false, daemon_auto_start = false }
"""


@pytest.fixture
def terminal(server, tmp_path):
    terminal = Terminal(server, tmp_path)
    # A proxy that refuses everything, so that no program can reach the internet.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        terminal.env |= {"HTTPS_PROXY": proxy, "https_proxy": proxy}
        yield terminal


def check(name, terminal, comparable=str):
    page = GUIDES / name
    shown = page.read_text("utf-8")
    real = follow(shown, terminal)
    assert set(terminal.statuses) <= {0, 3}, real
    if os.environ.get("STEPGUARD_WRITE_DOCS"):
        page.write_text(real, "utf-8")
    else:
        assert comparable(real) == comparable(shown)


def test_every_guide_is_followed():
    assert {f"test_{page.stem.replace('-', '_')}" for page in GUIDES.iterdir()} <= set(globals())


def test_batch_job(terminal, server):
    server.default = Reply(output_tokens=200, delay=0.02)
    # How many calls fit under the cap depends on the order in which threads run.
    check("batch-job.md", terminal, without_numbers)
    assert terminal.statuses[0] == 3
    # The first start pays for no more than its cap, and the other two pay for each of the 100 tasks once.
    unjournaled, journaled = server.requests[:-100], server.requests[-100:]
    assert Decimal("0.09") <= sum(request.cost for request in unjournaled) <= Decimal("0.10")
    assert len({json.dumps(request.body["messages"]) for request in journaled}) == 100


def test_agent_framework(terminal, server):
    server.default = Reply(tool_calls=[("search", {"query": "1998 audit"})])
    check("agent-framework.md", terminal, lambda page: re.sub(r"at [\d.]+ m?s", "at some time", page))
    assert "You keep making the same call" in json.dumps(server.requests[4].body)


def test_coding_agent(terminal, server):
    def run_the_tests(request):
        if "Make the tests pass" not in json.dumps(request.body):
            return Reply(text="Hello!")
        if request.api == "messages":
            return Reply(tool_calls=[("Bash", {"command": "cat tests.log"})])
        return Reply(tool_calls=[("exec_command", {"cmd": "cat tests.log", "login": False})])

    server.default = run_the_tests
    terminal.install(
        "claude", Path(pytest.importorskip("claude_agent_sdk").__file__).parent / "_bundled/claude"
    )
    terminal.install("codex", pytest.importorskip("codex_cli_bin").bundled_codex_path())
    terminal.write("~/.codex/config.toml", CODEX_OFFLINE)
    terminal.write("tests.log", "1 failed, 11 passed\n")
    terminal.env["CODEX_API_KEY"] = "test"
    # The programs put paths and dates in their prompts, so the costs vary. So does the step at which
    # Codex is stopped, since each of its results has a random id.
    check("coding-agent.md", terminal, without_numbers)
    incident = (terminal.folder / "incident.md").read_text("utf-8")
    assert "(steps 1, 2, 3, 4), and will be stopped" in incident and "8, 9), even after" in incident
    assert "**Step 9**" in incident
    assert "damaged" not in terminal.enter("stepguard replay ~/.claude/projects")
    assert terminal.statuses[0] == 3


def test_tune(terminal, server):
    server.default = Reply(tool_calls=[("search", {"query": "audit"})])
    # Runs are dealt into folds by their trace ids, which are random.
    check("tune.md", terminal, lambda page: re.sub(r"(?m)(?<=cross-validated)  .*", "", page))
    assert len(server.requests) == 40
    terminal.write("capped.py", (terminal.folder / "record_real.py").read_text().replace("usd=1)", "usd=0)"))
    assert "BudgetExceeded" in terminal.enter("python capped.py") and len(server.requests) == 40


def test_the_readmes_picture_is_current():
    """`python -m scripts.draw_stopped_run` draws it again."""
    output = draw_stopped_run.run_the_agent()
    assert "stopped by StuckGuard" in output
    assert draw_stopped_run.draw(output) == draw_stopped_run.PICTURE.read_text("utf-8")
