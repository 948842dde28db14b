import contextlib
import json
import os
import select
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import GuardError, LoopGuard, MaxStepsGuard, Run, load_guards
from stepguard.cli import main
from stepguard.cli._inputs import damage_lines
from stepguard.cli._terminal import safe, table
from tests.support.pace import STOPPED_AT
from tests.support.recordings import SAMPLES, replayed, step, stops, write_config, write_lines


def looping(outcome, before, repeats, source="a"):
    steps = [step(args=f"new {n}") for n in range(before)] + [step()] * repeats
    return {"source": source, "outcome": outcome, "steps": steps}


RUNS = [
    looping("success", 0, 3),
    looping("success", 0, 4),
    looping("success", 8, 4),
    looping("success", 10, 0),
    looping("failure", 1, 9),
    looping("exhausted", 0, 6, "b"),
    looping("exhausted", 1, 3, "b"),
    looping(None, 0, 5, "b"),
]


@pytest.fixture
def command(tmp_path, capsys):
    def run(runs, *options, guards=({"type": "LoopGuard"},)):
        files = write_lines(tmp_path / "runs.jsonl", runs), write_config(tmp_path / "c.json", *guards)
        status = main(["replay", str(files[0]), "--config", str(files[1]), *options])
        return status, *capsys.readouterr()

    return run


def test_the_measures(command):
    status, out, _ = command(RUNS, "--json")
    result = json.loads(out)
    rates = ("false_stop_rate", "long_false_stop_rate", "saved_rate", "caught_rate")
    assert status == 0
    assert [result["total"][rate] for rate in rates] == [2 / 4, 1 / 2, (6 + 3) / 20, 1 / 2]
    assert [result["sources"]["b"][rate] for rate in rates] == [None, None, 3 / 10, 1 / 2]
    assert [stop["counts"] for stop in result["stops"]] == [False, True, True, True, True, False, True]
    assert result["stops"][3]["evidence"] == [[2, 1], [3, 1], [4, 1]]


def test_the_text_says_which_where_why_and_what_it_saves(command):
    _, out, err = command([*RUNS, "junk"])
    assert "runs.jsonl:9: not a JSON object" in err
    first = out.split("\n\n")[1]
    assert "runs.jsonl:2 (FALSE STOP: it succeeded)\n  stops at step 3 of 4; saves 1 step\n  Loop:" in first
    [row] = [line.split() for line in out.splitlines() if line.startswith("all")]
    assert row == ["all", "8", "54", "5", "50.00%", "(2/4)", "50.00%", "(1/2)", "45.0%", "50.0%"]
    for sentence in ("5 of 8 runs stopped", "saving 11 steps", "2 more", "missing for 1 run", "1 damaged"):
        assert sentence in out


def test_a_long_list_of_stops_is_cut_unless_all_are_asked_for(command):
    runs = [looping(None, 0, 4)] * 12
    out = command(runs)[1]
    assert out.count("Loop:") == 10 and "2 more stops" in out and "false stops" not in out
    assert command(runs, "--all")[1].count("Loop:") == 12


def test_the_default_guards_stop_a_loop(tmp_path, capsys):
    assert main(["replay", str(write_lines(tmp_path / "r", [looping("failure", 0, 30)])), "--json"]) == 0
    [stop] = json.loads(capsys.readouterr().out)["stops"]
    assert stop["guard"] == "StuckGuard" and stop["nudged_at"] < stop["step"] <= STOPPED_AT


def test_it_says_which_guards_it_cannot_replay(command):
    out = command(RUNS, guards=[{"type": "RateLimitGuard", "max_calls_per_minute": 1}])[1]
    assert "Guards: none\nNot replayed, since they judge only live calls: RateLimitGuard(" in out


def test_a_file_without_runs_is_an_error(command):
    status, out, err = command([])
    assert (status, out) == (2, "") and "found no run" in err
    assert (
        "runs.jsonl:1: the file is in no known format: not a JSON object"
        in command(["junk"])[2].splitlines()[-1]
    )


def test_a_bad_config_is_one_line(command):
    status, _, err = command(RUNS, guards=[{"type": "LoopGuard", "widow": 9}])
    assert status == 2 and err.count("\n") == 1 and '"window"' in err


def test_custom_guards_are_refused_not_ignored():
    class Mine:
        should_stop = reason = reset = print

    with pytest.raises(ValueError, match="built-in"):
        replayed(SAMPLES / "runs.jsonl", Mine())


def test_recorded_text_cannot_steer_the_terminal(command):
    nasty = "\x1b[2J\x9b\r\u202e"
    out = command([{"id": nasty, "source": nasty, "steps": [step(nasty)] * 4}])[1]
    assert out.replace("\n", "").isprintable() and "\\x1b[2J" in out


def test_terminal_text():
    assert safe("abcdefghijkl", 9) == "abc...jkl"
    assert table(["name", "n"], [["日本", 10], ["e\u0301", 2]]) == "name   n\n日本  10\ne\u0301      2"
    named = [{"file": "a\n", "line": 1, "reason": "bad"}]
    assert damage_lines({"count": 3, "named": named}) == ["a\\n:1: bad", "... and 2 more damaged lines"]


