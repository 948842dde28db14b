"""Cancels async work when its run reaches its deadline."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, TypeVar

from stepguard._core import Limits, Run
from stepguard._waiting import running_trio

T = TypeVar("T")

# Work that swallows its cancellation and goes on waiting is cancelled again this often.
_RECANCEL_SECONDS = 0.1


def within_deadline(run: Run | None, seconds: float) -> float:
    """Returns `seconds`, or the time that the run has left if that is less."""
    left = None if run is None else run.remaining_seconds
    return seconds if left is None else min(left, seconds)


async def cancelled_at_deadline(run: Run, work: Awaitable[T]) -> T:
    """Awaits `work` in this task, and raises the run's stop if the deadline comes first."""
    if (remaining := run.remaining_seconds) is None:
        return await work
    if trio := running_trio():
        return await _cancelled_by_trio(trio, run, work)
    import asyncio

    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    cancellations = 0
    timer: asyncio.TimerHandle

    def cancel_if_due() -> None:
        nonlocal timer, cancellations
        # The run may have its own clock, so the loop's timer only tells us when to ask the run again.
        left = run.remaining_seconds
        if not left and task:
            cancellations += task.cancel()
        timer = loop.call_later(left or _RECANCEL_SECONDS, cancel_if_due)

    def others_cancelled_too() -> bool:
        nonlocal cancellations
        # Before Python 3.11 cancellations cannot be told apart.
        uncancel = getattr(task, "uncancel", lambda: 0)
        still_pending = [uncancel() for _ in range(cancellations)]
        cancellations = 0
        return not still_pending or still_pending[-1] > 0

    timer = loop.call_later(remaining, cancel_if_due)
    try:
        return await work
    except asyncio.CancelledError:
        if not others_cancelled_too():
            Limits(run).check()
        raise
    finally:
        timer.cancel()
        others_cancelled_too()


async def _cancelled_by_trio(trio: Any, run: Run, work: Awaitable[T]) -> T:
    scope, done = trio.CancelScope(), trio.CancelScope()

    async def watch() -> None:
        with done:
            while left := run.remaining_seconds:
                await trio.sleep(left)
            scope.cancel()

    # A nursery would wrap the work's own error in a group.
    trio.lowlevel.spawn_system_task(watch)
    try:
        with scope:
            return await work
    finally:
        done.cancel()
    Limits(run).check()
    raise TimeoutError("the run's deadline has passed")
