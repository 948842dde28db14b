"""Replay of what real tracers write."""

import contextlib
import json
from datetime import datetime

import agentguard
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import (
    BudgetGuard,
    CostCeilingGuard,
    EvalSuite,
    FuzzyLoopGuard,
    GuardedReActAgent,
    GuardError,
    JsonlFileSink,
    LoopDetectionGuard,
    LoopGuard,
    MaxStepsGuard,
    ProgressGuard,
    RetryGuard,
    StepOutput,
    StuckGuard,
    TimeoutGuard,
    ToolPolicy,
    Tracer,
    trace_tool,
)
from stepguard._core import start_span
from stepguard.cli import main
from tests.support.recordings import damage, replayed, stops, write_config, write_lines


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.jsonl"


def call(span, tool, args, result, error=False):
    with contextlib.suppress(OSError), span.span(f"tool.{tool}", data=args) as step:
        step.result = result
        if error:
            raise OSError("failed")


def record(path, pairs, tool="get", **options):
    with Tracer(JsonlFileSink(path), **options).trace("run") as span:
        for args, result in pairs:
            call(span, tool, args, result)
    return span


def retimed(path, times):
    """Moves each run's start and steps to the given times, in the order of the file."""
    records, times = [json.loads(line) for line in path.read_text().splitlines()], iter(times)
    now = None
    for each in records:
        if "step" in each or (each["phase"] == "start" and each["span_id"] == each["run_id"]):
            now = next(times)
        each["ts"] = now
    return write_lines(path, records)


calls = st.tuples(
    st.sampled_from(["search", "status"]),
    st.sampled_from([None, "ls -l", ["a", 1], {}, {"value": 3}, {"q": "red fox", "id": 1}, {"q": "red fox"}]),
    st.sampled_from([None, "", "no such file or directory", {"rows": [1.5]}]),
    st.booleans(),
)
guard_lists = st.lists(
    st.sampled_from(
        [
            StuckGuard("high"),
            LoopGuard(2),
            FuzzyLoopGuard(3),
            LoopDetectionGuard(),
            ProgressGuard(2),
            RetryGuard(2),
            ToolPolicy("search", ignore=["id"]),
        ]
    ),
    unique_by=id,
    max_size=3,
)


@given(st.lists(calls, min_size=4, max_size=20), guard_lists)
def test_a_replay_finds_the_stop_that_observing_found(tmp_path_factory, made, guards):
    path, expected = tmp_path_factory.mktemp("live") / "trace.jsonl", []
    sink = JsonlFileSink(path)
    with Tracer(sink, guards=guards, mode="observe").trace("run") as span:
        for each in made:
            call(span, *each)
            if span.run.would_stop and not expected:
                expected = [span.run.steps_taken]
    sink.close()
    assert [at for at, _ in stops(replayed(path, *guards))] == expected


def test_of_a_thousand_interleaved_runs_exactly_those_that_loop_stop(path):
    tracer = Tracer(JsonlFileSink(path), service="fleet")
    roots = [start_span(tracer.trace("run")) for _ in range(1000)]
    for turn in range(4):
        for number, root in enumerate(roots):
            call(root, "get", {"page": 0 if number % 100 == 0 else turn}, "ok")
    result = replayed(path, LoopGuard())
    assert {stop["id"] for stop in result["stops"]} == {root.run_id for root in roots[::100]}
    assert (result["sources"]["fleet"]["runs"], result["cut_short"]) == (1000, 0)


def test_open_runs_are_bounded_and_an_active_one_survives(path, capsys):
    def event(run):
        return {"kind": "event", "trace_id": run, "name": "tool.get"}

    write_lines(path, [event("busy" if n % 4000 == 0 else f"idle{n}") for n in range(9000)])
    config = write_config(path.with_name("c.json"), {"type": "LoopGuard"})
    main(["replay", str(path), "--json", "--config", str(config)])
    out, err = capsys.readouterr()
    assert [stop["id"] for stop in json.loads(out)["stops"]] == ["busy"]
    assert json.loads(out)["total"]["steps"] == 9000 and "too many runs were open" in err


