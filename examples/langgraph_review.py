"""A writer and a reviewer who never agree, in a LangGraph graph. It needs no key."""

from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from stepguard import LoopDetected, LoopGuard
from stepguard.integrations.langgraph import guarded_node

guarded = guarded_node(loop_guard=LoopGuard())


class State(TypedDict):
    draft: str
    verdict: str


@guarded
def write(state: State):
    return {"draft": "Sales rose."}


@guarded
def review(state: State):
    print("review:", state["draft"])
    return {"verdict": "good" if "%" in state["draft"] else "By how much?"}


graph = (
    StateGraph(State).add_node(write).add_node(review).add_edge(START, "write").add_edge("write", "review")
)
graph.add_conditional_edges("review", lambda state: END if state["verdict"] == "good" else "write")
try:
    graph.compile().invoke({"draft": "", "verdict": ""})
except LoopDetected as stop:
    print(f"Stopped: {stop}")
