"""Guards a crew. Needs `pip install crewai` and OPENAI_API_KEY.

Afterwards: stepguard report traces.jsonl
"""

from crewai import Agent, Crew, Task
from crewai.tools import tool

from stepguard import BudgetGuard, GuardError, JsonlFileSink, Tracer
from stepguard.integrations.crewai import AgentGuardCrewHandler


@tool
def search(query: str) -> str:
    """Searches the archive."""
    return "No documents match."


agent = Agent(role="researcher", goal="Find documents", backstory="", llm="gpt-6-luna", tools=[search])
task = Task(description="Find the 1998 audit.", expected_output="Where it is", agent=agent)
with Tracer(JsonlFileSink("traces.jsonl"), service="my-agent") as tracer:
    AgentGuardCrewHandler(tracer, budget_guard=BudgetGuard(max_cost_usd=5))
    try:
        print(Crew(agents=[agent], tasks=[task]).kickoff())
    except GuardError as stop:
        print(f"Stopped: {stop}")
