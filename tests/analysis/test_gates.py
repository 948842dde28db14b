import json
import math
import subprocess
import sys
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from stepguard import (
    BudgetGuard,
    EvalSuite,
    GuardError,
    JsonlFileSink,
    LoopGuard,
    MaxStepsGuard,
    ToolPolicy,
    Tracer,
)
from tests.support.pace import MANY
from tests.support.traces import Recording, stepguard, write


@pytest.fixture
def healthy(tmp_path):
    """Ten records: 100 tokens, $0.30, one model call, two tool calls, 1.5 s."""
    run = (
        Recording()
        .call(cost=0.1, ms=1000)
        .step("search", ms=250, cost_usd=0.1)
        .event("thought", cost_usd=0.1)
    )
    return write(tmp_path / "healthy.jsonl", run.step("search", {"page": 2}, ms=250).event("done").end())


@pytest.fixture
def suite(tmp_path):
    return lambda *runs, **options: EvalSuite(write(tmp_path / "t.jsonl", *runs), **options)


def repeating(times):
    run = Recording()
    for _ in range(times):
        run.step("search", {"q": "hours"}, "No pages were found for that query.")
    return run.end()


@pytest.mark.parametrize(
    ("method", "passing", "failing"),
    [
        ("budget_under", (101,), (100,)),
        ("budget_under", (None, 3), (None, 2)),
        ("budget_under", (101, 3), (101, 1)),
        ("cost_under", (0.300001,), (0.3,)),
        ("cost_under", (Decimal("0.31"),), (Decimal("0.3"),)),
        ("completes_within", (1.5,), (1.499,)),
        ("tool_called", ("search", 2), ("search", 3)),
        ("tool_called", ("search",), ("fetch",)),
        ("tool_called_at_most", ("search", 2), ("search", 1)),
        ("tool_called_at_most", ("delete", 0), ("search", 0)),
        ("event_exists", ("thought",), ("answer",)),
        ("span_exists", ("agent",), ("thought",)),
        ("total_events_under", (11,), (10,)),
    ],
)
def test_each_limit_at_its_edge(healthy, method, passing, failing):
    suite = EvalSuite(healthy)
    result = getattr(getattr(suite, f"assert_{method}")(*passing), f"assert_{method}")(*failing).run()
    assert [assertion.passed for assertion in result.assertions] == [True, False]
    assert not result.passed and not result
    assert result.summary.endswith("1/2 passed, 1 failed")


@pytest.mark.parametrize(
    ("check", "run"),
    [
        (EvalSuite.assert_no_errors, Recording().step(error={"type": "OSError"})),
        (EvalSuite.assert_no_errors, Recording().event("x", error="plain text")),
        (EvalSuite.assert_no_errors, Recording().event("tool.error")),
        (EvalSuite.assert_no_loops, Recording().stop()),
        (EvalSuite.assert_no_loops, Recording().stop("StuckGuard", "NoProgress", "guard.would_stop")),
        (EvalSuite.assert_no_loops, Recording().event("guard.loop_detected", v=None)),
        (EvalSuite.assert_no_loops, Recording().end(error={"type": "LoopDetected"})),
        (EvalSuite.assert_no_loops, repeating(12)),
        (EvalSuite.assert_no_budget_warnings, Recording().event("guard.budget_warning")),
        (EvalSuite.assert_no_budget_exceeded, Recording().stop("BudgetGuard", "BudgetExceeded")),
        (EvalSuite.assert_no_budget_exceeded, Recording().event("guard.budget_exceeded", v=None)),
        (lambda suite: suite.assert_error_type_absent(OSError), Recording().step(error={"type": "OSError"})),
        (lambda suite: suite.assert_error_type_absent("LoopDetected"), Recording().stop()),
        (lambda suite: suite.assert_cost_under(100), Recording().call("private-model", None).end()),
        (
            lambda suite: suite.assert_tool_called_at_most("rm", 0),
            Recording().add("span", "start", "tool.rm"),
        ),
    ],
)
def test_each_fault_fails_its_gate_and_is_located(healthy, suite, check, run):
    assert check(EvalSuite(healthy)).run().passed
    (failure,) = check(suite(run)).run().assertions
    assert not failure.passed and "t.jsonl:" in failure.message


def test_what_is_not_the_gates_business_passes(suite):
    limited = Recording().stop("RateLimitGuard", "RateLimitExceeded", "guard.refusal")
    refused = Recording(2).call(cost=None, input=0, output=0, error={"type": "AuthenticationError"})
    gates = (
        suite(limited.end(), refused.end()).assert_no_budget_exceeded().assert_no_loops().assert_cost_under(1)
    )
    assert gates.assert_error_type_absent("ValueError").run().passed


