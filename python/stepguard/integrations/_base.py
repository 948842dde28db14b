"""What all adapters share: their settings, one invocation's run, and its tool calls."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Literal

from stepguard._core import (
    GuardSet,
    Run,
    TraceContext,
    current_run,
    end_span,
    fetch_nudge,
    listen,
    start_span,
)
from stepguard.bootstrap import get_tracer
from stepguard.errors import GuardError
from stepguard.guards import default_guards
from stepguard.run import entered, lineage
from stepguard.tracing import Tracer
from stepguard.tracing._implicit import ImplicitRuns
from stepguard.tracing._span import SpanScope
from stepguard.tracing._step import Step

# All adapters share these objects, so that two adapters with no arguments have equal settings.
_DEFAULT_GUARDS = tuple(default_guards())
NO_TRACER = Tracer()


class Settings:
    """One adapter's tracer and guards. Two are equal if they name the same objects."""

    def __init__(
        self, tracer: Tracer | None, loop_guard: object, budget_guard: object, guards: Iterable[object] | None
    ) -> None:
        if not isinstance(tracer, Tracer | None):
            raise TypeError(
                f"tracer must be a Tracer or None, not {type(tracer).__name__}; pass guards as guards=[...]"
            )
        listed = () if guards is None else GuardSet(guards).guards
        self._tracer = tracer
        self._guards = GuardSet([*(g for g in (loop_guard, budget_guard) if g is not None), *listed]).guards
        self._chosen = guards is not None or loop_guard is not None
        self._key = (id(tracer), self._chosen, *map(id, self._guards))
        self._implicit: tuple[object, ImplicitRuns] | None = None
        self._inside: weakref.WeakKeyDictionary[Run, weakref.ref[Run]] = weakref.WeakKeyDictionary()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __deepcopy__(self, memo: object) -> Settings:
        # Frameworks copy their configuration, and a copy of a budget would be a second budget.
        return self

    @property
    def tracer(self) -> Tracer:
        return self._tracer or get_tracer() or NO_TRACER

    @property
    def guards(self) -> tuple[object, ...]:
        tracer = self.tracer
        watches_steps = self._chosen or tracer._per_run_guards
        return (*tracer.guards, *(() if watches_steps else _DEFAULT_GUARDS), *self._guards)

    def default_invocation(self, others: Sequence[Settings] = ()) -> Invocation:
        """The run for calls outside any invocation.

        They share one, so that a hand-written loop is detected.
        """
        adapters, outer = (*others, self), current_run()
        if outer is None:
            key = (self.tracer, *others)
            if self._implicit is None or self._implicit[0] != key:
                self._implicit = key, ImplicitRuns(*_guard_set(adapters))
            return Invocation(adapters, self._implicit[1]())
        known = self._inside.get(outer)
        if (run := known() if known else None) is None:
            guard_set, mode = _guard_set(adapters)
            run = Run(guard_set, mode=mode)
            self._inside[outer] = weakref.ref(run)
            # The parent keeps the run alive through this listener. If we kept it, the parent could never be
            # freed.
            listen(outer, functools.partial(_keep, run))
        return Invocation(adapters, run)


class Adapter:
    """The arguments that every adapter takes."""

    def __init__(
        self,
        tracer: Tracer | None = None,
        loop_guard: object = None,
        budget_guard: object = None,
        *,
        guards: Iterable[object] | None = None,
    ) -> None:
        """
        Args:
            tracer: Records the runs and adds its guards. By default that of `stepguard.init`, if any.
            loop_guard: A guard to use in place of `default_guards()`.
            budget_guard: A budget that all runs share.
            guards: Any guards, in place of `default_guards()`.
        """
        self._settings = Settings(tracer, loop_guard, budget_guard, guards)
        self._set_up()

    def _set_up(self) -> None:
        pass


def _keep(*anything: object) -> None:
    pass


def _guard_set(adapters: Sequence[Settings]) -> tuple[GuardSet, Literal["enforce", "observe"]]:
    enforcing = [settings for settings in adapters if settings.tracer.mode == "enforce"]
    guards = {id(guard): guard for settings in enforcing or adapters for guard in settings.guards}
    return GuardSet(guards.values()), "enforce" if enforcing else "observe"


def _tracer_of(adapters: Sequence[Settings]) -> Tracer:
    tracers = [settings.tracer for settings in reversed(adapters)]
    return next((tracer for tracer in tracers if tracer.sinks), tracers[0])


class Invocation:
    """One run of an agent, under the guards of every adapter that is attached to it."""

    def __init__(self, adapters: Sequence[Settings], run: Run, root: TraceContext | None = None) -> None:
        self.adapters, self.run, self.root = tuple(adapters), run, root
        self.tracer = _tracer_of(adapters)
        self.longest_reply = 0
        #: For each node of a graph, how many times in a row it has run after a poll.
        self.polls: dict[str, int] = {}
        self._wrap_up: str | None = None

    @classmethod
    def begin(cls, name: str, adapters: Sequence[Settings], outer: Invocation | None = None) -> Invocation:
        """Starts a run inside the current one, or inside `outer`, whose guards it then takes on as well."""
        adapters = list(dict.fromkeys([*(outer.adapters if outer else ()), *adapters]))
        guard_set, mode = _guard_set(adapters)
        elsewhere = outer if outer and not outer.contains(current_run()) else None
        with entered(elsewhere.run) if elsewhere else contextlib.nullcontext():
            run = Run(guard_set, mode=mode)
        root = _tracer_of(adapters)._root(name, run=run, parent=elsewhere.root if elsewhere else None)
        return cls(adapters, run, start_span(root))

    def contains(self, run: Run | None) -> bool:
        return self.run in lineage(run)

    def current(self) -> contextlib.AbstractContextManager[object]:
        return SpanScope(self.root) if self.root else entered(self.run)

    def step(
        self,
        tool: str,
        args: object,
        call_id: object = None,
        source: Literal["adapter", "callback"] = "adapter",
    ) -> Step:
        if self.root is not None:
            return Step(self.root, tool, args, source, call_id)
        with entered(self.run):
            return Step(self.tracer._recorder, tool, args, source, call_id)

    def nudge(self, *, stays_in_history: bool = False) -> str | None:
        """What to tell the model in its next request. A wrap-up goes in every request from then on."""
        texts = []
        while (nudge := fetch_nudge(self.run)) is not None:
            texts.append(nudge.text)
            if nudge.kind == "wrap_up" and not stays_in_history:
                self._wrap_up = nudge.text
        return "\n".join(texts) or self._wrap_up

    def swallowed_stop(self) -> GuardError | None:
        """The run's stop, if it was raised and the framework caught it. One never raised has no traceback."""
        stop = self.run.stopped
        return stop if stop is not None and stop.__traceback__ is not None else None

    def end(self, error: BaseException | None = None) -> None:
        if self.root is not None:
            end_span(self.root, error)

    def __del__(self) -> None:
        # Not every framework reports every end.
        with contextlib.suppress(Exception):
            self.end()
