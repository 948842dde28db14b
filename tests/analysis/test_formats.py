"""Reports, gates, incidents and exports of recordings that are no traces, and of our own exports."""

import gzip
import json
import subprocess
import sys

import pytest

from stepguard import (
    BudgetGuard,
    EvalSuite,
    LoopGuard,
    MaxStepsGuard,
    TimeoutGuard,
    ToolPolicy,
    default_guards,
    export_csv,
    export_json,
    export_jsonl,
    summarize_trace,
)
from stepguard.analysis._mcp import Tools
from stepguard.analysis._traces import Traces
from tests.support.recordings import SAMPLES, read_back, replayed, step, write_lines
from tests.support.traces import Recording, fleet, stepguard, write


def looping(name="stuck", steps=12, **labels):
    return {"id": name, "steps": [step(args={"q": "hours"})] * steps, **labels}


def metered(name="paid", **labels):
    spent = {"input_tokens": 900, "output_tokens": 100, "cost_usd": 0.25}
    steps = [step("read", {"page": n}, f"page {n}", turn=n, t=n * 1.5, **spent) for n in range(1, 9)]
    return {"id": name, "model": "gpt-4o", "steps": steps, **labels}


def odd():
    values = [None, {}, "", "text", 0, [1], {"value": 1}, {"a": float("nan")}, {"q": "a  b\n", "nonce": 1}]
    steps = [step("odd", value, value, error=number == 3) for number, value in enumerate(values)]
    return {"id": "odd", "steps": [one for one in steps for _ in range(2)]}


@pytest.fixture
def runs(tmp_path):
    some = looping(task="find hours", outcome="failure"), metered(outcome="success"), odd()
    return write_lines(tmp_path / "runs.jsonl", some)


def figures(summary, *without):
    return {key: value for key, value in summary.items() if key not in ("files", *without)}


def by_own_id(path):
    return {run["source_id"]: run for run in summarize_trace(path)["dearest_runs"]}


@pytest.mark.parametrize(
    "guards",
    [
        default_guards(),
        [LoopGuard(2)],
        [LoopGuard(2), ToolPolicy("read", ignore=["page"])],
        [MaxStepsGuard(5)],
        [TimeoutGuard(6)],
        [BudgetGuard(max_cost_usd=1)],
        [BudgetGuard(max_tokens=2500)],
        [BudgetGuard(max_calls=4)],
    ],
    ids=repr,
)
@pytest.mark.parametrize("export", [export_json, export_jsonl])
def test_an_export_replays_as_its_source_does(runs, tmp_path, guards, export):
    def played(paths):
        result = replayed(paths, *guards)
        stops = [figures(stop, "file", "line") for stop in result["stops"]]
        return result["total"], result["sources"], stops, result["damaged"]

    sources = [runs, *sorted(SAMPLES.iterdir())]
    export(sources, tmp_path / "out")
    assert played(tmp_path / "out") == played(sources) and played(sources)[2]


def test_an_export_is_a_sound_trace_with_the_same_report(runs, tmp_path):
    export_jsonl([runs, SAMPLES / "anthropic.json"], out := tmp_path / "out")
    records = [json.loads(line, parse_constant=pytest.fail) for line in out.read_text().splitlines()]
    for record in records:
        assert {"v", "service", "phase", "parent_id", "ts", "duration_ms", "error", "cost_usd"} <= set(record)
        assert isinstance(record["data"], dict) and record["ts"] is None
        assert [len(record[key]) for key in ("trace_id", "run_id", "span_id")] == [32, 16, 16]
        assert ("args_hash" in record, "result_hash" in record) == ("step" in record, "result" in record)
    totals = {"steps": 8, "tokens": 8000, "calls": 8, "cost_usd": 2, "stopped_by": None}
    assert [record["run"] for record in records if "run" in record][1] == totals
    source = summarize_trace([runs, SAMPLES / "anthropic.json"])
    assert figures(summarize_trace(out), "formats") == figures(source, "formats")


def test_arguments_and_results_survive(tmp_path):
    deep = json.loads("[" * 150 + "]" * 150)
    values = [None, {}, "", "text", [1], {"value": 1}, {"a": {"b": "c  d\n"}}]
    run = {"steps": [step(args=value, observation=value, t=0.1) for value in [*values, deep]]}
    (path := tmp_path / "pretty.json").write_text(json.dumps(run, indent=1))
    *steps, last = read_back(path)[0]["steps"]
    assert [(one["data"], one["result"], one["ts"]) for one in steps] == [(v, v, 0.1) for v in values]
    assert json.dumps(last["result"]) == "[" * 32 + '"[cut]"' + "]" * 32