def test_a_run_that_never_ended_did_not_complete(suite):
    assert "never ended: 1" in suite(Recording().step()).assert_completes_within(60).run().summary


def test_a_swallowed_stop_of_the_real_tracer_fails(tmp_path):
    guards = [BudgetGuard(max_cost_usd=1, warn_at_pct=0.5, on_warning=lambda *_: None)]
    with Tracer(JsonlFileSink(tmp_path / "t"), guards=guards) as tracer, tracer.trace("task") as span:
        span.event("paid", cost_usd=0.6)
        with pytest.raises(GuardError):
            span.event("paid", cost_usd=0.6)
    result = EvalSuite(tmp_path / "t").assert_no_budget_exceeded().assert_no_budget_warnings().run()
    assert [assertion.passed for assertion in result.assertions] == [False, False]


def test_replay_uses_only_the_loop_guards_and_policies_that_it_is_given(suite):
    assert suite(repeating(2)).assert_no_loops().run().passed
    assert not suite(repeating(2)).assert_no_loops([MaxStepsGuard(1), LoopGuard(2)]).run().passed
    assert suite(repeating(2)).assert_no_loops([MaxStepsGuard(1), LoopGuard(3)]).run().passed
    assert suite(repeating(9)).assert_no_loops([LoopGuard(2), ToolPolicy("search", poll=True)]).run().passed
    assert not suite(repeating(2)).assert_no_loops([ToolPolicy("search", guards=[LoopGuard(2)])]).run().passed


@pytest.mark.parametrize("content", ["", " ", "garbage", '{"kind": "meta", "name": "watermark"}', "{}"])
@pytest.mark.parametrize("tolerate", [False, True])
def test_a_trace_without_records_always_fails(suite, content, tolerate):
    assert "has no records" in suite(content, tolerate_damage=tolerate).assert_no_errors().run().summary
    assert "PASS" not in suite(content, tolerate_damage=tolerate).assert_no_errors().run().summary
    assert not suite(content, tolerate_damage=tolerate).run().passed


@pytest.mark.parametrize(
    "line",
    [
        '{"kind": "event", "na',
        "[1]",
        *(
            json.dumps({"kind": "event", "name": "x", "cost_usd": cost})
            for cost in (-5, math.nan, math.inf, "1")
        ),
    ],
)
def test_damage_fails_unless_tolerated(suite, line):
    run = Recording().call(cost=2).end()
    strict = suite(run, line).assert_cost_under(3).run()
    assert not strict.passed and "t.jsonl:5: " in strict.assertions[-1].message
    lenient = suite(run, line, tolerate_damage=True).assert_cost_under(3).run()
    assert lenient.passed and "tolerated" in lenient.summary
    assert not suite(run, line, tolerate_damage=True).assert_cost_under(2).run().passed


def test_one_empty_file_among_several_is_damage(healthy, tmp_path):
    paths = [healthy, write(tmp_path / "empty")]
    assert not EvalSuite(paths).assert_no_errors().run().passed
    assert EvalSuite(paths, tolerate_damage=True).assert_no_errors().run().passed


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *(("cost_under", (limit,)) for limit in (math.nan, math.inf, 0, -1, "5", True, None)),
        ("completes_within", (math.nan,)),
        ("budget_under", ()),
        ("budget_under", (0,)),
        ("budget_under", (None, 1.5)),
        ("tool_called", ("search", 0)),
        ("tool_called", (" ",)),
        ("tool_called_at_most", ("search", -1)),
        ("error_type_absent", (None,)),
        ("total_events_under", (1,)),
        ("no_loops", ([MaxStepsGuard()],)),
        ("no_loops", ("LoopGuard",)),
    ],
)
def test_impossible_settings_raise(healthy, method, arguments):
    with pytest.raises((ValueError, TypeError)):
        getattr(EvalSuite(healthy), f"assert_{method}")(*arguments)


def test_misuse_cannot_look_like_a_pass(healthy):
    with pytest.raises(TypeError, match="run"):
        assert EvalSuite(healthy).assert_no_loops()
    with pytest.raises(TypeError):
        EvalSuite(healthy, tolerate_damage="false")
    with pytest.raises(ValueError, match="no files"):
        EvalSuite(healthy.parent.glob("*.none"))


