"""Runs 10,000 tasks on a local Ray cluster, under one budget of $250 a day that is kept in Redis.

    pip install '.[redis]' ray  # in a clone of stepguard
    python examples/ray_fleet.py redis://127.0.0.1:6379/0

Once it has begun to spend, watch it, pause it and resume it from other terminals:

    stepguard budget show --store redis://127.0.0.1:6379/0 --key ray-fleet --watch
    stepguard budget pause --store redis://127.0.0.1:6379/0 --key ray-fleet
    stepguard budget resume --store redis://127.0.0.1:6379/0 --key ray-fleet

The model is simulated, so this needs no API key. The tasks cost $200 in all, so a second run on the
same day ends early, at the cap, unless you first reset the budget:

    stepguard budget reset --store redis://127.0.0.1:6379/0 --key ray-fleet
"""

import argparse
import contextlib
import os
import site
import tempfile
import time
from pathlib import Path

# Ray reads these when it is imported. The second keeps the cluster on the loopback interface.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

from stepguard import BudgetGuard, GuardedReActAgent, MaxStepsGuard, StepOutput

WORST_CASE_USD, PRICE_USD = 0.03, 0.01


@ray.remote
def run_shard(tasks, budget):
    """The budget arrives pickled, and still counts in the same place as every other copy."""
    calls = []

    def agent_fn(task, state):
        # A patched SDK reserves and settles by itself. The runner has counted this iteration as a call.
        # While the budget is paused, the call waits here.
        with budget.reserve(cost_usd=WORST_CASE_USD, calls=0) as hold:
            time.sleep(0.01)
            calls.append(task)
            hold.settle(cost_usd=PRICE_USD)
        page = state.steps_taken + 1
        return StepOutput(f"read {task} page {page}", f"text of page {page}", is_done=page == 2)

    batch = GuardedReActAgent(agent_fn, [budget, MaxStepsGuard(10)]).run_many(tasks, concurrency=8)
    statuses = [outcome.status for outcome in batch]
    return statuses, list(batch.never_ran), len(calls) * PRICE_USD


@contextlib.contextmanager
def local_cluster():
    """On a real cluster, `ray.init()` takes the place of this."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage stats off, Ray asks cloud metadata services where it runs, unless this file says.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home, USERPROFILE=home)
        ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
        try:
            yield
        finally:
            ray.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", help="the URL of a Redis server")
    budget = BudgetGuard(max_cost_usd=250, store=parser.parse_args().store, key="ray-fleet", period="day")
    tasks = [f"document-{number}" for number in range(10_000)]

    with local_cluster():
        shards = ray.get([run_shard.remote(tasks[start::4], budget) for start in range(4)])

    statuses = [status for shard in shards for status in shard[0]]
    print(f"{len(statuses)} tasks ran, of which {statuses.count('done')} finished")
    print(f"{sum(len(shard[1]) for shard in shards)} never ran")
    print(f"${sum(shard[2] for shard in shards):.2f} billed")


if __name__ == "__main__":
    main()
