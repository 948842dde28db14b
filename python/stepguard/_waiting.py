"""Waits until a budget or rate limit admits a call, under threads, gevent, asyncio or trio.

The core keeps the queues and says when to wake a call. This module only knows how each kind of caller sleeps.
"""

from __future__ import annotations

import contextvars
import sys

from stepguard._core import Hold

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any, ParamSpec, TypeVar

    from stepguard._core import Admission

    P = ParamSpec("P")
    T = TypeVar("T")

# On Windows, Ctrl-C does not interrupt a wait for a lock, so we wake up regularly. An extra attempt is
# harmless.
_LONGEST_SLEEP_SECONDS = 1.0 if sys.platform == "win32" else 3600.0


def is_in_greenlet() -> bool:
    """Whether other greenlets of this thread go on while the caller waits. gevent must be loaded."""
    import gevent
    from gevent import monkey

    return bool(monkey.is_module_patched("threading") or isinstance(gevent.getcurrent(), gevent.Greenlet))


def admitted(admission: Admission, seconds: float, in_greenlet: bool) -> Hold:
    """Sleeps and retries until a call that was told to wait is admitted. The caller then leaves the queue."""
    while True:
        (_sleep_in_greenlet if in_greenlet else _sleep_in_thread)(admission, seconds)
        outcome = admission.attempt(not in_greenlet)
        if isinstance(outcome, Hold):
            return outcome
        seconds = outcome


def _sleep_in_thread(admission: Admission, seconds: float) -> None:
    import _thread

    # A bare lock can be released from anywhere, even by a finalizer that interrupts this very thread.
    asleep = _thread.allocate_lock()
    asleep.acquire()
    admission.on_wake(asleep.release)
    asleep.acquire(timeout=min(seconds, _LONGEST_SLEEP_SECONDS))


def _sleep_in_greenlet(admission: Admission, seconds: float) -> None:
    import gevent
    from gevent.event import Event

    woken, loop = Event(), gevent.get_hub().loop
    admission.on_wake(lambda: loop.run_callback_threadsafe(woken.set))
    woken.wait(seconds)


def running_trio() -> Any:
    """Returns the trio module if the caller is running under trio, and otherwise a false value."""
    trio = sys.modules.get("trio")
    try:
        return trio and trio.lowlevel.current_task() and trio
    except RuntimeError:
        return None


async def offload(may_block: bool, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a function, in a thread if it may block. There it finishes even if the caller is cancelled."""
    if not may_block:
        return function(*args, **kwargs)
    context = contextvars.copy_context()

    def work() -> T:
        return context.run(function, *args, **kwargs)

    if trio := running_trio():
        with trio.CancelScope(shield=True):
            outcome: T = await trio.to_thread.run_sync(work)
        return outcome
    import asyncio

    return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, work))


async def admitted_async(admission: Admission) -> Hold:
    """`admission.wait()`, without blocking the event loop."""
    try:
        while True:
            outcome = await _attempt_at_store(admission) if admission.has_store else admission.attempt(False)
            if isinstance(outcome, Hold):
                return outcome
            await _sleep_in_task(admission, outcome)
    except BaseException:
        admission.leave()
        raise


async def _sleep_in_task(admission: Admission, seconds: float) -> None:
    if trio := running_trio():
        woken, token = trio.Event(), trio.lowlevel.current_trio_token()
        admission.on_wake(lambda: token.run_sync_soon(woken.set))
        with trio.move_on_after(seconds):
            await woken.wait()
        return
    import asyncio

    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def wake() -> None:
        if not future.done():
            future.set_result(None)

    timer = loop.call_later(seconds, wake)
    admission.on_wake(lambda: loop.call_soon_threadsafe(wake))
    try:
        await future
    finally:
        timer.cancel()


async def _attempt_at_store(admission: Admission) -> Hold | float:
    # If every waiting call asked the store, they would use up the loop's few threads and starve the call at
    # the head of the queue.
    if (seconds := admission.attempt_if_behind()) is not None:
        return seconds
    import threading

    # If the caller is cancelled, the attempt must be undone once it has finished. The thread and the caller
    # both try this lock, and whichever comes second undoes it.
    second = threading.Lock()
    outcomes: list[Hold | float] = []

    def undo_if_second() -> None:
        if not second.acquire(blocking=False):
            outcomes[0].release() if isinstance(outcomes[0], Hold) else admission.leave()

    def attempt() -> None:
        outcomes.append(admission.attempt(False))
        undo_if_second()

    try:
        await offload(True, attempt)
    except BaseException as error:
        if loop := _cancelled_loop(error):
            loop.run_in_executor(None, undo_if_second)
        raise
    if isinstance(outcomes[0], Hold):
        admission.claim(outcomes[0])
    return outcomes[0]


def _cancelled_loop(error: BaseException) -> AbstractEventLoop | None:
    """The running loop, if asyncio cancelled the caller. trio needs no cleanup, as it awaits the thread."""
    asyncio = sys.modules.get("asyncio")
    return asyncio.get_running_loop() if asyncio and isinstance(error, asyncio.CancelledError) else None
