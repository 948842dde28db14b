"""What only the SDK's callbacks have: guard objects, tracers and typed errors."""

import asyncio
import subprocess
import sys

import pytest

from stepguard import (
    BudgetExceeded,
    BudgetGuard,
    JsonlFileSink,
    LoopGuard,
    Run,
    Tracer,
    init,
    shutdown,
    summarize_trace,
)
from stepguard.integrations import claude_code
from tests.support.claude_code import Script
from tests.support.pace import MANY

pytest.importorskip("claude_agent_sdk")


def send(guard, payload):
    return asyncio.run(guard.hooks["PreToolUse"][0].hooks[0](payload, None, {}))


def session(guard, folder, name="session-1"):
    return Script(folder, name, send=lambda payload: send(guard, payload))


def test_sessions_share_a_budget_and_each_has_its_own_stop(tmp_path):
    budget = BudgetGuard(max_cost_usd=0.1)
    guard = claude_code.ClaudeAgentHooks(guards=[budget], tracer=Tracer(guards=[budget]))
    assert session(guard, tmp_path, "first").turn() == {}
    assert session(guard, tmp_path, "second").turn()["continue_"] is False
    assert budget.state.cost_used == 0.09
    guard.raise_if_stopped("first")
    guard.raise_if_stopped("never seen")
    with pytest.raises(BudgetExceeded):
        guard.raise_if_stopped("second")


def test_an_enclosing_run_is_charged_and_obeyed(tmp_path):
    with Run([BudgetGuard(max_cost_usd=0.1)]) as outer:
        assert session(claude_code.ClaudeAgentHooks(), tmp_path).until_stopped()[0] == 2
    assert outer.cost_used == 0.09


def test_a_budget_alone_leaves_loop_detection_on(tmp_path):
    budget = BudgetGuard(max_cost_usd=10)
    for name, options in {"a": {"budget_guard": budget}, "b": {"tracer": Tracer(guards=[budget])}}.items():
        guard = claude_code.ClaudeAgentHooks(**options)
        session(guard, tmp_path, name).until_stopped("Read", {"file_path": "a"}, "the same text", most=MANY)
        assert guard.stopped(name).guard == "StuckGuard"


def test_the_budget_of_init_applies(tmp_path):
    init(budget_usd=0.1, auto_patch=False)
    try:
        assert session(claude_code.ClaudeAgentHooks(), tmp_path).until_stopped()[0] == 2
    finally:
        shutdown()


def test_a_custom_guard(tmp_path):
    class Secrets:
        def should_stop(self, state):
            return "password" in state.last_observation

        def reason(self):
            return "it saw a password"

        def reset(self):
            pass

    script = session(claude_code.ClaudeAgentHooks(guards=[Secrets()]), tmp_path)
    assert script.turn() == {} and "saw a password" in script.turn(result="password: x")["stopReason"]


@pytest.mark.parametrize(("mode", "turns"), [("enforce", 3), ("observe", None)])
def test_a_tracer_s_guards_and_mode_apply(tmp_path, mode, turns):
    tracer = Tracer(JsonlFileSink("trace.jsonl"), guards=[LoopGuard()], mode=mode)
    script = session(claude_code.ClaudeAgentHooks(tracer=tracer), tmp_path)
    assert script.until_stopped("Read", {"file_path": "a"}, most=5)[0] == turns
    assert summarize_trace("trace.jsonl")["cost_usd"] == pytest.approx(0.045 * (turns or 5))
    assert (tmp_path / "project" / "trace.jsonl").read_text().count('stop",') == 1


def test_a_fault_stops_the_agent(tmp_path, monkeypatch):
    guard = claude_code.ClaudeAgentHooks(guards=[BudgetGuard(max_cost_usd=1)])
    assert '"session_id"' in send(guard, {"hook_event_name": "PreToolUse"})["stopReason"]
    assert list(send(guard, {"hook_event_name": "Notification"})) == ["systemMessage"]

    def refuse(*_):
        raise PermissionError("the transcript is not yours")

    monkeypatch.setattr("os.path.getsize", refuse)
    assert "not yours" in session(guard, tmp_path).turn()["stopReason"]
    assert isinstance(guard.stopped("session-1").__cause__, PermissionError)


def test_a_missing_extra_names_the_install_command():
    program = "import sys; sys.modules['claude_agent_sdk'] = None\n"
    program += "from stepguard.integrations.claude_code import ClaudeAgentHooks"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install "claude-agent-sdk>=' in done.stderr
    assert not hasattr(claude_code, "Other")
