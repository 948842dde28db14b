"""Connects sinks to a tracer, so that none of them can break the agent."""

from __future__ import annotations

import inspect
import logging
import os
import threading
from collections.abc import Iterable
from typing import Any, Protocol

from stepguard._core import TraceFile, decode_record, redact
from stepguard.errors import GuardError
from stepguard.sinks._losses import Losses
from stepguard.sinks.base import LineSink, TraceSink
from stepguard.sinks.jsonl import JsonlFileSink

_log = logging.getLogger("stepguard")


class Sink(Protocol):
    def emit(self, event: dict[str, Any], /) -> object: ...


#: The sinks of `stepguard run` and of parent processes. Whatever a tracer records, they get too.
OUTER_SINKS: list[Sink] = []


def report_untraced_stop(stop: GuardError) -> None:
    """Tells `stepguard run` of a stop that kept work from starting, and so is in no run's records."""
    for sink in OUTER_SINKS:
        if note := getattr(sink, "note", None):
            note(stop.guard or type(stop).__name__, stop)


def missing_sinks(wanted: Iterable[Sink], present: Iterable[Sink]) -> list[Sink]:
    """One of the wanted sinks for each place that none of the present ones writes to."""
    sinks = {_place(sink): sink for sink in wanted}
    served = set(map(_place, present)) if sinks else ()
    return [sink for place, sink in sinks.items() if place not in served]


def file_of(sink: object) -> str | None:
    """The real path of the file that a sink writes to, if it is a `JsonlFileSink`."""
    return os.path.realpath(sink.path) if isinstance(sink, JsonlFileSink) else None


def _place(sink: Sink) -> object:
    return file_of(sink) or id(sink)


class _Busy(threading.local):
    emitting = False


class Output:
    """One sink of one tracer."""

    def __init__(self, sink: Sink) -> None:
        if isinstance(sink, type) or not callable(getattr(sink, "emit", None)):
            given = f"the class {sink.__name__}" if isinstance(sink, type) else type(sink).__name__
            raise TypeError(f"a sink is an object with emit(event), like JsonlFileSink(path), not {given}")
        if inspect.iscoroutinefunction(sink.emit):
            raise TypeError("a sink's emit must be a plain function; have it put the event on a queue")
        self.sink = sink
        self._losses = Losses(type(sink).__name__)
        self._busy = _Busy()
        self._is_shut_down = False
        overridden = getattr(sink.emit, "__func__", None) is not LineSink.emit
        self._line_sink = sink if isinstance(sink, LineSink) and not overridden else None

    @property
    def target(self) -> TraceFile | Output:
        """What the native recorder writes to."""
        file = self._line_sink._file if isinstance(self._line_sink, JsonlFileSink) else None
        return file if isinstance(file, TraceFile) else self

    @property
    def destination(self) -> int:
        """An id that is equal for sinks that write to the same place, so that it gets each record once."""
        return hash(self.sink.path) if isinstance(self.sink, JsonlFileSink) else id(self.sink)

    @property
    def dropped(self) -> int:
        own = getattr(self.sink, "dropped", 0)
        return self._losses.count + (own if isinstance(own, int) else 0)

    def __call__(self, line: str) -> None:
        if self._busy.emitting:
            self._losses.count_only(1, "its own emit() created them, so passing them to it would recurse")
            return
        self._busy.emitting, self._is_shut_down = True, False
        try:
            if self._line_sink is None:
                self.sink.emit(decode_record(line))
            else:
                self._line_sink._write(line)
        except Exception as error:
            self._losses.add(1, _described(error))
        finally:
            self._busy.emitting = False

    def flush(self) -> None:
        self._call("flush")
        self._losses.report()

    def close(self) -> None:
        """Also calls `shutdown`, which is how a sink written for agentguard47 expects to be closed."""
        close = getattr(self.sink, "close", None)
        if close is None or getattr(close, "__func__", None) is TraceSink.close:
            self._call("close" if close else "flush")
            self._shut_down()
        else:
            # A `close` that is `shutdown`, or calls it, would make it run twice.
            calls_it = "shutdown" in getattr(getattr(close, "__code__", None), "co_names", ())
            if not calls_it and close != getattr(self.sink, "shutdown", None):
                self._shut_down()
            self._call("close")
        self._losses.report()

    def _shut_down(self) -> None:
        """Calls the sink's `shutdown`, unless that was done and the sink has had no records since."""
        if not self._is_shut_down:
            self._is_shut_down = True
            self._call("shutdown")

    def _call(self, method: str) -> None:
        try:
            if callable(call := getattr(self.sink, method, None)):
                call()
        except Exception as error:
            _log.warning("%s failed to %s: %s", type(self.sink).__name__, method, redact(_described(error)))


def _described(error: Exception) -> str:
    import traceback

    # Unlike `str`, this survives an exception that cannot describe itself.
    return "".join(traceback.format_exception_only(error)).strip()
