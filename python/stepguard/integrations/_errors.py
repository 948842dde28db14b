"""Gets a guard's error past a framework that wraps or retries every exception but its own."""

from __future__ import annotations

import functools

from stepguard.errors import GuardError


def as_framework_error(stop: GuardError, passes: type[Exception]) -> GuardError:
    """Copies a guard's error into a class that is also a `passes`, which the framework lets through."""
    if isinstance(stop, passes):
        return stop
    kinds: tuple[type, type] = type(stop), passes
    kind = _combined_class(*kinds)
    converted = kind.__new__(kind)
    converted.args = stop.args
    vars(converted).update(vars(stop), _plain=stop)
    return converted


@functools.cache
def _combined_class(ours: type, theirs: type) -> type[GuardError]:
    members = {"__module__": ours.__module__, "__reduce__": lambda self: self._plain.__reduce__()}
    return type(ours.__name__, (ours, theirs), members)
