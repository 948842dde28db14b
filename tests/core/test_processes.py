"""Limits without a store that are forked or pickled."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import (
    BudgetExceeded,
    BudgetGuard,
    CostCeilingGuard,
    GuardError,
    RateLimitExceeded,
    RateLimitGuard,
    Run,
    StoreError,
)
from stepguard.testing import ManualClock

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only a fork shares memory")
periods = pytest.mark.parametrize("period", [None, "month"])


def fork(work):
    if (child := os.fork()) == 0:
        status = 1
        try:
            work()
            status = 0
        finally:
            os._exit(status)
    return child


def succeeds(child):
    return os.waitpid(child, 0)[1] == 0


def python(source, *arguments):
    command = [sys.executable, "-c", f"import os, pickle, sys, stepguard\n{source}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert not done.stderr
    return done.stdout.strip()


def spend(budget, rate):
    """How many of 40 tries each of the two lets through."""
    paid = admitted = 0
    for _ in range(40):
        with contextlib.suppress(BudgetExceeded), budget.reserve(tokens=10) as hold:
            hold.settle(tokens=10)
            paid += 1
        with contextlib.suppress(RateLimitExceeded):
            rate.check()
            admitted += 1
    return paid, admitted


@linux
@periods
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_spend_one_budget_and_one_rate(method, period):
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        # The workers are older than the guards.
        pool.submit(int).result()
        budget, rate = BudgetGuard(1000, period=period), RateLimitGuard(70)
        counts = [spend(budget, rate), *pool.map(spend, [budget] * 4, [rate] * 4)]
    assert [sum(column) for column in zip(*counts, strict=True)] == [100, 70]
    assert (budget.state.tokens_used, budget.state.tokens_held) == (1000, 0)


@linux
def test_joblibs_workers_spend_one_budget():
    pytest.importorskip("joblib")
    source = """
import joblib
budget = stepguard.BudgetGuard(max_tokens=100, warn_at_pct=0.9, on_warning=lambda text: None)
joblib.Parallel(2)(joblib.delayed(lambda: budget.consume(3))() for _ in range(20))
print(budget.state.tokens_used)"""
    assert python(source) == "60"


@forks
def test_no_charge_is_lost_among_forks():
    budget = BudgetGuard(10**9)
    children = [fork(lambda: [budget.consume(1) for _ in range(5000)]) for _ in range(4)]
    assert all(map(succeeds, children))
    assert budget.state.tokens_used == 20_000


@forks
def test_a_childs_spending_stops_a_run_that_spends_nothing_itself():
    def last_straw():
        with pytest.raises(BudgetExceeded):
            run.step("a", cost_usd=0.4)

    with Run([CostCeilingGuard(1.0)]) as run:
        assert succeeds(fork(lambda: run.step("a", cost_usd=0.3)))
        run.check("b")
        assert succeeds(fork(last_straw))
        with pytest.raises(BudgetExceeded, match=r"\$0.70* used"):
            run.check("b")


@forks
def test_a_hold_in_flight_stays_the_parents():
    budget = BudgetGuard(max_tokens=10, max_wait_seconds=0)

    def child():
        with pytest.raises(BudgetExceeded) as refusal:
            budget.reserve(tokens=5)
        assert refusal.value.code == "hold_timeout"
        hold.settle(tokens=1)

    with budget.reserve(tokens=8) as hold:
        assert succeeds(fork(child))
        assert (budget.state.tokens_used, budget.state.tokens_held) == (0, 8)
        hold.settle(tokens=2)
    assert (budget.state.tokens_used, budget.state.tokens_held) == (2, 0)


@forks
@periods
def test_a_killed_workers_hold_is_charged_and_keeps_nobody_waiting(period):
    budget = BudgetGuard(max_tokens=10, period=period, max_wait_seconds=0)

    def child():
        with budget.reserve(tokens=6):
            os.kill(os.getpid(), signal.SIGKILL)

    with budget.reserve(tokens=1):
        assert not succeeds(fork(child))
        with pytest.raises(BudgetExceeded, match="6 tokens used"):
            budget.reserve(tokens=5)
        assert (budget.state.tokens_used, budget.state.tokens_held) == (6, 1)


@forks
@periods
def test_a_kill_at_any_moment_leaves_the_totals_whole(period):
    budget, chance = BudgetGuard(10**15, period=period), random.Random(1)

    def child():
        while True:
            budget.consume(tokens=7, calls=1)
            budget.reserve(tokens=7).settle()

    for _ in range(30):
        before, worker = budget.state.calls_used, fork(child)
        while budget.state.calls_used < before + chance.randrange(1, 500):
            time.sleep(0)
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
        state = budget.state
        assert (state.tokens_used, state.tokens_held) == (7 * state.calls_used, 0)


@linux
def test_workers_outlive_a_killed_parent_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    source = """
import time
budget, parent = stepguard.BudgetGuard(max_tokens=100), os.getpid()
hold = budget.reserve(tokens=30)
if os.fork():
    os.kill(parent, 9)
