"""What only the command has: input on stdin, settings, and state in files."""

import json
import os
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stepguard import StoreError, summarize_trace
from stepguard.cli import hook as command
from stepguard.integrations.claude_code._files import Folder, state_home
from stepguard.stores import read_budgets
from stepguard.stores._ledger import Ledger
from tests.support.claude_code import Script, context, hook
from tests.support.pace import MANY
from tests.support.traces import stepguard

COMMAND = [sys.executable, "-m", "stepguard", "hook", "claude-code"]
CALL = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read"}


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def state_of(script):
    return Path(Folder(script.session).path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "--print-settings"),
        (b'{"hook_event_name": "PreTo', "not JSON"),
        (b'{"a": "\xff"}', "not JSON"),
        (b"[1]", "must be a JSON object"),
        (b'{"session_id": "s"}', '"hook_event_name"'),
        (b'{"hook_event_name": ["Stop"]}', "must be text"),
        pytest.param(b"[" * 1_000_000, "nested too deeply", id="deep"),
    ],
)
def test_input_without_an_event_blocks_by_its_status(content, cause):
    output = hook(content)
    assert output.status == 2 and cause in output.err and output.json["continue"] is False


def test_input_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(command, "_MAX_INPUT_BYTES", 10)
    assert "larger than the limit" in hook(CALL).err


@pytest.mark.parametrize("fault", [{"session_id": None}, {"tool_name": 3}, {"agent_id": "a" * 101}])
def test_a_faulty_call_is_denied_and_ends_the_prompt(fault):
    output = hook(CALL | fault)
    assert output.status == 0 and f'"{next(iter(fault))}"' in output.json["stopReason"]
    assert output.json["hookSpecificOutput"]["permissionDecision"] == "deny"


@pytest.mark.parametrize("calls", [None, [1]])
def test_a_faulty_batch_ends_the_prompt(script, calls):
    assert '"tool_calls"' in script.send("PostToolBatch", tool_calls=calls)["stopReason"]


def test_a_fault_at_the_end_never_keeps_the_agent_going():
    output = hook({"hook_event_name": "Stop"})
    assert output.status == 0 and list(output.json) == ["systemMessage"]


def test_other_events_a_bom_and_odd_data_pass(script):
    assert "'pretooluse' is ignored" in hook({"hook_event_name": "pretooluse"}).json["systemMessage"]
    assert hook(b"\xef\xbb\xbf" + json.dumps(CALL).encode() + b"\r\n") == (0, "", "")
    deep = json.loads("[" * 300 + "]" * 300)
    assert script.turn("A", {"x": float("nan"), "y": deep}, "\ud800" * 9000) == script.turn() == {}


def test_broken_settings_stop_with_their_cause(script, configure, monkeypatch):
    configure({"type": "LoopGard"})
    assert 'the nearest is "LoopGuard"' in script.turn()["stopReason"]
    configure()
    monkeypatch.setenv("STEPGUARD_BUDGET_USD", "five")
    assert "STEPGUARD_BUDGET_USD" in script.prompt()["reason"]


def test_an_option_beats_a_variable_which_beats_the_file(tmp_path, configure, monkeypatch):
    configure(budget_usd=0.05)
    assert Script(tmp_path, "file").until_stopped()[0] == 1
    monkeypatch.setenv("STEPGUARD_BUDGET_USD", "0.1")
    assert Script(tmp_path, "variable").until_stopped()[0] == 2
    assert Script(tmp_path, "option", "--budget", "0.15").until_stopped()[0] == 3
    assert Script(tmp_path, "parsed", "--budget=0.15").until_stopped()[0] == 3


def test_the_project_s_settings_and_prices_follow_the_agent(script, configure, project, monkeypatch):
    price = {"model": "house-model", "input_per_mtok": 10, "output_per_mtok": 0}
    (project / "prices.json").write_text(json.dumps({"version": 1, "models": [price]}))
    configure(budget_usd=0.25, prices="prices.json")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    monkeypatch.chdir(project.parent)
    assert script.until_stopped(model="house-model")[0] == 2


