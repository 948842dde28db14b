"""The tree of LangChain's open runs, and the invocation that each belongs to."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from uuid import UUID

from stepguard._core import Limits
from stepguard.integrations._base import Invocation, Settings
from stepguard.integrations._call import Call
from stepguard.tracing._step import Step


@dataclass(eq=False)
class Entry:
    """One of LangChain's runs (a chain, a graph, a node, a model call or a tool call) while it lasts."""

    id: UUID
    parent: Entry | None
    invocation: Invocation | None = None
    #: The invocations that end with it, outermost first.
    began: list[Invocation] = field(default_factory=list)
    #: In a graph where only the model was given a handler: that handler's invocation, which also gets the
    #: tool calls.
    of_model: Invocation | None = None
    children: set[Entry] = field(default_factory=set)
    is_tool: bool = False
    outer_node: Entry | None = None
    step: Step | None = None
    call: Call | None = None
    #: Of several listeners, the one that reads the stream.
    reader: object = None

    def begin(self, name: str, adapters: Sequence[Settings]) -> None:
        """Gives it an invocation of its own, inside the one that it has."""
        self.invocation = Invocation.begin(name, adapters, self.invocation)
        self.began.append(self.invocation)


entries: dict[UUID, Entry] = {}
_lock = threading.RLock()
_node: ContextVar[Entry | None] = ContextVar("stepguard.langgraph_node", default=None)
_guarded: ContextVar[Invocation | None] = ContextVar("stepguard.langchain_invocation", default=None)
guarded_invocation = _guarded.get


@contextmanager
def guarding(invocation: Invocation) -> Iterator[None]:
    """LangChain's model and tool calls in this block belong to `invocation`."""
    token = _guarded.set(invocation)
    try:
        yield
    finally:
        _guarded.reset(token)


def invocation_of_graph(settings: Settings, name: str) -> Invocation:
    """The run of the graph whose node is executing. It begins on first use and ends with the graph's."""
    if (graph := open_graph()) is None:
        return settings.default_invocation()
    with _lock:
        for invocation in graph.began:
            if settings in invocation.adapters:
                return invocation
        graph.began.append(Invocation.begin(name, [settings], _innermost(graph.invocation)))
        return graph.began[-1]


def _is_interrupt(error: BaseException | None) -> bool:
    """LangGraph pauses and redirects a graph by exceptions."""
    errors = sys.modules.get("langgraph.errors")
    return errors is not None and isinstance(error, errors.GraphBubbleUp)


def end_step(step: Step, error: BaseException) -> None:
    if _is_interrupt(error):
        step.pause()
    else:
        step.fail(error)


def enter_node(entry: Entry) -> None:
    if _node.get() is not entry:
        entry.outer_node = _open_node()
        _node.set(entry)


def _open_node() -> Entry | None:
    node = _node.get()
    while node is not None and node.id not in entries:
        node = node.outer_node
    return node


def open_graph() -> Entry | None:
    return node.parent if (node := _open_node()) else None


def _innermost(inherited: Invocation | None) -> Invocation | None:
    scoped = guarded_invocation()
    return inherited if scoped is None or (inherited and scoped.contains(inherited.run)) else scoped


def open_entry(run_id: UUID, parent_id: UUID | None, name: str = "") -> Entry:
    """A run's entry, made when it is first heard of. Only a chain has a `name`."""
    if (entry := entries.get(run_id)) is not None:
        return entry
    parent = entries.get(parent_id) if parent_id else None
    entry = Entry(run_id, parent, _innermost(parent.invocation if parent else None))
    if parent is not None:
        parent.children.add(entry)
        if name and parent.is_tool and entry.invocation is not None:
            # An agent that a tool calls is a sub-agent, with steps of its own.
            entry.begin(name, [])
    return entries.setdefault(run_id, entry)


def close(run_id: UUID, error: BaseException | None = None) -> None:
    if (entry := entries.pop(run_id, None)) is None:
        return
    if entry.parent is not None:
        entry.parent.children.discard(entry)
    if error is not None:
        # Work that is cancelled, or that another handler refuses, does not always report its end.
        for child in tuple(entry.children):
            close(child.id, error)
        if entry.call is not None:
            entry.call.fail(error)
        if entry.step is not None:
            end_step(entry.step, error)
    began, entry.began = entry.began, []
    # The context may go on referring to a node.
    entry.parent = entry.invocation = entry.of_model = entry.call = entry.step = None
    stop = None if error else next(filter(None, (each.swallowed_stop() for each in began)), None)
    for invocation in reversed(began):
        invocation.end(None if _is_interrupt(error) else error or stop)
    if stop is not None:
        raise stop


def has_store(run_id: UUID) -> bool:
    if (entry := entries.get(run_id)) is None:
        return False
    return any(Limits(each.run).has_store for each in (entry.invocation, *entry.began) if each)


@contextmanager
def closed_on_error(run_id: UUID) -> Iterator[None]:
    """LangChain reports nothing more of a call whose callback has raised."""
    try:
        yield
    except BaseException as error:
        close(run_id, error)
        raise
