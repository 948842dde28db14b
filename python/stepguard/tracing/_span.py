"""The parts of the native `TraceContext` that are written in Python. It calls them by name."""

from __future__ import annotations

from typing import Any

from stepguard._core import CURRENT_SPAN, Model, Nudge, Run, TraceContext, Usage, current_run
from stepguard.errors import UnknownModelError
from stepguard.run import offload


class CostTracker:
    """`span.cost`: for model calls that no patch or integration meters."""

    def __init__(self, span: TraceContext) -> None:
        self._span = span

    @property
    def total(self) -> float:
        """The dollars that were charged through this span, by `add` and by events."""
        return self._span._charged_usd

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
        if span.run._has_cost_cap(span._also):
            try:
                Model.require(model, provider)
            except UnknownModelError as unknown:
                span._add_usage(model, provider, usage, None)
                span.run._stop(unknown)
                raise
        cost = usage.cost(model, provider)
        span._add_usage(model, provider, usage, cost)
        return cost

    async def aadd(
        self,
        model: str,
        input_tokens: int = 0,
        output_tokens: int = 0,
        provider: str | None = None,
        **parts: Any,
    ) -> float | None:
        """`add`, for a coroutine whose budget is in a store: it never blocks the loop."""
        has_store = self._span.run._has_store(self._span._also)
        return await offload(has_store, self.add, model, input_tokens, output_tokens, provider, **parts)


async def aevent(span: TraceContext, name: str, data: object, cost_usd: float | None) -> Nudge | None:
    return await offload(span.run._has_store(span._also), span.event, name, data, cost_usd)


async def enter_off_loop(span: TraceContext) -> TraceContext:
    # Only the check leaves the task, so that a cancelled entry starts no span.
    await offload(True, span._check)
    return span.__enter__()


async def exit_off_loop(span: TraceContext, error: BaseException | None) -> None:
    if isinstance(error, GeneratorExit):
        # A coroutine that is being closed may not wait.
        span.__exit__(type(error), error, None)
        return
    try:
        await offload(True, span._end, error)
    finally:
        span._leave()


class Visit:
    """Makes a started span and its run current for a block, and ends neither.

    One visit may be entered again and again, as for each slice of a generator. The spans and runs that a
    block leaves open are hidden until the next, which may be in another thread or task.
    """

    def __init__(self, span: TraceContext) -> None:
        self._span = span
        self._innermost: TraceContext | None = span
        self._left_open: list[Run] = []

    def __enter__(self) -> TraceContext:
        self._outer = CURRENT_SPAN.get()
        CURRENT_SPAN.set(self._innermost)
        self._pushed = self._span._run_is_elsewhere()
        if self._pushed:
            self._span.run._push()
        self._base = current_run()
        while self._left_open:
            self._left_open.pop()._push()
        return self._span

    def __exit__(self, *exception: object) -> None:
        while (run := current_run()) is not None and run is not self._base:
            self._left_open.append(run)
            run.__exit__()
        if self._pushed:
            self._span.run.__exit__()
        self._innermost = CURRENT_SPAN.get()
        CURRENT_SPAN.set(self._outer)
