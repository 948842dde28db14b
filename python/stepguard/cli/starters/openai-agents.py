"""Guards an OpenAI Agents run. Needs `pip install openai-agents` and OPENAI_API_KEY.

Afterwards: stepguard report traces.jsonl
"""

from agents import Agent, Runner, function_tool

from stepguard import BudgetGuard, GuardError, JsonlFileSink, Tracer
from stepguard.integrations.openai_agents import AgentGuardRunHooks


@function_tool
def search(query: str) -> str:
    """Searches the archive."""
    return "No documents match."


agent = Agent("researcher", model="gpt-6-luna", tools=[search])
with Tracer(JsonlFileSink("traces.jsonl"), service="my-agent") as tracer:
    guard = AgentGuardRunHooks(tracer, budget_guard=BudgetGuard(max_cost_usd=5))
    try:
        # The SDK's default of 10 turns would end many loops before the guards do.
        print(Runner.run_sync(agent, "Find the 1998 audit.", hooks=guard, max_turns=50).final_output)
    except GuardError as stop:
        print(f"Stopped: {stop}")
