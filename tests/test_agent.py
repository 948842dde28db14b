"""The ReAct runner."""

import asyncio
import sys
import warnings

import pytest

from stepguard import (
    BudgetGuard,
    CostCeilingGuard,
    GuardedReActAgent,
    JsonlFileSink,
    LoopGuard,
    MaxStepsGuard,
    ProgressGuard,
    RateLimitGuard,
    StepOutput,
    TimeoutGuard,
    ToolDenied,
    Tracer,
    current_run,
    trace_tool,
)
from stepguard.governance import AuditLog
from stepguard.testing import CapturingSink, ManualClock
from stepguard.tracing import current_span
from tests.support import recordings
from tests.support.front_ends import reserve


def exploring(**fields):
    return lambda task, state: StepOutput(
        f"read(page={state.steps_taken})", f"page {state.steps_taken}", **fields
    )


def looping(task, state):
    return StepOutput("search[capital of Freedonia]", "No results were found for that query.")


@pytest.fixture(params=["run", "arun"])
def go(request):
    return lambda agent: agent.run("task") if request.param == "run" else asyncio.run(agent.arun("task"))


def test_a_healthy_agent_finishes(go):
    def agent_fn(task, state):
        return StepOutput(
            f"look {state.steps_taken}", task, is_done=state.steps_taken == 2, final_answer="42"
        )

    stops = []
    result = go(GuardedReActAgent(agent_fn, on_stop=stops.append))
    assert (result.stopped_by, result.steps_taken, result.final_answer) == ("agent_done", 3, "42")
    assert [step.action for step in result.step_history] == ["look 0", "look 1", "look 2"]
    assert (result.error, stops) == (None, [])


def test_a_stop_is_a_result_and_every_run_starts_fresh(go):
    stops = []
    agent = GuardedReActAgent(looping, [LoopGuard()], stops.append)
    results = [go(agent), go(agent)]
    assert [(result.stopped_by, result.steps_taken) for result in results] == [("LoopGuard", 3)] * 2
    assert "'search'" in results[0].reason
    assert stops == results


def test_the_defaults_nudge_then_stop_and_cap_steps(go):
    nudges = []

    def agent_fn(task, state):
        nudges.append(state.nudge)
        return looping(task, state)

    assert go(GuardedReActAgent(agent_fn)).stopped_by == "StuckGuard"
    assert nudges[0] is None and any(nudges)
    assert go(GuardedReActAgent(exploring())).steps_taken == 50


def test_done_beats_a_trip_and_is_still_charged(go):
    budget, sink = BudgetGuard(max_tokens=5), CapturingSink()
    agent_fn = exploring(is_done=True, input_tokens=10, model="gpt-4o")
    result = go(GuardedReActAgent(agent_fn, [MaxStepsGuard(1), budget], tracer=Tracer(sink)))
    assert (result.stopped_by, budget.state.tokens_used) == ("agent_done", 10)
    assert sink.named("guard.stop") == []


def test_the_agents_own_exceptions_propagate(go):
    with pytest.raises(ZeroDivisionError):
        go(GuardedReActAgent(lambda task, state: 1 / 0))
    with pytest.raises(TypeError, match="StepOutput"):
        go(GuardedReActAgent(lambda task, state: "text"))


def test_a_stop_that_a_framework_wrapped_is_still_a_result(go):
    def agent_fn(task, state):
        try:
            current_run().step("inner")
        except Exception as stop:
            wrapped = OSError("tool failed")
            wrapped.__cause__ = stop
        raise LookupError("node failed") from wrapped

    assert go(GuardedReActAgent(agent_fn, [MaxStepsGuard(1)])).stopped_by == "MaxStepsGuard"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="task groups came with Python 3.11")
