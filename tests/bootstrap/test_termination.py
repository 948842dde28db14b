"""SIGTERM, sent to real processes."""

import contextlib
import json
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import stepguard
from stepguard.stores import read_budgets
from tests.support.model_server import Reply

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")

STORE = "sqlite:///budget.db"
ASK = """
import json, os, threading, urllib.request
def ask():
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1000}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib.request.urlopen(url, json.dumps(body).encode()).read()
"""
THREE_CALLS = """
for _ in range(2):
    threading.Thread(target=ask).start()
ask()
"""
RUN = ["-m", "stepguard", "run", "agent.py"]


@contextlib.contextmanager
def three_calls_in_flight(server, command, preamble="", calls=THREE_CALLS):
    guard = {"type": "BudgetGuard", "max_cost_usd": 1, "store": STORE + "?timeout=1000", "key": "k"}
    Path("stepguard.json").write_text(json.dumps({"trace_file": "trace.jsonl", "guards": [guard]}))
    Path("agent.py").write_text(preamble + ASK + calls)
    arrived = threading.Semaphore(0)
    server.default = lambda request: arrived.release() or Reply(hang=True)
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as job:
        try:
            assert all(arrived.acquire(timeout=60) for _ in range(3))
            yield job
        finally:
            job.kill()


def terminate(job):
    job.terminate()
    errors = job.communicate(timeout=60)[1]
    assert job.returncode == -signal.SIGTERM
    assert "Traceback" not in errors
    return errors


@pytest.mark.parametrize("by_init", [False, True])
def test_calls_in_flight_are_charged_and_traced(server, by_init):
    how = (["agent.py"], "import stepguard; stepguard.init()") if by_init else (RUN,)
    with three_calls_in_flight(server, *how) as job:
        held = read_budgets(STORE)[0].held["cost_usd"]
        errors = terminate(job)
    (status,), summary = read_budgets(STORE), stepguard.summarize_trace("trace.jsonl")
    assert status.held["cost_usd"] == 0
    assert status.used["cost_usd"] == pytest.approx(held) == summary["cost_usd"]
    assert summary["llm_calls"] == 3
    assert "Terminated" in Path("trace.jsonl").read_text()
    assert summary["statuses"]["unfinished"] == summary["runs"] > 0
    ending = (
        f"SIGTERM cut off 3 model calls. A call in flight may be billed in full, so ${held:.4f} was charged."
    )
    lines = [f"3 model calls; ${held:.4f} of $1.00 spent.", ending]
    assert errors.splitlines() == ([ending] if by_init else [f"stepguard: {line}" for line in lines])


BATCH = """
import stepguard
stepguard.init()
def agent_fn(task, state):
    ask()
list(stepguard.GuardedReActAgent(agent_fn, tracer={tracer}).run_many(range(9), concurrency=3))
"""


@pytest.mark.parametrize("tracer", ["None", "stepguard.get_tracer()"])
def test_the_tasks_of_a_batch_that_was_cut_off_are_unfinished(server, tracer):
    with three_calls_in_flight(server, ["agent.py"], calls=BATCH.format(tracer=tracer)) as job:
        held = read_budgets(STORE)[0].held["cost_usd"]
        (line,) = terminate(job).splitlines()
    assert "3 model calls" in line and f"${held:.4f}" in line
    summary = stepguard.summarize_trace("trace.jsonl")
    assert summary["errors"] == summary["statuses"]["unfinished"] == summary["runs"] == 3


def test_a_store_that_hangs_costs_neither_the_trace_nor_the_end(server):
    with three_calls_in_flight(server, RUN) as job, contextlib.closing(sqlite3.connect("budget.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        terminate(job)
    assert stepguard.summarize_trace("trace.jsonl")["llm_calls"] == 3


def python(source):
    imports = "import multiprocessing, os, signal, stepguard, time\n"
    return subprocess.run([sys.executable, "-c", imports + source], timeout=60).returncode


def test_a_hold_of_the_program_s_own_is_charged():
    source = f"""
stepguard.init()
hold = stepguard.BudgetGuard(max_cost_usd=1, store="{STORE}", key="k").reserve(cost_usd=0.25)
signal.raise_signal(signal.SIGTERM)
"""
    assert python(source) == -signal.SIGTERM
    assert read_budgets(STORE)[0].used["cost_usd"] == 0.25


@pytest.mark.parametrize(
    "source",
    [
        "signal.signal(15, lambda *_: None); stepguard.init()",
        "signal.signal(15, signal.SIG_IGN); stepguard.init(); stepguard.shutdown()",
        "stepguard.init(); ours = signal.signal(15, lambda *given: ours(*given))",
    ],
)
def test_the_program_s_own_handling_decides(source):
    assert python(f"{source}; signal.raise_signal(15); os._exit(7)") == 7


def test_shutdown_restores_the_default_and_other_threads_leave_it():
    stepguard.init()
    assert callable(signal.getsignal(signal.SIGTERM))
    stepguard.shutdown()
    thread = threading.Thread(target=stepguard.init)
    thread.start()
    thread.join()
    assert stepguard.get_tracer()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_fork_that_is_terminated_at_once_dies():
    source = """
stepguard.init()
for _ in range(30):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
    child.start(), child.terminate(), child.join()
    assert child.exitcode == -15
signal.raise_signal(15)
"""
    assert python(source) == -signal.SIGTERM
