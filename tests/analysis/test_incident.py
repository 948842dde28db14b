import agentguard
import pytest
from markdown_it import MarkdownIt

from stepguard import BudgetGuard, GuardError, JsonlFileSink, LoopGuard, RetryGuard, Tracer
from tests.support.traces import NOON, Recording, stepguard, write


def told(incident):
    return [(step["kind"], step["step"], step["same_as"]) for step in incident["steps"]]


def test_a_loop_with_its_evidence_cost_and_setting(tmp_path):
    path = tmp_path / "t"
    with Tracer(JsonlFileSink(path), guards=[LoopGuard(3)]) as tracer:
        with pytest.raises(GuardError), tracer.trace("find hours") as run:
            for query in ["first", "hours", "hours", "hours"]:
                run.event("paid", cost_usd=0.25)
                with run.span("tool.search", {"q": query}) as step:
                    step.result = f"nothing for {query}"
        with tracer.trace("healthy") as run:
            run.event("paid", cost_usd=2)
    text = stepguard("incident", path).out
    assert text.startswith("# `LoopGuard` stopped `find hours`")
    for part in (
        "nothing for hours",
        "spent $1.00",
        "together spent $3.00",
        "The setting is `LoopGuard(max_repeats=3)`",
    ):
        assert part in text
    assert told(stepguard("incident", path, "--json").json) == [
        ("step", 2, 0),
        ("step", 3, 2),
        ("blocked", 0, 0),
    ]


def test_results_that_follow_their_steps_and_the_step_that_tripped(tmp_path):
    tracer = Tracer(JsonlFileSink(tmp_path / "t"), guards=[RetryGuard(1)])
    with tracer, pytest.raises(GuardError), tracer.trace("task") as run:
        for _ in range(9):
            run.event("tool.fetch", {"url": "x"})
            run.event("tool.error", {"message": "503"})
    incident = stepguard("incident", tmp_path / "t", "--json").json
    assert told(incident)[-1] == ("step", incident["run"]["steps"], 1) and len(told(incident)) == 2
    assert all("503" in step["error"] for step in incident["steps"])


def test_observe_mode_tells_what_a_stop_would_have_saved(tmp_path):
    tracer = Tracer(JsonlFileSink(tmp_path / "t"), guards=[BudgetGuard(max_cost_usd=1)], mode="observe")
    with tracer, tracer.trace("task") as run:
        for _ in range(5):
            run.event("paid", cost_usd=0.4)
    text = stepguard("incident", tmp_path / "t").out
    assert "would have stopped" in text and "$0.80 came after" in text and "BudgetGuard(max_cost_usd=" in text


def test_a_stop_deep_inside_a_long_run(tmp_path):
    run = Recording()
    for number in range(1, 6001):
        if number == 3000:
            run.stop(name="guard.would_stop", evidence=[[2990, 0.8], [3000, 1]])
        run.step("read", {"page": number}, cost_usd=0.01)
    incident = stepguard("incident", write(tmp_path / "t", run.end()), "--json").json
    assert [(step["step"], step["similarity"]) for step in incident["steps"]] == [
        (2990, 0.8),
        (2999, None),
        (3000, 1),
    ]
    assert (incident["steps"][0]["input"], incident["stop"]["cost_after_usd"]) == ('{"page": 2990}', 30)


@pytest.mark.parametrize("name", ["guard.stop", "guard.would_stop"])
@pytest.mark.parametrize("evidence", [[], [[1, 1], [2, 1]]])
def test_the_step_that_caused_a_stop_is_shown_however_late_its_record_is(name, evidence, tmp_path):
    run = Recording().event("tool.search", step=1).stop(name=name, evidence=evidence)
    run.now += 60
    incident = stepguard("incident", write(tmp_path / "t", run.event("tool.search", step=2).end()), "--json")
    assert [step["step"] for step in incident.json["steps"]] == [1, 2]