def test_a_stop_in_a_task_group_is_a_result_unless_another_task_failed():
    async def step():
        current_run().step("inner")

    async def fail():
        raise OSError("disk")

    async def agent_fn(tools, state):
        async with asyncio.TaskGroup() as group:
            for tool in tools:
                group.create_task(tool())

    agent = GuardedReActAgent(agent_fn, [MaxStepsGuard(1)])
    assert asyncio.run(agent.arun([step, step])).stopped_by == "MaxStepsGuard"
    with pytest.raises(Exception, match="TaskGroup"):
        asyncio.run(agent.arun([step, fail]))


def test_an_observing_tracer_does_not_disarm_an_agent_silently():
    with pytest.warns(UserWarning, match="stop nothing"):
        GuardedReActAgent(looping, tracer=Tracer(mode="observe"))


def test_wrong_arguments():
    async def agent_fn(task, state): ...

    with pytest.raises(TypeError, match="arun"):
        GuardedReActAgent(agent_fn).run("task")
    with pytest.raises(TypeError, match="agent_fn"):
        GuardedReActAgent("agent")
    with pytest.raises(TypeError, match="on_stop"):
        GuardedReActAgent(looping, on_stop="log")
    with pytest.raises(TypeError, match="AuditLog"):
        GuardedReActAgent(looping, audit="audit.jsonl")
    with pytest.raises(TypeError, match="Tracer"):
        GuardedReActAgent(looping, tracer=CapturingSink())


def test_the_ceiling_stops_before_the_step_that_would_reach_it(go):
    guard = CostCeilingGuard(1.0, input_cost_per_1k=0.1, output_cost_per_1k=0.2)
    result = go(GuardedReActAgent(exploring(input_tokens=1000, output_tokens=1000, model="gpt-4o"), [guard]))
    assert (result.stopped_by, result.steps_taken, result.total_cost_usd) == ("CostCeilingGuard", 3, 0.9)


def test_a_ceiling_without_prices_does_not_hide_those_of_another(go):
    guards = [CostCeilingGuard(max_tokens=10**6), CostCeilingGuard(1.0, 0.1, 0.2)]
    result = go(GuardedReActAgent(exploring(input_tokens=1000, output_tokens=1000), guards))
    assert (result.steps_taken, result.total_cost_usd) == (3, 0.9)


@pytest.mark.parametrize(
    ("guard", "model", "cost", "warned"),
    [
        (CostCeilingGuard(model="gpt-4o"), None, 0.0125, 0),
        (CostCeilingGuard(model="gpt-4o"), "gpt-4o-mini", 0.00075, 0),
        (CostCeilingGuard(input_cost_per_1k=0.1), "gpt-4o", 0.11, 0),
        (CostCeilingGuard(), None, 0.018, 1),
        (LoopGuard(), "no-such-model", 0.018, 1),
    ],
)
def test_how_tokens_are_priced(guard, model, cost, warned):
    agent_fn = exploring(input_tokens=1000, output_tokens=1000, model=model)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        result = GuardedReActAgent(agent_fn, [guard, MaxStepsGuard(2)]).run("task")
    assert (result.total_cost_usd, len(heard)) == (2 * cost, warned)


@pytest.mark.filterwarnings("ignore:.*no-such-model")
def test_an_unknown_model_stops_a_run_under_a_dollar_cap():
    late = GuardedReActAgent(exploring(input_tokens=9, model="no-such-model"), [CostCeilingGuard()]).run(
        "task"
    )
    early = GuardedReActAgent(exploring(), [CostCeilingGuard(model="no-such-model")]).run("task")
    assert (late.error.code, late.steps_taken) == ("unknown_model", 1)
    assert (early.error.code, early.steps_taken) == ("unknown_model", 0)


def test_an_iteration_is_one_call_and_metered_usage_is_not_charged_again(go):
    def agent_fn(task, state):
        reserve(current_run(), tokens=500, cost_usd=1, output_tokens=50).settle(cost_usd=0.25, tokens=100)
        return StepOutput(f"step {state.steps_taken}", "ok", input_tokens=100)

    budget = BudgetGuard(max_calls=3)
    result = go(GuardedReActAgent(agent_fn, [budget]))
    assert (result.stopped_by, result.steps_taken, result.total_cost_usd) == ("BudgetGuard", 3, 0.75)
    assert (budget.state.calls_used, budget.state.tokens_used) == (3, 300)


