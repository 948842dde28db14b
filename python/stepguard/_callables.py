"""Questions about the functions that users hand us."""

from __future__ import annotations

import inspect


def is_async(function: object) -> bool:
    """Whether this is a coroutine function, or an object whose `__call__` is one."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
