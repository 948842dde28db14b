"""Aids for testing guarded agents."""

from __future__ import annotations

from typing import Any

from stepguard._core import ManualClock
from stepguard.sinks.base import TraceSink

__all__ = ["CapturingSink", "ManualClock"]


class CapturingSink(TraceSink):
    """A sink for tests.

    It keeps every record in `events`, redacted and truncated as it would be in a file.
    """

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []

    def emit(self, event: dict[str, Any]) -> None:
        """Keeps one record."""
        self.events.append(event)

    def named(self, name: str) -> list[dict[str, Any]]:
        """Returns the records with this name.

        A span has two records, one for its start and one for its end.
        """
        return [event for event in self.events if event["name"] == name]

    @property
    def steps(self) -> list[dict[str, Any]]:
        """The records that are steps."""
        return [event for event in self.events if "step" in event]

    def clear(self) -> None:
        """Forgets the records so far."""
        self.events.clear()