def test_rate_limits_refuse_or_wait(go):
    assert go(GuardedReActAgent(exploring(), [RateLimitGuard(2)])).steps_taken == 2
    patient = [RateLimitGuard(2, wait=True, clock=ManualClock()), MaxStepsGuard(5)]
    assert go(GuardedReActAgent(exploring(), patient)).elapsed_seconds == 120


def test_progress_scores_and_custom_guards_see_the_agents_state(go):
    class TooWordy:
        def should_stop(self, state):
            return state.total_output_tokens > 25 and state.last_action == "read(page=2)"

        def reason(self):
            return "too wordy"

    result = go(GuardedReActAgent(exploring(output_tokens=10, model="gpt-4o"), [TooWordy(), MaxStepsGuard()]))
    assert (result.stopped_by, result.reason, result.steps_taken) == ("TooWordy", "too wordy", 3)
    assert go(GuardedReActAgent(exploring(progress_score=0.5), [ProgressGuard(2)])).steps_taken == 3


@pytest.mark.parametrize("swallowed", [0, 1])
def test_a_deadline_cancels_a_hung_step(swallowed):
    cancelled, stops = [], []

    async def hung(task, state):
        while True:
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                cancelled.append(True)
                if len(cancelled) > swallowed:
                    raise

    async def on_stop(result):
        stops.append(result.stopped_by)

    asyncio.run(GuardedReActAgent(hung, [TimeoutGuard(0.2)], on_stop).arun("task"))
    assert (stops, len(cancelled)) == (["TimeoutGuard"], swallowed + 1)


def test_the_callers_own_cancellation_is_no_stop():
    async def cancelled(task, state):
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(GuardedReActAgent(cancelled, [TimeoutGuard(600)]).arun("task"))


def test_a_trace_has_each_step_and_cost_once(go):
    sink = CapturingSink()
    tracer = Tracer(sink, guards=[MaxStepsGuard(4)])

    @trace_tool(tracer)
    def read(page):
        return f"page {page}"

    def agent_fn(task, state):
        observation = read(state.steps_taken) if state.steps_taken % 2 == 0 else "skimmed"
        return StepOutput(f"read({state.steps_taken})", observation, input_tokens=1000, model="gpt-4o")

    result = go(GuardedReActAgent(agent_fn, [LoopGuard()], tracer=tracer))
    assert (result.stopped_by, result.steps_taken) == ("MaxStepsGuard", 4)
    assert [record["step"] for record in sink.steps] == [1, 2, 3, 4]
    assert sum(record["cost_usd"] or 0 for record in sink.events) == result.total_cost_usd == 0.01


def test_the_audit_log_hears_of_iterations_the_stop_and_the_result(go):
    class Log(list):
        def append(self, kind, data):
            super().append(kind)

    log = Log()
    go(GuardedReActAgent(looping, [LoopGuard(2)], audit=log))
    assert log == ["iteration", "iteration", "guard_stop", "result"]


@pytest.mark.parametrize("unwritable", ["iteration", "result"])
def test_a_record_that_cannot_be_audited_is_a_stop_that_keeps_the_answer(go, tmp_path, unwritable):
    class Failing(AuditLog):
        def append(self, kind, data=None):
            if kind == unwritable:
                raise ToolDenied("The disk is full.", guard="AuditLog", code="audit_failed")
            return super().append(kind, data)

    def answer(task, state):
        return StepOutput("finish", "", is_done=True, final_answer=42)

    result = go(GuardedReActAgent(answer, audit=Failing(tmp_path / "audit.jsonl")))
    assert (result.stopped_by, result.error.code, result.final_answer) == ("AuditLog", "audit_failed", 42)


PRICED = {"input_tokens": 1000, "output_tokens": 100, "model": "gpt-4o"}


