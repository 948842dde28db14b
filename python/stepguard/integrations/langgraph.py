"""Guards for the nodes of a LangGraph graph."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from stepguard._callables import is_async
from stepguard._deadline import cancelled_at_deadline
from stepguard._extras import needs_extra
from stepguard.guards import ToolPolicy
from stepguard.integrations._base import Invocation, Settings
from stepguard.tracing import Tracer

with needs_extra("langgraph", "the LangGraph adapter"):
    from langchain_core.messages import BaseMessage, ToolMessage
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command
    from pydantic import BaseModel

    from stepguard.integrations._langchain.runs import guarded_invocation, guarding, invocation_of_graph
    from stepguard.integrations._langchain.steps import Reader, arun_step, run_step

__all__ = ["guard_node", "guarded_node", "take_nudge"]

N = TypeVar("N")


def guarded_node(
    tracer: Tracer | None = None,
    loop_guard: object = None,
    budget_guard: object = None,
    name: str | None = None,
    *,
    guards: Iterable[object] | None = None,
) -> Callable[[N], N]:
    """Makes each execution of a node a step, and guards the LangChain models and tools that it calls.

    Within one invocation of a graph, nodes that are given the same tracer and guards share one run.

    Args:
        tracer: Records the runs and adds its guards. By default that of `stepguard.init`, if any.
        loop_guard: A guard to use in place of `default_guards()`.
        budget_guard: A budget that all invocations share.
        name: The step's name. By default the function's.
        guards: Any guards, in place of `default_guards()`.
    """
    if inspect.isroutine(tracer):
        raise TypeError("write @guarded_node(), with the parentheses, or guard_node(function)")
    if not isinstance(name, str | None):
        raise TypeError(f"name must be text, not {type(name).__name__}")
    settings = Settings(tracer, loop_guard, budget_guard, guards)
    return functools.partial(_guard, settings=settings, name=name)


def guard_node(
    fn: N,
    tracer: Tracer | None = None,
    loop_guard: object = None,
    budget_guard: object = None,
    name: str | None = None,
    *,
    guards: Iterable[object] | None = None,
) -> N:
    """Guards one node, like `guarded_node`. `fn` may be a function, an async function or a runnable."""
    return guarded_node(tracer, loop_guard, budget_guard, name, guards=guards)(fn)


def take_nudge() -> str | None:
    """Returns the guards' warning for the model, or None. Call it inside a guarded node.

    Send the text as the last message of the next request.
    """
    invocation = guarded_invocation()
    return invocation.nudge() if invocation else None


def _guard(node: Any, settings: Settings, name: str | None) -> Any:
    if isinstance(node, Runnable):
        return _guard_runnable(node, settings, name or node.get_name())
    if not callable(node) or inspect.isgeneratorfunction(node) or inspect.isasyncgenfunction(node):
        raise TypeError(f"a guarded node is a function that returns, or a runnable, not {node!r}")
    step_name = name or str(getattr(getattr(node, "func", node), "__name__", type(node).__name__))

    def guarded(*args: Any, **kwargs: Any) -> Any:
        return _run(settings, step_name, _state(args, kwargs), lambda: node(*args, **kwargs))

    async def aguarded(*args: Any, **kwargs: Any) -> Any:
        return await _arun(settings, step_name, _state(args, kwargs), lambda: node(*args, **kwargs))

    # LangGraph reads the signature, through `__wrapped__`, to decide what to pass.
    wrapper = functools.wraps(node)(aguarded if is_async(node) else guarded)
    wrapper.__name__ = getattr(node, "__name__", step_name)
    return wrapper


def _guard_runnable(node: Runnable[Any, Any], settings: Settings, name: str) -> Runnable[Any, Any]:
    # A ToolNode is not a step itself, since each of its tool calls is one.
    step_name = None if isinstance(node, ToolNode) else name

    def guarded(state: Any, config: RunnableConfig) -> Any:
        return _run(settings, step_name, state, lambda: node.invoke(state, config))

    async def aguarded(state: Any, config: RunnableConfig) -> Any:
        return await _arun(settings, step_name, state, lambda: node.ainvoke(state, config))

    return RunnableLambda(guarded, aguarded, name=name)


def _state(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    # A method's state comes after its object.
    return args[-1] if args else kwargs.get("state")


def _invocation(settings: Settings) -> Invocation:
    return invocation_of_graph(settings, "agent.langgraph")


def _run(settings: Settings, name: str | None, state: object, work: Callable[[], Any]) -> Any:
    invocation = _invocation(settings)
    if name is None:
        with invocation.current(), guarding(invocation):
            return work()
    args, read = _as_step(invocation, name, state)
    return run_step(invocation, name, args, work, read)


async def _arun(
    settings: Settings, name: str | None, state: object, work: Callable[[], Awaitable[Any]]
) -> Any:
    invocation = _invocation(settings)
    if name is None:
        with invocation.current(), guarding(invocation):
            return await cancelled_at_deadline(invocation.run, work())
    args, read = _as_step(invocation, name, state)
    return await arun_step(invocation, name, args, work, read)


def _as_step(invocation: Invocation, name: str, state: object) -> tuple[object, Reader]:
    """A node's arguments as the guards see them, and the reader of its update.

    A node that only passes on the calls of a tool which may repeat is as repetitive as that tool. So it gets
    an unknown result, and arguments that differ throughout one wait. Limits count such a step, and loop
    guards find no repeat in it. Each wait has the same series of arguments, or it would pass for progress.
    """
    guards = invocation.run.guards
    policies = {p.tool: p for p in guards if isinstance(p, ToolPolicy) and (p.poll or p.exempt)}
    turn = _turn_in(state) if policies else []
    polls = invocation.polls[name] = invocation.polls.get(name, 0) + 1 if _may_repeat(turn, policies) else 0

    def read(update: object) -> tuple[object, bool]:
        added = _turn_in(update) if policies else []
        if added and isinstance(added[0], ToolMessage):
            added = [*turn, *added]
        return None if _may_repeat(added, policies) else _comparable(update), False

    return hashlib.sha256(b"%d" % polls).hexdigest()[:16] if polls else _comparable(state), read


def _may_repeat(turn: list[Any], policies: Mapping[str, ToolPolicy]) -> bool:
    """Whether a turn has tool calls, and a policy hides each of them from the loop guards."""
    calls = getattr(turn[0], "tool_calls", ()) if turn else ()
    failed = {m.tool_call_id for m in turn if isinstance(m, ToolMessage) and m.status == "error"}
    return bool(calls) and all(
        (policy := policies.get(call["name"])) is not None and (policy.exempt or call["id"] not in failed)
        for call in calls
    )


def _turn_in(state: object) -> list[Any]:
    """The latest turn of the first messages in a state or an update."""
    state = _fields(state.update if isinstance(state, Command) else state)
    values = state.values() if isinstance(state, Mapping) else [state]
    turns = (_latest_turn([value] if isinstance(value, BaseMessage) else value) for value in values)
    return next(filter(None, turns), [])


def _comparable(state: object) -> object:
    """A state or an update as the guards see it. A history always grows, so only its latest turn counts."""
    if isinstance(state, Command):
        return {"goto": state.goto, "update": _comparable(state.update)}
    state = _fields(state)
    if isinstance(state, Mapping):
        return {key: _content(value) for key, value in state.items()}
    return _content(state)


def _fields(state: object) -> object:
    is_record = isinstance(state, BaseModel) or dataclasses.is_dataclass(state)
    return getattr(state, "__dict__", state) if is_record and not isinstance(state, BaseMessage) else state


def _content(value: object) -> object:
    if isinstance(value, BaseMessage):
        # Ids and usage differ every time.
        calls = [(call["name"], call["args"]) for call in getattr(value, "tool_calls", ())]
        return (value.content, calls) if calls else value.content
    return [_content(message) for message in _latest_turn(value)] or value


def _latest_turn(value: object) -> list[Any]:
    """Of a list of messages, the last that is no tool result, with the results after it. Otherwise empty."""
    if not (isinstance(value, list) and value and isinstance(value[-1], BaseMessage)):
        return []
    start = len(value) - 1
    while start and isinstance(value[start], ToolMessage):
        start -= 1
    return value[start:]
