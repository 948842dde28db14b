"""Real guards in real processes."""

import json
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stepguard import BudgetExceeded, BudgetGuard, RateLimitExceeded, RateLimitGuard, Run, StoreError
from stepguard.stores import read_budgets

# Each call is written to the provider's bill while its hold is open, which is when money is really spent.
WORKER = """
import os, pickle, random, sys, time
from stepguard import BudgetExceeded, StoreError

budget, bill = pickle.loads(bytes.fromhex(sys.argv[1])), os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT)
print("ready", flush=True)
sys.stdin.readline()
while True:
    try:
        hold = budget.reserve(cost_usd=0.10)
    except BudgetExceeded:
        break
    except StoreError as error:
        if "lost data" in str(error):
            raise
        time.sleep(0.05)
        continue
    cents = random.randint(1, 10)
    os.write(bill, b"c" * cents)
    time.sleep(float(sys.argv[3]))
    hold.settle(cost_usd=cents / 100)
"""


class Fleet:
    def __init__(self, budget, folder, call_seconds):
        self.folder, self.workers = folder, []
        for number in range(8):
            arguments = pickle.dumps(budget).hex(), folder / f"{number}.bill", str(call_seconds)
            command = [sys.executable, "-c", WORKER, *arguments]
            self.workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def __enter__(self):
        for worker in self.workers:
            worker.stdout.readline()
        for worker in self.workers:
            worker.stdin.close()
        return self

    def __exit__(self, *exception):
        for worker in self.workers:
            worker.kill()
            worker.wait()
            worker.stdout.close()

    def cents(self):
        return sum(path.stat().st_size for path in self.folder.glob("*.bill"))

    def wait_for(self, cents):
        while self.cents() < cents and any(worker.poll() is None for worker in self.workers):
            time.sleep(0.002)


def test_eight_processes_spend_nearly_all_of_a_cap_and_no_more(shared, tmp_path):
    budget = BudgetGuard(max_cost_usd=20, store=shared.url, key="fleet")
    with Fleet(budget, tmp_path, 0.002) as fleet:
        assert [worker.wait() for worker in fleet.workers] == [0] * 8
    assert 1900 <= fleet.cents() <= 2000
    assert (budget.state.cost_used, budget.state.cost_held) == (fleet.cents() / 100, 0)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_the_cap_holds_while_workers_are_killed_and_redis_restarts(kind, tmp_path, request):
    server = request.getfixturevalue("durable_server") if kind == "redis" else None
    url = server.url if server else f"sqlite:///{tmp_path / 'b.db'}"
    budget = BudgetGuard(max_cost_usd=20, store=url, key="fleet", hold_seconds=1)
    with Fleet(budget, tmp_path, 0.02) as fleet:
        doomed = random.Random(5).sample(fleet.workers, 5)
        for number, worker in enumerate(doomed, 1):
            fleet.wait_for(number * 250)
            worker.kill()
            if server and number % 2:
                server.restart()
        assert [worker.wait() for worker in fleet.workers if worker not in doomed] == [0] * 3
    while budget.state.cost_held:
        time.sleep(0.05)
    charged = round(budget.state.cost_used * 100)
    assert 1900 <= fleet.cents() <= charged <= 2000
    assert charged - fleet.cents() <= 10 * len(doomed)


