"""An exception from a signal handler, at every instruction of every store operation."""

import itertools
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from stepguard import BudgetExceeded, BudgetGuard, RateLimitExceeded, RateLimitGuard, StoreError
from stepguard.stores import _ledger, _process, read_budgets
from stepguard.testing import ManualClock
from tests.stores.test_faults import Faulty, eventually, posix

STORES = os.path.dirname(_ledger.__file__)
STATEFUL = "_ledger.py", "_outbox.py", "_process.py", "_sqlite.py", "_window.py"
OPENING = {"open_ledger", "parse", "connect", "__init__", "_start", "watch_forks", "with_state_lock"}
OPENING |= {"_connection", "_prepare", "_is_empty", "_new_connection", "_inspect"}
ENTRIES = {
    "_deliver_charge",
    "_deliver_settlement",
    "totals",
    "reset",
    "_sync",
    "_send",
    "take_reports",
    "_with",
}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore::ResourceWarning")


class Alarm(TimeoutError, ValueError, RuntimeError):
    """Looks like the errors that store code catches."""


class Injector:
    """Raises once in each attempt, at a new place: every line, and in stateful code every instruction."""

    def __init__(self, kind, watched=lambda code: True):
        self.kind, self.watched, self.done = kind, watched, set()
        self.fired, self.skip = True, 0

    def __iter__(self):
        while self.fired:
            self.fired = None
            yield self
        assert len(self.done) > 10

    def trace(self, frame, event, _):
        if event == "call":
            # Python ignores what a finalizer or a weak reference's callback raises.
            if any(name in ("__del__", "_remove", "remove") for name in callers(frame)):
                return None
            if frame.f_code.co_filename == __file__ or not self.watched(frame.f_code):
                return None
            frame.f_trace_opcodes = (
                frame.f_code.co_filename.endswith(STATEFUL) and frame.f_code.co_name != "_prepare"
            )
        if event in ("call", "line", "opcode") and not self.fired:
            place = frame.f_code, frame.f_lasti, frame.f_back.f_code
            if place not in self.done:
                self.done.add(place)
                if len(self.done) > self.skip:
                    self.fired = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                    self.process = os.getpid()
                    # redis-py itself swallows a `ValueError` here and there.
                    raise self.kind if ours(frame.f_code) else TimeoutError
        return self.trace

    def run(self, operation):
        """Gives the operation's result, or None if it was interrupted."""
        before, result, caught = sys.gettrace(), None, False
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs one such frame before `settrace`.
        try:
            sys.settrace(self.trace)
            try:
                result = operation()
            finally:
                sys.settrace(before)
        except (self.kind, TimeoutError) as interrupt:
            # As in a notebook, the traceback keeps the frames alive.
            caught = self.kept = interrupt
            sys.settrace(before)
        if self.fired and self.process != os.getpid():
            self.fired = None
        assert bool(caught) == bool(self.fired), f"swallowed at {self.fired}"
        return result


def callers(frame):
    while frame:
        yield frame.f_code.co_name
        frame = frame.f_back


def ours(code):
    return code.co_filename.startswith(STORES)


def on_the_wire(code):
    """Our code, and redis-py's from the first byte of a request to the last of its reply."""
    return ours(code) or code.co_name in ("send_packed_command", "read_response", "_read_from_socket")


@pytest.fixture(autouse=True)
def logging_is_loaded():
    _ledger._prepare_for_exit(os.getpid())


def assert_nothing_is_held(shared):
    """No flag, no lock that another thread needs, and no transaction that another process would wait for."""
    assert not _process.is_nested()
    locks = [_process.STATE_LOCK, _process._forking]
    locks += [member._lock for member in list(_process._watched) if hasattr(member, "_lock")]
    assert not any(lock._is_owned() for lock in locks)
    path = shared.url.removeprefix("sqlite:///").partition("?")[0]
    if os.path.exists(path):
        with closing(sqlite3.connect(path, timeout=10)) as other:
            other.execute("BEGIN IMMEDIATE")


