"""Gets a guard's error past a framework that wraps or retries every exception but its own."""

from __future__ import annotations

import functools

from stepguard.errors import GuardError


def as_framework_error(stop: GuardError, passes: type[Exception]) -> GuardError:
    """The stop as an exception that is also a `passes`, which a framework neither wraps nor retries."""
    if isinstance(stop, passes):
        return stop
    kinds: tuple[type, type] = type(stop), passes
    kind = _both(*kinds)
    twin = kind.__new__(kind)
    twin.args = stop.args
    vars(twin).update(vars(stop), _plain=stop)
    return twin


@functools.cache
def _both(ours: type, theirs: type) -> type[GuardError]:
    members = {"__module__": ours.__module__, "__reduce__": lambda self: self._plain.__reduce__()}
    return type(ours.__name__, (ours, theirs), members)
