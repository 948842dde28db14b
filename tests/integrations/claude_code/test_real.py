"""The Claude Code that the SDK bundles, with a scripted model, under the command and under the callbacks."""

import asyncio
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stepguard import BudgetExceeded, JsonlFileSink, LoopDetected, Tracer, load_guards, summarize_trace
from stepguard.stores import read_budgets
from tests.support.model_server import Reply
from tests.support.pace import MANY, STOPPED_AT
from tests.support.traces import stepguard

sdk = pytest.importorskip("claude_agent_sdk")

from stepguard.integrations.claude_code import ClaudeAgentHooks  # noqa: E402

PRICE = {"input_tokens": 10_000, "output_tokens": 1000}  # $0.045
TALLY = ("Bash", {"command": "echo ran >> tally.txt; echo 'No documents match that query.'"})


@pytest.fixture
def server(default_server):
    return default_server


class Claude:
    def __init__(self, mode, project):
        self.mode, self.project, self.guard = mode, project, None

    def options(self):
        hooks = None
        if self.mode == "command":
            (self.project / ".claude").mkdir(exist_ok=True)
            settings = stepguard("hook", "claude-code", "--print-settings").out
            (self.project / ".claude" / "settings.json").write_text(settings)
        else:
            guards = load_guards() if os.path.exists("stepguard.json") else None
            self.guard = self.guard or ClaudeAgentHooks(Tracer(JsonlFileSink("trace.jsonl")), guards=guards)
            hooks = self.guard.hooks
        return sdk.ClaudeAgentOptions(
            model="claude-sonnet-4-5",
            cwd=self.project,
            allowed_tools=["Agent", "Bash", "Edit", "Read"],
            setting_sources=["project"],
            max_turns=MANY,
            hooks=hooks,
        )

    async def converse(self, options, *prompts):
        results = []
        async with sdk.ClaudeSDKClient(options) as client:
            for prompt in prompts:
                await client.query(prompt)
                results.append([message async for message in client.receive_response()][-1])
        return results

    def ask(self, *prompts):
        return asyncio.run(self.converse(self.options(), *prompts))

    def assert_stopped(self, result, error):
        assert result.terminal_reason == "hook_stopped"
        if self.guard:
            with pytest.raises(error):
                self.guard.raise_if_stopped(result)


@pytest.fixture(params=["command", "callbacks"])
def claude(request, project, server):
    return Claude(request.param, project)


def test_a_loop_is_nudged_then_stopped_while_a_healthy_session_finishes(claude, server, project):
    folders = iter(range(7))

    def model(request):
        if "task-loop" in json.dumps(request.body["messages"]):
            return Reply(tool_calls=[TALLY])
        number = next(folders, None)
        calls = [] if number is None else [("Bash", {"command": f"mkdir part{number}"})]
        return Reply(text="All made.", tool_calls=calls)

    async def both():
        options = claude.options()
        return await asyncio.gather(*(claude.converse(options, task) for task in ("task-loop", "task-work")))

    server.default = model
    (looping,), (healthy,) = asyncio.run(both())

    claude.assert_stopped(looping, LoopDetected)
    sent = [json.dumps(request.body["messages"]) for request in server.requests]
    loops = [messages for messages in sent if "task-loop" in messages]
    # A slow machine puts time between the repeats, which may cost one more.
    assert len(loops) == len((project / "tally.txt").read_text().split()) in (STOPPED_AT, STOPPED_AT + 1)
    assert "You keep making the same call" in loops[-1]
    assert (healthy.result, healthy.terminal_reason) == ("All made.", "completed")
    assert len(list(project.glob("part*"))) == 7
    assert not any("You keep" in messages for messages in sent if "task-work" in messages)
    assert not claude.guard or claude.guard.stopped(healthy) is None


def test_the_third_identical_call_does_not_run_and_a_new_prompt_goes_on(claude, server, project, configure):
    configure({"type": "LoopGuard"})
    server.script(*[Reply(tool_calls=[TALLY])] * 4, Reply(text="Finished."))
    stopped, resumed = claude.ask("poll", "once more")
    assert stopped.terminal_reason == "hook_stopped" and resumed.result == "Finished."
    assert len((project / "tally.txt").read_text().split()) == 3


