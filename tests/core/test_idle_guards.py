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
