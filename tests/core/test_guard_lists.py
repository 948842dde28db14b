"""Runs that are made from one list share its sorting, which must never show."""

import gc
import weakref

import pytest

from stepguard import BudgetGuard, LoopGuard, MaxStepsGuard, Run, StepLimitExceeded


def test_a_list_may_change_between_runs():
    guards = [LoopGuard(), MaxStepsGuard(9)]
    runs = [Run(guards)]
    guards[1] = MaxStepsGuard(1)
    runs.append(Run(guards))
    guards.pop()
    runs.append(Run(guards))
    guards.append(MaxStepsGuard(5))
    runs.append(Run(guards))
    assert [[guard.max_steps for guard in run.guards[1:]] for run in runs] == [[9], [1], [], [5]]
    with pytest.raises(StepLimitExceeded):
        runs[1].step("search")


def test_runs_from_one_list_count_apart():
    guards = [MaxStepsGuard(2)]
    runs = [Run(guards) for _ in range(3)]
    assert [run.step("search") for run in runs] == [None] * 3


def test_the_last_list_keeps_no_guard_alive():
    guard = BudgetGuard(max_calls=1)
    Run([guard])
    alive = weakref.ref(guard)
    del guard
    gc.collect()
    assert alive() is None


def test_a_long_list_keeps_each_guard_once_and_in_order():
    guards = [MaxStepsGuard(steps) for steps in range(1, 100_001)]
    assert Run(guards + guards[::-1]).guards == tuple(guards)
