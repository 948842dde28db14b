import gzip
import json
import math
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import agentguard
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard import GuardError, JsonlFileSink, LoopGuard, Tracer, estimate_cost, summarize_trace
from tests.support.traces import NOON, Recording, stepguard, write

FIXTURE = Path(__file__).parents[1] / "fixtures" / "trace-v1.jsonl"


@pytest.fixture
def trace(tmp_path):
    return write(
        tmp_path / "trace.jsonl",
        Recording(1).call(cost=0.1).step().call(cost=0.1).end(),
        Recording(2, "stuck").call("claude", 0.7).step(cost_usd=0.1).stop().end(),
        Recording(3).step("fetch", error={"type": "OSError"}).end(error={"type": "OSError"}),
        Recording(4).stop("StuckGuard", name="guard.would_stop").end(),
        Recording(5, at=NOON + 600).step(),
    )


def by_name(rows, field):
    return {row["name"]: row[field] for row in rows}


def test_totals_and_breakdowns(trace):
    summary = summarize_trace(trace)
    assert summary["statuses"] == {"ok": 1, "stopped": 1, "would_stop": 1, "error": 1, "unfinished": 1}
    assert (summary["cost_usd"], summary["stopped_cost_usd"]) == (1.0, 0.8)
    assert (summary["llm_calls"], summary["tool_calls"], summary["failed_tool_calls"]) == (3, 4, 1)
    assert (summary["tokens"]["total"], summary["tokens"]["input"], summary["tokens"]["output"]) == (
        300,
        240,
        60,
    )
    assert by_name(summary["models"], "cost_usd") == {"claude": 0.7, "gpt-4o": 0.2}
    assert by_name(summary["tools"], "cost_usd") == {"search": 0.1, "fetch": 0}
    assert by_name(summary["stops"], "stopped") == {"LoopGuard": 1, "StuckGuard": 0}
    assert [run["cost_usd"] for run in summary["dearest_runs"]] == [0.8, 0.2, 0, 0, 0]
    assert summary["duration_ms"] == pytest.approx(600_010)
    series = summary["cost_over_time"]
    assert (series["interval_seconds"], max(series["cost_usd"]), sum(series["stops"])) == (10, 1.0, 1)


def test_the_tracers_own_costs_count_once_and_reach_the_enclosing_tool(tmp_path):
    path, price = tmp_path / "t.jsonl", estimate_cost("gpt-4o", 1000, 100)
    with Tracer(JsonlFileSink(path), session_id="s1", guards=[LoopGuard(3)]) as tracer:
        with tracer.trace("parent") as parent:
            parent.cost.add("gpt-4o", input_tokens=1000, output_tokens=100)
            with parent.span("tool.delegate"), tracer.trace("child") as child:
                child.cost.add("gpt-4o", input_tokens=1000, output_tokens=100)
            parent.event("tool.fetch", cost_usd=0.5)
            parent.event("tool.error", data={"message": "down"})
        with pytest.raises(GuardError), tracer.trace("looping") as looping:
            for _ in range(3):
                looping.event("tool.search", data={"q": 1})
    summary = summarize_trace(path)
    assert summary["cost_usd"] == pytest.approx(parent.run.cost_used) == 2 * price + 0.5
    assert by_name(summary["tools"], "cost_usd") == {
        "fetch": 0.5,
        "delegate": pytest.approx(price),
        "search": 0,
    }
    assert by_name(summary["tools"], "errors") == {"fetch": 1, "delegate": 0, "search": 0}
    runs = {run["name"]: (run["status"], run["guard"], run["session_id"]) for run in summary["dearest_runs"]}
    ok = ("ok", None, "s1")
    assert runs == {"parent": ok, "child": ok, "looping": ("stopped", "LoopGuard", "s1")}
    assert summary["loop_detections"] == 1


def test_the_stored_fixture():
    records = [json.loads(line) for line in FIXTURE.read_text(encoding="utf-8").splitlines()]
    summary = summarize_trace(FIXTURE)
    assert (summary["total_events"], summary["damaged"]["count"]) == (len(records), 0)
    assert summary["cost_usd"] == pytest.approx(sum(record["cost_usd"] or 0 for record in records))
    assert summary["runs"] == len({record["run_id"] for record in records})
    assert summary["tool_calls"] == sum("step" in record for record in records)