def test_secrets_are_redacted(tmp_path):
    secret = "sk-ant-api03-" + "aB3dE9" * 15
    call = {"type": "tool_use", "id": "1", "name": "bash", "input": {"command": f"KEY={secret} run"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": f"bad key {secret}", "is_error": True}
    said = [("user", "x " * 290 + secret), ("assistant", [call]), ("user", [result])]
    (path := tmp_path / "chat.json").write_text(
        json.dumps([{"role": role, "content": content} for role, content in said])
    )
    records = json.dumps(read_back(path))
    assert "aB3dE9" not in records and records.count("[REDACTED]") == 4


def test_what_was_not_recorded_is_not_zero(runs):
    found = by_own_id(runs)
    keys = ("task", "outcome", "started", "duration_ms", "tokens", "cost_usd")
    assert [found["stuck"][key] for key in keys] == ["find hours", "failure", None, None, None, None]
    assert [found["paid"][key] for key in keys] == [None, "success", None, 12_000, 8000, 2]
    summary = summarize_trace(runs)
    assert (summary["tokens"]["total"], summary["calls_without_usage"], summary["runs_without_time"]) == (
        8000,
        30,
        2,
    )
    assert (summary["estimated_calls"], summary["latency_ms"]["runs"]["count"]) == (0, 1)
    text = stepguard("report", SAMPLES / "openai.json").out
    assert "Cost         unknown\nTokens       unknown" in text and "1970" not in text and "0 ms" not in text
    assert summarize_trace(SAMPLES / "openai.json")["duration_ms"] is None


@pytest.mark.parametrize(
    "gate", [["--cost-under", 9], ["--tokens-under", 10**9], ["--completes-within", 99]], ids=str
)
def test_no_gate_passes_on_what_was_not_recorded(runs, tmp_path, gate):
    export_jsonl(runs, tmp_path / "out")
    assert [stepguard("eval", path, *gate).status for path in (runs, tmp_path / "out")] == [1, 1]
    assert stepguard("eval", write_lines(tmp_path / "paid", [metered()]), *gate).status == 0


def test_other_gates_judge_any_format(runs):
    suite = EvalSuite(runs).assert_tool_called("read", 8).assert_budget_under(calls=99)
    result = suite.assert_no_loops().assert_no_errors().assert_no_budget_exceeded().run()
    assert [assertion.passed for assertion in result.assertions] == [True, True, False, False, False]
    assert "run stuck at" in result.summary and "no budget watched: 3" in result.summary


@pytest.mark.parametrize("command", ["report", "summarize", "incident", "eval", "export"])
def test_each_command_names_the_formats(runs, tmp_path, command):
    given = [command, runs, write(tmp_path / "t", *fleet(2))]
    given += ["-o", tmp_path / "out.json"] if command == "export" else []
    assert stepguard(*given, "--json").json["formats"] == {"steps": 3, "trace": 2}
    assert "steps (3 runs), trace (2 runs)" in stepguard(*given).out


def test_runs_with_equal_ids_stay_apart_also_across_exports(tmp_path):
    source = tmp_path / "runs"
    for number in (1, 2):
        export_jsonl(write_lines(source, [looping(str(number))] * 2), tmp_path / f"out{number}")
    summary = summarize_trace([tmp_path / "out1", tmp_path / "out2"])
    assert [run["steps"] for run in summary["dearest_runs"]] == [12] * 4


def test_an_incident_replays_the_default_guards(tmp_path):
    path = write_lines(tmp_path / "r", [looping("1", task="hours"), looping("10"), metered()])
    incident = stepguard("incident", path, "--run", "1", "--json").json
    (stop, _) = replayed(path, *default_guards())["stops"]
    assert (incident["replayed"], incident["run"]["source_id"]) == (True, "1")
    assert (incident["stop"]["message"], incident["steps"][-1]["step"]) == (stop["message"], stop["step"])
    assert incident["other_stopped_runs"]["count"] == 0
    text = stepguard("incident", path, "--run", "hours").out
    assert "would have stopped `1`" in text and "default guards were replayed" in text
    assert "cost is unknown" in text and " ms" not in text
    assert "nor do the default guards" in stepguard("incident", path, "--run", "paid").out


def test_a_replayed_stop_deep_inside_a_long_run(tmp_path):
    healthy = [step("read", {"page": n}, f"page {n}", cost_usd=0.01) for n in range(3000)]
    path = write_lines(tmp_path / "r", [{"steps": [*healthy, *looping()["steps"], *healthy]}])
    (stop,) = replayed(path, *default_guards())["stops"]
    incident = stepguard("incident", path, "--json").json
    assert incident["steps"][-1]["step"] == stop["step"]
    assert incident["stop"]["cost_after_usd"] == stop["saved_cost_usd"]


def test_a_client_finds_a_run_by_its_own_id_or_its_task(runs, tmp_path):
    tools = Tools(Traces(runs), None)
    (found,) = tools.query_traces(name="HOURS")["runs"]
    assert tools.get_trace("stuck") == tools.get_trace(found["id"])
    assert (tools.get_usage()["formats"], tools.get_usage()["calls_without_usage"]) == ({"steps": 3}, 30)
    with pytest.raises(ValueError, match="2 runs are known as 'stuck'"):
        Tools(Traces(write_lines(tmp_path / "twice", [looping()] * 2)), None).get_trace("stuck")


@pytest.mark.parametrize("count", [0, 1, 150])
def test_a_json_export_gives_the_report_of_its_trace(tmp_path, count):
    trace, out = write(tmp_path / "t", *fleet(count)), tmp_path / "out.json"
    export_json(trace, out)
    assert figures(summarize_trace(out), "empty_files") == figures(summarize_trace(trace), "empty_files")
    assert replayed(out, LoopGuard())["total"] == replayed(trace, LoopGuard())["total"]
    (tmp_path / "pretty").write_text(json.dumps(json.loads(out.read_bytes()), indent=2))
    assert summarize_trace(tmp_path / "pretty")["tools"] == summarize_trace(trace)["tools"]


def test_a_json_export_may_be_larger_than_any_document(tmp_path):
    line = json.dumps(Recording().event("note", cost_usd=1).records[-1]) + ",\n"
    spaces = gzip.compress(b" " * (1 << 20))
    # The spaces are inside each record, where no reader can drop them.
    record = gzip.compress(b"{") + spaces + gzip.compress(line[1:].encode())
    (path := tmp_path / "big.json.gz").write_bytes(
        gzip.compress(b"[\n") + record * 260 + gzip.compress(line[:-2].encode() + b"\n]\n")
    )
    summary = summarize_trace(path)
    assert (summary["cost_usd"], summary["damaged"]["count"]) == (261, 0)


@pytest.mark.parametrize("command", ["report", "replay"])
@pytest.mark.parametrize("columns", [None, ["ts", "model", "usage"]])
def test_a_csv_export_is_refused_with_the_fix(tmp_path, command, columns):
    export_csv(write(tmp_path / "t", *fleet(3)), tmp_path / "out.csv", columns)
    status, _, err = stepguard(command, tmp_path / "out.csv")
    assert status == 2 and "CSV export" in err and "JSON Lines" in err and ":2" not in err


@pytest.mark.parametrize("first", ["trace", "runs", "torn"])
def test_a_file_that_mixes_forms_loses_nothing(tmp_path, first):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    traced = list(fleet(120))
    start = {"trace": [], "runs": [[looping()]], "torn": ['{ "v":1,"kind":"ev']}[first]
    path = write(tmp_path / "t", *start, *traced[:60], [metered()], *traced[60:], messages)
    summary = summarize_trace(path)
    assert summary["formats"] == replayed(path)["formats"] and len(summary["formats"]) == 3
    assert summary["formats"]["steps"] == 1 + (first == "runs")
    assert summary["tool_calls"] == replayed(path)["total"]["steps"]
    assert summary["damaged"]["count"] == (first == "torn")


@pytest.mark.parametrize("command", ["report", "incident"])
def test_a_pipe_may_hold_any_format(runs, command):
    arguments = [sys.executable, "-m", "stepguard", command, "-", "--json"]
    assert json.loads(subprocess.check_output(arguments, input=runs.read_bytes()))["formats"] == {"steps": 3}


def test_a_report_calls_nothing_free_whose_cost_was_not_recorded(tmp_path):
    run = Recording().step("search").step("paid", cost_usd=0.5).end()
    stopped = Recording(2).call(cost=None).stop().end()
    lines = stepguard("report", write(tmp_path / "t", run, stopped)).out.splitlines()
    rows = {cells[0]: cells[1:5] for line in lines if (cells := line.split())}
    assert (rows["search"], rows["paid"]) == (["-", "1", "0", "-"], ["$0.50", "1", "0", "-"])
    assert rows["LoopGuard"] == ["1", "0", "unknown"]