def test_a_budget_holds_and_outlasts_the_prompt(claude, server, configure):
    configure({"type": "BudgetGuard", "max_cost_usd": 0.2, "wrap_up_at_pct": 0.4})
    numbers = itertools.count()
    server.default = lambda _: Reply(tool_calls=[("Read", {"file_path": f"{next(numbers)}.txt"})], **PRICE)
    first, second = claude.ask("work", "work on")
    assert first.terminal_reason == "hook_stopped"
    assert float(server.bill) == pytest.approx(0.18)
    assert "max_cost_usd=0.2" in second.result
    assert not claude.guard or isinstance(claude.guard.stopped(second), BudgetExceeded)
    assert json.dumps(server.requests[-1].body["messages"]).count("budget of $0.20") == 1


def test_a_store_is_charged_the_bill_of_agent_sub_agent_and_compaction(claude, server, configure, project):
    budget = {"type": "BudgetGuard", "max_cost_usd": 5, "store": "sqlite:///budget.db", "key": "team"}
    configure(budget, trace_file="trace.jsonl")
    task = {"description": "look", "prompt": "look", "run_in_background": False}
    server.script(
        Reply(text="Two calls.", tool_calls=[("Bash", {"command": "echo one"}), ("Agent", task)]),
        Reply(tool_calls=[("Bash", {"command": "echo two"})]),
    )
    claude.ask("work", "/compact", "and again")
    (status,) = read_budgets(f"sqlite:///{project / 'budget.db'}")
    assert len(server.requests) > 5
    assert status.to_dict()["used"]["calls"] == len(server.requests)
    assert status.to_dict()["used"]["cost_usd"] == pytest.approx(float(server.bill))
    summary = summarize_trace("trace.jsonl")
    assert (summary["runs"], summary["tool_calls"]) == (3, 3)
    assert summary["cost_usd"] == pytest.approx(float(server.bill))


def test_edits_that_claude_code_refuses_by_itself_are_failures(claude, server, project, configure):
    configure({"type": "RetryGuard", "max_retries": 2})
    (project / "a.txt").write_text("hello")
    edit = {"file_path": str(project / "a.txt"), "old_string": "absent", "new_string": "x"}
    server.default = Reply(tool_calls=[("Edit", edit)])
    (result,) = claude.ask("edit")
    assert result.terminal_reason == "hook_stopped" and len(server.requests) == 3


def test_a_stuck_sub_agent_ends_the_prompt(claude, server):
    task = {"description": "look", "prompt": "look", "run_in_background": False}
    server.script(Reply(tool_calls=[("Agent", task)]))
    server.default = Reply(tool_calls=[("Bash", {"command": "ls missing-folder"})])
    (result,) = claude.ask("delegate")
    claude.assert_stopped(result, LoopDetected)
    assert len(server.requests) <= STOPPED_AT + 2


def test_a_stop_in_the_background_is_not_lifted_by_its_notification(server, project):
    def model(request):
        if "task-main" in json.dumps(request.body["messages"][0]):
            return Reply(text="It is under way.")
        return Reply(tool_calls=[("Bash", {"command": "ls missing-folder"})])

    async def until_stopped():
        async with sdk.ClaudeSDKClient(Claude("callbacks", project).options()) as client:
            await client.query("task-main")
            async for message in client.receive_messages():
                if isinstance(message, sdk.ResultMessage) and message.result != "It is under way.":
                    return message
        return None

    task = {"description": "look", "prompt": "look", "run_in_background": True}
    server.script(Reply(tool_calls=[("Agent", task)]))
    server.default = model
    result = asyncio.run(asyncio.wait_for(until_stopped(), 120))
    assert "StuckGuard" in result.result or result.terminal_reason == "hook_stopped"
    assert not any("<task-id>" in json.dumps(request.body["messages"]) for request in server.requests)


def test_a_wrap_up_follows_every_result_of_its_batch(claude, server, configure):
    configure({"type": "MaxStepsGuard", "max_steps": 10, "wrap_up_at_pct": 0.1})
    server.script(Reply(tool_calls=[("Bash", {"command": f"echo word{number}"}) for number in range(3)]))
    claude.ask("work")
    messages = server.requests[-1].body["messages"]
    after_calls = json.dumps(messages[[message["role"] for message in messages].index("assistant") + 1 :])
    assert re.findall(r'"tool_result"|10 steps', after_calls) == ['"tool_result"'] * 3 + ["10 steps"]


