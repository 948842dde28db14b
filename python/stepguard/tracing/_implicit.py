"""Provides runs for steps that are traced outside any explicit run."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import Any, Literal

from stepguard._core import GuardSet, Run, implicit_run


class ImplicitRuns:
    """Gives each asyncio task, and each thread outside a task, a run that does not stay stopped after a stop.

    A context variable would not do: tasks inherit those, and would share the run of whoever started them.
    """

    def __init__(self, guard_set: GuardSet, mode: Literal["enforce", "observe"]) -> None:
        self._guard_set = guard_set
        self._mode = mode
        self._thread = threading.local()
        self._of_task: weakref.WeakKeyDictionary[Any, Run] = weakref.WeakKeyDictionary()

    def __call__(self) -> Run:
        task = current_task()
        run: Run | None = getattr(self._thread, "run", None) if task is None else self._of_task.get(task)
        if run is None:
            run = implicit_run(self._guard_set, mode=self._mode)
            if task is None:
                self._thread.run = run
            else:
                self._of_task[task] = run
                # A run's last error may hold the task through its traceback.
                task.add_done_callback(self._of_task.pop)
        return run


def current_task() -> Any:
    """The running asyncio task, if any. It imports nothing."""
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
