"""Guards a pydantic-ai agent. Needs `pip install pydantic-ai-slim openai` and OPENAI_API_KEY.

Afterwards: stepguard report traces.jsonl
"""

from pydantic_ai import Agent

from stepguard import BudgetGuard, GuardError, JsonlFileSink, Tracer
from stepguard.integrations.pydantic_ai import AgentGuardCapability


def search(query: str) -> str:
    """Searches the archive."""
    return "No documents match."


with Tracer(JsonlFileSink("traces.jsonl"), service="my-agent") as tracer:
    guard = AgentGuardCapability(tracer, budget_guard=BudgetGuard(max_cost_usd=5))
    agent = Agent("openai:gpt-6-luna", tools=[search], capabilities=[guard])
    try:
        print(agent.run_sync("Find the 1998 audit.").output)
    except GuardError as stop:
        print(f"Stopped: {stop}")
