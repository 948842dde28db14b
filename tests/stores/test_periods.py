"""Periods and expiring holds follow the same rules in memory, in SQLite and in Redis."""

import os
import time
from datetime import datetime, timezone

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepguard import BudgetExceeded, BudgetGuard
from stepguard.testing import ManualClock


@pytest.fixture
def new_budget(store):
    def new(period, max_tokens=100, **options):
        store.renew()
        options = {"clock": ManualClock(), "store": store.url, "key": store.key, **options}
        return BudgetGuard(max_tokens=max_tokens, period=period, **options)

    return new


def move(budget, date, seconds=0):
    moment = datetime.fromisoformat(date).replace(tzinfo=timezone.utc).timestamp()
    budget.clock.advance(moment + seconds - round(budget.clock.seconds))


def used_and_held(budget):
    state = budget.state
    return state.tokens_used, state.tokens_held


@pytest.mark.parametrize("spent", [0, 3, 25])
def test_an_expired_hold_is_charged_and_a_late_settle_corrects_it(new_budget, spent):
    budget = new_budget("day", hold_seconds=60)
    hold = budget.reserve(tokens=10)
    budget.clock.advance(59)
    assert used_and_held(budget) == (0, 10)
    budget.clock.advance(1)
    assert used_and_held(budget) == (10, 0)
    hold.settle(tokens=spent)
    assert (*used_and_held(budget), budget.state.calls_used) == (spent, 0, 1)


def test_the_real_clock_expires_holds(new_budget):
    budget = new_budget("month", clock=None, hold_seconds=0.001)
    with budget.reserve(tokens=5):
        time.sleep(0.02)
        assert used_and_held(budget) == (5, 0)


@pytest.mark.parametrize(
    ("period", "first", "following"),
    [
        ("hour", "2027-03-14T01:00", "2027-03-14T02:00"),
        ("day", "2027-12-31", "2028-01-01"),
        ("month", "2027-12-01", "2028-01-01"),
        ("month", "2028-02-01", "2028-03-01"),
        ("month", "2100-02-01", "2100-03-01"),
        ("month", "2000-02-01", "2000-03-01"),
    ],
)
def test_a_hold_that_crosses_a_period_counts_in_the_new_one(new_budget, period, first, following):
    budget = new_budget(period, 10)
    move(budget, first)
    budget.consume(tokens=6)
    move(budget, following, -1)
    hold = budget.reserve(tokens=4)
    assert used_and_held(budget) == (6, 4)
    budget.clock.advance(1)
    with pytest.raises(BudgetExceeded):
        budget.reserve(tokens=7)
    assert used_and_held(budget) == (0, 4)
    hold.settle(tokens=3)
    assert used_and_held(budget) == (3, 0)


def test_every_month_begins_on_its_first_day(new_budget):
    budget = new_budget("month")
    for year in (2027, 2028):
        for month in range(1, 13):
            move(budget, f"{year}-{month:02}-01", -1)
            budget.consume(tokens=1)
            assert budget.state.tokens_used == (1 if (year, month) == (2027, 1) else 2)
            budget.clock.advance(1)
            budget.consume(tokens=1)
            assert budget.state.tokens_used == 1


def test_a_new_period_lifts_the_stop_and_arms_the_warning(new_budget):
    warnings = []
    budget = new_budget("hour", warn_at_pct=0.5, on_warning=warnings.append)
    for hour in 1, 2:
        budget.reserve(tokens=1).settle()
        budget.consume(tokens=60)
        with pytest.raises(BudgetExceeded):
            budget.consume(tokens=60)
        assert len(warnings) == hour
        budget.clock.advance(3600)


class Model:
    """Keeps every payment with its time, and sums those of the period on demand."""

    def __init__(self):
        self.payments, self.holds, self.reset_at = [], {}, 0

    def totals(self, now):
        since = max(now - now % 3600, self.reset_at)
        used = sum(cost for made, cost in self.payments if made >= since)
        used += sum(cost for cost, due in self.holds.values() if since < due <= now)
        return used, sum(cost for cost, due in self.holds.values() if due > now)

    def settle(self, hold, spent, now):
        cost, due = self.holds.pop(hold)
        closed = due <= max(now - now % 3600, self.reset_at)
        self.payments.append((now, max(spent - cost, 0) if closed else spent))


ACTIONS = st.sampled_from(["charge", "hold", "hold", "settle", "settle", "wait", "wait", "reset"])


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(ACTIONS, st.integers(0, 9)), min_size=10, max_size=40), st.sampled_from([1, 3**34]))
def test_against_a_naive_model(new_budget, script, unit):
    budget, model, now = new_budget("hour", 20 * unit), Model(), 0
    for action, number in script:
        tokens, refused = number * unit, False
        try:
            if action == "charge":
                model.payments.append((now, tokens))
                refused = model.totals(now)[0] > 20 * unit
                budget.consume(tokens=tokens)
            elif action == "hold":
                refused = sum(model.totals(now)) + tokens > 20 * unit
                model.holds[budget.reserve(tokens=tokens)] = tokens, now + 900
        except BudgetExceeded:
            assert refused
        else:
            assert not refused
        if action == "settle" and model.holds:
            hold = list(model.holds)[number % len(model.holds)]
            hold.settle(tokens=tokens)
            model.settle(hold, tokens, now)
        elif action == "wait":
            budget.clock.advance(number * 300)
            now += number * 300
        elif action == "reset":
            budget.reset()
            model.payments, model.reset_at = [], now
        assert used_and_held(budget) == model.totals(now)
    for hold in model.holds:
        hold.release()


@pytest.mark.parametrize("period", ["week", "Day", 1])
def test_an_unknown_period_is_refused(new_budget, period):
    with pytest.raises(ValueError, match=f"period must be 'hour', 'day', 'month' or None, not {period!r}"):
        new_budget(period)


def test_in_memory_a_periods_first_charge_may_warn():
    warnings = []
    budget = BudgetGuard(
        max_tokens=100, warn_at_pct=0.5, on_warning=warnings.append, period="day", clock=ManualClock()
    )
    for _ in range(3):
        budget.consume(tokens=60)
        budget.clock.advance(86400)
    assert len(warnings) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_in_memory_a_forked_child_counts_its_parents_hold_once():
    budget = BudgetGuard(max_tokens=100, period="day", clock=ManualClock())
    hold = budget.reserve(tokens=9)
    if (child := os.fork()) == 0:
        status = 1
        try:
            budget.consume(tokens=1)
            hold.settle(tokens=2)
            status = int(used_and_held(budget) != (1, 9))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    budget.clock.advance(900)
    assert used_and_held(budget) == (10, 0)
    hold.settle(tokens=2)
    assert used_and_held(budget) == (3, 0)