def new_budget(shared, max_tokens=10**9, **options):
    return BudgetGuard(
        max_tokens=max_tokens, store=shared.url, key=shared.key, period="day", clock=ManualClock(), **options
    )


def used_and_held(budget):
    state = budget.state
    return state.tokens_used, state.tokens_held


@pytest.mark.parametrize("operation", ["consume", "reserve", "settle", "release", "drop", "state", "reset"])
def test_a_budget_counts_exactly_once(shared, operation):
    budget, used = new_budget(shared), 0
    budget.consume()
    # The rest take the same way through a store as these two.
    watched = (
        on_the_wire
        if operation in ("reserve", "settle")
        else lambda code: code.co_name in ENTRIES and ours(code)
    )
    for injector in Injector(Alarm, watched):
        if operation == "consume":
            injector.run(partial(budget.consume, tokens=3))
            used += 3
        elif operation == "reserve":
            if hold := injector.run(partial(budget.reserve, tokens=5)):
                hold.release()
        elif operation == "settle":
            injector.run(partial(budget.reserve(tokens=5).settle, tokens=2))
            used += 2
        elif operation == "release":
            injector.run(budget.reserve(tokens=5).release)
        elif operation == "drop":
            budget.reserve(tokens=5)
            injector.run(lambda: budget.state)
            used += 5
        elif operation == "state":
            injector.run(lambda: budget.state)
        else:
            injector.run(budget.reset)
            assert used_and_held(budget)[0] in (0, used)
            used = used_and_held(budget)[0]
        assert_nothing_is_held(shared)
        # Each reply differs from the one before, so a reply to an earlier request would show.
        budget.consume(tokens=1)
        used += 1
        assert used_and_held(budget) == (used, 0), injector.fired
    with pytest.raises(BudgetExceeded):
        new_budget(shared, used).consume(tokens=1)


def test_a_rate_limit_admits_no_more_than_its_calls(shared):
    limit = RateLimitGuard(2, store=shared.url, key=shared.key, clock=ManualClock(), fail_open=True)
    limit.check()
    for operation in limit.check, limit.reset:
        for injector in Injector(Alarm, on_the_wire):
            limit.reset()
            limit.check()
            injector.run(operation)
            assert_nothing_is_held(shared)
            with pytest.raises(RateLimitExceeded):
                for _ in range(2 if operation == limit.check else 3):
                    limit.check()


