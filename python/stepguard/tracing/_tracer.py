"""The tracer."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from stepguard import _checks
from stepguard._core import (
    CostCeilingGuard,
    GuardSet,
    Recorder,
    Run,
    TimeoutGuard,
    ToolPolicy,
    TraceContext,
    current_run,
    current_span,
    implicit_run,
)
from stepguard.run import entered, lineage
from stepguard.tracing._implicit import ImplicitRuns
from stepguard.tracing._outputs import OUTER_SINKS, Output, Sink, missing_sinks


class Tracer:
    """Opens guarded runs and sends their records to sinks. It is safe to use from any thread.

    Args:
        sink: Where records go: an object with `emit(event)`, or a list of them. With None, nothing is
            recorded, but the guards still apply.
        service: The name of your application, which is added to every record.
        session_id: An id that groups records across runs and processes.
        guards: The guards for each run. Every run gets fresh guard state, but all runs share the budgets
            and rate limits. With None, runs are recorded but not guarded.
        metadata: A dict that is copied now and added to every record.
        sampling_rate: The fraction of traces that are sent to the sinks. The guards check all of them.
        mode: With "observe", the tracer records what the guards would have stopped, but stops nothing.
        capture_content: If false, arguments, results and error messages are left out of the records.
        max_value_bytes: A record's data and its result are each truncated to about this size.
    """

    def __init__(
        self,
        sink: Sink | Iterable[Sink] | None = None,
        service: str = "app",
        session_id: str | None = None,
        guards: Iterable[object] | None = None,
        metadata: Mapping[str, object] | None = None,
        sampling_rate: float = 1.0,
        *,
        mode: Literal["enforce", "observe"] = "enforce",
        capture_content: bool = True,
        max_value_bytes: int = 16384,
    ) -> None:
        if not isinstance(service, str):
            raise TypeError(f"service must be text, not {type(service).__name__}")
        if not isinstance(metadata, Mapping | None):
            raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
        if not isinstance(sampling_rate, int | float) or not 0 <= sampling_rate <= 1:
            raise ValueError(f"sampling_rate must be a number from 0 to 1, not {sampling_rate!r}")
        self._outputs = [Output(each) for each in _listed(sink)]
        # A run that has a sink is recorded by no other tracer, so it would be hidden from the outer sinks.
        outer = missing_sinks(OUTER_SINKS, self.sinks) if self._outputs else []
        self._all_sinks = [*self.sinks, *outer]
        self._guard_set = GuardSet(() if guards is None else guards)
        self._mode = mode
        self._settings: dict[str, Any] = {
            "service": service,
            "session_id": None if session_id is None else str(session_id),
            "metadata": dict(metadata) if metadata else None,
            "sampling_rate": sampling_rate,
            "capture_content": capture_content,
            "max_value_bytes": _checks.count("max_value_bytes", max_value_bytes, 256, 1 << 24),
        }
        shared = self._guard_set.shared()
        self._shared_limits = implicit_run(shared, mode=mode) if shared.guards else None
        self._per_run_guards = [
            guard for guard in self.guards if not any(guard is each for each in shared.guards)
        ]
        self._recorder = Recorder(
            [(output.destination, output.target) for output in (*self._outputs, *map(Output, outer))],
            mode=mode,
            shared_limits=self._shared_limits,
            implicit_run=ImplicitRuns(self._guard_set, mode),
            missing_guards=functools.partial(_missing_guards, self._per_run_guards)
            if self._per_run_guards
            else None,
            **self._settings,
        )

    @property
    def service(self) -> str:
        return str(self._settings["service"])

    @property
    def mode(self) -> Literal["enforce", "observe"]:
        return self._mode

    @property
    def guards(self) -> tuple[object, ...]:
        return self._guard_set.guards

    @property
    def sinks(self) -> tuple[Sink, ...]:
        return tuple(output.sink for output in self._outputs)

    @property
    def dropped(self) -> int:
        """How many records the sinks have lost, together."""
        return sum(output.dropped for output in self._outputs)

    def trace(self, name: str, data: object = None) -> TraceContext:
        """Returns a span that starts a new guarded run. Use it in `with` or `async with`.

        If another run is open, the new one is its sub-agent.
        """
        return self._recorder.root(name, data, Run(self._guard_set, mode=self._mode), current_span(), True)

    def _copy_with(self, sinks: Iterable[Any], guards: Iterable[object]) -> Tracer:
        return Tracer(sinks, guards=guards, mode=self.mode, **self._settings)

    def _root(
        self,
        name: str,
        data: object = None,
        *,
        guards: Iterable[object] = (),
        run: Run | None = None,
        parent: TraceContext | None = None,
    ) -> TraceContext:
        """Like `trace`, for adapters, which may add guards, bring their own run or name a parent span."""
        owns = run is None and parent is None
        if run is None:
            more = [guard for guard in guards if not any(guard is own for own in self.guards)]
            guard_set = GuardSet([*self.guards, *more]) if more else self._guard_set
            if parent is not None and parent.run not in lineage(current_run()):
                with entered(parent.run):
                    run = Run(guard_set, mode=self._mode)
            else:
                run = Run(guard_set, mode=self._mode)
        return self._recorder.root(name, data, run, parent or current_span(), owns)

    def flush(self) -> None:
        """Makes every sink write out the records that it has buffered."""
        for output in self._outputs:
            output.flush()

    def close(self) -> None:
        """Flushes and closes every sink. Leaving `with tracer:` does so too."""
        for output in self._outputs:
            output.close()

    def __enter__(self) -> Tracer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, tuple[object]]:
        again = functools.partial(type(self), guards=self.guards, mode=self._mode, **self._settings)
        return again, (self.sinks,)

    def __repr__(self) -> str:
        return f"Tracer(service={self.service!r}, sink={list(self.sinks)!r}, guards={list(self.guards)!r})"


def recorder_for(sink: Sink | Iterable[Sink]) -> Recorder:
    """Makes the recorder for `Run(sink=...)`."""
    if isinstance(sink, Tracer):
        raise TypeError("sink takes a sink, not a Tracer; to record with a tracer, open tracer.trace(name)")
    return Tracer(sink)._recorder


def _missing_guards(own: Iterable[object], present: Iterable[object], is_inherited: bool) -> list[object]:
    """The tracer's guards that a run lacks. Guards are compared by class, and tool policies by tool."""
    # A trace's deadline and ceiling cover the runs inside it already.
    kinds = {*map(_kind, present), *((TimeoutGuard, CostCeilingGuard) if is_inherited else ())}
    return [guard for guard in own if _kind(guard) not in kinds]


def _kind(guard: object) -> object:
    return guard.tool if isinstance(guard, ToolPolicy) else type(guard)


def _listed(sink: Any) -> list[Sink]:
    if sink is None:
        return []
    several = isinstance(sink, Iterable) and not isinstance(sink, str | bytes) and not hasattr(sink, "emit")
    # A sink that is listed twice would count every cost twice.
    return list({id(each): each for each in sink}.values()) if several else [sink]
