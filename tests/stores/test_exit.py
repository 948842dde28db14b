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
    command = [sys.executable, "-c", PROGRAM.format(statement=statement), f"sqlite:///{tmp_path / 'store.db'}"]
    child = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (child.returncode, child.stderr) == (0, "")
