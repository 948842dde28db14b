"""Runs, and helpers that keep a run current across threads and tasks."""

from __future__ import annotations

import contextvars

from stepguard._core import Hold, Nudge, Run, current_run, pop_run, push_run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T")

__all__ = ["Hold", "Nudge", "Run", "carry_run", "current_run"]


def carry_run(function: Callable[P, T]) -> Callable[P, T]:
    """Binds a function to the current run and span, so that their guards apply to it in any thread.

    Use it as `pool.submit(carry_run(work), item)`. asyncio tasks and `asyncio.to_thread` do not need it.
    """
    import functools
    import inspect

    if inspect.iscoroutinefunction(function):
        raise TypeError("carry_run takes a plain function; a task inherits its run by itself")
    context = contextvars.copy_context()

    @functools.wraps(function)
    def carried(*args: P.args, **kwargs: P.kwargs) -> T:
        # One context cannot be entered by two threads at once.
        return context.copy().run(function, *args, **kwargs)

    return carried


def lineage(run: Run | None) -> Iterator[Run]:
    """A run and its ancestors, the innermost first."""
    while run is not None:
        yield run
        run = run.parent


class entered:
    """Makes an existing run current for a block, without restarting it or changing its parent."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __enter__(self) -> Run:
        push_run(self._run)
        return self._run

    def __exit__(self, *exception: object) -> None:
        pop_run(self._run)