def test_only_a_higher_limit_or_a_new_session_lifts_a_spent_budget(script, configure, tmp_path):
    configure(budget_usd=0.1)
    assert script.until_stopped()[0] == 2
    shutil.rmtree(state_of(script))
    assert "stopReason" in script.prompt()
    assert Script(tmp_path, "cleared").prompt() == {}
    configure(budget_usd=0.2)
    assert script.prompt() == {} and script.until_stopped()[0] == 2


def test_a_charge_that_a_store_refused_is_made_later(script, configure, monkeypatch):
    def fail(*_):
        raise StoreError("the store went down")

    configure({"type": "BudgetGuard", "max_cost_usd": 1, "store": "sqlite:///budget.db", "key": "team"})
    script.prompt()
    with monkeypatch.context() as outage:
        outage.setattr(Ledger, "charge", fail)
        assert "went down" in script.turn()["stopReason"]
    assert script.prompt() == script.send("SessionEnd") == {}
    assert read_budgets("sqlite:///budget.db")[0].to_dict()["used"]["cost_usd"] == 0.045


@pytest.mark.filterwarnings("ignore::stepguard.BudgetWarning")
@pytest.mark.parametrize("kept", [{}, {"period": "month"}, {"store": "sqlite:///budget.db", "key": "team"}])
def test_a_budget_warns_the_person_once(script, configure, kept):
    configure({"type": "BudgetGuard", "max_cost_usd": 1, "warn_at_pct": 0.05, **kept})
    script.prompt()
    told = ["Budget warning" in script.turn().get("systemMessage", "") for _ in range(4)]
    assert told == [False, True, False, False] and script.prompt() == script.turn() == {}


