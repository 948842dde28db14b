"""Other libraries, where they do the same work as a part of ours."""

import agentbudget
import loop_guard
from rapidfuzz import fuzz, process

from benches.recorded import steps_of
from benches.test_core import CALLS, varied_calls
from stepguard import BudgetGuard, FuzzyLoopGuard, Run, estimate_cost


def test_agent_loop_guard(compare, corpus):
    """Its time grows with the square of a text, so only short steps are used."""
    runs = [[step for step in steps_of(run) if len(str(step)) < 300] for run in corpus[::40]]

    def ours():
        for steps in runs:
            run = Run(mode="observe")
            for tool, args, result, error in steps:
                run.step(tool, args, result, error=error)

    def peer():
        for steps in runs:
            guard = loop_guard.LoopGuard()
            for tool, args, result, _ in steps:
                guard.check(tool, args, result)

    name = "`Run.step`, default guards, on a sample of the corpus's short steps"
    compare(name, ours, peer, calls=sum(map(len, runs)), target=1, peer_name="agent-loop-guard", rounds=1)


def test_rapidfuzz(compare):
    """Both compare a query's words with those of the nine before it."""
    queries = [args["query"] for _, args in varied_calls()]

    def ours():
        guard = FuzzyLoopGuard(max_tool_repeats=10, window=10)
        for query in queries:
            guard.check("search", query)

    def peer():
        for end, query in enumerate(queries):
            process.extractOne(query, queries[max(0, end - 9) : end], scorer=fuzz.token_set_ratio)

    compare("`FuzzyLoopGuard.check`, one tool", ours, peer, calls=CALLS, target=1, peer_name="rapidfuzz")


def test_agentbudget(compare):
    costs = [n % 97 / 1e5 for n in range(2000)]

    def ours():
        run = Run([BudgetGuard(max_cost_usd=10**6)])
        for cost in costs:
            run.step("search", cost_usd=cost)

    def peer():
        with agentbudget.AgentBudget(10**6).session() as session:
            for cost in costs:
                session.track(None, cost)

    compare("Charging a step", ours, peer, calls=len(costs), target=1, peer_name="agentbudget")

    def pricing(price):
        models = ["gpt-4o", "gpt-4o-mini", "gemini-2.5-flash"]
        inputs = [(models[n % 3], n, n % 500) for n in range(CALLS)]
        assert all(price(model, 1000, 10) for model in models)
        return lambda: [price(*usage) for usage in inputs]

    prices = pricing(estimate_cost), pricing(agentbudget.pricing.calculate_llm_cost)
    compare("`estimate_cost`", *prices, calls=CALLS, target=1, peer_name="agentbudget")
