"""Processes take turns, and the holds of one that has died do not stay in the way."""

import multiprocessing
import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from stepguard import BudgetExceeded, BudgetGuard
from stepguard.stores import _liveness, _process, read_budgets
from stepguard.stores._address import parse
from stepguard.stores._backends import connect
from stepguard.stores._protocol import Request
from stepguard.testing import ManualClock

TEN = (10, None, None)
linux_only = pytest.mark.skipif(not _liveness._pid_space(), reason="this system cannot tell who has died")


@pytest.fixture
def process(shared, monkeypatch):
    """Opens a ledger as a process of the given name would."""

    def open_as(name, **options):
        with monkeypatch.context() as patch:
            patch.setattr(_process, "name", name)
            patch.setattr(_process, "free_writers", [])
            return shared.ledger(**options)

    return open_as


def ask(ledger, tokens, *, waiting=0, passing=False, claim=None):
    position = waiting, not passing, passing, (tokens if claim is None else claim, 0, 0)
    return ledger.hold((tokens, 1, 0), TEN, position)[0]


def test_a_request_goes_only_if_it_fits_beside_older_claims(process):
    holder, large, medium, small = map(process, "abcd")
    first, second = ask(holder, 4), ask(holder, 4)
    assert not ask(large, 7, waiting=1) and not ask(medium, 2, waiting=1) and not ask(small, 1)
    assert ask(small, 0)
    holder.settle(first, (0, 1, 0))
    holder.settle(second, (0, 1, 0))
    assert not ask(small, 2) and ask(small, 1) and ask(medium, 2, waiting=1)
    hold = ask(large, 7, waiting=2)
    large.settle(hold, (0, 1, 0))
    assert ask(small, 7)


def test_a_claim_keeps_its_place_while_it_is_renewed_and_then_lapses(shared, process):
    holder, older, younger = map(process, "abc")
    hold = ask(holder, 9)
    assert not ask(older, 6, waiting=1)
    for _ in range(5):
        assert not ask(younger, 5, waiting=1)
        shared.clock.seconds += 1
        assert not ask(older, 6, waiting=1)
    holder.settle(hold, (0, 0, 0))
    assert not ask(younger, 5, waiting=1)
    shared.clock.seconds += 2
    assert ask(younger, 5, waiting=1)


@pytest.mark.parametrize("why", ["passing", "gives way", "not waiting", "too large", "clock stepped back"])
def test_what_is_not_kept_back(shared, process, why):
    holder, large, small = map(process, "abc")
    ask(holder, 5)
    assert not ask(large, 11 if why == "too large" else 6, waiting=int(why != "not waiting"))
    if why == "gives way":
        assert not ask(large, 6, waiting=1, claim=0)
    shared.clock.seconds -= 3600 * (why == "clock stepped back")
    assert ask(small, 1, passing=why == "passing")


def test_looks_between_renewals_write_nothing(shared, process, request, tmp_path):
    holder, waiter = map(process, "ab")
    ask(holder, 5)
    with closing(sqlite3.connect(tmp_path / "budget.db")) as db:

        def version():
            if shared.url.startswith("sqlite"):
                return db.execute("PRAGMA data_version").fetchone()
            return request.getfixturevalue("lasting_server").client.info()["rdb_changes_since_last_save"]

        versions = set()
        for _ in range(24):
            assert not ask(waiter, 6, waiting=1)
            versions.add(version())
            shared.clock.seconds += 1 / 8
    assert len(versions) == 3


