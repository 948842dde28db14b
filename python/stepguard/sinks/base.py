"""What all sinks share."""

from __future__ import annotations

from typing import Any

from stepguard._core import encode_json

__all__ = ["TraceSink"]

_MAX_RECORD_BYTES = 1 << 20


class TraceSink:
    """Takes trace records. Any object with `emit` is a sink; this class only saves writing the rest."""

    def emit(self, event: dict[str, Any]) -> None:
        """Takes one record. It runs in the agent's thread, so it should not wait."""
        raise NotImplementedError

    def flush(self) -> object:
        """Sends on whatever is held back."""
        return None

    def close(self) -> None:
        """Flushes, and lets go of what the sink holds."""
        self.flush()


class LineSink(TraceSink):
    """A sink of JSON text. A tracer hands it lines that are encoded already, and builds no dict."""

    def emit(self, event: dict[str, Any]) -> None:
        """Takes one record, and redacts it."""
        if not isinstance(event, dict):
            raise TypeError(f"a trace record is a dict, not {type(event).__name__}")
        self._write(encode_json(event, _MAX_RECORD_BYTES) + "\n")

    def _write(self, line: str) -> None:
        raise NotImplementedError
