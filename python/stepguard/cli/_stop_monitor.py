"""Counts the calls and notices the stops of the program under `stepguard run`."""

from __future__ import annotations

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from stepguard._core import Tally
from stepguard._termination import Terminated
from stepguard.transports._patches import adds_nudges

STOPPED = 3
# How long a program may go on catching stops, with no call getting through, before it is interrupted.
PATIENCE_SECONDS = 10.0
# Refusals after which the same call is tried again.
_RETRIED_CODES = ("rate_limit", "own_hold")
_MOST_NUDGED_RUNS = 1000


class StopMonitor:
    """A sink that notices stops, including those that are caught and those in child processes."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        #: Is called to interrupt a program that keeps catching its stops.
        self.interrupt: Callable[[], object] | None = None
        self._tally = Tally()
        self._nudged_calls = Tally()
        # The runs whose next request will carry a nudge.
        self._nudged_runs: deque[object] = deque(maxlen=_MOST_NUDGED_RUNS)
        self._process = os.getpid()
        self._clock = clock
        self._refused_since: float | None = None
        # A copy of the stop, in case the tally could not get shared memory.
        self._own_stop: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"interrupt": None, "_nudged_runs": deque(maxlen=_MOST_NUDGED_RUNS)}

    @property
    def stop(self) -> str | None:
        return self._tally.stop or self._own_stop

    @property
    def calls(self) -> int:
        return self._tally.calls

    @property
    def nudges(self) -> int:
        return self._nudged_calls.calls

    def emit(self, event: dict[str, Any]) -> None:
        data = event["data"]
        if event["name"] in ("guard.stop", "guard.refusal") and data.get("code") not in _RETRIED_CODES:
            self.note(data.get("guard") or data.get("type"), data.get("message"))
            self._interrupt_if_ignored()
        elif event["name"] == "guard.nudge" and adds_nudges():
            self._nudged_runs.append(event.get("run_id"))
        elif event.get("model") and not event.get("error"):
            self._tally.count_call()
            with contextlib.suppress(ValueError):
                self._nudged_runs.remove(event.get("run_id"))
                self._nudged_calls.count_call()
            self._refused_since = None
        elif event.get("model") and event.get("cost_usd") and event["error"]["type"] != Terminated.__name__:
            # It was cut off, and charged. Those that SIGTERM ends are counted where it is handled.
            self._tally.count_call()

    def note(self, guard: object, message: object) -> None:
        self._own_stop = self._own_stop or f"stopped by {guard}: {message}"
        self._tally.note_stop(self._own_stop)

    def _interrupt_if_ignored(self) -> None:
        # A pool whose worker is interrupted waits for ever for that worker's task.
        if os.getpid() != self._process or self.interrupt is None:
            return
        now = self._clock()
        if self._refused_since is None:
            self._refused_since = now
        elif now - self._refused_since >= PATIENCE_SECONDS:
            self._refused_since = now
            self.interrupt()
