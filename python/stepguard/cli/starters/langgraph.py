"""Guards a LangGraph graph. Needs `pip install langgraph langchain-openai` and OPENAI_API_KEY.

Afterwards: stepguard report traces.jsonl
"""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from stepguard import BudgetGuard, GuardError, JsonlFileSink, Tracer
from stepguard.integrations.langgraph import guarded_node, take_nudge

tracer = Tracer(JsonlFileSink("traces.jsonl"), service="my-agent")
guarded = guarded_node(tracer, budget_guard=BudgetGuard(max_cost_usd=5))


def search(query: str) -> str:
    """Searches the archive."""
    return "No documents match."


model = ChatOpenAI(model="gpt-6-luna").bind_tools([search])


@guarded
def think(state: MessagesState):
    nudge = take_nudge()
    return {"messages": [model.invoke(state["messages"] + ([("user", nudge)] if nudge else []))]}


graph = StateGraph(MessagesState).add_node(think).add_node("tools", guarded(ToolNode([search])))
graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
try:
    print(graph.compile().invoke({"messages": "Find the 1998 audit."})["messages"][-1].text)
except GuardError as stop:
    print(f"Stopped: {stop}")
finally:
    tracer.close()
