"""Counts and logs the records that a sink loses, without ever blocking on the log."""

from __future__ import annotations

import logging
import os
import select
import sys
import threading
import time
from typing import Any

from stepguard._core import redact

_log = logging.getLogger("stepguard")
_SECONDS_BETWEEN_WARNINGS = 60.0
_SECONDS_TO_WAIT_FOR_LOG = 0.25


class Losses:
    """Counts the records that a sink lost. Logs the first loss, and then one a minute at most."""

    _lock = threading.RLock()

    def __init__(self, sink_name: str) -> None:
        self._sink_name = sink_name
        self.restart()

    def restart(self) -> None:
        self.count = 0
        self._logged_count = 0
        self._quiet_until = float("-inf")
        self._cause = ""

    def add(self, records: int, cause: str) -> None:
        self.count_only(records, cause)
        self.report_if_due()

    def count_only(self, records: int, cause: str) -> None:
        """Counts without logging, for a caller that holds a lock under which no log handler may run."""
        with self._lock:
            self.count += records
            self._cause = cause

    def report_if_due(self) -> None:
        if time.monotonic() >= self._quiet_until:
            self.report(0)

    def report(self, wait_seconds: float = _SECONDS_TO_WAIT_FOR_LOG) -> None:
        """Logs the total, if it has grown since it was last logged."""
        # The log may go to the very pipe that nobody reads. The report is then left for later.
        if self.count > self._logged_count and all(has_room(each, wait_seconds) for each in _log_streams()):
            self._logged_count = self.count
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            cause = redact(self._cause)[:500]
            _log.warning("%s has lost %d trace record(s): %s", self._sink_name, self.count, cause)


def has_room(file: Any, wait_seconds: float = 0) -> bool:
    """False if a short write to this file or descriptor would wait. True where that cannot be told."""
    try:
        if sys.platform != "linux":
            # The `poll` of macOS does not work on terminals, and Windows raises for all but sockets.
            return bool(select.select([], [file], [], wait_seconds)[1])
        poll = select.poll()
        poll.register(file, select.POLLOUT)
        return bool(poll.poll(wait_seconds * 1000))
    except (OSError, TypeError, ValueError):
        return True


def _log_streams() -> list[object]:
    handlers: list[logging.Handler] = []
    logger: logging.Logger | None = _log
    while logger:
        handlers += logger.handlers
        logger = logger.parent if logger.propagate else None
    return [getattr(handler, "stream", None) for handler in handlers] or [sys.stderr]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Losses, "_lock", threading.RLock()))
