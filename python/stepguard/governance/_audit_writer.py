"""Keeps the audit records that could not be written, and lets no call run before they are."""

from __future__ import annotations

import logging
from collections import deque
from contextlib import suppress
from typing import Any

from stepguard.errors import ToolDenied
from stepguard.governance._audit import AuditLog

_log = logging.getLogger("stepguard")
_MAX_OWED_RECORDS = 1000


class Journal:
    """A registry's use of its audit log."""

    def __init__(self, log: AuditLog | None) -> None:
        self.log = log
        self._owed: deque[tuple[str, dict[str, Any]]] = deque()

    def require(self, kind: str, data: dict[str, Any]) -> None:
        """Writes what is owed and then this record, or raises."""
        if self.log is None:
            return
        with suppress(IndexError):
            while owed := self._owed.popleft():
                try:
                    self.log.append(*owed)
                except BaseException:
                    self._owed.appendleft(owed)
                    raise
        self.log.append(kind, data)

    def report(self, kind: str, data: dict[str, Any]) -> None:
        """Writes what has already happened. A failure cannot undo it, so it holds up the next call."""
        try:
            self.require(kind, data)
        except ToolDenied as failure:
            _log.error("a %s record is not yet in the audit log: %s", kind, failure)
            # Refusals can go on for ever; results cannot, since no new call runs meanwhile.
            if kind == "tool_result" or len(self._owed) < _MAX_OWED_RECORDS:
                self._owed.append((kind, data))