def secret(number):
    return {"api_key": f"sk-{'abcdefgh'[number] * 40}"}


def long(number):
    return "start " * 5000 + "abcdefgh"[number] * 9 + " end" * 5000


@pytest.mark.parametrize(
    ("value", "options"), [(secret, {}), (long, {}), (lambda n: {"n": n}, {"capture_content": False})]
)
@pytest.mark.parametrize("guard", [LoopGuard(), LoopDetectionGuard(min_repeats=3, similarity=1)], ids=repr)
def test_hidden_values_are_equal_only_if_they_were(path, value, options, guard):
    record(path, [(value(n), value(n)) for n in range(4)], **options)
    shown = [json.loads(line) for line in path.read_text().splitlines()]
    assert len({json.dumps([each["data"], each.get("result")]) for each in shown if "step" in each}) == 1
    same = record(path, [(value(0), value(0))] * 4, **options)
    assert [(stop["id"], stop["step"]) for stop in replayed(path, guard)["stops"]] == [(same.run_id, 3)]


@pytest.mark.parametrize("captures", [True, False])
def test_it_says_that_a_wait_cannot_be_seen_without_its_text(path, captures, capsys):
    record(path, [({"job": 7}, "running")] * 40, capture_content=captures)
    assert replayed(path, StuckGuard())["steps_without_text"] == (0 if captures else 40)
    main(["replay", str(path)])
    assert ("may take a wait for a loop" in capsys.readouterr().out) != captures
    assert ("may be a wait" in EvalSuite(path).assert_no_loops().run().summary) != captures


@pytest.mark.parametrize("filler", ["Terms of delivery. ", "客户询问退款政策，请查找相关条款。"])
def test_long_writes_that_differ_only_where_the_trace_cut_them_are_not_taken_for_stuck(path, filler):
    texts = [filler * 900 + chr(0x4E00 + number) + filler * 900 for number in range(30)]
    record(path, [({"path": "a.txt", "text": text}, "ok") for text in texts], "write_file")
    assert replayed(path, StuckGuard())["stops"] == []


def test_work_without_content_is_not_taken_for_stuck(path):
    record(path, [({"page": n}, f"text {n}") for n in range(60)], capture_content=False)
    same = record(path, [({"page": 0}, "text")] * 60, capture_content=False)
    guards = StuckGuard(), FuzzyLoopGuard(), LoopDetectionGuard(), ProgressGuard()
    for guard in guards:
        assert [stop["id"] for stop in replayed(path, guard)["stops"]] == [same.run_id], guard


def test_a_result_that_follows_its_event_belongs_to_it(path):
    with Tracer(JsonlFileSink(path)).trace("run") as span:
        for _ in range(3):
            span.event("tool.get", {"q": 1})
            span.event("note", cost_usd=1)
            span.event("tool.error", {"message": "down"})
    [stop] = replayed(path, RetryGuard(1))["stops"]
    assert (stop["step"], stop["steps"], stop["saved_cost_usd"]) == (2, 3, 2)


def test_a_call_that_was_refused_is_refused_again(path):
    with pytest.raises(GuardError):
        record(path, [("x", "y")] * 9, guards=[LoopGuard()])
    [stop] = replayed(path, LoopGuard())["stops"]
    assert (stop["step"], stop["steps"], stop["refused"], stop["counts"]) == (3, 2, True, False)
    assert stops(replayed(path, LoopGuard(4))) == []


def test_the_last_outcome_counts_even_in_another_file(path):
    span = record(path, [("x", "y")] * 4)
    span.set_outcome("failure")
    span.set_outcome("success")
    *early, late = path.read_text().splitlines()
    path.write_text("\n".join(early))
    (marks := path.with_name("marks.jsonl")).write_text(late)
    assert replayed(path, LoopGuard())["total"]["saved_steps"] == 1
    assert replayed([path, marks], LoopGuard())["total"]["false_stops"] == 1


