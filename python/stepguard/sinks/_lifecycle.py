"""Notifies the sinks that buffer records of a fork, and of the end of the process."""

from __future__ import annotations

import atexit
import os
import sys
import time
import weakref
from typing import Protocol

# The time that all sinks together get to flush at exit, so that a dead collector cannot hang the process.
_EXIT_SECONDS = 3.0


class BufferingSink(Protocol):
    def _after_fork(self) -> None: ...
    def _near_exit(self) -> None: ...
    def _before_exit(self, deadline: float) -> None: ...


_sinks: weakref.WeakValueDictionary[int, BufferingSink] = weakref.WeakValueDictionary()


def watch(sink: BufferingSink) -> None:
    """Calls the sink's hooks for as long as it lives."""
    _sinks[id(sink)] = sink


def _living() -> list[BufferingSink]:
    return [sink for reference in _sinks.valuerefs() if (sink := reference()) is not None]


def flush_sinks() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    # All begin to send before any is waited for, or a dead collector would use up the others' time.
    for sink in _living():
        sink._near_exit()
    for sink in _living():
        sink._before_exit(deadline)


def _flush_in_multiprocessing_workers() -> None:
    # A forked `multiprocessing` worker skips `atexit`. It runs finalizers instead, but only those that
    # were made after it started.
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, flush_sinks, exitpriority=0)
        util.register_after_fork(flush_sinks, lambda hook: util.Finalize(None, hook, exitpriority=0))


def _after_fork() -> None:
    for sink in _living():
        sink._after_fork()
    _flush_in_multiprocessing_workers()


atexit.register(flush_sinks)
_flush_in_multiprocessing_workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