def fork(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    return child


def in_thread(function):
    """A thread's own holds would let it pass."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("fate", ["served", "killed"])
def test_small_calls_wait_for_a_large_one_of_another_process(store, fate):
    budget = BudgetGuard(max_tokens=10, store=store.url, key=store.key, max_wait_seconds=0.3)

    def small_call_goes():
        try:
            budget.reserve(tokens=1).release()
        except BudgetExceeded:
            return False
        return True

    def large_call():
        while True:
            try:
                return budget.reserve(tokens=8).settle()
            except BudgetExceeded:
                pass

    def await_small_call(outcome):
        deadline = time.monotonic() + 20
        while in_thread(small_call_goes) != outcome:
            assert time.monotonic() < deadline

    hold = budget.reserve(tokens=5)
    child = fork(large_call)
    try:
        await_small_call(False)
        assert small_call_goes()
        if fate == "served":
            hold.release()
            child.join(20)
            assert budget.state.tokens_used == 8
    finally:
        child.kill()
        child.join()
    await_small_call(True)
    hold.release()


@pytest.mark.filterwarnings("ignore:Model calls are waiting")
def test_a_claim_gives_way_when_nothing_settles(shared, process, monkeypatch):
    clock, passed_at = ManualClock(), []
    holder, small = (process(name, clock=clock) for name in "ab")
    hold = ask(holder, 5)
    budget = BudgetGuard(max_tokens=10, store=shared.url, key=shared.key, clock=clock, max_wait_seconds=60)
    request_hold = type(holder)._request_hold

    def look(ledger, *args):
        """The holder settles only once a small call has been let by."""
        if ledger is not small and clock.seconds > 0.1 and not passed_at and ask(small, 1):
            passed_at.append(clock.seconds)
            holder.settle(hold, (0, 0, 0))
        return request_hold(ledger, *args)

    monkeypatch.setattr(type(holder), "_request_hold", look)
    budget.reserve(tokens=8).release()
    assert 5 <= passed_at[0] <= 6


HOLDER = """
import sys, stepguard
hold = stepguard.BudgetGuard(max_tokens=10, store=sys.argv[1], key="k").reserve(tokens=6)
print(flush=True)
sys.stdin.read()
"""


@linux_only
@pytest.mark.parametrize("is_reaped", [False, True])
def test_a_killed_holder_is_charged_as_soon_as_it_is_in_the_way(shared, is_reaped):
    budget = BudgetGuard(max_tokens=10, store=shared.url, key="k", max_wait_seconds=0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, shared.url], **pipes) as holder:
        holder.stdout.readline()
        codes = []
        for is_killed in False, True:
            if is_killed:
                holder.kill()
                os.waitid(os.P_PID, holder.pid, os.WEXITED | (0 if is_reaped else os.WNOWAIT))
            with pytest.raises(BudgetExceeded) as refusal:
                budget.reserve(tokens=5)
            codes.append(refusal.value.code)
    (status,) = read_budgets(shared.url)
    assert (codes, status.used["tokens"], status.calls_in_flight) == (["hold_timeout", "max_tokens"], 6, 0)


@linux_only
def test_a_killed_holder_is_shown_as_charged_and_does_not_outlast_a_reset(shared):
    def shown():
        (status,) = read_budgets(shared.url)
        return status.used["tokens"], status.held["tokens"], status.calls_in_flight

    budget = BudgetGuard(max_tokens=10, store=shared.url, key="k")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with budget.reserve(tokens=1):
        with subprocess.Popen([sys.executable, "-c", HOLDER, shared.url], **pipes) as holder:
            holder.stdout.readline()
            assert shown() == (0, 7, 2)
            holder.kill()
        assert shown() == shown() == (6, 1, 1)
        assert budget.state.tokens_used == 0, "looking has changed the store"
        budget.reset()
        assert shown() == (0, 1, 1)


def test_a_dead_holder_s_expired_hold_is_shown_once(shared, process):
    assert ask(process("dead"), 2)
    request = Request(shared.key, None, "peek", (shared.clock.seconds + 1000) * 10**6, ended=["dead"])
    assert connect(parse(shared.url)).exchange(request).used[0] == 2


@linux_only
def test_only_a_holder_that_has_certainly_ended_is_charged(process):
    place, pid, start = _process.name.split("_")
    reused, absent = f"{place}_{pid}_{int(start) - 1}", f"{place}_{2**31 - 1}_1"
    elsewhere = f"{'0' * len(place)}_{2**31 - 1}_1"
    for name in (_process.name, reused, absent, elsewhere, "62ba65c7", f"{place}_0_1", f"{place}_x_1"):
        assert ask(process(name), 1)
    assert process("other").hold((4, 0, 0), TEN) == (None, (2, 2, 0, 5, 5, 0))


@linux_only
@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/proc/sys/kernel/random/boot_id", "another-boot"),
        ("/proc/sys/kernel/random/boot_id", ""),
        ("/proc/self/status", f"\nNSpid:\t77\t{os.getpid()}\n"),
        ("pid", "pid:[1]"),
        ("time", "time:[1]"),
    ],
    ids=["another boot", "no boot", "nested", "pid namespace", "time namespace"],
)
def test_a_process_is_not_judged_from_another_boot_or_namespace(monkeypatch, path, text):
    names = [f"{_liveness._pid_space()}_{2**31 - 1}_1"]
    assert _liveness.ended(names) == names
    reader = "_read" if "/" in path else "_namespace"
    real = getattr(_liveness, reader)
    monkeypatch.setattr(_liveness, reader, lambda asked: text if asked == path else real(asked))
    assert _liveness.ended(names) == []


@linux_only
def test_a_process_that_proc_hides_is_taken_to_be_alive(monkeypatch):
    monkeypatch.setattr(_liveness, "_stat", lambda _: [])
    assert _liveness.ended([f"{_liveness._pid_space()}_{os.getpid()}_1"]) == []
