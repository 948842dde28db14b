"""What the guards do with a session's events, under the command and under the callbacks."""

import asyncio
import os
import time
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepguard import GuardError, Run, load_guards
from stepguard._advice import without_python_advice
from stepguard.integrations.claude_code import _session
from stepguard.stores import read_budgets
from tests.support.claude_code import USAGE, Script, context, reply_line
from tests.support.pace import MANY, pace

FAILURE = "Exit code 1\nerror: the build failed"


@pytest.fixture(params=["command", "callbacks"])
def start(request, tmp_path):
    """Starts a session under the guards that have been configured."""
    if request.param == "command":
        return partial(Script, tmp_path)
    pytest.importorskip("claude_agent_sdk")
    from stepguard.integrations.claude_code import ClaudeAgentHooks

    def start(session="session-1"):
        hooks = ClaudeAgentHooks(guards=load_guards() if os.path.exists("stepguard.json") else None).hooks

        def send(payload):
            answer = asyncio.run(hooks[payload["hook_event_name"]][0].hooks[0](payload, None, {}))
            assert "continue" not in answer
            return {key.removesuffix("_"): value for key, value in answer.items()}

        return Script(tmp_path, session, send=send)

    return start


def used(project):
    return read_budgets(f"sqlite:///{project / 'budget.db'}")[0].to_dict()["used"]


def stored(**limits):
    return {"type": "BudgetGuard", "store": "sqlite:///budget.db", "key": "team", **limits}


def test_a_healthy_agent_is_told_nothing(start):
    script = start()
    assert [script.prompt(), *(script.turn() for _ in range(8)), script.send("Stop")] == [{}] * 10


def test_a_stop_denies_and_ends_and_lasts_until_the_next_prompt(start, configure):
    configure({"type": "LoopGuard"})
    script = start()
    script.prompt()
    turns, reason = script.until_stopped("Read", {"file_path": "a"})
    assert turns == 3 and "LoopGuard" in reason
    denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
    assert script.turn("Grep") == {"continue": False, "stopReason": reason, "hookSpecificOutput": denial}
    assert script.send("Stop") == {}
    assert script.prompt() == script.turn("Read", {"file_path": "a"}) == {}


def test_a_new_prompt_is_known_by_its_id_alone(start, configure):
    configure({"type": "MaxStepsGuard", "max_steps": 2})
    script = start()
    assert script.until_stopped()[0] == 2
    assert "stopReason" in script.send("PreToolUse", tool_name="Read", prompt_id="other", agent_id="late")
    assert script.send("PreToolUse", tool_name="Read", prompt_id="other") == {}


def test_a_wake_up_by_a_background_task_is_the_same_run(start, configure):
    configure({"type": "MaxStepsGuard", "max_steps": 2})
    script = start()
    wake_up = "<task-notification>\n<task-id>a1</task-id>"
    assert script.prompt() == script.turn() == script.prompt(wake_up) == {}
    assert "stopReason" in script.turn()
    assert script.prompt(wake_up)["decision"] == "block"
    assert script.prompt() == {}


def test_a_reworded_description_is_the_same_command(start, configure):
    configure({"type": "LoopGuard"})
    script = start()
    answers = [script.turn("Bash", {"command": "make", "description": word}) for word in ("a", "b", "c")]
    assert ["stopReason" in answer for answer in answers] == [False, False, True]


def test_errors_reach_the_guards_and_a_success_clears_them(start, configure):
    configure({"type": "RetryGuard", "max_retries": 2})
    script = start()
    assert [script.turn("Bash", None, FAILURE, error=error) for error in (True, True, False)] == [{}] * 3
    assert script.until_stopped("Bash", None, FAILURE, error=True)[0] == 3


def test_without_the_batch_event_a_nudge_comes_at_once(start):
    script = start()
    call = {"tool_name": "Bash", "tool_input": {"command": "make"}, "error": FAILURE}
    nudged_at, _ = pace("Bash", call["tool_input"], FAILURE, error=True)
    *early, last = [script.send("PostToolUseFailure", **call) for _ in range(nudged_at)]
    assert not any(early) and "Try a different approach" in context(last)