@pytest.mark.parametrize(
    ("shared", "is_new"), [("sqlite", True), ("sqlite", False), ("redis", False)], indirect=["shared"]
)
def test_a_store_that_was_being_opened_works_afterwards(shared, is_new):
    url, names, made = shared.url, {"_prepare"} if is_new else OPENING, []
    new_budget(shared).consume()
    for number, injector in enumerate(Injector(Alarm, lambda code: code.co_name in names and ours(code))):
        # A new file, or a new connection to an old store.
        shared.url = f"{url}{number}" if is_new else f"{url}?timeout={10 + number}"
        made.clear()
        shared.renew()

        def open_and_charge():
            made.append(new_budget(shared, 5))
            made[0].consume(tokens=3)

        injector.run(open_and_charge)
        assert_nothing_is_held(shared)
        budget = made[0] if made else new_budget(shared, 5)
        assert used_and_held(budget) == (3 if made else 0, 0), injector.fired
        with pytest.raises(BudgetExceeded):
            budget.consume(tokens=6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shared", ["sqlite"], indirect=True)
@pytest.mark.parametrize("fail_open", [False, True])
def test_a_backlog_survives_interrupts_during_an_outage(shared, fail_open, monkeypatch):
    monkeypatch.setattr(_ledger.Ledger, "_resend", lambda _: None)
    ledger, spent = shared.ledger(fail_open=fail_open, period="day"), 0
    line = Faulty(ledger)

    def unless_refused(operation, *args):
        with suppress(StoreError):
            return operation(*args)

    for name in "charge", "settle", "hold":
        for injector in Injector(KeyboardInterrupt, ours):
            hold_id = ledger.hold((9, 0, 0), (None,) * 3)[0]
            line.down = True
            args = {"charge": [(1, 0, 0)], "settle": [hold_id, (1, 0, 0)], "hold": [(4, 0, 0), (None,) * 3]}
            ledger._link._working = False  # Or the guard would wait for the store to come back.
            result = injector.run(partial(unless_refused, getattr(ledger, name), *args[name]))
            assert ledger._outbox.is_empty() or ledger in _ledger._resending, injector.fired
            line.down, ledger._link._backoff_until = False, 0
            if name == "hold" and result:
                ledger.settle(result[0], (0, 0, 0))
            ledger.settle(hold_id, (0, 0, 0))
            spent += name != "hold"
            assert ledger.totals() == ledger._estimate() == (spent, 0, 0, 0, 0, 0), injector.fired
            _ledger._resending.clear()


def forks_under_interrupts(url):
    shared = SimpleNamespace(url=url, key="k")
    budget, parent, used = new_budget(shared), os.getpid(), 0
    hold = budget.reserve(tokens=7)
    # Python would ignore an interrupt that was passed on to a later hook.
    os.register_at_fork(after_in_parent=lambda: None, after_in_child=lambda: None)
    for in_child in False, True:
        for target in itertools.count():
            budget.consume(tokens=1)
            injector = Injector(
                KeyboardInterrupt, lambda code, c=in_child: ours(code) and c != (os.getpid() == parent)
            )
            # What a child has tried is lost with it, so the places are counted.
            injector.fired, injector.skip = None, target
            injector.run(os.fork)
            assert_nothing_is_held(shared)
            if os.getpid() != parent:
                hold.release()
                budget.consume(tokens=1)
                os._exit(2 if injector.fired else 0)
            status = os.waitstatus_to_exitcode(os.wait()[1])
            used += 2
            assert status in (0, 2) and used_and_held(budget) == (used, 7)
            if not status and not injector.fired:
                assert target > 20
                break


@posix
def test_a_fork_leaves_both_processes_sound(shared):
    """In a process of its own, which is small and has no other store."""
    program = f"from {__name__} import *; forks_under_interrupts({shared.url!r})"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def deleting_handler(number, frame):
    del number, frame
    raise TimeoutError("timed out")


def any_handler(error, *_):
    raise error


@posix
@pytest.mark.parametrize("handler", [deleting_handler, partial(any_handler, TimeoutError("timed out"))])
def test_a_real_signal_ends_the_wait_for_a_silent_server(server, handler):
    budget = BudgetGuard(max_tokens=100, store=f"{server.url}?timeout=60", key="k", fail_open=True)
    budget.consume(tokens=1)
    server.process.send_signal(signal.SIGSTOP)
    before = signal.signal(signal.SIGUSR1, handler)
    threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    try:
        with pytest.raises(TimeoutError, match="timed out"):
            budget.consume(tokens=2)
    finally:
        signal.signal(signal.SIGUSR1, before)
        server.process.send_signal(signal.SIGCONT)
    del budget
    eventually(lambda: read_budgets(server.url)[0].used["tokens"] == 3)


def test_spending_is_recorded_when_an_interrupt_ends_the_program(shared):
    program = f"""
import sys
from stepguard import BudgetGuard

def interrupt(*_):
    raise KeyboardInterrupt

budget = BudgetGuard(max_tokens=100, store={shared.url!r}, key="k")
sys.settrace(interrupt)
budget.consume(tokens=3)
"""
    assert b"KeyboardInterrupt" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr
    assert read_budgets(shared.url)[0].used["tokens"] == 3


def test_a_handler_may_spend_at_any_instruction(shared):
    budget, places = new_budget(shared), itertools.count()

    def spend(frame, event, _):
        frame.f_trace_opcodes = True
        if next(places) % 7 == 0:
            budget.consume(tokens=1)
        return spend if ours(frame.f_code) else None

    before = sys.gettrace()
    sys.settrace(spend)
    try:
        budget.reserve(tokens=5).settle(tokens=0)
    finally:
        sys.settrace(before)
    assert used_and_held(budget) == (-(-next(places) // 7), 0)