def test_time_counts_from_the_prompt(script, configure, clock):
    configure({"type": "TimeoutGuard", "max_seconds": 100})
    script.prompt()
    clock[0] += 99
    assert script.turn() == {}
    clock[0] += 2
    assert script.turn(agent="new")["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert script.prompt() == script.turn() == {}


def test_polling_with_time_between_is_waiting_up_to_a_bound(script, clock):
    call = ("Bash", {"command": "job status"}, "The job is still waiting in the queue for a runner.")
    for _ in range(MANY):
        clock[0] += 20
        assert script.turn(*call) == {}
    clock[0] += 3600
    assert "will be stopped" in context(script.turn(*call))
    clock[0] += 20
    assert script.turn(*call) == {}
    clock[0] += 20
    assert "has waited" in script.turn(*call)["stopReason"]


def test_step_limits_count_every_step_and_the_state_stays_small(script, configure):
    policy = {"type": "ToolPolicy", "tool": "Rare", "guards": [{"type": "MaxStepsGuard", "max_steps": 2}]}
    configure({"type": "MaxStepsGuard", "max_steps": 300}, policy)

    def batch(count):
        calls = [{"tool_name": "Read", "tool_input": n, "tool_response": f"{n}" * 9000} for n in range(count)]
        return script.send("PostToolBatch", tool_calls=calls)

    assert script.turn("Rare") == script.turn("Rare") == batch(296) == {}
    assert sum(file.stat().st_size for file in state_of(script).iterdir()) < 20_000
    assert script.send("PreToolUse", tool_name="Read") == {}
    assert "ToolPolicy" in script.send("PreToolUse", tool_name="Rare")["stopReason"]
    assert script.prompt() == batch(298) == {}
    assert script.until_stopped()[0] == 2


def test_the_state_holds_nothing_of_calls_and_results(script):
    script.prompt()
    for agent in (None, "a"):
        assert script.turn("Bash", {"command": "cat zebra"}, "a giraffe\n" * 50, agent=agent) == {}
    stored = "".join(file.read_text() for file in state_of(script).iterdir())
    assert "stepguard_snapshot" in stored and "zebra" not in stored and "giraffe" not in stored


def test_long_values_stay_apart_and_their_ignored_keys_stay_ignored(script, configure):
    texts = [word.join(["line\n" * 5000] * 2) for word in ("one", "two", "three")]
    configure({"type": "LoopGuard"}, {"type": "ToolPolicy", "tool": "Write", "ignore": ["nonce"]})
    assert [script.turn("Write", {"content": text}) for text in texts] == [{}] * 3 and script.prompt() == {}
    answers = [script.turn("Write", {"content": texts[0], "nonce": n}) for n in range(3)]
    assert ["stopReason" in answer for answer in answers] == [False, False, True]


def test_a_long_failure_is_the_same_whatever_its_duration(script):
    log = "a test ran and said much about it\n" * 400
    runs = (("Bash", {"command": "pytest"}, f"{log}1 failed in {7.5 + n}s") for n in range(MANY))
    assert any("stopReason" in script.turn(*run, error=True) for run in runs)


def test_a_trace_has_one_run_for_each_prompt(script, configure):
    configure(trace_file="trace.jsonl")
    script.prompt()
    steps, _ = script.until_stopped("Bash", {"command": "make"}, "error: it failed", error=True)
    assert script.prompt() == script.turn() == {}
    summary = summarize_trace("trace.jsonl")
    assert summary["runs"] == 2 and summary["cost_usd"] == pytest.approx(0.045 * (steps + 1))
    assert [stop["name"] for stop in summary["stops"]] == ["StuckGuard"] and summary[
        "tool_calls"
    ] == steps + 1
    assert "StuckGuard" in stepguard("replay", "trace.jsonl").out


def test_a_trace_numbers_steps_and_turns_and_puts_a_sub_agent_below_its_prompt(script, configure):
    configure(trace_file="trace.jsonl", service="desk")
    script.prompt()
    calls = [{"tool_name": "Read", "tool_input": name, "tool_use_id": name} for name in "ab"]
    assert script.send("PostToolUse", **calls[0]) == script.send("PostToolBatch", tool_calls=calls) == {}
    assert script.turn(agent="x") == script.turn() == script.turn(agent="x") == {}
    records = [json.loads(line) for line in Path("trace.jsonl").read_text().splitlines()]
    main = records[0]["run_id"]
    steps = [(each["parent_id"], each["step"], each["turn"]) for each in records if "step" in each]
    assert steps == [(None, 1, 1), (None, 2, 1), (main, 1, 1), (None, 3, 2), (main, 2, 2)]
    assert len({(each["trace_id"], each["service"], each["session_id"]) for each in records}) == 1
    assert records[0]["service"] == "desk" and summarize_trace("trace.jsonl")["runs"] == 2


def test_state_is_private_and_ids_are_never_paths(tmp_path):
    script = Script(tmp_path, "../../Out:side\0")
    assert script.turn(agent="x") == script.send("PostToolUse", tool_name="A", agent_id="../y") == {}
    (folder,) = Path(state_home()).iterdir()
    assert len(list(folder.iterdir())) == 4 and folder.name.isalnum()
    if os.name == "posix":
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_new_session_removes_idle_ones(tmp_path):
    old, recent = Script(tmp_path, "old"), Script(tmp_path, "recent")
    for script, days in ((old, 31), (recent, 29)):
        script.prompt()
        os.utime(state_of(script), (0, time.time() - days * 86_400))
    Script(tmp_path, "new").prompt()
    assert not state_of(old).exists() and state_of(recent).exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "damaged"),
        ('{"version": 1}', "damaged"),
        ('{"version": 2}', "damaged"),
        ('{"version": 3}', "newer stepguard"),
    ],
)
def test_state_that_cannot_be_read_stops_and_is_left_alone(script, content, cause):
    script.prompt()
    (state_of(script) / "session.json").write_text(content)
    assert cause in script.turn()["stopReason"]
    assert (state_of(script) / "session.json").read_text() == content


