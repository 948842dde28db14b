"""Rate limits count alike in memory and in every store."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepguard import (
    GuardedReActAgent,
    RateLimitExceeded,
    RateLimitGuard,
    Run,
    StepOutput,
    StoreError,
    Tracer,
    load_guards,
)
from stepguard._core import Hold, open_turn
from stepguard.testing import ManualClock


def guard_in(store, *arguments, **options):
    return RateLimitGuard(*arguments, store=store.url, key=store.key, **options)


def admission(guard, tokens):
    return open_turn(Run([guard]), "separate").admit(tokens=tokens)


def admits(guard):
    try:
        guard.check()
    except RateLimitExceeded:
        return False
    return True


# The seconds since the last call, the tokens to reserve, and those that the call before it has used.
CALLS = st.lists(st.tuples(st.sampled_from([0, 1, 7, 30, 60]), st.integers(0, 120), st.integers(0, 70)))


@settings(max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(calls=CALLS, is_pickled=st.booleans())
def test_against_a_list_of_calls(store, calls, is_pickled):
    store.renew()
    clock = ManualClock()
    guard = guard_in(
        store, 4, max_tokens_per_minute=100, clock=clock, fail_open=bool(store.url) and is_pickled
    )
    counted, open_holds = [], []

    def fits(tokens, time):
        recent = [entry for entry in counted if time - entry["time"] < 60]
        used = sum(entry["tokens"] for entry in recent)
        return sum(entry["calls"] for entry in recent) < 4 and used + min(max(tokens, 1), 100) <= 100

    for number, (seconds, tokens, used) in enumerate(calls):
        if is_pickled and number == 2:
            guard.__reduce__()
        clock.advance(seconds)
        now = clock.seconds
        if fits(tokens, now):
            counted.append({"time": now, "calls": 1, "tokens": tokens})
            open_holds.append((admission(guard, tokens).wait(), counted[-1]))
        else:
            with pytest.raises(RateLimitExceeded) as refusal:
                admission(guard, tokens).wait()
            assert refusal.value.retry_after == next(wait for wait in range(61) if fits(tokens, now + wait))
        if len(open_holds) > 1:
            hold, entry = open_holds.pop(0)
            hold.settle(tokens=used)
            counted.append({"time": now, "calls": 0, "tokens": max(used - entry["tokens"], 0)})
            entry["tokens"] = min(used, entry["tokens"])
    for hold, _ in open_holds:
        hold.release()


def test_threads_share_a_limit(store):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(admits, [guard_in(store, 40)] * 60)) == 40


def test_a_large_call_is_not_starved_by_those_of_another_queue(shared):
    large = (1, 80, 80, (99, 100), "", 1)
    first, second = shared.window(), shared.window()
    second.add(50)
    assert first.take(*large) == ("tokens", 60 * 10**6)
    for arrived_us in 0, 2:
        assert second.take(1, 10, 10, (99, 100), "", arrived_us)[0] == "tokens"
    # A waiter that has gone keeps its claim for only a second.
    shared.clock.seconds += 1
    assert isinstance(second.take(1, 10, 10, (99, 100), "", 2), str)


def test_tokens_that_are_given_back_wake_the_first_in_line():
    guard = RateLimitGuard(max_tokens_per_minute=100, wait=True)
    first = admission(guard, 50).wait()
    large, run = admission(guard, 80), Run([guard])
    assert not isinstance(large.attempt(False), Hold)
    small = open_turn(run, "separate").admit(tokens=10)
    assert not isinstance(small.attempt(False), Hold)
    woken = []
    large.on_wake(lambda: woken.append("large"))
    first.settle(tokens=10)
    assert woken == ["large"]
    assert [isinstance(call.attempt(False), Hold) for call in (large, small)] == [True, True]


def by_step(guard):
    Run([guard]).step("search", tokens=60)


def by_nested_step(guard):
    with Run([guard]), Run([]) as inner:
        inner.step("search", tokens=60)


def by_cost(guard):
    with Tracer(guards=[guard]).trace("task") as span:
        span.cost.add("gpt-4o", input_tokens=50, output_tokens=10)


def by_runner(guard):
    output = StepOutput("answer", "42", is_done=True, model="gpt-4o", input_tokens=50, output_tokens=10)
    GuardedReActAgent(lambda *_: output, [guard]).run("task")


@pytest.mark.parametrize("report", [by_step, by_nested_step, by_cost, by_runner])
def test_tokens_that_are_reported_afterwards_count_once(store, report):
    clock = ManualClock()
    guard = guard_in(store, max_tokens_per_minute=100, clock=clock)
    report(guard)
    assert admits(guard)
    report(guard)
    assert not admits(guard)
    clock.advance(60)
    assert admits(guard)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_counts_tokens_with_its_parent():
    guard = RateLimitGuard(max_tokens_per_minute=100)
    by_step(guard)
    child = multiprocessing.get_context("fork").Process(target=by_step, args=(guard,))
    child.start()
    child.join()
    assert not admits(guard)


def test_an_unreachable_store_refuses_or_counts_alone(server):
    where = {"max_tokens_per_minute": 100, "store": f"{server.url}?timeout=0.3", "key": "k"}
    strict, lenient = RateLimitGuard(**where), RateLimitGuard(fail_open=True, **where)
    hold = admission(lenient, 90).wait()
    server.kill()
    for operation in strict.check, strict.reset:
        with pytest.raises(StoreError, match="unavailable"):
            operation()
    with pytest.warns(RuntimeWarning, match="alone"):
        hold.settle(tokens=40)
    assert admits(lenient)
    by_step(lenient)
    assert not admits(lenient)


def test_a_waiting_check_lets_other_greenlets_run():
    pytest.importorskip("gevent")
    source = """
import gevent, stepguard
guard, order = stepguard.RateLimitGuard(3, wait=True), []
for _ in range(3):
    guard.check()
waiters = [gevent.spawn(lambda n=n: (guard.check(), order.append(n))) for n in range(3)]
gevent.sleep(0)
guard.reset()
gevent.joinall(waiters, raise_error=True)
print(order)
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=50)
    assert done.stdout == "[0, 1, 2]\n", done.stderr


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({}, "needs max_calls_per_minute or max_tokens_per_minute"),
        ({"max_tokens_per_minute": 0}, "max_tokens_per_minute must be at least 1"),
        ({"max_tokens_per_minute": 1.5}, "max_tokens_per_minute must be a whole number"),
    ],
)
def test_impossible_limits(settings, error):
    with pytest.raises(ValueError, match=error):
        RateLimitGuard(**settings)


def test_a_config_file_sets_a_token_limit(tmp_path):
    path = tmp_path / "stepguard.json"
    path.write_text('{"version": 1, "guards": [{"type": "RateLimitGuard", "max_tokens_per_minute": 9}]}')
    assert load_guards(path)[0].max_tokens_per_minute == 9
    path.write_text('{"version": 1, "guards": [{"type": "RateLimitGuard"}]}')
    with pytest.raises(ValueError, match="max_tokens_per_minute"):
        load_guards(path)


def test_a_first_delay_of_zero_sets_the_pace_that_any_first_delay_does(shared):
    def gap_after(seconds):
        shared.renew()
        window = shared.window()
        window.pause("model", seconds * 10**6)
        shared.clock.seconds += seconds
        answers = (window.take(1, 0, 0, (1000, 0), "model", 0) for _ in range(1000))
        return next(answer for answer in answers if not isinstance(answer, str))

    assert gap_after(0) == gap_after(1)
