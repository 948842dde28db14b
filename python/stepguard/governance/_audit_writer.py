"""Writes a registry's audit records. After a failed write, no call runs until the backlog is written."""

from __future__ import annotations

import logging
from collections import deque
from contextlib import suppress
from typing import Any

from stepguard.errors import ToolDenied
from stepguard.governance._audit import AuditLog

_log = logging.getLogger("stepguard")
_MAX_BACKLOG_RECORDS = 1000


class AuditWriter:
    """A registry's audit log, if it has one, and the records that could not be written yet."""

    def __init__(self, log: AuditLog | None) -> None:
        self.log = log
        self._backlog: deque[tuple[str, dict[str, Any]]] = deque()

    def require(self, kind: str, data: dict[str, Any]) -> None:
        """Writes the backlog and then this record. Raises `ToolDenied` if that fails."""
        if self.log is None:
            return
        with suppress(IndexError):
            while record := self._backlog.popleft():
                try:
                    self.log.append(*record)
                except BaseException:
                    self._backlog.appendleft(record)
                    raise
        self.log.append(kind, data)

    def report(self, kind: str, data: dict[str, Any]) -> None:
        """Records something that has already happened. If the write fails, the record joins the backlog."""
        try:
            self.require(kind, data)
        except ToolDenied as failure:
            _log.error("a %s record is not yet in the audit log: %s", kind, failure)
            # Only refusals need a cap. Results cannot pile up, since no new call runs while there is a
            # backlog.
            if kind == "tool_result" or len(self._backlog) < _MAX_BACKLOG_RECORDS:
                self._backlog.append((kind, data))
