"""`trace_agent` and `trace_tool`. The wrapper is chosen once, for the kind of function that is decorated."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar, cast

from stepguard._core import (
    Limits,
    TraceContext,
    check_span,
    current_run,
    end_span,
    leave_span,
    open_step,
    start_span,
    value_hash,
)
from stepguard._deadline import cancelled_at_deadline
from stepguard._waiting import offload
from stepguard.tracing._implicit import current_task
from stepguard.tracing._span import SpanScope
from stepguard.tracing._tracer import Tracer

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]
# Makes the span of one call from its arguments.
Opener = Callable[[tuple[Any, ...], dict[str, Any]], TraceContext]

_MOST_KEPT_ITEMS = 32


def trace_agent(tracer: Tracer, name: str | None = None) -> Callable[[F], F]:
    """A decorator that makes each call of the function a new guarded run, with its own trace.

    The trace is named `agent.<function>`, unless you give a `name`.
    """
    _check("trace_agent", tracer, name)

    def decorate(function: F) -> F:
        span_name = name or f"agent.{_name_of(function)}"
        return cast(F, _wrap(function, lambda args, kwargs: tracer.trace(span_name)))

    return decorate


def trace_tool(tracer: Tracer, name: str | None = None) -> Callable[[F], F]:
    """A decorator that makes each call of the function a step of the current run.

    The guards check the call before it runs, and see its result afterwards. The tool's name is `name`, or by
    default the function's name.
    """
    _check("trace_tool", tracer, name)

    def decorate(function: F) -> F:
        tool, recorder = (name or _name_of(function)).removeprefix("tool."), tracer._recorder
        by_name = _argument_namer(function)
        return cast(
            F,
            _wrap(
                function, lambda args, kwargs: open_step(recorder, tool, by_name(args, kwargs), "decorator")
            ),
        )

    return decorate


def _check(decorator: str, tracer: object, name: object) -> None:
    if not isinstance(tracer, Tracer):
        raise TypeError(f"write @{decorator}(tracer), with a Tracer, not {type(tracer).__name__}")
    if not isinstance(name, str | None):
        raise TypeError(f"name must be text, not {type(name).__name__}")


def _name_of(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _argument_namer(function: Function) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Names a call's arguments, so that `f(1)` and `f(x=1)` are one call. `Signature.bind` is far slower."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "args")
    # `self` is left out, since its counters and caches would make every repeated call look new.
    skipped = 1 if names[:1] in (["self"], ["cls"]) else 0
    shown = names[skipped:]

    def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(shown, args[skipped:], strict=False), **kwargs)
        if len(args) > len(names):
            named[rest if rest not in named else f"*{rest}"] = args[len(names) :]
        return named

    return by_name


def _wrap(function: Any, open_span: Opener) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_wrap(function.__func__, open_span))
    if not callable(function):
        raise TypeError(f"only a function can be traced, not {type(function).__name__}")
    for is_kind, wrap in [
        (inspect.isasyncgenfunction, _wrap_async_generator),
        (inspect.iscoroutinefunction, _wrap_coroutine),
        (inspect.isgeneratorfunction, _wrap_generator),
    ]:
        if is_kind(function) or is_kind(type(function).__call__):
            return functools.wraps(function)(wrap(function, open_span))
    return functools.wraps(function)(_wrap_function(function, open_span))


def _wrap_function(function: Function, open_span: Opener) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Any:
        span = open_span(args, kwargs)
        try:
            span.__enter__()
            result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                # A coroutine function behind a plain wrapper or a lambda: its work is still to come.
                leave_span(span)
                return _finish(span, _scope(span), result)
            span.result = result
        except BaseException as error:
            span.__exit__(type(error), error, None)
            raise
        span.__exit__(None, None, None)
        return result

    return traced


def _in_time(span: TraceContext, work: Awaitable[Any]) -> Awaitable[Any]:
    # Only asyncio's tasks can be cancelled from here; under another loop the next step notices the deadline.
    cancellable = span.run.remaining_seconds is not None and current_task()
    return cancelled_at_deadline(span.run, work) if cancellable else work


def _scope(span: TraceContext) -> SpanScope:
    # An implicit run is never current, or the tasks and traces begun inside it would share its limits.
    return SpanScope(span, with_run=span.span_id == span.run_id or current_run() is not None)


async def _finish(span: TraceContext, scope: SpanScope, work: Any) -> Any:
    try:
        with scope:
            span.result = result = await _in_time(span, work)
    except BaseException as error:
        await _end_off_loop(span, error)
        raise
    await _end_off_loop(span, None)
    return result


async def _end_off_loop(span: TraceContext, error: BaseException | None) -> None:
    # A coroutine that is being closed may not wait.
    await offload(Limits(span).has_store and not isinstance(error, GeneratorExit), end_span, span, error)


def _wrap_coroutine(function: Function, open_span: Opener) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> Any:
        async with open_span(args, kwargs) as span:
            span.result = result = await _in_time(span, function(*args, **kwargs))
        return result

    return traced


class _Yielded:
    """A generator's items as its result, in bounded memory: the first few, and a hash of the others."""

    def __init__(self, span: TraceContext) -> None:
        self._wanted = span.name.startswith("tool.")
        self._items: list[object] = []
        self._more = self._hash = 0

    def add(self, item: object) -> None:
        if self._wanted and len(self._items) < _MOST_KEPT_ITEMS:
            self._items.append(item)
        elif self._wanted:
            self._more += 1
            self._hash = value_hash((self._hash >> 1, item))

    def result(self) -> list[object] | None:
        return (
            [*self._items, f"[{self._more} more, {self._hash:016x}]"] if self._more else self._items or None
        )


def _wrap_generator(function: Function, open_span: Opener) -> Function:
    # The span is current only while the generator runs, or it would leak into the consumer between items.
    def traced(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        span = start_span(open_span(args, kwargs))
        scope, yielded = _scope(span), _Yielded(span)
        resume, message = inner.send, None
        try:
            while True:
                with scope:
                    item = resume(message)
                yielded.add(item)
                try:
                    resume, message = inner.send, (yield item)
                except BaseException as thrown:
                    resume, message = inner.throw, thrown
        except StopIteration as stop:
            returned = stop.value
        except BaseException as error:
            span.result = yielded.result() if isinstance(error, GeneratorExit) else None
            end_span(span, error)
            raise
        span.result = yielded.result() if returned is None else [yielded.result(), returned]
        end_span(span)
        return returned

    return traced


def _wrap_async_generator(function: Function, open_span: Opener) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        span = open_span(args, kwargs)
        await offload(Limits(span).has_store, check_span, span)
        scope, yielded = _scope(start_span(span)), _Yielded(span)
        resume, message = inner.asend, None
        try:
            while True:
                with scope:
                    item = await _in_time(span, resume(message))
                yielded.add(item)
                try:
                    resume, message = inner.asend, (yield item)
                except BaseException as thrown:
                    resume, message = inner.athrow, thrown
        except StopAsyncIteration:
            span.result = yielded.result()
        except BaseException as error:
            span.result = yielded.result() if isinstance(error, GeneratorExit) else None
            await _end_off_loop(span, error)
            raise
        await _end_off_loop(span, None)

    return traced