@pytest.mark.parametrize("run", ["{", '{"stepguard_snapshot":1}', 7])
def test_a_damaged_snapshot_stops_and_names_its_file(script, run):
    script.turn(agent="a")
    (file,) = state_of(script).glob("agent-*")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"run": run}))
    assert f"{file.name} in {file.parent} is damaged" in script.turn(agent="a")["stopReason"]


def test_parallel_processes_lose_no_step_and_a_killed_one_leaves_no_lock(script, configure):
    configure({"type": "MaxStepsGuard", "max_steps": 9})
    script.prompt()
    hold = "from stepguard.integrations.claude_code._files import Folder\n"
    hold += (
        f"with Folder({script.session!r}) as f: open(f.path + '/draft', 'w').write('{{'); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        hooks = [subprocess.Popen(COMMAND, **pipes) for _ in range(7)]
        for number, process in enumerate(hooks):
            with process.stdin as stdin:
                stdin.write(json.dumps(script.payload("PostToolUse", tool_name=f"T{number}")).encode())
        holder.kill()
    for process in hooks:
        with process:
            assert (process.stdout.read(), process.wait()) == (b"", 0)
    assert script.until_stopped()[0] == 2


@pytest.mark.parametrize(
    ("store", "needed"), [({}, set()), ({"store": "sqlite:///b.db", "key": "k"}, {"threading", "typing"})]
)
def test_an_event_loads_nothing_slow(configure, store, needed):
    configure({"type": "BudgetGuard", "max_cost_usd": 1, **store})
    program = "import sys; before = set(sys.modules); from stepguard.cli import main\n"
    program += "main(['hook', 'claude-code', '--profile', 'coding-agent']); print(*set(sys.modules) - before)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", program], input=json.dumps(CALL), text=True
    ).split()
    assert "stepguard.cli.hook" in loaded
    # Not `sqlite3` itself, which coverage loads before the program starts.
    assert ("stepguard.stores._sqlite" in loaded) == bool(store)
    slow = {"argparse", "dataclasses", "logging", "pathlib", "threading", "typing", "urllib"}
    assert slow & set(loaded) <= needed


def test_printed_settings_carry_the_options_and_match_the_starter(project, configure):
    configure()
    printed = hook(b"", "--print-settings", "--config", "stepguard.json").json["hooks"]
    installed = printed["PreToolUse"][0]["hooks"][0]
    assert installed["args"][-2:] == ["--config", str(project / "stepguard.json")]
    assert os.path.isabs(installed["command"]) and installed["onFailure"] == "block"

    starter = stepguard("quickstart", "--framework", "claude-code").json["hooks"]
    for event in (*printed, *starter):
        theirs = starter[event][0]["hooks"][0]
        assert printed[event][0]["hooks"][0] | {"command": "stepguard", "args": theirs["args"]} == theirs
    assert hook(CALL, *theirs["args"][2:]) == (0, "", "")


def test_wrong_settings_are_not_printed():
    status, out, err = hook(b"", "--print-settings", "--budget", "lots")
    assert (status, out) == (2, "") and "number of dollars" in err


def test_a_loop_is_answered_with_a_config_that_allows_it_for_that_tool_alone(tmp_path, monkeypatch):
    def stop_of(tool, session):
        for number in range(12):
            call = CALL | {"session_id": session, "tool_name": tool, "tool_use_id": f"{number}"}
            call["tool_input"] = {"path": "a"}
            for event in (call, call | {"hook_event_name": "PostToolUse", "tool_response": "No such file"}):
                if "stopReason" in (output := hook(event)).out:
                    return output.json["stopReason"]
        return None

    monkeypatch.chdir(tmp_path)
    advised = stop_of("Read", "before").partition(" put ")[2].partition(" in stepguard.json")[0]
    (tmp_path / "stepguard.json").write_text(advised)
    assert stop_of("Read", "allowed") is None and "Stuck" in stop_of("Grep", "other")
