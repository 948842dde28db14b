"""While a patch is active, makes threads and pool tasks inherit the run that started them.

Otherwise their model calls would escape that run's limits. A pool task keeps its run until it ends. A thread
may outlive many runs, so it keeps its run only while that run is open. anyio and trio need no help, since
they run each task in a copy of the caller's context.
"""

from __future__ import annotations

import contextvars
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stepguard._core import CURRENT_RUN, CURRENT_SPAN, LATEST_CONVERSATION, WhileOpen, current_run
from stepguard._wrapping import Wrappers

Function = Callable[..., Any]

_wrappers = Wrappers()
_is_on = False
# Where a new thread copies its starter's context, a pool's threads would keep the run of its first user.
_THREADS_INHERIT = getattr(sys.flags, "thread_inherit_context", False)
# The targets and classes of pool workers. They serve every caller, so they must not inherit the run of the
# caller that happened to start them.
_POOL_THREADS = {
    ("concurrent.futures.thread", "_worker"),
    ("concurrent.futures.process", "_ExecutorManagerThread"),
    ("multiprocessing.pool", "worker"),
    ("multiprocessing.pool", "Pool._handle_workers"),
    ("multiprocessing.pool", "Pool._handle_tasks"),
    ("multiprocessing.pool", "Pool._handle_results"),
}


def install() -> None:
    from multiprocessing.pool import ThreadPool

    global _is_on
    _is_on = True
    # joblib gives a pool its later tasks from the callbacks of the earlier ones.
    wrappers: dict[tuple[type, str], Callable[[Function], Function]] = {
        (threading.Thread, "start"): _inheriting_start,
        (ThreadPoolExecutor, "submit"): _inheriting_submit(),
        (ThreadPool, "apply_async"): _inheriting_submit(func=0, callback=3, error_callback=4),
        (ThreadPool, "_map_async"): _inheriting_submit(func=0, callback=4, error_callback=5),
        (ThreadPool, "imap"): _inheriting_submit(func=0),
        (ThreadPool, "imap_unordered"): _inheriting_submit(func=0),
    }
    for (owner, name), wrap in wrappers.items():
        _wrappers.add(owner, name, wrap)


def remove() -> None:
    global _is_on
    _is_on = False
    _wrappers.remove()


def _inheriting_submit(**places: int) -> Callable[[Function], Function]:
    """Wraps a pool method whose first argument is a function, so that the function runs in the caller's run.

    `places` gives the name and position of each function argument that may also be passed by keyword.
    """
    positions = {0, *places.values()}

    def wrap(submit: Function) -> Function:
        def inheriting_submit(pool: object, /, *args: Any, **kwargs: Any) -> Any:
            # A pool of interpreters pickles its tasks.
            if (
                _is_on
                and (current_run() or LATEST_CONVERSATION.get() or _THREADS_INHERIT)
                and type(pool).__name__ != "InterpreterPoolExecutor"
            ):
                args = tuple(_bound(arg) if at in positions else arg for at, arg in enumerate(args))
                kwargs.update({name: _bound(kwargs[name]) for name in places if name in kwargs})
            return submit(pool, *args, **kwargs)

        return inheriting_submit

    return wrap


def _bound(function: Function | None) -> Function | None:
    """Binds only our own context variables, unlike `carry_run`, so the program sees no change in its own."""
    if function is None:
        return None
    ours: list[tuple[contextvars.ContextVar[Any], object]] = [
        (CURRENT_RUN, current_run()),
        (CURRENT_SPAN, CURRENT_SPAN.get()),
        (LATEST_CONVERSATION, LATEST_CONVERSATION.get()),
    ]

    def bound(*args: Any, **kwargs: Any) -> Any:
        tokens = [(variable, variable.set(value)) for variable, value in ours]
        try:
            return function(*args, **kwargs)
        finally:
            for variable, token in tokens:
                variable.reset(token)

    return bound


def _inheriting_start(start: Function) -> Function:
    def inheriting_start(thread: threading.Thread) -> Any:
        run = current_run() if _is_on else None
        # From Python 3.14 a thread can be given a context, which is then the program's own choice.
        has_context = isinstance(getattr(thread, "_context", None), contextvars.Context)
        if run is None or has_context or thread.ident is not None:
            return start(thread)
        inherited = None if _is_shared_worker(thread) else WhileOpen(run)
        work, own = thread.run, vars(thread).get("run")

        def restore() -> None:
            vars(thread).pop("run", None)
            vars(thread).update({"run": own} if own else {})

        def begin() -> None:
            restore()
            CURRENT_RUN.set(inherited)
            # The starter's span may end at any time, so the thread's own spans go directly below the run's.
            CURRENT_SPAN.set(None)
            try:
                work()
            finally:
                # From Python 3.14 a thread keeps its context after it has ended.
                CURRENT_RUN.set(None)

        vars(thread)["run"] = begin
        try:
            return start(thread)
        except RuntimeError:
            restore()
            raise

    return inheriting_start


def _is_shared_worker(thread: threading.Thread) -> bool:
    code = getattr(thread, "_target", None) or type(thread)
    origin = getattr(code, "__module__", None), getattr(code, "__qualname__", None)
    return origin in _POOL_THREADS or thread.name.startswith("stepguard-")