def test_each_reply_is_one_turn(claude, server, configure, project):
    configure({"type": "MaxStepsGuard", "max_steps": 50}, trace_file="trace.jsonl")
    reads = [("Read", {"file_path": str(project / "stepguard.json"), "limit": lines}) for lines in (1, 2)]
    server.script(*(Reply(tool_calls=calls) for calls in ([TALLY] * 3, reads, [TALLY], [TALLY])))
    claude.ask("work")
    records = map(json.loads, (project / "trace.jsonl").read_text().splitlines())
    turns = [record["turn"] for record in records if "step" in record and record["name"].startswith("tool.")]
    assert [len(list(same)) for _, same in itertools.groupby(turns)] == [3, 2, 1, 1]


def test_a_broken_config_stops_before_anything_is_spent(server, project):
    claude = Claude("command", project)
    options = claude.options()
    (project / "stepguard.json").write_text('{"budget_usd": 5,}')
    (result,) = asyncio.run(claude.converse(options, "work"))
    assert "stepguard.json:1:" in result.result and server.requests == []


def test_the_example(server):
    server.default = Reply(tool_calls=[("Read", {"file_path": "missing.txt"})])
    example = Path(__file__).parents[3] / "examples" / "claude_agent_sdk_hooks.py"
    assert "Stopped by StuckGuard" in subprocess.check_output([sys.executable, example], text=True)


def test_a_budget_is_still_spent_when_its_session_is_resumed(server, project, configure):
    configure(budget_usd=0.1)
    server.default = Reply(**PRICE)
    claude = Claude("command", project)
    options = claude.options()
    options.resume = asyncio.run(claude.converse(options, "one"))[0].session_id
    _, refused = asyncio.run(claude.converse(options, "two", "three"))
    assert len(server.requests) == 2 and "max_cost_usd=0.1" in refused.result


def test_a_budget_stops_a_session_that_is_not_saved(server, project, configure):
    configure(budget_usd=5)
    server.default = Reply(tool_calls=[TALLY])
    claude = Claude("callbacks", project)
    options = claude.options()
    options.extra_args = {"no-session-persistence": None}
    (result,) = asyncio.run(claude.converse(options, "work"))
    assert len(server.requests) == 1 and claude.guard.stopped(result).code == "no_transcript"


def test_a_command_that_is_missing_blocks(server, project):
    claude = Claude("command", project)
    options = claude.options()
    file = project / ".claude" / "settings.json"
    file.write_text(re.sub(r'"command": ".*"', '"command": "./no-such-program"', file.read_text()))
    asyncio.run(claude.converse(options, "work"))
    assert server.requests == []


def sent_back(claude, event):
    """The result of a prompt under another hook, which never lets the agent finish."""

    async def refuse(*_):
        return {"decision": "block", "reason": "The release is not signed yet."}

    options = claude.options()
    options.hooks = options.hooks or {}
    options.hooks.setdefault(event, []).append(sdk.HookMatcher(hooks=[refuse]))
    options.env = {"CLAUDE_CODE_STOP_HOOK_BLOCK_CAP": "30"}
    return asyncio.run(claude.converse(options, "work"))[0]


@pytest.mark.parametrize("event", ["Stop", "SubagentStop"])
def test_an_agent_that_is_sent_back_to_say_the_same_is_ended(claude, server, event):
    if event == "SubagentStop":
        task = {"description": "look", "prompt": "look", "run_in_background": False}
        server.script(Reply(tool_calls=[("Agent", task)]))
    server.default = Reply(text="I am still blocked on the signing key.")
    result = sent_back(claude, event)
    assert 3 <= len(server.requests) <= STOPPED_AT + 3
    assert not claude.guard or isinstance(claude.guard.stopped(result), LoopDetected)


def test_a_budget_holds_while_an_agent_is_sent_back(claude, server, configure):
    configure({"type": "BudgetGuard", "max_cost_usd": 0.2})
    server.default = Reply(text="Not yet.", **PRICE)
    sent_back(claude, "Stop")
    assert float(server.bill) == pytest.approx(0.18)


def test_a_budget_knows_the_default_model_and_every_alias(server, project, configure):
    async def converse(options):
        async with sdk.ClaudeSDKClient(options) as client:
            offered = [model["value"] for model in (await client.get_server_info())["models"]]
            for alias in dict.fromkeys([None, *offered, "opus", "sonnet[1m]", "haiku", "opusplan", "best"]):
                await client.set_model(alias)
                server.script(Reply(tool_calls=[TALLY]), Reply(text="Finished."))
                await client.query("work")
                assert [message async for message in client.receive_response()][-1].result == "Finished.", (
                    alias
                )

    configure(budget_usd=5)
    options = Claude("callbacks", project).options()
    options.model = None
    asyncio.run(converse(options))
    assert len({request.body["model"] for request in server.requests}) >= 3