def test_tune_reads_outcomes_from_traces(path, capsys):
    for outcome in ("success", "failure", "exhausted"):
        record(path, [("x", "y")] * 3).set_outcome(outcome)
    assert main(["tune", str(path), "--json", "--dry-run"]) == 0
    current = json.loads(capsys.readouterr().out)["current"]
    assert (current["solved"], current["unsolved"], current["steps"]) == (1, 2, 9)


def test_a_timeout_follows_the_timestamps(path):
    record(path, [(n, n) for n in range(4)])
    assert stops(replayed(path, TimeoutGuard(60))) == []
    assert stops(replayed(retimed(path, [100, 130, 20, 161, 170]), TimeoutGuard(60))) == [(3, "TimeoutGuard")]


@pytest.mark.parametrize(("gap", "codes"), [(0, ["stuck_repeating"]), (5, []), (180, ["stuck_waiting"])])
def test_a_wait_is_told_from_a_loop_and_from_too_long_a_wait_by_the_timestamps(path, gap, codes):
    record(path, [({"job": 7}, {"status": "running"})] * 60)
    result = replayed(retimed(path, [gap * number for number in range(61)]), StuckGuard())
    assert [stop["code"] for stop in result["stops"]] == codes


def spend(path, costs):
    with Tracer(JsonlFileSink(path)).trace("run") as span:
        for number, cost in enumerate(costs):
            span.event("tool.get", {"n": number}, cost_usd=cost)


def test_a_ceiling_is_for_each_run_and_a_budget_for_all(path):
    spend(path, [1] * 4)
    spend(path, [1] * 4)
    ceiling = replayed(path, CostCeilingGuard(2.5))["stops"]
    assert [(stop["step"], stop["saved_cost_usd"]) for stop in ceiling] == [(2, 2), (2, 2)]
    budget = BudgetGuard(max_cost_usd=5)
    assert stops(replayed(path, budget)) == [(2, "BudgetGuard")]
    assert budget.state.cost_used == 0


@pytest.mark.parametrize(("period", "stopped"), [("hour", 0), ("day", 1), ("month", 2), (None, 3)])
def test_a_period_follows_the_timestamps_in_any_order(path, period, stopped):
    moments = ["2024-02-29T23:30", "2024-03-01T00:10", "2024-02-29T01:00", "2024-02-01T00:00"]
    for _ in moments:
        spend(path, [1, 0])
    times = [datetime.fromisoformat(f"{moment}+00:00").timestamp() for moment in moments for _ in range(3)]
    result = replayed(retimed(path, times), BudgetGuard(max_cost_usd=1, period=period))
    assert result["total"]["stopped"] == stopped


def test_a_store_is_never_opened(path, capsys):
    spend(path, [1] * 4)
    budget = {"type": "BudgetGuard", "max_cost_usd": 1, "store": "sqlite:///real.db", "key": "k"}
    assert main(["replay", str(path), "--config", str(write_config(path.with_name("c.json"), budget))]) == 0
    assert "saves 2 steps, $2.00\n" in capsys.readouterr().out
    assert not path.with_name("real.db").exists()


def test_a_sub_agent_spends_its_parents_money(path):
    tracer = Tracer(JsonlFileSink(path))
    with tracer.trace("parent") as parent:
        for _ in range(3):
            with tracer.trace("child") as child:
                child.event("llm", cost_usd=1)
        call(parent, "get", 1, 1)
    stopped = {stop["id"] for stop in replayed(path, CostCeilingGuard(2.5))["stops"]}
    assert {parent.run_id, child.run_id} <= stopped


