"""One trace for a prompt, although each of its events comes to a new process with a new tracer."""

from __future__ import annotations

from typing import Any

from stepguard._core import Run, TraceContext, value_hash
from stepguard.sinks.jsonl import JsonlFileSink
from stepguard.tracing import Tracer


class Spans:
    """Gives runs their spans, and is the sink that replaces each span's random ids by lasting ones."""

    def __init__(self, path: str, service: str, session: str) -> None:
        self._file = JsonlFileSink(path)
        self._tracer = Tracer(self, service, session)
        self._session = session
        self._ids: dict[str, dict[str, str]] = {}

    def __call__(self, run: Run, prompt: str, agent: str) -> TraceContext:
        span = self._tracer._root("claude_code.prompt", run=run)
        trace_id = self._id(prompt) + self._id(prompt, "")
        self._ids[span.run_id] = {"trace_id": trace_id, "run_id": self._id(prompt, agent)}
        return span

    def emit(self, record: dict[str, Any]) -> None:
        if lasting := self._ids.get(record["run_id"]):
            of_run = [name for name in ("span_id", "parent_id") if record[name] == record["run_id"]]
            record = {**record, **lasting, **dict.fromkeys(of_run, lasting["run_id"])}
        self._file.emit(record)

    def _id(self, *parts: str) -> str:
        return f"{value_hash([self._session, *parts]):016x}"
