"""Orders from outside, as guards meet them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepguard import BudgetExceeded, BudgetGuard, GuardedReActAgent, Run, StepOutput
from stepguard._core import Limits
from stepguard.stores import _status, read_budgets
from stepguard.stores._address import parse
from stepguard.stores._amounts import MAX_AMOUNT
from stepguard.stores._backends import connect
from stepguard.stores._protocol import Outage, Request
from stepguard.stores._steering import steer
from stepguard.testing import ManualClock

pytestmark = pytest.mark.filterwarnings("ignore:Model calls are waiting")


@pytest.fixture
def guard(shared):
    return lambda **settings: BudgetGuard(**settings, store=shared.url, key=shared.key)


@pytest.fixture
def order(shared):
    def give(state=None, *, tokens=None, calls=None, usd=None):
        cost = usd if usd in (None, MAX_AMOUNT) else round(usd * 10**9)
        steer(shared.url, shared.key, None, state, (tokens, calls, cost))

    return give


def refusal(function, *args, **options):
    with pytest.raises(BudgetExceeded) as caught:
        function(*args, **options)
    return caught.value


def await_waiters(shared, count):
    deadline = time.monotonic() + 20
    while read_budgets(shared.url)[0].calls_waiting != count:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("fail_open", [False, True])
@pytest.mark.parametrize("then", ["running", "stopped"])
def test_a_pause_outlasts_all_patience_and_ends_by_the_next_order(shared, guard, order, then, fail_open):
    budget = guard(max_cost_usd=1, max_wait_seconds=0, fail_open=fail_open)
    order("paused")
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(lambda: budget.reserve().settle()) for _ in range(3)]
        try:
            await_waiters(shared, 3)
            assert budget.state.calls_used == 0
        finally:
            order(then)
    codes = [call.exception() and call.exception().code for call in calls]
    assert codes == [None if then == "running" else "budget_stopped"] * 3


def test_a_stop_refuses_all_work_but_still_counts_it(guard, order):
    budget = guard(max_cost_usd=9)
    hold = budget.reserve(cost_usd=2)
    order("stopped")
    hold.settle(cost_usd=1)
    stops = [
        refusal(budget.reserve),
        refusal(budget.consume, cost_usd=1),
        refusal(Run([budget]).step, "tool"),
    ]
    assert {stop.code for stop in stops} == {"budget_stopped"}
    order("running")
    Run([budget]).step("tool")
    budget.reserve().settle()
    assert budget.state.cost_used == 2


@pytest.mark.filterwarnings("ignore:.*fail_open")
def test_orders_stand_through_an_outage(shared, guard, order, monkeypatch):
    def fail(*_):
        raise Outage("down")

    limited, stopped = (guard(max_calls=9, fail_open=True) for _ in range(2))
    order(calls=1)
    assert limited.state.calls_used == 0
    order("stopped")
    assert stopped.state.calls_used == 0
    monkeypatch.setattr(type(connect(parse(shared.url))), "exchange", fail)
    assert refusal(stopped.reserve).code == "budget_stopped"
    limited.reserve().settle()
    assert refusal(limited.reserve).limit == 1


def test_a_set_limit_outranks_the_guards_own_until_it_is_cleared(guard, order):
    budget = guard(max_cost_usd=2, max_calls=100)
    assert "BudgetGuard(max_cost_usd=2)" in str(refusal(budget.consume, cost_usd=3))
    order(usd=5)
    budget.reserve(cost_usd=1).settle()
    budget.consume(cost_usd=0.5)
    assert Limits(Run([budget])).cost_left() == 0.5
    for stop in refusal(budget.reserve, cost_usd=1), refusal(Run([budget]).step, "tool", cost_usd=1):
        assert stop.limit == 5 and "from outside, by `stepguard budget set --max-cost-usd 5`" in str(stop)
    budget.reset()
    order(usd=1, tokens=7)
    assert refusal(guard(max_cost_usd=2).reserve, cost_usd=1.5).limit == 1
    order(usd=MAX_AMOUNT)
    assert refusal(budget.reserve, cost_usd=2.5).limit == 2
    assert refusal(budget.consume, tokens=8).code == "max_tokens"


def test_every_guard_of_a_key_goes_by_a_set_limit(guard, order):
    order(usd=5)
    with Run([guard(max_cost_usd=1)]), Run([guard(max_cost_usd=2)]) as run:
        run.step("tool", cost_usd=4)
        assert refusal(run.step, "other", cost_usd=2).limit == 5


def test_a_set_limit_outlasts_a_period(shared):
    clock = ManualClock()
    clock.advance(time.time())
    budget = BudgetGuard(max_calls=1, store=shared.url, key="k", period="hour", clock=clock)
    steer(shared.url, "k", "hour", limits=(None, 3, None))
    for _ in range(2):
        clock.advance(3600)
        budget.consume(calls=3)
        assert refusal(budget.reserve).limit == 3


def test_warnings_and_wrap_ups_go_by_a_set_limit(guard, order):
    warnings = []
    budget = guard(max_tokens=10, warn_at_pct=0.5, on_warning=warnings.append, wrap_up_at_pct=0.8)
    budget.consume(tokens=5)
    order(tokens=100)
    budget.consume(tokens=44)
    assert len(warnings) == 1 and Run([budget]).step("tool") is None
    budget.consume(tokens=31)
    assert "80 tokens of 100 tokens" in warnings[1] and "from outside" in warnings[1]
    assert "budget of 100 tokens" in str(Run([budget]).step("tool"))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("given", "code", "begun"), [({"state": "stopped"}, "budget_stopped", 2), ({"calls": 6}, "max_calls", 6)]
)
def test_a_batch_goes_by_the_orders(guard, order, given, code, begun, is_async):
    def work(task, state):
        if task == 1:
            order(**given)
        return StepOutput(f"do {task}", "done", is_done=True)

    async def read():
        async with agent.arun_many(range(9), concurrency=1) as batch:
            return batch, [outcome async for outcome in batch]

    agent = GuardedReActAgent(work, [guard(max_calls=3)])
    if is_async:
        batch, outcomes = asyncio.run(read())
    else:
        outcomes = list(batch := agent.run_many(range(9), concurrency=1))
    assert (batch.stopped.code, len(outcomes)) == (code, begun)


def test_an_iteration_is_a_call_even_if_its_request_is_refused(shared, guard):
    budget = guard(max_cost_usd=1)
    result = GuardedReActAgent(lambda *_: budget.reserve(cost_usd=2), [budget]).run("task")
    (status,) = read_budgets(shared.url)
    assert (result.error.code, status.used["calls"], status.used["cost_usd"]) == ("max_cost_usd", 1, 0)


def test_the_rate_is_that_of_the_last_moments(shared):
    def status():
        request = Request(shared.key, None, "peek", shared.clock.seconds * 10**6)
        return _status._status(shared.key, None, connect(parse(shared.url)).exchange(request))

    ledger = shared.ledger(limits=(1000, None, None))
    for tokens in [1] * 40 + [10] * 40:
        ledger.charge((tokens, 0, 0))
        shared.clock.seconds += 1
    assert (status().per_minute["tokens"], status().seconds_left, status().workers) == (600, 56, 1)
    ledger.reset()
    ledger.charge((4, 0, 0))
    shared.clock.seconds += 2
    assert status().per_minute["tokens"] == 120
    shared.clock.seconds += 60
    assert (status().per_minute["tokens"], status().seconds_left, status().workers) == (0, None, 0)
