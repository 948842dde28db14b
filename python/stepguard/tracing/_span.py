"""The parts of the native `TraceContext` that are written in Python."""

from __future__ import annotations

from typing import Any

from stepguard._core import (
    CURRENT_SPAN,
    Limits,
    Model,
    Nudge,
    Run,
    Spent,
    TraceContext,
    Usage,
    check_span,
    current_run,
    end_span,
    leave_span,
    pop_run,
    push_run,
    report_usage,
    span_cost,
)
from stepguard._waiting import offload
from stepguard.errors import UnknownModelError
from stepguard.run import lineage


class CostTracker:
    """The type of `span.cost`. Use it to charge model calls that no patch or integration meters."""

    def __init__(self, span: TraceContext) -> None:
        self._span = span

    @property
    def total(self) -> float:
        """The dollars that were charged through this span, by `add` and by events."""
        return span_cost(self._span)

    def add(
        self,
        model: str,
        input_tokens: int = 0,
        output_tokens: int = 0,
        provider: str | None = None,
        **parts: Any,
    ) -> float | None:
        """Prices one model call, charges it to the budgets, and records it.

        `parts` are `cache_read_tokens`, `cache_write_tokens`, `cache_write_1h_tokens`, `reasoning_tokens`,
        `web_searches` and `service_tier`, as for `estimate_cost`.

        Returns:
            The cost in dollars, or None if the model has no known price.

        Raises:
            BudgetExceeded: A budget is now spent. The call has been charged and recorded.
            UnknownModelError: The price is unknown, so a dollar cap cannot be kept. It stops the run.
        """
        if not isinstance(model, str):
            raise TypeError(f"model must be a model's name, not {type(model).__name__}")
        span, usage = self._span, Usage(input_tokens, output_tokens, **parts)
        if Limits(span).has_cost_cap:
            try:
                Model.require(model, provider)
            except UnknownModelError as unknown:
                report_usage(span, Spent(model, usage, None, provider=provider), "separate")
                Limits(span).stop(unknown)
                raise
        cost = usage.cost(model, provider)
        report_usage(span, Spent(model, usage, cost, provider=provider), "separate")
        return cost

    async def aadd(
        self,
        model: str,
        input_tokens: int = 0,
        output_tokens: int = 0,
        provider: str | None = None,
        **parts: Any,
    ) -> float | None:
        """The async form of `add`. It does not block the event loop, even if a budget is in a store."""
        has_store = Limits(self._span).has_store
        return await offload(has_store, self.add, model, input_tokens, output_tokens, provider, **parts)


async def aevent(span: TraceContext, name: str, data: object, cost_usd: float | None) -> Nudge | None:
    return await offload(Limits(span).has_store, span.event, name, data, cost_usd)


async def enter_off_loop(span: TraceContext) -> TraceContext:
    # Only the check runs in a thread, so that no span is started if the task is cancelled meanwhile.
    await offload(True, check_span, span)
    return span.__enter__()


async def exit_off_loop(span: TraceContext, error: BaseException | None) -> None:
    if isinstance(error, GeneratorExit):
        # A coroutine that is being closed may not wait.
        span.__exit__(type(error), error, None)
        return
    try:
        await offload(True, end_span, span, error)
    finally:
        leave_span(span)


class SpanScope:
    """Makes a started span and its run current for a block, and ends neither.

    It can be entered many times, as on each resumption of a generator. Spans and runs that one block leaves
    open are hidden until the next block, which may run in another thread or task.
    """

    def __init__(self, span: TraceContext, *, with_run: bool = True) -> None:
        self._span, self._with_run = span, with_run
        self._innermost: TraceContext | None = span
        self._left_open: list[Run] = []

    def __enter__(self) -> TraceContext:
        self._outer = CURRENT_SPAN.get()
        CURRENT_SPAN.set(self._innermost)
        self._pushed = self._with_run and self._span.run not in lineage(current_run())
        if self._pushed:
            push_run(self._span.run)
        self._base = current_run()
        while self._left_open:
            push_run(self._left_open.pop())
        return self._span

    def __exit__(self, *exception: object) -> None:
        while (run := current_run()) is not None and run is not self._base:
            self._left_open.append(run)
            pop_run(run)
        if self._pushed:
            pop_run(self._span.run)
        self._innermost = CURRENT_SPAN.get()
        CURRENT_SPAN.set(self._outer)
