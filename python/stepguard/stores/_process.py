"""Keeps stores sound through threads, forks, finalizers and signal handlers.

A signal handler may raise, as Ctrl-C does, between any two instructions. So store code keeps three rules:

- Locks and transactions are entered by the native `call_within`, never by a `with` statement.
- State changes by one assignment or one call of a built-in method, or by steps that are safe to repeat.
- Code that catches a built-in exception calls `reraise_interrupt` first.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from stepguard._core import after_fork, before_fork, call_within, hold_across_fork
from stepguard.errors import StoreError
from stepguard.stores._liveness import own_name

if TYPE_CHECKING:
    import logging

T = TypeVar("T")


class _ThreadFlag(threading.local):
    def __init__(self) -> None:
        # A lock that no other thread sees, because `call_within` is sure to release it.
        self.lock = threading.Lock()


# Set while this thread runs store code. A finalizer or a signal handler may call a guard in the middle of
# that code, and such a nested call must neither start a transaction nor change an outbox.
IN_STORE_CALL = _ThreadFlag()

# Guards what this process keeps in memory about its stores. It is never held during I/O. A thread that
# needs a SQLite file's lock too takes that one first.
STATE_LOCK = threading.RLock()

# The name by which stores know this process.
name = own_name()
# Writer names that are free for reuse. Otherwise a worker that unpickles a guard for each task would leave a
# store record for each task.
free_writers: list[str] = []


def log() -> logging.Logger:
    import logging

    return logging.getLogger("stepguard.stores")


def is_nested() -> bool:
    return IN_STORE_CALL.lock.locked()


def store_call(function: Callable[..., T], *args: object) -> T:
    """Calls a function that talks to a store."""
    flag = IN_STORE_CALL.lock
    if flag.locked():
        raise StoreError("A finalizer or signal handler cannot use a store while its thread is using one.")
    return call_within(flag, function, *args)


def with_state_lock(function: Callable[..., T], *args: object) -> T:
    flag = IN_STORE_CALL.lock
    if flag.locked():
        return call_within(STATE_LOCK, function, *args)
    return call_within(flag, lambda: call_within(STATE_LOCK, function, *args))


def reraise_interrupt(error: BaseException) -> None:
    """Raises `error` if a signal handler raised it: an alarm's `TimeoutError` is no failure of the store."""
    import signal

    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    entry = error.__traceback__
    while entry and entry.tb_next:
        interrupted, entry = entry.tb_frame, entry.tb_next
        # A handler of any kind, such as a `partial`, is known by its argument: the frame that it interrupted.
        values = list(entry.tb_frame.f_locals.values())
        values += [item for value in values if type(value) is tuple for item in value]
        if entry.tb_frame.f_code in handlers or any(value is interrupted for value in values):
            raise error


class ForkAware:
    """Subclasses call `watch_forks` once they are fully built. An interrupted hook is run again."""

    def watch_forks(self) -> None:
        with_state_lock(_watched.add, self)

    def before_fork(self) -> None:
        """Runs in the thread that forks."""

    def after_fork_in_child(self) -> None:
        """Runs while the child has one thread."""


_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
# Two threads that fork at once could otherwise take the files' locks in opposite orders.
_forking = threading.RLock()


def _before_fork() -> None:
    if not is_nested():
        hold_across_fork(IN_STORE_CALL.lock)
    hold_across_fork(_forking)
    prepared: set[ForkAware] = set()

    def unprepared() -> set[ForkAware]:
        if not (rest := set(_watched) - prepared):
            hold_across_fork(STATE_LOCK)
        return rest

    # Another thread may open a store while this one waits for a file's lock.
    while rest := with_state_lock(unprepared):
        for member in rest:
            member.before_fork()
        prepared |= rest


def _after_fork_in_child() -> None:
    # This comes first, and makes a new list. Inherited outboxes return the parent's names to the old list
    # when they are dropped, so the child never uses them.
    global free_writers, name
    free_writers, name = [], own_name()
    for member in list(_watched):
        member.after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(before_fork, _before_fork),
        after_in_parent=after_fork,
        after_in_child=partial(after_fork, _after_fork_in_child),
    )
