"""State that outlasts a request: the runs that clients name, and refusals that a retry must get again."""

from __future__ import annotations

import contextlib
import contextvars
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping

from stepguard.errors import GuardError, StoreError, UnknownModelError
from stepguard.gateway._errors import REFUSED, GuardRefusal, Refusal
from stepguard.tracing import Tracer

RUN_HEADER = "x-stepguard-run"
MOST_RUNS = 4096
MOST_STOPS = 16_384
LONGEST_NAME = 200
RESEND_SECONDS = 600.0


def name_in(headers: Mapping[str, str]) -> str:
    """The run name in the request's header, or an empty string if it has none."""
    name = headers.get(RUN_HEADER, "").strip()
    if len(name) > LONGEST_NAME or not name.isprintable():
        raise Refusal(REFUSED, "run_name", f"{RUN_HEADER} takes up to {LONGEST_NAME} printable characters")
    return name


def is_permanent(stop: GuardError | None) -> bool:
    """Whether the run itself caused this stop.

    Other causes may go away, so later requests are tried again.
    """
    return not (
        stop is None or stop.guard == "BudgetGuard" or isinstance(stop, StoreError | UnknownModelError)
    )


def refusal_of_run(name: str, stop: GuardError) -> Refusal:
    advice = f"The run {name!r} stays stopped; to go on, give a new name in {RUN_HEADER}."
    return GuardRefusal(REFUSED, stop.code, f"{Refusal.of(stop).message} {advice}")


class RecentRefusals:
    """Remembers recent refusals by key.

    It keeps only their text, since an exception refers to its request.
    """

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._clock = seconds, clock
        self._kept: OrderedDict[object, tuple[float, str, str]] = OrderedDict()

    def remember(self, key: object, refusal: Refusal) -> None:
        self._kept[key] = self._clock() + self._seconds, refusal.code, refusal.message
        self._kept.move_to_end(key)
        if len(self._kept) > MOST_STOPS:
            self._kept.popitem(last=False)

    def check(self, key: object) -> None:
        if (kept := self._kept.get(key)) and self._clock() < kept[0]:
            raise GuardRefusal(REFUSED, *kept[1:])


class _NamedRun:
    def __init__(self, tracer: Tracer, name: str) -> None:
        self.context, self.requests = contextvars.Context(), 0
        self.span = self.context.run(tracer.trace, f"run:{name}", {"run": name})
        self.context.run(self.span.__enter__)

    def end(self) -> None:
        stop = self.span.run.stopped
        self.context.run(self.span.__exit__, stop and type(stop), stop, None)


class NamedRuns:
    """The runs that clients name. The least recently used idle run is evicted, but its stop is remembered."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._open: OrderedDict[str, _NamedRun] = OrderedDict()
        self._stops = RecentRefusals(float("inf"))

    @contextlib.contextmanager
    def context(self, name: str) -> Iterator[contextvars.Context]:
        """A new context for each request, so that the requests of a run do not nest in each other."""
        if not name:
            yield contextvars.Context()
            return
        if (run := self._open.get(name)) is None:
            self._stops.check(name)
            self._make_room()
            run = self._open[name] = _NamedRun(self._tracer, name)
        self._open.move_to_end(name)
        if (stop := run.span.run.stopped) and not is_permanent(stop):
            run.span.run.resume()
        run.requests += 1
        try:
            yield run.context.copy()
        finally:
            run.requests -= 1

    def _make_room(self) -> None:
        if len(self._open) < MOST_RUNS:
            return
        name = next((name for name, run in self._open.items() if not run.requests), None)
        if name is None:
            raise Refusal(429, "too_many_runs", f"{MOST_RUNS:,} named runs have calls in flight")
        run = self._open.pop(name)
        if (stop := run.span.run.stopped) and is_permanent(stop):
            self._stops.remember(name, refusal_of_run(name, stop))
        run.end()

    def close(self) -> None:
        while self._open:
            self._open.popitem(last=False)[1].end()