while os.getppid() == parent:
    time.sleep(0.01)
if os.fork() == 0:
    budget.consume(5)
    os._exit(0)
os.wait()
print(budget.state.tokens_used, budget.state.tokens_held)
for number in os.listdir("/proc/self/fd"):
    if "stepguard" in os.path.realpath(path := f"/proc/self/fd/{number}"):
        print(os.stat(path).st_nlink, oct(os.stat(path).st_mode & 0o777))"""
    assert python(source).split() == ["35", "0", "0", "0o600"]
    assert not os.listdir()


def test_a_pickle_that_stays_at_home_is_the_same_limit_and_counts_once():
    budget, rate = BudgetGuard(max_tokens=100), RateLimitGuard(1)
    with budget.reserve(tokens=7):
        twin, other_rate = pickle.loads(pickle.dumps((budget, rate)))
        assert twin.state.tokens_held == 7
    Run([budget, twin]).step("a", tokens=5)
    assert (budget.state.tokens_used, repr(twin)) == (12, repr(budget))
    rate.check()
    with pytest.raises(RateLimitExceeded):
        other_rate.check()
    other_rate.reset()
    rate.check()


def test_a_pickle_outlives_its_guard():
    budget = BudgetGuard(max_tokens=100)
    budget.consume(5)
    pickled = pickle.dumps(budget)
    del budget
    gc.collect()
    pickle.loads(pickled).consume(1)
    assert pickle.loads(pickled).state.tokens_used == 6


def test_a_pickle_whose_process_has_ended_loads_but_refuses_all_use():
    source = "print(pickle.dumps((stepguard.BudgetGuard(max_tokens=9), stepguard.RateLimitGuard(9))).hex())"
    budget, rate = pickle.loads(bytes.fromhex(python(source)))
    again = pickle.loads(pickle.dumps(budget))
    uses = [budget.consume, budget.reserve, budget.reset, lambda: budget.state, rate.check, rate.reset]
    for use in [*uses, again.consume, lambda: Run([budget]).check("a"), lambda: Run([budget]).step("a")]:
        with pytest.raises(StoreError, match="store="):
            use()


@forks
def test_a_daemon_that_has_closed_its_descriptors_is_told():
    budget = BudgetGuard(max_tokens=100)

    def child():
        os.closerange(3, 4096)
        with pytest.raises(StoreError, match=r"closed.*store="):
            budget.consume(1)
        pickle.loads(pickle.dumps(BudgetGuard(max_tokens=5))).consume(1)

    assert succeeds(fork(child))


@linux
def test_starting_another_program_shares_nothing():
    source = """
import subprocess
budget = stepguard.BudgetGuard(max_tokens=9)
subprocess.run([sys.executable, "-c", ""])
print("memfd:stepguard" in open("/proc/self/maps").read())"""
    assert python(source) == "False"


ACTIONS = st.sampled_from(["consume", "reserve", "settle", "reset", "wait", "check"])


@given(st.lists(st.tuples(ACTIONS, st.integers(0, 40)), max_size=40), st.integers(0, 20), st.booleans())
def test_a_shared_limit_behaves_as_a_private_one(actions, share_at, has_period):
    def play(share_at):
        clock, holds, seen = ManualClock(), [], []
        budget = BudgetGuard(
            100, None, None, 0.5, seen.append, period="hour" if has_period else None, clock=clock
        )
        rate = RateLimitGuard(2, clock=clock)
        do = {
            "consume": budget.consume,
            "reserve": lambda size: holds.append(budget.reserve(tokens=size)),
            "settle": lambda size: holds and holds.pop(size % len(holds)).settle(tokens=size),
            "reset": lambda _: budget.reset(),
            "wait": lambda size: clock.advance(size * size * 2),
            "check": lambda _: rate.check(),
        }
        for at, (action, size) in enumerate(actions):
            if at == share_at:
                budget.__reduce__(), rate.__reduce__()
            try:
                do[action](size)
            except GuardError as error:
                seen.append(str(error))
            seen.append(repr(budget.state))
        return list(seen)

    assert play(share_at) == play(None)