def count_admitted(guard, results):
    admitted = 0
    for _ in range(20):
        try:
            guard.check() if isinstance(guard, RateLimitGuard) else guard.reserve().settle()
            admitted += 1
        except BudgetExceeded:
            pass
    results.put(admitted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", ["budget", "rate"])
def test_forked_workers_share_a_limit_after_their_parent_has_left_it(shared, kind):
    where = {"store": shared.url, "key": "k"}
    guard = BudgetGuard(max_calls=50, **where) if kind == "budget" else RateLimitGuard(50, **where)
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    count_admitted(guard, results)
    workers = [context.Process(target=count_admitted, args=(guard, results)) for _ in range(4)]
    for worker in workers:
        worker.start()
    del guard
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert sum(results.get() for _ in range(5)) == 50


def test_a_pickled_guard_finds_a_relative_store_from_another_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    where = {"store": "sqlite:///b.db", "key": "k"}
    budget, rate = BudgetGuard(max_calls=5, **where), RateLimitGuard(1, **where)
    budget.consume(calls=2)
    rate.check()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    budget, rate = pickle.loads(pickle.dumps((budget, rate)))
    assert budget.state.calls_used == 2
    with pytest.raises(RateLimitExceeded):
        rate.check()


def test_two_guards_of_one_key_charge_a_step_once_and_record_their_limit(shared):
    outer, inner = (BudgetGuard(max_cost_usd=5, store=shared.url, key="k") for _ in range(2))
    with Run([outer]), Run([inner]) as run:
        run.step("tool", cost_usd=2)
    assert read_budgets(shared.url)[0].left["cost_usd"] == 3


def test_a_guard_refuses_while_its_store_is_down_and_goes_on_afterwards(server):
    budget = BudgetGuard(max_cost_usd=5, store=f"{server.url}?timeout=0.3", key="k")
    hold = budget.reserve(cost_usd=2)
    server.kill()
    with pytest.warns(RuntimeWarning):
        hold.settle(cost_usd=1)
    with pytest.raises(StoreError, match="unavailable"):
        budget.reserve(cost_usd=1)
    server.start()
    budget.reserve(cost_usd=4).settle()
    assert budget.state.cost_used == 5


def test_a_guards_repr_has_no_password():
    where = {"store": "redis://:hunter2@127.0.0.1:1", "key": "k"}
    assert "hunter2" not in repr([BudgetGuard(max_calls=1, **where), RateLimitGuard(1, **where)])


def test_the_ray_example_is_paused_and_resumed_from_the_command_line(server, tmp_path):
    pytest.importorskip("ray")
    example = Path(__file__).parents[2] / "examples" / "ray_fleet.py"
    output, errors = tmp_path / "output", tmp_path / "errors"

    def budget(action):
        command = [sys.executable, "-m", "stepguard", "budget", action, "--json"]
        (status,) = json.loads(
            subprocess.check_output([*command, "--store", server.url, "--key", "ray-fleet"])
        )
        return status

    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert fleet.poll() is None and time.monotonic() < deadline, errors.read_text()
            time.sleep(0.1)

    def calls_wait_and_none_is_in_flight():
        status = budget("show")
        return status["calls_waiting"] > 0 and status["calls_in_flight"] == 0

    with output.open("w") as stdout, errors.open("w") as stderr:
        fleet = subprocess.Popen([sys.executable, example, server.url], stdout=stdout, stderr=stderr)
    try:
        wait_until(lambda: any(status.used["cost_usd"] for status in read_budgets(server.url)))
        budget("pause")
        wait_until(calls_wait_and_none_is_in_flight)
        spent = budget("show")["used"]["cost_usd"]
        # A fleet that ignored the pause would make hundreds of calls in this time.
        time.sleep(2)
        paused = budget("show")
        assert paused["state"] == "paused" and paused["calls_waiting"] > 0
        assert 0 < spent == paused["used"]["cost_usd"] < 200

        assert budget("resume")["state"] == "running"
        assert fleet.wait(240) == 0, errors.read_text()
    finally:
        # Ray shuts its cluster down on SIGTERM.
        fleet.terminate()
        fleet.wait()

    summary = output.read_text().splitlines()[-3:]
    assert summary == ["10000 tasks ran, of which 10000 finished", "0 never ran", "$200.00 billed"]
    ended = budget("show")
    assert (ended["used"]["cost_usd"], ended["held"]["cost_usd"], ended["limit"]["cost_usd"]) == (200, 0, 250)
