"""Guards for CrewAI, on the hooks that can abort a crew.

CrewAI's hooks are global, so one set serves every handler. Hooks are not told a request's usage or failure,
and the event bus delivers those late, from a thread pool. So we read them from a stream sink, which gets the
same events synchronously.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stepguard._core import current_run
from stepguard._extras import needs_extra
from stepguard.errors import GuardError
from stepguard.integrations._base import Adapter, Invocation, Settings
from stepguard.integrations._call import Call, ToolCall
from stepguard.integrations._errors import as_framework_error
from stepguard.tracing._step import Step

with needs_extra("crewai", "the CrewAI adapter"):
    from crewai.events.stream_context import add_stream_sink
    from crewai.hooks.dispatch import HookAborted, InterceptionPoint, get_hooks, register
    from crewai.tools.tool_failure import ToolFailure
    from crewai.utilities.agent_utils import extract_tool_call_info

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["AgentGuardCrewHandler"]


@dataclass
class _Request:
    call: Call
    #: The provider has announced it, and so will report its end. A custom `BaseLLM` may do neither.
    is_announced: bool = False
    is_over: bool = False


@dataclass
class _Kickoff:
    invocation: Invocation
    #: The crew or the flow. None for calls outside any kickoff.
    owner: object = None
    is_flow: bool = False
    outer: _Kickoff | None = None
    #: The latest request of each agent.
    requests: dict[int, _Request] = field(default_factory=dict)


@dataclass
class _ToolCall:
    step: Step
    outer: _ToolCall | None
    refusal: GuardError | None = None
    failed: bool = False


_everywhere: list[AgentGuardCrewHandler] = []
_in_block: ContextVar[tuple[AgentGuardCrewHandler, ...]] = ContextVar("stepguard.crewai_handlers", default=())
_kickoff: ContextVar[_Kickoff | None] = ContextVar("stepguard.crewai_kickoff", default=None)
_request: ContextVar[_Request | None] = ContextVar("stepguard.crewai_request", default=None)
_tool_call: ContextVar[_ToolCall | None] = ContextVar("stepguard.crewai_tool_call", default=None)
_is_listening: ContextVar[bool] = ContextVar("stepguard.crewai_sink", default=False)


class AgentGuardCrewHandler(Adapter):
    """Makes every crew kickoff in the process a guarded run, from the handler's creation until `close()`.

    Used in a `with` statement, it guards only the kickoffs inside the block.
    """

    def _set_up(self) -> None:
        _register_hooks()
        _everywhere.append(self)

    def close(self) -> None:
        """Leaves later kickoffs unguarded. Those under way stay guarded."""
        with contextlib.suppress(ValueError):
            _everywhere.remove(self)

    def __enter__(self) -> Self:
        self.close()
        _in_block.set((*_in_block.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        handlers = list(_in_block.get())
        # Once only, as the same handler may guard a block around this one.
        with contextlib.suppress(ValueError):
            handlers.remove(self)
        _in_block.set(tuple(handlers))


def _adapters() -> list[Settings]:
    return [handler._settings for handler in (*_everywhere, *_in_block.get())]


def _aborting(hook: Callable[..., None]) -> Callable[..., None]:
    """Wraps a hook so that a stop is also a `HookAborted`. CrewAI swallows or retries any other exception."""

    @functools.wraps(hook)
    def aborting(*args: Any) -> None:
        try:
            hook(*args)
        except GuardError as stop:
            converted = as_framework_error(stop, HookAborted)
            vars(converted).update(reason=str(stop), source="stepguard")
            raise converted from None

    return aborting


def _current() -> _Kickoff | None:
    kickoff = _kickoff.get()
    if kickoff is None and (adapters := _adapters()):
        kickoff = _Kickoff(adapters[-1].default_invocation(adapters[:-1]))
    if kickoff is not None and not _is_listening.get():
        _is_listening.set(True)
        add_stream_sink(_on_event)
    return kickoff


def _kickoff_starts(context: Any) -> None:
    if not (adapters := _adapters()):
        return
    outer = _kickoff.get()
    # An interrupted crew never reports its end, so only a flow or a tool is taken to enclose a kickoff.
    if outer is not None and not (outer.is_flow or outer.invocation.contains(current_run())):
        outer = None
    owner = context.flow if context.crew is None else context.crew
    name = f"agent.{getattr(owner, 'name', None) or type(owner).__name__}"
    invocation = Invocation.begin(name, adapters, outer.invocation if outer else None)
    _kickoff.set(_Kickoff(invocation, owner, context.crew is None, outer))
    _current()


def _kickoff_ends(context: Any) -> None:
    kickoff = _kickoff.get()
    if kickoff is None or kickoff.owner is not (context.flow if context.crew is None else context.crew):
        return
    _kickoff.set(kickoff.outer)
    for request in tuple(kickoff.requests.values()):
        if context.error is not None:
            request.call.fail(context.error)
        elif not request.is_announced:
            request.call.settle()
    stop = None if context.error else kickoff.invocation.swallowed_stop()
    kickoff.invocation.end(context.error or stop)
    if stop is not None:
        raise stop


def _reserve(kickoff: _Kickoff, llm: Any, prompt: object, is_forecast: bool) -> _Request:
    limit = getattr(llm, "_effective_max_tokens", None)
    call = Call(
        kickoff.invocation,
        getattr(llm, "model", llm),
        prompt,
        getattr(llm, "provider", None),
        limit() if limit else None,
        is_forecast=is_forecast,
    )
    request = _Request(call.reserve())
    _request.set(request)
    return request


def _settle_unreported(kickoff: _Kickoff, agent: object, reply: object) -> None:
    request = kickoff.requests.pop(id(agent), None)
    if request is not None and not (request.is_announced or request.is_over):
        request.is_over = True
        request.call.settle(reply=reply)


def _before_model(context: Any) -> None:
    if (kickoff := _current()) is None:
        return
    if context.executor is None:
        # A direct call is announced before its hooks run.
        if (request := _request.get()) is not None and request.is_announced and not request.is_over:
            return
    elif nudge := kickoff.invocation.nudge(stays_in_history=True):
        context.messages.append({"role": "user", "content": nudge})
    _settle_unreported(kickoff, context.agent, None)
    kickoff.requests[id(context.agent)] = _reserve(kickoff, context.llm, context.messages, is_forecast=True)


def _after_model(context: Any) -> None:
    if (kickoff := _kickoff.get()) is not None:
        _settle_unreported(kickoff, context.agent, context.response)


@_aborting
def _on_event(source: Any, event: Any) -> None:
    kind, request = event.type, _request.get()
    request = None if request is None or request.is_over else request
    if kind == "tool_usage_error" and (tool_call := _tool_call.get()) is not None:
        tool_call.failed = True
    elif kind == "llm_call_started" and (kickoff := _current()) is not None:
        # Only now are the tools known. A retry or a summary comes with no hook before it at all.
        try:
            _reserve(kickoff, source, (event.messages, event.tools), is_forecast=False).is_announced = True
        finally:
            if request is not None and not request.is_announced:
                request.is_over = True
                request.call.release()
    elif request is None:
        return
    elif kind == "llm_stream_chunk" and event.tool_call is None:
        request.call.feed(event.chunk)
    elif kind == "llm_call_completed":
        request.is_over = True
        request.call.settle(event.usage, reply=event.response, tool_calls=_tool_calls(event.response))
    elif kind == "llm_call_failed":
        request.is_over = True
        # The event has only a text, but it is sent while the exception is being handled.
        request.call.fail(sys.exc_info()[1] or RuntimeError(event.error))


def _tool_calls(response: object) -> list[ToolCall]:
    found = map(extract_tool_call_info, response if isinstance(response, list) else ())
    return [ToolCall(str(call[0]), call[1], call[2]) for call in found if call]


def _before_tool(context: Any) -> None:
    if (kickoff := _current()) is None:
        return
    _settle_unreported(kickoff, context.agent, context.tool_input)
    tool_call = _ToolCall(kickoff.invocation.step(context.tool_name, context.tool_input), _tool_call.get())
    _tool_call.set(tool_call)
    try:
        tool_call.step.start()
    except GuardError as stop:
        # Raising from this hook only skips the tool. `_after_tool` raises it again, which ends the crew.
        tool_call.refusal = stop
        raise
    tool_call.step.enter()


def _after_tool(context: Any) -> None:
    tool_call = _tool_call.get()
    if tool_call is None or tool_call.step.span.name != f"tool.{context.tool_name}":
        return
    _tool_call.set(tool_call.outer)
    if tool_call.refusal is not None:
        raise tool_call.refusal
    tool_call.step.leave()
    failed = tool_call.failed or context.tool is None or isinstance(context.raw_tool_result, ToolFailure)
    # To every third result that the model sees, CrewAI may add a reminder of its format.
    raw = context.raw_tool_result
    tool_call.step.finish(raw if isinstance(raw, str) else context.tool_result, failed=failed)


_HOOKS = {
    InterceptionPoint.EXECUTION_START: _aborting(_kickoff_starts),
    InterceptionPoint.EXECUTION_END: _aborting(_kickoff_ends),
    InterceptionPoint.PRE_MODEL_CALL: _aborting(_before_model),
    InterceptionPoint.POST_MODEL_CALL: _aborting(_after_model),
    InterceptionPoint.PRE_TOOL_CALL: _aborting(_before_tool),
    InterceptionPoint.POST_TOOL_CALL: _aborting(_after_tool),
}


def _register_hooks() -> None:
    for point, hook in _HOOKS.items():
        if hook not in get_hooks(point):
            register(point, hook)


# An agent copies the model hooks when it is made, which may be before any handler is.
_register_hooks()
