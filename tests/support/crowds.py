"""Many agents that spend through a real SDK until they are stopped."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

from stepguard import BudgetExceeded, BudgetGuard, Run, Tracer
from stepguard.providers import unpatch_all
from tests.support.model_server import Reply

EACH, TOGETHER = 0.5, 20


def spend(server, kind, *, threads, cap, cents_a_call):
    """Runs 1,000 async agents, or 64 threads, on one client. Returns the shared budget and the agents' runs.

    Replies vary in length around the given cost, and `cap` is the most that any is asked for.
    """
    sizes, usual = random.Random(4), round(cents_a_call / 100 / kind.price_out)
    server.reset()
    server.default = lambda _: Reply(output_tokens=sizes.randint(usual // 2, usual * 3 // 2), delay=0.01)
    shared, api = BudgetGuard(max_cost_usd=TOGETHER), kind(server.url, is_async=not threads, timeout=250)
    options = {"cap": usual * 3 // 2} if cap else {}

    def agent(_):
        with Run([BudgetGuard(max_cost_usd=EACH)]) as run:
            try:
                while True:
                    api.call(**options)
            except BudgetExceeded:
                return run

    async def async_agent():
        async with Run([BudgetGuard(max_cost_usd=EACH)]) as run:
            try:
                while True:
                    await api.call(**options)
            except BudgetExceeded:
                return run

    async def crowd():
        runs = await asyncio.gather(*(async_agent() for _ in range(1000)))
        await api.aclose()
        return runs

    kind.patch(Tracer(guards=[shared]))
    try:
        if not threads:
            return shared, asyncio.run(crowd())
        with ThreadPoolExecutor(64) as pool, api.client:
            return shared, list(pool.map(agent, range(64)))
    finally:
        unpatch_all()