def settle(budget, **amounts):
    with budget.reserve(cost_usd=0.5) as hold:
        hold.settle(**amounts)


@pytest.mark.parametrize(
    ("pay", "tokens", "cost"),
    [
        (lambda budget: settle(budget, cost_usd=0.01, tokens=1200), 1200, 0.01),
        (lambda budget: settle(budget, cost_usd=0.001), 1100, 0.0035),
        (lambda budget: settle(budget, cost_usd=0.001, tokens=1100), 1100, 0.001),
        (lambda budget: budget.consume(tokens=20, cost_usd=0.0001), 1120, 0.0036),
        (lambda budget: budget.reserve().release(), 1100, 0.0035),
        (lambda budget: budget.consume(tokens=1200, calls=1, cost_usd=0.01), 1200, 0.01),
        (lambda budget: budget.consume(tokens=1100), 1100, 0.0035),
        (lambda budget: budget.consume(cost_usd=0.0035), 1100, 0.0035),
        (lambda budget: budget.consume(cost_usd=0.02), 1100, 0.0235),
    ],
    ids=[
        "settled",
        "dollars settled",
        "a cheaper price",
        "an embedding",
        "released",
        "consumed",
        "tokens consumed",
        "its price",
        "a tool's fee",
    ],
)
@pytest.mark.parametrize("stored", [False, True])
def test_a_request_that_the_program_has_paid_for_counts_once(go, tmp_path, stored, pay, tokens, cost):
    store = {"store": f"sqlite:///{tmp_path}/budget.db", "key": "team"} if stored else {}
    paid, other = BudgetGuard(max_calls=3, **store), BudgetGuard(max_calls=9)

    def agent_fn(task, state):
        pay(paid)
        return exploring(**PRICED)(task, state)

    result = go(GuardedReActAgent(agent_fn, [paid, other]))
    assert (result.steps_taken, paid.state.calls_used, other.state.calls_used) == (3, 3, 3)
    assert (paid.state.tokens_used, paid.state.cost_used) == (3 * tokens, pytest.approx(3 * cost))
    assert other.state.cost_used == result.total_cost_usd == pytest.approx(0.0105)


def test_a_second_request_of_an_iteration_is_a_second_call(go):
    budget = BudgetGuard(max_calls=99)

    def agent_fn(task, state):
        budget.consume(calls=1), budget.consume(calls=1)
        return exploring()(task, state)

    go(GuardedReActAgent(agent_fn, [budget, MaxStepsGuard(2)]))
    budget.consume(calls=1)
    assert budget.state.calls_used == 5


@pytest.mark.parametrize(
    ("added", "cost", "calls"), [(PRICED, 0.007, 2), ({"model": "gpt-4o", "input_tokens": 20}, 0.0071, 2)]
)
def test_a_cost_that_a_span_has_added_stands_for_a_step_of_its_size(go, added, cost, calls):
    budget = BudgetGuard(max_calls=99)

    def agent_fn(task, state):
        current_span().cost.add(**added)
        return exploring(**PRICED)(task, state)

    result = go(GuardedReActAgent(agent_fn, [budget, MaxStepsGuard(2)], tracer=Tracer()))
    assert (result.total_cost_usd, budget.state.calls_used) == (cost, calls)


def test_a_score_for_a_step_that_a_traced_tool_reported_adds_no_step(go, tmp_path):
    tracer = Tracer(JsonlFileSink(path := tmp_path / "trace.jsonl"))
    read = trace_tool(tracer, "read")(lambda page: f"{'abcdefghij'[page] * 9} and more")

    def agent_fn(task, state):
        return StepOutput(f"read({state.steps_taken})", read(state.steps_taken), progress_score=0.5)

    result = go(GuardedReActAgent(agent_fn, [ProgressGuard(2), MaxStepsGuard(9)], tracer=tracer))
    assert (result.stopped_by, result.steps_taken) == ("ProgressGuard", 3)
    assert recordings.stops(recordings.replayed(path, ProgressGuard(2))) == [(3, "ProgressGuard")]