steps = st.builds(
    step,
    st.sampled_from(["search", "status", "shell"]),
    st.sampled_from(["ls", {"q": "red fox", "id": 1}, {"id": 2, "q": "red fox"}, None]),
    st.sampled_from(["ok", "no such file or directory", {"rows": []}, None]),
    error=st.sampled_from([None, False, True, "", "boom"]),
)
DETECTORS = [
    {"type": "StuckGuard", "sensitivity": "high"},
    {"type": "LoopGuard", "max_repeats": 2},
    {"type": "FuzzyLoopGuard", "max_tool_repeats": 3},
    {"type": "LoopDetectionGuard"},
    {"type": "ProgressGuard"},
    {"type": "RetryGuard", "max_retries": 1},
    {"type": "MaxStepsGuard", "max_steps": 15},
    {"type": "ToolPolicy", "tool": "status", "poll": True},
    {"type": "ToolPolicy", "tool": "search", "ignore": ["id"]},
]


@given(st.lists(steps, min_size=5, max_size=30), st.lists(st.sampled_from(DETECTORS), unique_by=str))
def test_a_replay_stops_where_and_as_the_live_run_does(tmp_path_factory, recorded, entries):
    folder = tmp_path_factory.getbasetemp()
    guards = load_guards(write_config(folder / "live.json", *entries))
    run, expected = Run(guards), []
    try:
        for each in recorded:
            run.step(each["tool"], each["args"], each["observation"], error=bool(each["error"]))
    except GuardError as error:
        expected = [(run.steps_taken, str(error))]
    result = replayed(write_lines(folder / "live.jsonl", [{"steps": recorded}]), *guards)
    assert [(stop["step"], stop["message"]) for stop in result["stops"]] == expected


def test_the_first_guard_in_the_list_names_the_stop():
    assert stops(replayed(SAMPLES / "runs.jsonl", MaxStepsGuard(3), LoopGuard())) == [(3, "MaxStepsGuard")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal and signals")
def test_long_input_shows_progress_on_a_terminal_and_can_be_interrupted():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "stepguard", "replay", "-"]
    options = {"bufsize": 0, "stderr": theirs, "env": {**os.environ, "TERM": "xterm"}}
    chunk, shown = (json.dumps({"steps": [step(observation="x" * 100_000)]}) + "\n").encode(), b""
    with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as child:
        while b"reading" not in shown:
            child.stdin.write(chunk)
            shown += os.read(ours, 1000) if select.select([ours], [], [], 0.01)[0] else b""
        child.send_signal(signal.SIGINT)
        with pytest.raises(BrokenPipeError):
            while True:
                child.stdin.write(chunk)
    os.close(ours)
    os.close(theirs)
    assert child.returncode == 130


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe and signals")
@pytest.mark.parametrize("written", [b"", b'{"steps": ['])
def test_a_wait_for_input_can_be_interrupted(tmp_path, written):
    os.mkfifo(pipe := tmp_path / "pipe")
    command = [sys.executable, "-m", "stepguard", "replay", pipe]
    with subprocess.Popen(command) as child, pipe.open("wb", buffering=0) as writer:
        writer.write(written)
        # A signal that comes just before the wait begins does not end it.
        while child.poll() is None:
            child.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
    assert child.returncode in (130, -signal.SIGINT)


@pytest.mark.parametrize(("key", "meant"), [("arguments", "args"), ("output", "observation")])
def test_a_step_under_other_keys_is_named_and_not_read_as_empty(tmp_path, key, meant):
    result = replayed(
        write_lines(tmp_path / "r.jsonl", [{"steps": [{"tool": "get", key: "x"}]}]), LoopGuard()
    )
    assert f"`{key}`, which is not read; name it `{meant}`" in str(result["damaged"])
    assert result["total"]["runs"] == 0


def test_a_file_that_is_named_twice_counts_once(tmp_path, capsys):
    file = str(write_lines(tmp_path / "runs.jsonl", RUNS))
    assert main(["replay", "--json", file, file]) == 0
    assert json.loads(capsys.readouterr().out)["total"]["runs"] == len(RUNS)


def test_it_says_what_could_have_no_effect(command):
    policies = [{"type": "ToolPolicy", "tool": tool, "poll": True} for tool in ("status", "tool.status")]
    said = str(command([{"steps": [{"tool": "status"}] * 2}], guards=policies))
    assert "No result was recorded for 2 steps" in said
    assert said.count("did nothing") == 1 and "tool.status" in said.split("The policy for")[1]


def test_limits_that_the_runs_give_nothing_to_judge_by_are_said_to_be_unjudged(tmp_path, capsys):
    guards = [{"type": "TimeoutGuard", "max_seconds": 1}, {"type": "CostCeilingGuard", "max_cost_usd": 1}]
    config = write_config(tmp_path / "c.json", *guards)
    runs = [{"steps": [step(), step("read")]}, {"steps": [step(t=0.1), step(t=0.2)]}]
    command = ["replay", str(write_lines(tmp_path / "runs.jsonl", runs)), "--config", str(config)]
    assert main(command) == 0
    out = capsys.readouterr().out
    assert "max_seconds could not be judged on 1 of the runs" in out
    assert "max_cost_usd could not be judged on any run" in out
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(limit["lacks"], limit["runs"]) for limit in result["not_judged"]] == [("times", 1), ("cost", 2)]
    assert (result["total"]["tools"], result["formats"]) == ({"search": 3, "read": 1}, {"steps": 2})
