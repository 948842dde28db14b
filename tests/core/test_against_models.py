"""Every guard agrees with a naive model of it, step by step."""

import itertools
from typing import NamedTuple

from hypothesis import assume, given
from hypothesis import strategies as st

from stepguard import (
    BudgetGuard,
    CostCeilingGuard,
    FuzzyLoopGuard,
    GuardError,
    LoopDetectionGuard,
    LoopGuard,
    MaxStepsGuard,
    ProgressGuard,
    RateLimitGuard,
    RetryGuard,
    Run,
    TimeoutGuard,
)
from stepguard._core import ManualClock
from tests.core import models


class Step(NamedTuple):
    tool: str
    args: str
    result: str | None
    error: bool


TEXTS = st.lists(st.sampled_from(["find", "the", "refund", "東京", "policy"]), max_size=4).map(" ".join)
STEP = st.builds(Step, st.sampled_from("ab"), TEXTS, st.none() | TEXTS, st.booleans())
# Runs are made of a few steps in short cycles, or else hardly any would trip.
STEPS = st.lists(STEP, min_size=1, max_size=4).flatmap(
    lambda pool: st.lists(
        st.tuples(st.lists(st.sampled_from(pool), min_size=1, max_size=3), st.integers(1, 4)), max_size=5
    ).map(lambda cycles: [step for cycle, rounds in cycles for step in cycle * rounds])
)
SIMILARITY = st.sampled_from([0, 0.3, 0.5, 0.8, 1])


def trips(action, *args, **kwargs):
    try:
        action(*args, **kwargs)
    except GuardError:
        return True
    return False


def prefixes(items):
    return [items[: end + 1] for end in range(len(items))]


def up_to_first_stop(verdicts):
    verdicts = list(verdicts)
    return verdicts[: verdicts.index(True) + 1] if True in verdicts else verdicts


def in_a_run(guard, steps):
    run = Run([guard])
    return up_to_first_stop(trips(run.step, s.tool, s.args, s.result, error=s.error) for s in steps)


def checked_first(guard, steps):
    run, verdicts = Run([guard]), []
    for step in steps:
        verdicts.append(trips(run.check, step.tool, step.args))
        if verdicts[-1]:
            break
        run.step(step.tool, step.args, step.result)
    return verdicts


@given(STEPS, st.integers(2, 4), st.integers(0, 8))
def test_loop(steps, max_repeats, spare):
    guard = LoopGuard(max_repeats, max_repeats + spare)
    calls = [step[:2] for step in steps]
    expected = [models.loop(seen, max_repeats, max_repeats + spare) for seen in prefixes(calls)]
    assert [trips(guard.check, *call) for call in calls] == expected
    assert in_a_run(guard, steps) == checked_first(guard, steps) == up_to_first_stop(expected)


@given(STEPS, st.integers(2, 7), st.integers(2, 4), st.integers(2, 10), SIMILARITY)
def test_fuzzy_loop(steps, repeats, alternations, window, similarity):
    assume(window >= min(repeats, 2 * alternations))
    guard = FuzzyLoopGuard(repeats, alternations, window, similarity=similarity)
    calls = [step[:2] for step in steps]
    expected = [
        models.fuzzy_loop(seen, repeats, alternations, window, similarity) for seen in prefixes(calls)
    ]
    assert [trips(guard.check, *call) for call in calls] == expected
    assert in_a_run(guard, steps) == checked_first(guard, steps) == up_to_first_stop(expected)


@given(STEPS, st.integers(2, 4), st.integers(0, 4), SIMILARITY)
def test_loop_detection(steps, repeats, spare, similarity):
    guard = LoopDetectionGuard(repeats + spare, repeats, similarity=similarity)
    expected = [models.loop_detection(seen, repeats + spare, repeats, similarity) for seen in prefixes(steps)]
    assert [trips(guard.check, *step[:3]) for step in steps] == expected
    assert in_a_run(guard, steps) == up_to_first_stop(expected)


@given(STEPS, st.integers(1, 5), SIMILARITY)
def test_progress_by_results(steps, threshold, similarity):
    expected = [models.stale_results(seen, threshold, similarity) for seen in prefixes(steps)]
    assert in_a_run(ProgressGuard(threshold, similarity=similarity), steps) == up_to_first_stop(expected)


@given(st.lists(st.integers(0, 6)), st.integers(1, 4))
def test_progress_by_score(scores, threshold):
    run = Run([ProgressGuard(threshold)])
    verdicts = (trips(run.step, "think", None, "the same words", progress_score=score) for score in scores)
    expected = (models.stalled_score(seen, threshold) for seen in prefixes(scores))
    assert up_to_first_stop(verdicts) == up_to_first_stop(expected)


@given(STEPS, st.integers(0, 4))
def test_retry(steps, max_retries):
    guard = RetryGuard(max_retries)
    expected = [models.retry(seen, max_retries) for seen in prefixes(steps)]
    assert [trips(guard.check if s.error else guard.record_success, s.tool) for s in steps] == expected
    assert in_a_run(guard, steps) == up_to_first_stop(expected)


@given(STEPS, st.integers(1, 12))
def test_max_steps(steps, limit):
    guard = MaxStepsGuard(limit)
    expected = [len(seen) >= limit for seen in prefixes(steps)]
    assert [trips(guard.check) for _ in steps] == expected
    assert in_a_run(guard, steps) == up_to_first_stop(expected)


@given(st.lists(st.integers(0, 9)), st.integers(1, 30))
def test_timeout(pauses, limit):
    clock = ManualClock()
    run, verdicts = Run([TimeoutGuard(limit, clock=clock)]), []
    for pause in pauses:
        clock.advance(pause)
        verdicts.append(trips(run.step, "work"))
    assert verdicts == [elapsed >= limit for elapsed in itertools.accumulate(pauses)]


@given(st.lists(st.integers(0, 30)), st.integers(1, 100))
def test_cost_ceiling(cents, limit):
    run = Run([CostCeilingGuard(limit / 100)])
    verdicts = [trips(run.step, "work", cost_usd=cost / 100) for cost in cents]
    assert verdicts == [models.ceiling(seen, limit) for seen in prefixes(cents)]


@given(st.lists(st.tuples(*[st.integers(0, 20)] * 3)), st.tuples(*[st.integers(0, 90)] * 3))
def test_budget(amounts, limits):
    guard = BudgetGuard(limits[0], limits[1], limits[2] / 100)
    verdicts = [trips(guard.consume, tokens, calls, cents / 100) for tokens, calls, cents in amounts]
    totals = [map(sum, zip(*seen, strict=True)) for seen in prefixes(amounts)]
    assert verdicts == [any(map(int.__gt__, total, limits)) for total in totals]


@given(st.lists(st.integers(0, 40)), st.integers(1, 5))
def test_rate_limit(pauses, limit):
    clock = ManualClock()
    guard, admitted = RateLimitGuard(limit, clock=clock), []
    for pause in pauses:
        clock.advance(pause)
        if not trips(guard.check):
            admitted.append(clock.seconds)
    assert admitted == models.admitted_times(itertools.accumulate(pauses), limit)
