"""What all sinks share."""

from __future__ import annotations

from typing import Any

from stepguard._core import encode_json

__all__ = ["TraceSink"]

_MAX_RECORD_BYTES = 1 << 20


class TraceSink:
    """A base class for sinks, with default `flush` and `close` methods. Any object with `emit` is a sink."""

    def emit(self, event: dict[str, Any]) -> None:
        """Receives one record. It is called in the agent's thread, so it should not block."""
        raise NotImplementedError

    def flush(self) -> object:
        """Writes out any buffered records."""
        return None

    def close(self) -> None:
        """Flushes the sink and releases its resources."""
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
