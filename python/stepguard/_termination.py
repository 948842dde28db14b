"""Records what a process has spent before SIGTERM ends it, since no exit handler runs then."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import threading
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable
from contextlib import suppress

from stepguard._core import Hold, ModelCall
from stepguard._plurals import count
from stepguard.sinks._lifecycle import flush_sinks
from stepguard.transports._patches import block_new_calls, charge_unread_jobs

# The time limit for each stage of the shutdown, so that one that hangs cannot block the others or the exit.
STAGE_SECONDS = 1.5

_report: Callable[[int, str], object] | None = None
_forking = threading.local()


class Terminated(BaseException):
    """The error in the trace record of a call that was in flight."""


def install(report: Callable[[int, str], object] | None = None) -> None:
    """Installs our SIGTERM handler, unless the program handles or ignores that signal itself.

    `report` is called in place of logging, with the number of calls that were cut off and a message.
    """
    global _report
    _report = report or _report
    # Windows ends a process without any signal.
    if sys.platform != "win32":
        _replace(signal.SIG_DFL, _terminate)


def remove() -> None:
    """Removes our handler, unless `stepguard run` installed it with a `report`."""
    if _report is None:
        _replace(_terminate, signal.SIG_DFL)


def _replace(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    if signal.getsignal(signal.SIGTERM) is old:
        with suppress(ValueError):  # This is not the main thread.
            signal.signal(signal.SIGTERM, new)


def _terminate(*_: object) -> None:
    # The program may have installed its own handler, which calls ours. It then decides whether to exit.
    if signal.getsignal(signal.SIGTERM) is not _terminate:
        return
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        block_new_calls()
        charges: list[float] = []
        if "stepguard.stores._ledger" in sys.modules:
            from stepguard.stores._ledger import _flush_at_exit
            from stepguard.stores._process import store_call

            # Inside `store_call`, charges are only queued. So writing the trace does not wait for the store.
            _with_time_limit(lambda: store_call(_end_calls, charges))
            _with_time_limit(_flush_at_exit)
        else:
            _with_time_limit(lambda: _end_calls(charges))
        _with_time_limit(flush_sinks)
        _with_time_limit(lambda: _report_charges(charges))
    finally:
        signal.raise_signal(signal.SIGTERM)
        # The first process of a container is not ended by a signal that it does not handle.
        os._exit(128 + signal.SIGTERM)


def _with_time_limit(stage: Callable[[], object]) -> None:
    """Runs a stage in a thread, since it may hang or need a lock that the interrupted code holds."""
    running = allocate_lock()

    def work() -> None:
        try:
            stage()
        finally:
            running.release()

    running.acquire()
    start_new_thread(work, ())
    running.acquire(timeout=STAGE_SECONDS)


def _report_charges(charges: list[float]) -> None:
    text = f"SIGTERM cut off {count(len(charges), 'model call')}."
    if charges:
        text += f" A call in flight may be billed in full, so ${sum(charges):.4f} was charged."
    if _report:
        _report(len(charges), text)
    elif charges:
        logging.getLogger("stepguard").warning("%s", text)


def _end_calls(charges: list[float]) -> None:
    """Adds the dollars that each model call in flight is charged to `charges`."""
    # Searching the garbage collector's objects is slow, but it saves registering every call as it is made.
    found = [each for each in gc.get_objects() if type(each) is ModelCall or type(each) is Hold]
    for call in found:
        if isinstance(call, ModelCall) and call.is_holding and not call.is_closed:
            before = call.run.cost_used
            with suppress(Exception):
                call.close(Terminated("The process was ended by SIGTERM."))
            charges.append(call.run.cost_used - before)
    charge_unread_jobs()
    for hold in found:
        if isinstance(hold, Hold):
            with suppress(Exception):
                hold.settle()


if sys.platform != "win32":
    # A forked child gets the default handler back, because pools end their workers with SIGTERM, even in
    # native code where no Python handler runs. The signal is blocked during the fork, since Python would drop
    # one that arrives just after it.

    def _before_fork() -> None:
        is_ours = signal.getsignal(signal.SIGTERM) is _terminate
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) if is_ours else None

    def _after_fork() -> None:
        if (mask := getattr(_forking, "mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _after_fork_in_child() -> None:
        global _report
        _report = None
        remove()
        _after_fork()

    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
