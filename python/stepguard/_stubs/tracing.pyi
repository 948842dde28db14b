"""Types of the native module: tracing."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from typing import Any, Literal, final

from typing_extensions import Self

from stepguard._stubs.run import Nudge, Run
from stepguard.tracing._span import CostTracker

__all__ = [
    "CURRENT_SPAN",
    "Recorder",
    "TraceContext",
    "TraceFile",
    "current_span",
    "decode_record",
    "encode_json",
    "redact",
    "span_cost",
    "value_hash",
    "value_text",
]

CURRENT_SPAN: ContextVar[TraceContext | None]

def current_span() -> TraceContext | None:
    """The innermost span that is open in this thread or task, of any tracer."""

def span_cost(span: TraceContext) -> float:
    """The dollars that were charged through a span."""

def redact(text: str) -> str:
    """The text with `[REDACTED]` in place of each secret."""

def encode_json(value: object, max_bytes: int = ...) -> str:
    """Any value as one line of JSON, redacted and cut to about `max_bytes`."""

def decode_record(line: str, /) -> dict[str, Any]:
    """What `json.loads` makes of a line that a tracer wrote, in less time."""

def value_hash(value: object) -> int:
    """The fingerprint that traces and journals record."""

def value_text(value: object, /) -> str:
    """What `str` gives for plain data, and the like for any other value, without running its code."""

@final
class TraceFile:
    """Appends lines to a file. Once it is open it never raises, but calls `on_loss(records, cause)`."""

    def __new__(cls, path: str, buffered: bool, on_loss: Callable[[int, str], object]) -> Self: ...
    def append(self, line: str) -> None: ...
    @staticmethod
    def reports_stop(line: str) -> bool: ...
    def flush(self) -> None: ...
    def stop_buffering(self) -> None: ...
    def close(self) -> None: ...

@final
class Recorder:
    """The native half of `Tracer`."""

    def __new__(
        cls,
        outputs: Sequence[tuple[int, TraceFile | Callable[[str], object]]],
        *,
        service: str,
        session_id: str | None,
        metadata: object,
        sampling_rate: float,
        capture_content: bool,
        max_value_bytes: int,
        mode: Literal["enforce", "observe"],
        shared_limits: Run | None,
        implicit_run: Callable[[], Run],
        missing_guards: Callable[[Sequence[object], bool], Sequence[object]] | None,
    ) -> Self: ...
    def run(self) -> Run:
        """The current run, or else the implicit one. It now has the tracer's guards, and is traced."""
    def root(
        self, name: str, data: object, run: Run, parent: TraceContext | None, owns: bool
    ) -> TraceContext:
        """The span of a whole run. If it `owns` the run, entering the span enters the run."""

@final
class TraceContext:
    """A stretch of an agent's work. One named `tool.*` is a step: checked on entry, and recorded on exit."""

    result: Any
    """What a tool returned. Guards see it when the span ends."""

    def span(self, name: str, data: object = None) -> TraceContext:
        """A span inside this one, in the same run. Use it with `with` or `async with`."""
    def event(self, name: str, data: object = None, cost_usd: float | None = None) -> Nudge | None:
        """Records that something happened, and charges `cost_usd`. An event named `tool.*` is a step."""
    def aevent(
        self, name: str, data: object = None, cost_usd: float | None = None
    ) -> Coroutine[Any, Any, Nudge | None]:
        """`event`, for a coroutine whose budget is in a store: it never blocks the loop."""
    def set_outcome(self, outcome: Literal["success", "failure", "exhausted"]) -> None:
        """Labels the run for `stepguard tune`. It may have ended."""
    @property
    def cost(self) -> CostTracker:
        """Prices model calls and charges them to the budgets."""
    @property
    def nudge(self) -> Nudge | None:
        """What the guards want the model told, once a tool's span has ended."""
    @property
    def run(self) -> Run: ...
    @property
    def name(self) -> str: ...
    @property
    def trace_id(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def span_id(self) -> str: ...
    @property
    def parent_id(self) -> str | None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def __aenter__(self) -> Awaitable[Self]: ...
    def __aexit__(self, *exception: object) -> Awaitable[None]: ...
