"""A daemon thread that is in Python code, called from Rust, when the interpreter exits."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, threading, time
from stepguard import BudgetGuard, RateLimitGuard, Run

class SlowToFree:
    # Keeps the interpreter finalizing, without the GIL, until the daemon thread has asked for that.
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

class SlowSink:
    def emit(self, record):
        time.sleep(0.01)

def work():
    while True:
        {statement}
        has_begun.set()

budget = BudgetGuard(max_tokens=10**15, store=sys.argv[1], key="budget")
rate = RateLimitGuard(10**9, store=sys.argv[1], key="rate")
has_begun = threading.Event()
threading.Thread(target=work, daemon=True).start()
assert has_begun.wait(60)
time.sleep(0.05)
sys.modules["slow_to_free"] = SlowToFree()
"""


@pytest.mark.parametrize(
    "statement",
    [
        "budget.consume(tokens=1)",
        "budget.reserve(tokens=1).release()",
        "budget.state",
        "rate.check()",
        "Run([], sink=SlowSink()).step('search')",
    ],
)
def test_the_process_exits_cleanly(statement, tmp_path):
    command = [
        sys.executable,
        "-c",
        PROGRAM.format(statement=statement),
        f"sqlite:///{tmp_path / 'store.db'}",
    ]
    child = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (child.returncode, child.stderr) == (0, "")


CALLBACK_PROGRAM = """
import logging, sys, threading, time, warnings
from stepguard import BaseGuard, BudgetGuard, Run, _core

class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

def stay(*args, **keywords):
    has_begun.set()
    while True:
        time.sleep(0)  # Gives up the GIL, and asks for it again.

def fail(text):
    raise ValueError(text)

def guard(**methods):
    return type("Custom", (BaseGuard,), methods)()

def warn(on_warning):
    BudgetGuard(max_tokens=10, warn_at_pct=0.5, on_warning=on_warning).consume(tokens=6)

def listen():
    run = Run([])
    _core.listen(run, stay)
    run.stop("enough")

def wait():
    from stepguard import _waiting

    _waiting._sleep_in_thread = stay
    full.reserve(tokens=6)

full = BudgetGuard(max_tokens=10)
hold = full.reserve(tokens=6)
warnings.showwarning = stay
logging.getLogger("stepguard").addFilter(stay)
has_begun = threading.Event()
threading.Thread(target=lambda: {statement}, daemon=True).start()
assert has_begun.wait(20)
sys.modules["slow_to_free"] = SlowToFree()
"""


@pytest.mark.parametrize(
    "statement",
    [
        "wait()",
        "warn(stay)",
        "warn(None)",
        "warn(fail)",
        "listen()",
        "Run([guard(auto_check=stay)]).check('search', dict(q=1))",
        "Run([guard(should_stop=stay)]).step('search')",
        "Run([guard(should_stop=print, for_run=stay)])",
    ],
)
def test_the_process_exits_cleanly_during_a_callback(statement):
    command = [sys.executable, "-c", CALLBACK_PROGRAM.format(statement=statement)]
    child = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (child.returncode, child.stderr) == (0, "")