@pytest.mark.parametrize("agent", [{}, {"agent_id": "a"}])
def test_a_nudge_waits_for_the_end_of_its_batch_and_the_stop_for_two_more(start, agent):
    script, said = start(), []
    script.prompt()
    call = {"tool_name": "Bash", "tool_input": {"command": "make"}, "error": FAILURE}
    for batch in range(MANY):
        calls = [{**call, "tool_use_id": f"call-{batch}-{number}"} for number in range(8)]
        answers = [script.send("PostToolUseFailure", **each, **agent) for each in calls]
        if "stopReason" in answers[-1]:
            break
        assert answers == [{}] * 8
        said.append(context(script.send("PostToolBatch", tool_calls=calls, **agent)))
    assert "StuckGuard" in answers[-1]["stopReason"]
    [nudge] = filter(None, said)
    assert "Try a different approach" in nudge and nudge in said[1:-1]


def test_a_large_batch_repeats_no_step(start, configure):
    configure({"type": "MaxStepsGuard", "max_steps": 42})
    script = start()
    script.prompt()
    calls = [{"tool_name": "Read", "tool_input": n, "tool_use_id": f"call-{n}"} for n in range(40)]
    assert [script.send("PostToolUse", **call) for call in calls] == [{}] * 40
    assert script.send("PostToolBatch", tool_calls=calls) == {} and script.until_stopped()[0] == 2


def test_a_request_counts_once_whichever_agent_reads_its_reply(start, configure, project):
    configure(stored(max_cost_usd=1))
    script = start()
    assert script.prompt() == script.turn(agent="a") == {}
    script.write(reply_line("of the sub-agent"), "a")
    assert script.send("PreToolUse", tool_name="Read") == {}
    assert used(project) == {"tokens": 22_000, "calls": 2, "cost_usd": 0.09}


def test_sub_agents_do_not_mix(start, configure):
    configure({"type": "LoopGuard"})
    script = start()
    script.prompt()
    call = ("Read", {"file_path": "README.md"})
    assert [script.turn(*call, agent=agent) for agent in (None, "a", "b", "c") * 2] == [{}] * 8
    assert "stopReason" in script.turn(*call, agent="b")
    assert "stopReason" in script.turn()


def test_a_budget_counts_sub_agents_and_outlasts_prompts(start, configure):
    configure(budget_usd=0.2)
    script = start()
    script.prompt()
    assert script.turn() == script.turn(agent="a") == script.turn(agent="b") == {}
    assert "max_cost_usd=0.2" in script.turn()["stopReason"]
    assert script.prompt()["decision"] == "block"


@pytest.mark.parametrize(
    "limit", [{"max_calls": 3}, {"max_tokens": 40_000}, {"max_calls": 3, "period": "month"}]
)
def test_the_request_that_would_not_fit_is_not_sent(start, configure, limit):
    configure({"type": "BudgetGuard", **limit})
    script = start()
    script.prompt()
    assert script.until_stopped()[0] == 3


def test_a_cache_write_is_not_expected_again(start, configure):
    configure(budget_usd=0.5)
    script = start()
    assert script.turn(usage={**USAGE, "input_tokens": 0, "cache_creation_input_tokens": 100_000}) == {}


def test_a_ceiling_is_for_one_prompt(start, configure):
    configure({"type": "CostCeilingGuard", "max_cost_usd": 0.2})
    script = start()
    for _ in range(2):
        assert script.prompt() == {}
        turns, reason = script.until_stopped()
        assert turns == 4 and "CostCeilingGuard" in reason


def test_a_rate_limit_counts_requests(start, configure):
    configure({"type": "RateLimitGuard", "max_calls_per_minute": 3})
    script = start()
    script.prompt()
    turns, reason = script.until_stopped()
    assert turns == 3 and "RateLimitGuard" in reason


@pytest.mark.parametrize(
    "guard", [{"type": "BudgetGuard", "max_cost_usd": 1}, {"type": "MaxStepsGuard", "max_steps": 20}]
)
def test_a_wrap_up_is_asked_for_once(start, configure, guard):
    configure({**guard, "wrap_up_at_pct": 0.1})
    script = start()
    script.prompt()
    assert sum(context(script.turn()) is not None for _ in range(6)) == 1


def test_sessions_share_a_store_and_each_reply_is_charged_once(start, configure, project):
    configure(stored(max_cost_usd=0.25))
    first, second = start("first"), start("second")
    for script in (first, second):
        assert script.prompt() == script.turn() == script.turn() == {}
    assert used(project) == {"tokens": 44_000, "calls": 6, "cost_usd": 0.18}
    assert "stopReason" in first.turn() and "stopReason" in second.turn()
    assert used(project) == {"tokens": 66_000, "calls": 6, "cost_usd": 0.27}