def test_a_cited_step_is_shown_although_other_calls_ended_before_its_record(tmp_path):
    run = Recording().event("tool.search", step=1).stop(evidence=[[1, 1], [3, 1]])
    run.event("tool.read", step=2).event("llm.usage", model="gpt-4o").event("tool.search", step=3)
    incident = stepguard("incident", write(tmp_path / "t", run.end()), "--json").json
    assert [step["step"] for step in incident["steps"]] == [1, 2, 3]


def test_what_began_after_a_guards_event_is_not_its_cause_however_soon(tmp_path):
    run = Recording().event("guard.nudge").call(ms=0).event("guard.budget_warning")
    run.event("tool.search", step=1).stop(None, "GuardError", code="stopped").event("guard.blocked", tool="a")
    incident = stepguard("incident", write(tmp_path / "t", run.end()), "--json").json
    assert [step["kind"] for step in incident["steps"]] == ["nudge", "model", "warning", "step"]


@pytest.mark.parametrize(
    ("guard", "code", "shown"),
    [
        ("StuckGuard", "stuck_repeating", []),
        ("BudgetGuard", "max_cost_usd", ["- Limit: $1.00, against $1.50 observed"]),
        ("TimeoutGuard", "timeout", ["- Limit: 1, against 1.5 observed"]),
    ],
)
def test_a_limit_is_shown_only_if_it_has_a_unit(guard, code, shown, tmp_path):
    run = Recording().stop(guard, code=code, limit=1, observed=1.5).end()
    lines = stepguard("incident", write(tmp_path / "t", run)).out.splitlines()
    assert [line for line in lines if line.startswith("- Limit")] == shown


def test_a_stop_that_agentguard47_recorded_only_as_an_exception(tmp_path):
    tracer = agentguard.Tracer(sink=agentguard.JsonlFileSink(str(tmp_path / "t")))
    with pytest.raises(agentguard.LoopDetected), tracer.trace("task") as run:
        for result in ("a", "b", "b"):
            with run.span("tool.search", data={"q": 1}) as tool:
                tool.event("tool.result", data={"result": result})
        raise agentguard.LoopDetected("three times")
    incident = stepguard("incident", tmp_path / "t", "--json").json
    assert [(step["output"], step["same_as"]) for step in incident["steps"]] == [("a", 0), ("b", 0), ("b", 2)]
    assert (incident["stop"]["message"], incident["setting"]) == ("three times", "LoopGuard(max_repeats=...)")


def test_the_latest_stopped_run_unless_one_is_named(tmp_path):
    early, late, healthy = (Recording(number, f"run {number}", at=NOON + number) for number in (1, 2, 3))
    path = write(tmp_path / "t", late.stop().end(), early.stop("Mine", "Custom").end(), healthy.end())
    text = stepguard("incident", path).out
    assert "stopped `run 2`" in text and f"- `{early.id}`: `run 1`" in text
    assert "`Mine` stopped `run 1`" in stepguard("incident", path, "--run", early.id[:6]).out
    assert "No guard stopped" in stepguard("incident", path, "--run", healthy.id).out
    assert stepguard("incident", path, "--run", healthy.id, "--json").json["run"] is None
    assert stepguard("incident", path, "--run", "zz").status == 2
    assert "is empty" in stepguard("incident", write(tmp_path / "empty")).err


@pytest.mark.parametrize(
    "text", ["<img src=x onerror=y>", "`` ![a](b) `", "a\n\n# Forged\n```", "\\` [a](b) **b** | c", "`", " "]
)
def test_trace_text_makes_no_markup(tmp_path, text):
    def structure(text):
        runs = [Recording(number, text, text, NOON + number) for number in (1, 2)]
        runs[1].step(text, {text: text}, text).step(text, error={"type": "E", "message": text})
        path = write(tmp_path / "t", *(run.stop(text, text, message=text, code=text).end() for run in runs))
        tokens = MarkdownIt().enable("table").parse(stepguard("incident", path).out)
        return [part.type for token in tokens for part in token.children or [token]]

    assert structure(text) == structure("plain")