def test_model_calls_after_a_stop_are_saved(path):
    with Tracer(JsonlFileSink(path)).trace("run") as span:
        for _ in range(5):
            span.cost.add("gpt-4o", input_tokens=100, output_tokens=10)
    [stop] = replayed(path, BudgetGuard(max_tokens=300))["stops"]
    assert (stop["tool"], stop["saved_tokens"], stop["counts"]) == (None, 220, True)


def test_the_runners_steps_replay_with_their_progress(path):
    def agent(task, state):
        turn = state.steps_taken
        return StepOutput(f"try({turn})", "abcdefgh"[turn] * 5, progress_score=min(turn, 2))

    GuardedReActAgent(agent, [MaxStepsGuard(8)], tracer=Tracer(JsonlFileSink(path))).run("task")
    [stop] = replayed(path, ProgressGuard(3))["stops"]
    assert (stop["step"], stop["steps"], stop["code"]) == (6, 8, "score_stalled")


@pytest.mark.parametrize(
    "bad",
    [
        {"cost_usd": -1},
        {"cost_usd": float("nan")},
        {"cost_usd": "1"},
        {"ts": 1.7e12},
        {"usage": {"total_tokens": -5}},
    ],
)
def test_an_impossible_number_is_named_and_its_record_is_kept(path, bad):
    result = replayed(write_lines(path, [{"v": 1, "kind": "event", "name": "tool.a", "step": 1, **bad}]))
    assert ([line for line, _ in damage(result)], result["total"]["steps"]) == ([1], 1)


@pytest.fixture
def peer(path):
    with agentguard.Tracer(sink=agentguard.JsonlFileSink(str(path))).trace("run") as span:
        yield span


@pytest.mark.parametrize(("result", "expected"), [("nothing", [2]), ("x" * 500, [])])
def test_agentguard_results_are_read_unless_they_may_have_been_cut(path, peer, result, expected):
    for _ in range(3):
        with peer.span("tool.get", data={"q": 1}) as step:
            step.event("tool.result", data={"tool_name": "get", "result": result})
    found = replayed(path, LoopDetectionGuard())
    assert ([at for at, _ in stops(found)], found["total"]["steps"], damage(found)) == (expected, 3, [])


def test_agentguard_events_are_steps_and_its_cut_arguments_are_never_equal(path, peer):
    for number in range(3):
        peer.event("tool.get", data={"text": "x" * 70_000 + str(number)})
    for _ in range(3):
        peer.event("tool.get", data={"q": 1})
        peer.event("tool.error", data={"message": "down"})
    assert stops(replayed(path, LoopGuard())) == [(6, "LoopGuard")]
    assert stops(replayed(path, RetryGuard(1))) == [(5, "RetryGuard")]


def test_each_agentguard_cost_counts_once(path, peer):
    peer.event("tool.get")
    usage = {"prompt_tokens": 7, "completion_tokens": 3}
    peer.event("llm.result", data={"model": "m", "usage": usage, "cost_usd": 1}, cost_usd=1)
    peer.event("guard.budget_exceeded", data={"cost_usd": 1, "usage": usage})
    peer.event("llm.end", data={"token_usage": {"total_tokens": 100}, "cost_usd": 10})
    with peer.span("work", data={"cost_usd": 100}):
        pass
    [stop] = replayed(path, MaxStepsGuard(1))["stops"]
    assert (stop["saved_cost_usd"], stop["saved_tokens"]) == (111, 110)


@pytest.mark.parametrize("options", [{"max_value_bytes": 256}, {"capture_content": False}])
def test_a_value_is_the_same_whether_a_record_shows_all_of_it_or_not(path, options):
    def read(query):
        return "The same text. " * 100

    sink = JsonlFileSink(path)
    tracer = Tracer(sink, guards=[])
    whole, cut = (trace_tool(each)(read) for each in (tracer, Tracer(sink, guards=[], **options)))
    with tracer.trace("run"):
        for function in [whole, cut] * 3:
            function("word " * 100)
    assert [stop["step"] for stop in replayed(path, LoopGuard(3))["stops"]] == [3]
