"""Traces as OpenTelemetry spans, named by the GenAI conventions."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from stepguard._core import __version__, decode_record
from stepguard._extras import needs_extra
from stepguard.sinks._backlog import Backlog
from stepguard.sinks._losses import Losses
from stepguard.sinks._otel_attributes import (
    Record,
    span_attributes,
    span_identity,
)
from stepguard.sinks.base import LineSink

if TYPE_CHECKING:
    from opentelemetry.trace import Span, SpanContext, TracerProvider

__all__ = ["OtelTraceSink"]

_MAX_OPEN_SPANS = 100_000
# A task can outlive the span that started it, and its spans still belong below that one.
_MAX_ENDED_SPANS = 10_000
_RUN_SPAN = {"kind": "span", "name": "agent.run", "model": None}


class _ExportAfterStop(Backlog[str]):
    """Has the provider export soon after a stop. It uses a thread, since an export waits for the network."""

    def __init__(self, provider: Callable[[], object]) -> None:
        self._provider = provider
        super().__init__(Losses("OtelTraceSink"), batch_size=sys.maxsize, flush_interval=1.0)

    def note(self, line: str) -> None:
        # An export that has not begun will cover this record too.
        if self._is_near_stop(line) and not self._queue:
            self._put("", urgent=True)

    def export(self) -> None:
        if force_flush := getattr(self._provider(), "force_flush", None):
            force_flush(5000)

    def _deliver(self, batch: list[str]) -> None:
        # The provider still has the spans, and reports its own failures.
        with contextlib.suppress(Exception):
            self.export()

    def _before_exit(self, deadline: float) -> None:
        """The provider exports at exit by itself."""


class OtelTraceSink(LineSink):
    """Turns records into spans of an OpenTelemetry `TracerProvider`, by default the global one.

    A root span becomes a child of the application's current OpenTelemetry span, if there is one.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None) -> None:
        with needs_extra("otel", "OtelTraceSink"):
            from opentelemetry import trace
        self._api = trace
        provider = tracer_provider or trace.get_tracer_provider()
        if not hasattr(provider, "get_tracer"):
            raise TypeError(f"tracer_provider must be a TracerProvider, not {type(tracer_provider).__name__}")
        self._tracer = provider.get_tracer("stepguard", __version__)
        # Until the application sets the global provider there is a stand-in, which cannot export.
        self._export = _ExportAfterStop(lambda: tracer_provider or trace.get_tracer_provider())
        self._open: collections.OrderedDict[str, tuple[Span, int]] = collections.OrderedDict()
        self._ended: collections.OrderedDict[str, SpanContext] = collections.OrderedDict()

    def flush(self) -> None:
        """Asks the provider to export the spans that have ended."""
        self._export.export()

    def _write(self, line: str) -> None:
        record = decode_record(line)
        now_ns = round(record["ts"] * 1e6) * 1000
        if record["kind"] == "event":
            self._event(record, now_ns)
        elif record["phase"] == "start":
            # A run that is opened again continues below its earlier span, and so in the same trace.
            parent_id = record["span_id"] if record["span_id"] in self._ended else record.get("parent_id")
            self._open[record["span_id"]] = self._start(record, parent_id, now_ns), now_ns
            if len(self._open) > _MAX_OPEN_SPANS:
                _, (oldest, _) = self._open.popitem(last=False)
                oldest.set_attribute("stepguard.abandoned", True)
                oldest.end(now_ns)
        else:
            duration_ns = round((record.get("duration_ms") or 0) * 1e6)
            span, start_ns = self._open.pop(record["span_id"], (None, now_ns - duration_ns))
            span = span or self._start(record, record.get("parent_id"), start_ns)
            self._remember(record["span_id"], span)
            self._end(span, record, max(now_ns, start_ns))
        self._export.note(line)

    def _remember(self, span_id: str, span: Span) -> None:
        self._ended.setdefault(span_id, span.get_span_context())
        self._ended.move_to_end(span_id)
        if len(self._ended) > _MAX_ENDED_SPANS:
            self._ended.popitem(last=False)

    def _event(self, record: Record, now_ns: int) -> None:
        owner = self._open.get(record["span_id"])
        if owner and not ("step" in record or "model" in record):
            owner[0].add_event(record["name"], span_attributes(record), now_ns)
            # An event is exported only when its span ends, which may be never. So a stop is a span as well.
            if record["name"] not in ("guard.stop", "guard.would_stop"):
                return
        if not owner and record["span_id"] == record.get("run_id") and record["span_id"] not in self._ended:
            # A run that is used without `with` starts no span, and its calls need one to keep them together.
            run = self._start(record | _RUN_SPAN, record.get("parent_id"), now_ns)
            self._remember(record["span_id"], run)
            run.end(now_ns)
        # Back ends look for tool and model calls among spans, and an ended span takes no more events.
        self._end(self._start(record, record["span_id"], now_ns), record, now_ns)

    def _start(self, record: Record, parent_id: str | None, start_ns: int) -> Span:
        context = None
        if parent := self._open.get(parent_id or ""):
            context = self._api.set_span_in_context(parent[0])
        elif ended := self._ended.get(parent_id or ""):
            context = self._api.set_span_in_context(self._api.NonRecordingSpan(ended))
        name, identity = span_identity(record)
        kind = self._api.SpanKind.CLIENT if record["name"].startswith("llm.") else self._api.SpanKind.INTERNAL
        return self._tracer.start_span(name, context, kind, identity, start_time=start_ns)

    def _end(self, span: Span, record: Record, end_ns: int) -> None:
        name, identity = span_identity(record)
        span.update_name(name)
        span.set_attributes(identity | span_attributes(record))
        if error := record.get("error"):
            span.set_status(self._api.Status(self._api.StatusCode.ERROR, error.get("message") or None))
        span.end(end_ns)

    def __repr__(self) -> str:
        return "OtelTraceSink()"
