"""Shows a governed call to a run's guards, unless another front end counts the same call."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any
from weakref import WeakKeyDictionary

from stepguard.run import Run, entered
from stepguard.tracing import Tracer, current_span


class _Tally:
    """The steps that registries have begun and finished recording in one run, by tool."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.begun: Counter[str] = Counter()
        self.finished: Counter[str] = Counter()


_tallies: WeakKeyDictionary[Run, _Tally] = WeakKeyDictionary()


class Step:
    """One call's place in a run. It is made in the caller's own thread or task."""

    def __init__(self, run: Run, tracer: Tracer | None, tool: str) -> None:
        self.run, self._tracer, self._tool = run, tracer, tool
        span = current_span()
        self._span = span if span is not None and span.run is run else None
        self._is_enclosed = self._span is not None and self._span.name == f"tool.{tool}"
        self._tally = _tallies.get(run) or _tallies.setdefault(run, _Tally())
        self._start: tuple[int, int] | None = None

    def begin(self) -> None:
        """Notes where the run stands before the tool's function is called."""
        self._start = self._tally.finished[self._tool], self.run.steps_taken

    def record(self, args: Any, result: object, failed: bool) -> None:
        """Raises if a guard trips."""
        if self._is_enclosed or self._recorded_itself():
            return
        self._count(self._tally.begun)
        try:
            self.run.step(self._tool, args, result, error=failed)
        finally:
            self._count(self._tally.finished)
            self._trace(args, result, failed)

    def _recorded_itself(self) -> bool:
        """Whether the function made a step, as a traced one does. Calls that overlap it do not count."""
        if self._start is None:
            return False
        finished, steps_taken = self._start
        return self.run._steps_since(steps_taken, self._tool) > self._tally.begun[self._tool] - finished

    def _count(self, counter: Counter[str]) -> None:
        with self._tally.lock:
            counter[self._tool] += 1

    def _trace(self, args: Any, result: object, failed: bool) -> None:
        if self._span is not None:
            self._span._note_step(self._tool, args, result, error=failed)
        elif self._tracer is not None:
            with entered(self.run):
                span = self._tracer._span("registry.call")._start()
            span._note_step(self._tool, args, result, error=failed)
            span._end()