@pytest.mark.parametrize("slip", ["serach", "serch", "searchh", "Search", "tool.search", "search "])
def test_a_limit_on_a_misspelt_name_fails(healthy, slip):
    result = EvalSuite(healthy).assert_tool_called_at_most(slip, 5).run()
    assert not result.passed and "'search'" in result.summary
    assert EvalSuite(healthy).assert_tool_called_at_most(slip, 5).assert_tool_called("search").run().passed


def test_names_that_are_only_alike_pass(suite):
    run = Recording().step("get_v2").step("tool_b").step("unlock").step(error={"type": "OSError"}).end()
    gates = suite(run).assert_error_type_absent("IOError")
    for tool in ("get_v1", "get_v", "tool_a", "lock"):
        gates.assert_tool_called_at_most(tool, 0)
    assert gates.run().passed
    assert not gates.assert_error_type_absent("builtins.OSError").run().passed


def test_a_watched_name_is_exact_among_thousands(suite):
    run = Recording().step("rare")
    for number in range(2500):
        run.step(f"tool{number}", cost_usd=1)
    gates = suite(run.step("rare").end()).assert_tool_called("rare", 2).assert_tool_called_at_most("rare", 1)
    assert [assertion.passed for assertion in gates.run().assertions] == [True, False]


def test_the_command_defaults_to_no_loops_and_no_errors(healthy, tmp_path):
    status, out, _ = stepguard("eval", healthy, "--json")
    assert (status, [row["name"] for row in json.loads(out)["assertions"]]) == (0, ["no_loops", "no_errors"])
    looping = write(tmp_path / "looping", repeating(MANY))
    assert stepguard("eval", looping).status == 1
    config = write(
        tmp_path / "c.json",
        '{"profile": "default", "guards": [{"type": "ToolPolicy", "tool": "search", "poll": true}]}',
    )
    assert stepguard("eval", looping, "--config", config).status == 0


def test_every_flag(healthy):
    flags = (
        "--no-loops --no-errors --no-budget-warnings --no-budget-exceeded --cost-under 1 --cost-under 0.1 "
        "--tokens-under 101 --calls-under 3 --completes-within 2 --tool-called search --tool-called search=2 "
        "--tool-called-at-most search=2 --event-exists done --span-exists agent --error-type-absent OSError "
        "--total-events-under 11"
    )
    output = stepguard("eval", healthy, "--json", *flags.split())
    assert (output.status, len(output.json["assertions"])) == (1, flags.count("--"))
    assert [row["name"] for row in output.json["assertions"] if not row["passed"]] == ["cost_under:$0.10"]


@pytest.mark.parametrize(
    "flags",
    [
        "--no-loop",
        "--cost-under nan",
        "--cost-under 1,5",
        "--tokens-under 0",
        "--tool-called-at-most search",
        "--tool-called search=0",
        "--no-errors --config stepguard.json",
        "--junit other.jsonl",
    ],
)
def test_bad_flags_are_status_2(healthy, flags):
    assert stepguard("eval", healthy, *flags.split())[:2] == (2, "")


def test_junit_keeps_trace_text_as_text(tmp_path):
    text = '</failure><x a="&amp;">]]>\x00\x1b\uffff'
    trace = write(tmp_path / "t", Recording().step(text, error={"type": text}).end(), "torn")
    assert stepguard("eval", trace, "--junit", tmp_path / "out.xml").status == 1
    (suite,) = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert [case[0].tag for case in suite] == ["system-out", "failure", "failure"]
    assert '</failure><x a="&amp;">]]>' in suite[1][0].text


def test_standard_input_is_replayed_too(tmp_path):
    trace = write(tmp_path / "t", repeating(MANY), "torn").read_bytes()
    done = subprocess.run([sys.executable, "-m", "stepguard", "eval", "-"], input=trace, capture_output=True)
    assert done.returncode == 1
    assert b"at <stdin>:1: " in done.stdout and f"<stdin>:{2 * MANY + 3}: ".encode() in done.stdout


def test_no_loops_says_which_steps_it_could_not_judge(tmp_path):
    with Tracer(JsonlFileSink(tmp_path / "t.jsonl")) as tracer, tracer.trace("task") as run:
        for _ in range(9):
            run.event("tool.search", data={"q": "hours"})
    assert "9 step(s) have no result" in EvalSuite(tmp_path / "t.jsonl").assert_no_loops().run().summary
    assert not EvalSuite(tmp_path / "t.jsonl").assert_no_loops([LoopGuard()]).run()


def test_no_loops_takes_a_policy_that_only_limits_a_tool(suite):
    guards = [LoopGuard(), ToolPolicy("search", guards=[MaxStepsGuard(1)])]
    assert suite(repeating(2)).assert_no_loops(guards).run()