def test_the_final_reply_is_charged_and_stops_nothing(start, configure, project):
    configure(stored(max_cost_usd=0.01))
    script = start()
    script.prompt()
    script.write(reply_line("last"))
    assert script.send("Stop") == script.send("SessionEnd") == {}
    assert used(project)["cost_usd"] == 0.045


def test_a_store_is_not_charged_for_the_past_of_a_resumed_session(start, configure, project):
    configure(stored(max_cost_usd=1))
    script = start()
    script.write(reply_line("old"))
    assert script.prompt() == script.turn() == {}
    assert used(project)["cost_usd"] == 0.045


def test_a_store_that_is_down_stops_the_agent(start, configure, project):
    configure(stored(max_cost_usd=1))
    (project / "budget.db").mkdir()
    script = start()
    assert "budget.db" in script.turn()["stopReason"]
    assert "budget.db" in script.send("SessionEnd")["systemMessage"]


def test_an_unknown_model_stops_only_a_dollar_cap(start, configure):
    configure({"type": "BudgetGuard", "max_tokens": 10**6})
    assert start("uncapped").turn(model="house-model") == {}
    configure(budget_usd=1)
    script = start()
    reason = script.turn(model="house-model")["stopReason"]
    assert "house-model" in reason and "STEPGUARD_PRICES" in reason
    assert script.prompt()["stopReason"] == reason


def test_a_budget_without_a_transcript_stops(start, configure, monkeypatch):
    monkeypatch.setattr(_session, "PATIENCE_SECONDS", 0)
    configure(budget_usd=1)
    script = start()
    script.transcript.unlink()
    assert script.prompt() == {}
    assert "no transcript" in script.send("PostToolBatch", tool_calls=[])["stopReason"]


@pytest.mark.parametrize("event", ["PostToolBatch", "Stop"])
@pytest.mark.parametrize("content", [b"", reply_line("m", ["call"]).encode("utf-16"), b'{"kind": "reply"}\n'])
def test_a_budget_says_when_it_finds_no_reply_to_count(start, configure, monkeypatch, event, content):
    monkeypatch.setattr(_session, "PATIENCE_SECONDS", 0)
    configure(budget_usd=1)
    script = start()
    assert script.prompt() == {}
    script.transcript.write_bytes(content)
    answer = script.send(event, tool_calls=[{"tool_name": "A", "tool_use_id": "call"}])
    assert list(answer) == ["systemMessage"]
    assert f"{script.transcript} does not show the latest reply" in answer["systemMessage"]


def test_a_reply_that_is_written_late_is_waited_for(start, configure, monkeypatch):
    configure(budget_usd=0.01)
    script = start()
    monkeypatch.setattr(time, "sleep", lambda _: script.write(reply_line("late", ["call"])))
    assert "stopReason" in script.send(
        "PostToolBatch", tool_calls=[{"tool_name": "A", "tool_use_id": "call"}]
    )


STEPS = st.tuples(
    st.sampled_from(["Read", "Edit", "Grep"]),
    st.sampled_from([{"path": "a.py"}, {"path": "b.py"}, {"path": "a.py", "line": 3}]),
    st.sampled_from(["no match was found in any of the files", FAILURE, "ok", "def main():\n" * 90]),
    st.booleans(),
)


@settings(max_examples=15, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, min_size=10, max_size=30))
def test_the_hook_judges_as_one_live_run_does(start, steps):
    script, live = start(), Run()
    script.prompt()
    for tool, args, result, error in steps:
        answer = script.turn(tool, args, result, error=error)
        try:
            live.check(tool, args)
            nudge = live.step(tool, args, result, error=error)
        except GuardError as stop:
            # The command words its advice for stepguard.json.
            wordings = (str(stop), without_python_advice(str(stop)))
            assert answer["stopReason"] in [f"stepguard: {each}" for each in wordings]
            break
        assert context(answer) == (nudge and nudge.text) and "stopReason" not in answer


def test_an_agent_that_is_sent_back_and_does_new_work_goes_on(start):
    script = start()
    script.prompt()
    for number in range(30):
        assert script.turn("Edit", {"file_path": f"part{number}.py", "new_string": f"x = {number}"}) == {}
        script.write(reply_line(f"done-{number}"))
        assert script.send("Stop", stop_hook_active=number > 0, last_assistant_message="Done.") == {}
