"""A LangChain agent whose scripted model never gives up. It needs no key."""

import itertools

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from stepguard import LoopDetected, register_price
from stepguard.integrations.langchain import AgentGuardMiddleware


class Stubborn(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def search(query: str) -> str:
    """Searches the archive."""
    print("search:", query)
    return "No documents in the archive match that request."


register_price("Stubborn", input_per_mtok=0, output_per_mtok=0)
calls = ({"name": "search", "args": {"query": "1998 audit"}, "id": str(n)} for n in itertools.count())
model = Stubborn(messages=(AIMessage("", tool_calls=[call]) for call in calls))
agent = create_agent(model, [search], middleware=[AgentGuardMiddleware()])
try:
    agent.invoke({"messages": "Find the 1998 audit."})
except LoopDetected as stop:
    print(f"Stopped: {stop}")