def test_a_trace_of_agentguard47(tmp_path):
    path = str(tmp_path / "t.jsonl")
    tracer = agentguard.Tracer(sink=agentguard.JsonlFileSink(path))
    with tracer.trace("spender") as root:
        with root.span("llm.openai.gpt-4o") as call:
            usage = {"prompt_tokens": 7, "input_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
            call.event(
                "llm.result", data={"model": "gpt-4o", "usage": usage, "cost_usd": 0.25}, cost_usd=0.25
            )
        root.event("guard.budget_exceeded", data={"cost_usd": 0.25})
    with pytest.raises(agentguard.LoopDetected), tracer.trace("looper") as root, root.span("tool.search"):
        raise agentguard.LoopDetected("again")
    summary = summarize_trace(path)
    assert summary["cost_usd"] == agentguard.summarize_trace(path)["cost_usd"] == 0.25
    assert (summary["runs"], summary["tokens"]["total"], summary["tokens"]["input"]) == (2, 10, 7)
    assert by_name(summary["stops"], "stopped") == {"BudgetGuard": 1, "LoopGuard": 1}
    assert (summary["loop_detections"], summary["models"][0]["latency_ms"]["count"]) == (1, 1)
    assert set(agentguard.summarize_trace(path)) <= set(summary)


@settings(max_examples=60)
@given(st.lists(st.floats(0.01, 1e7), min_size=1, max_size=300))
def test_percentiles_are_never_low_and_within_two_percent(durations):
    recording = Recording()
    for ms in durations:
        recording.step(ms=ms)
    latency = summarize_trace(recording.records)["latency_ms"]["tool_calls"]
    for name, percent in (("p50", 50), ("p90", 90), ("p95", 95), ("p99", 99), ("max", 100)):
        exact = sorted(durations)[math.ceil(len(durations) * percent / 100) - 1]
        assert exact * (1 - 1e-6) <= latency[name] <= exact * 1.02


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 999)), min_size=1, max_size=200),
    st.integers(0, 4),
)
def test_each_cost_falls_in_its_interval(spending, scale):
    spending = [(NOON + moment * 10**scale // 1000, cents) for moment, cents in spending]
    records = [{"kind": "event", "name": "x", "ts": ts, "cost_usd": cents / 100} for ts, cents in spending]
    series = summarize_trace(records)["cost_over_time"]
    expected = [0] * len(series["cost_usd"])
    for ts, cents in spending:
        expected[round((ts - series["start"]) * 1e3) // round(series["interval_seconds"] * 1e3)] += cents
    assert series["cost_usd"] == [cents / 100 for cents in expected]
    assert len(expected) <= 120


def test_a_failure_finds_its_step_although_memory_filled_up_between_them(tmp_path):
    def event(number, name, **fields):
        return {"v": 1, "run_id": f"r{number}", "ts": NOON, "kind": "event", "name": name, **fields}

    lines = []
    for number in range(17_000):
        lines += [event(number + 1, "tool.fetch", step=1), event(number, "tool.error", of_step=1)]
    assert summarize_trace(write(tmp_path / "t", lines))["failed_tool_calls"] == 16_999


def test_more_interleaved_runs_and_names_than_memory_holds(tmp_path):
    dice, runs = random.Random(1), 20_000
    spent, lines = Counter(), []
    for turn in range(3):
        for number in dice.sample(range(runs), runs):
            record = {
                "v": 1,
                "run_id": f"r{number}",
                "span_id": f"r{number}",
                "ts": NOON + turn,
                "kind": "span",
            }
            cents = dice.randrange(10**4) if turn else 0
            spent[f"r{number}"] += cents
            if turn == 0:
                record |= {"phase": "start", "name": f"task {number}"}
            elif turn == 1:
                record |= {"kind": "event", "name": f"tool.t{number}", "step": 1}
            else:
                record |= {"phase": "end", "name": "x", "run": {"stopped_by": None if number % 4 else "G"}}
            lines.append(record | {"cost_usd": cents / 100})
    summary = stepguard("report", write(tmp_path / "t", lines), "--json", "--top", 500).json
    assert (summary["runs"], summary["statuses"]["stopped"], summary["runs_without_end"]) == (
        runs,
        runs / 4,
        0,
    )
    assert summary["cost_usd"] == spent.total() / 100
    dearest = summary["dearest_runs"]
    assert [run["cost_usd"] for run in dearest] == [cents / 100 for _, cents in spent.most_common(500)]
    for run in dearest:
        assert (run["cost_usd"], run["name"]) == (spent[run["id"]] / 100, f"task {run['id'][1:]}")
        assert (run["duration_ms"], run["guard"]) == (2000, None if int(run["id"][1:]) % 4 else "G")
    tools = summary["tools"]
    assert (len(tools) <= 1001, tools[-1]["name"], sum(row["calls"] for row in tools)) == (
        True,
        "(other)",
        runs,
    )
    assert tools[0]["cost_usd"] == max(line["cost_usd"] for line in lines if "step" in line)
    assert "tools" in summary["folded"]


def figures(summary):
    return {key: value for key, value in summary.items() if key != "files"}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\n\n  \n"),
        bytes.rstrip,
        gzip.compress,
    ],
)
def test_how_a_file_was_saved_changes_nothing(trace, tmp_path, change):
    (tmp_path / "other").write_bytes(change(trace.read_bytes()))
    assert figures(summarize_trace(tmp_path / "other")) == figures(summarize_trace(trace))


def test_several_files_records_and_standard_input_agree(trace, tmp_path):
    lines, whole = trace.read_text().splitlines(), figures(summarize_trace(trace))
    halves = [write(tmp_path / "a", *lines[:9]), write(tmp_path / "b", *lines[9:])]
    os.link(halves[0], tmp_path / "again")
    assert figures(summarize_trace([*halves, tmp_path / "again"])) == whole
    assert figures(summarize_trace(map(json.loads, lines))) == whole
    command = [sys.executable, "-m", "stepguard", "report", "-", "--json"]
    assert (
        figures(json.loads(subprocess.check_output(command, input=gzip.compress(trace.read_bytes()))))
        == whole
    )
    assert summarize_trace([])["total_events"] == 0
    assert summarize_trace([3])["damaged"]["named"][0]["file"] == "<records>"
    with pytest.raises(TypeError, match="not dict"):
        summarize_trace({"kind": "event"})


@pytest.mark.parametrize("command", ["summarize", "report"])
def test_the_text_has_every_section_and_names_damage(command, trace, tmp_path):
    odd = Recording(9).call("mystery", None, estimated=True).call(cost=-1).end()
    more = write(tmp_path / "more", '{"kind": "ev', odd)
    status, out, err = stepguard(command, trace, more, write(tmp_path / "empty"))
    assert status == 0
    for part in (
        "$1.00 + unknown ($0.80 in stopped runs)",
        "stopped: LoopGuard",
        "claude",
        "fetch",
        "p99",
        "Costliest run",
    ):
        assert part in out
    for part in ("2 damaged lines", "of unknown price", "is an estimate", "empty has no records"):
        assert part in out
    assert f"{more}:1: " in err and f"{more}:6: `cost_usd`" in err


@pytest.mark.parametrize("command", ["summarize", "report", "incident", "eval"])
def test_trace_text_cannot_steer_the_terminal(command, tmp_path):
    text = "\x1b[2J\x9b\u202e\r\x07\ud800\nFORGED"
    recording = Recording(1, text, text).call(text).step(text, {"a": text}, text, error={"type": text})
    path = write(tmp_path / "t", recording.stop(text, message=text).end())
    for output in (stepguard(command, path), stepguard(command, path, "--json")):
        assert "FORGED" in output.out and "\nFORGED" not in output.out
        assert output.out.replace(os.linesep, "").isprintable()


@pytest.mark.parametrize("command", [["summarize"], ["report"], ["incident"], ["export", "--format", "csv"]])
def test_unusable_input_is_one_line_and_status_2(command, tmp_path):
    (tmp_path / "notes").mkdir()
    inputs = {
        "No such file|cannot find": tmp_path / "missing",
        "found no recording": write(tmp_path / "notes" / "notes.txt", "hello").parent,
        "found no run": write(tmp_path / "garbage", "hello"),
        "upgrade stepguard": write(tmp_path / "newer", '{"v": 2}'),
    }
    for message, path in inputs.items():
        status, _, err = stepguard(*command, path)
        assert status == 2 and err.count("\n") == 1
        assert any(part in err for part in message.split("|"))


def test_extreme_numbers_break_no_command(tmp_path):
    recording = Recording().call(cost=1e300, input=2**64, ms=1).step(ms=1).call(cost=1e300, input=2**64)
    recording.event("x", ts=1e300).event("x", ts=0).stop(
        limit=1e308, observed=float("nan"), evidence=[[2**70], 1]
    )
    path = write(tmp_path / "t", recording.add("span", "end", "tool.slow", duration_ms=1e308, step=2**63))
    assert stepguard("report", path, "--html", tmp_path / "page.html").status == 0
    assert stepguard("incident", path).status == 0
    assert stepguard("eval", path, "--cost-under", 1e6).status == 1
    assert stepguard("report", path, "--top", 0).status == 2
