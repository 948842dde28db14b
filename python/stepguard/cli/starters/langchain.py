"""Guards a LangChain agent. Needs `pip install langchain langchain-openai` and OPENAI_API_KEY.

Afterwards: stepguard report traces.jsonl
"""

from langchain.agents import create_agent

from stepguard import BudgetGuard, GuardError, JsonlFileSink, Tracer
from stepguard.integrations.langchain import AgentGuardMiddleware


def search(query: str) -> str:
    """Searches the archive."""
    return "No documents match."


with Tracer(JsonlFileSink("traces.jsonl"), service="my-agent") as tracer:
    guard = AgentGuardMiddleware(tracer, budget_guard=BudgetGuard(max_cost_usd=5))
    agent = create_agent("openai:gpt-6-luna", [search], middleware=[guard])
    try:
        print(agent.invoke({"messages": "Find the 1998 audit."})["messages"][-1].text)
    except GuardError as stop:
        print(f"Stopped: {stop}")
