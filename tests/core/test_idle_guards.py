"""A guard that is set up so that it can do nothing says so."""

import pytest

from stepguard import (
    BudgetGuard,
    CostCeilingGuard,
    MaxStepsGuard,
    RateLimitGuard,
    Run,
    ToolPolicy,
    default_guards,
)

pytestmark = pytest.mark.filterwarnings("error")


def take_steps(run, count, **spending):
    for number in range(count):
        run.step("search", number, **spending)


@pytest.mark.parametrize(
    ("guard", "spending"),
    [
        (BudgetGuard(max_cost_usd=5), {}),
        (BudgetGuard(max_cost_usd=5), {"tokens": 10**6}),
        (BudgetGuard(max_calls=5), {"cost_usd": 1}),
        (CostCeilingGuard(), {}),
        (RateLimitGuard(5), {}),
    ],
)
def test_a_cap_that_counts_nothing_warns_at_the_twentieth_step(guard, spending):
    with Run([guard]), Run([]) as run:
        take_steps(run, 19, **spending)
        with pytest.warns(
            RuntimeWarning, match=f"{type(guard).__name__} has counted nothing.* model calls only"
        ):
            take_steps(run, 1, **spending)
        take_steps(run, 50, **spending)


@pytest.mark.parametrize(
    ("guard", "advice"),
    [
        (BudgetGuard(max_tokens=5), r"limits tokens \(max_tokens\).*step\(..., tokens="),
        (BudgetGuard(max_calls=5), r"limits model calls \(max_calls\).*consume\(calls=1"),
        (CostCeilingGuard(), r"limits dollars \(max_cost_usd\).*step\(..., cost_usd="),
        (RateLimitGuard(5), r"limits model calls \(max_calls_per_minute\).*check"),
    ],
)
def test_the_warning_names_the_unit_and_how_to_report_it(guard, advice):
    with pytest.warns(RuntimeWarning, match=advice):
        take_steps(Run([guard]), 20)


@pytest.mark.parametrize("limit", [5, 5.0, 999, 2000.0])
def test_an_unnamed_limit_that_looks_like_dollars_warns(limit):
    with pytest.warns(RuntimeWarning, match=f"limits tokens, not dollars.*max_cost_usd={limit}") as caught:
        assert BudgetGuard(limit).max_tokens == limit
    assert caught[0].filename == __file__


def test_a_fraction_of_a_token_is_taken_for_dollars():
    with pytest.raises(ValueError, match=r"max_cost_usd=0\.5"):
        BudgetGuard(0.5)


@pytest.mark.filterwarnings("error")
def test_a_limit_that_is_plainly_tokens_is_silent():
    for guard in BudgetGuard(max_tokens=5), BudgetGuard(1000), BudgetGuard(1e6), BudgetGuard(5, None, 1.0):
        assert guard.max_tokens


def test_a_cap_that_hears_of_anything_is_silent():
    by_steps, directly, free = (BudgetGuard(max_cost_usd=5) for _ in range(3))
    limit = RateLimitGuard(5)
    directly.consume(cost_usd=0.01)
    free.consume(tokens=900, calls=1)
    limit.check()
    runs = Run([by_steps]), Run([directly, free, limit])
    take_steps(runs[0], 30, cost_usd=0.01)
    take_steps(runs[1], 30)
    assert [run.steps_taken for run in runs] == [30, 30]


def test_a_policy_that_has_no_detector_to_hide_from_warns():
    poll = ToolPolicy("job", poll=True)
    with pytest.warns(RuntimeWarning, match=r"ToolPolicy\('job'\) does nothing.*default_guards"):
        Run([poll, MaxStepsGuard()])
    Run([poll, *default_guards()])
    Run([ToolPolicy("send", guards=[MaxStepsGuard(2)])])
