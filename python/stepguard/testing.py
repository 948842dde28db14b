"""Aids for testing guarded agents."""

from __future__ import annotations

from typing import Any

from stepguard._core import ManualClock
from stepguard.sinks.base import TraceSink

__all__ = ["CapturingSink", "ManualClock"]


class CapturingSink(TraceSink):
    """Keeps every record in `events`, as a file would hold it: redacted and cut."""

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []

    def emit(self, event: dict[str, Any]) -> None:
        """Keeps one record."""
        self.events.append(event)

    def named(self, name: str) -> list[dict[str, Any]]:
        """The records with this name. A span has two: its start and its end."""
        return [event for event in self.events if event["name"] == name]

    @property
    def steps(self) -> list[dict[str, Any]]:
        """The records that are steps."""
        return [event for event in self.events if "step" in event]

    def clear(self) -> None:
        """Forgets the records so far."""
        self.events.clear()
