"""Keeps a patch from repeating what the gateway of a parent `stepguard run` enforces and records.

A gateway meters every request that it gets, and trusts nothing that a client says. So it is the client that
skips the shared limits, and a client that gets this wrong can lose only its own limits.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from stepguard._core import BudgetGuard, RateLimitGuard, current_run, value_hash
from stepguard.errors import GuardError
from stepguard.run import lineage
from stepguard.tracing import Tracer
from stepguard.tracing._outputs import file_of
from stepguard.transports._hooks import warn
from stepguard.transports._providers import is_custom_host

VARIABLE = "_STEPGUARD_GATEWAYS"
#: Names the stored budgets that hold a request already. A gateway that has one of them refuses it.
HELD_HEADER = "x-stepguard-held"
#: The tracer of each `Setup`, with an id that is the same in every process that inherits it.
SETUP_IDS: WeakKeyDictionary[Tracer, str] = WeakKeyDictionary()
#: Whether the latest request was sent directly, and not through a gateway.
IS_DIRECT = ContextVar("stepguard.is_direct", default=False)
_LIMITS = (BudgetGuard, RateLimitGuard)


class Gateway:
    """A parent process's gateway.

    `guards` maps the `_identity` of each of its guards to that guard's caps.
    """

    def __init__(self, url: str, setups: list[str], traces: list[str], guards: dict[str, Any]) -> None:
        self._url, self._setups, self._traces, self._guards = url, setups, traces, guards
        self._local_copies: dict[Any, Any] = {}

    def serves(self, url: str) -> bool:
        return url.replace("//localhost:", "//127.0.0.1:", 1).startswith(f"{self._url}/")

    def has_setup(self, tracer: Tracer) -> bool:
        return SETUP_IDS.get(tracer) in self._setups

    def has_limit(self, guard: object) -> bool:
        if not isinstance(guard, _LIMITS):
            return False
        inherited = (each for tracer in SETUP_IDS if self.has_setup(tracer) for each in tracer.guards)
        return any(guard is each for each in inherited) or _identity(guard) in self._guards

    def has_sink(self, tracer: Tracer, sink: object) -> bool:
        return self.has_setup(tracer) or file_of(sink) in self._traces

    def left_to_enforce(self, guard: Any) -> Any:
        """The guard to enforce here in place of `guard`, or None if the gateway covers it."""
        theirs = self._guards.get(_identity(guard) or "")
        if theirs is None:
            return None if self.has_limit(guard) else guard
        if all(name in theirs and theirs[name] <= cap for name, cap in _caps(guard).items()):
            return None
        # This guard has lower caps on the gateway's own stored budget. Reserving there would count each call
        # twice, so a copy in memory takes the reservations.
        if guard not in self._local_copies:
            of_store = ("store", "key", "fail_open", "hold_seconds")
            settings = {name: value for name, value in guard.settings.items() if name not in of_store}
            self._local_copies[guard] = type(guard)(**settings)
        return self._local_copies[guard]

    def reduce_tracers(self, tracers: Sequence[Tracer]) -> list[Tracer]:
        """Copies each tracer without the guards and sinks that the gateway has."""
        theirs = [sink for tracer in tracers if self.has_setup(tracer) for sink in tracer.sinks]
        told = [_NotSeenByGateway(sink) for sink in theirs if file_of(sink) is None]
        return [
            tracer._copy_with(
                [*(sink for sink in tracer.sinks if not self.has_sink(tracer, sink)), *told],
                []
                if self.has_setup(tracer)
                else [g for g in map(self.left_to_enforce, tracer.guards) if g is not None],
            )
            for tracer in tracers
        ]

    def before_request(self) -> None:
        for budget, local_copy in self._local_copies.items():
            if isinstance(budget, BudgetGuard):
                _catch_up(local_copy, budget)
        if any(self.has_limit(guard) for run in lineage(current_run()) for guard in run.guards):
            warn(
                "This run lists a limit that the gateway of `stepguard run` enforces too, so its calls "
                "count twice there and may wait for their own holds. Take it off the run or its tracer"
            )


class _NotSeenByGateway:
    """Passes to a gateway's sink only what the gateway never sees: this process's stops and direct calls."""

    def __init__(self, sink: Any) -> None:
        self._sink = sink
        self._direct_calls: set[str] = set()

    def emit(self, event: dict[str, Any]) -> None:
        name, span = event["name"], event["span_id"]
        if name in ("guard.stop", "guard.refusal"):
            self._sink.emit(event)
        elif name.startswith("llm.") and event["phase"] == "start" and IS_DIRECT.get():
            self._direct_calls.add(span)
            self._sink.emit(event)
        elif event["phase"] == "end" and span in self._direct_calls:
            self._direct_calls.discard(span)
            self._sink.emit(event)


def _catch_up(local_copy: BudgetGuard, budget: BudgetGuard) -> None:
    """Adds what others have spent. If that passes a cap, or the store is down, a refusal follows."""
    with contextlib.suppress(GuardError):
        ours, total = local_copy.state, budget.state
        local_copy.consume(
            max(0, total.tokens_used - ours.tokens_used),
            max(0, total.calls_used - ours.calls_used),
            max(0.0, total.cost_used - ours.cost_used),
        )


def _identity(guard: Any) -> str | None:
    """An id that is equal, in any process, for limits that share a store or guards with the same settings."""
    if not isinstance(guard, _LIMITS):
        settings = getattr(guard, "settings", None)
        return None if settings is None else f"{value_hash([type(guard).__name__, repr(guard)]):x}"
    if guard.store is None:
        return None
    from stepguard.stores._address import parse

    name = parse(guard.store).name
    if name.startswith("sqlite:///"):
        name = os.path.realpath(name.removeprefix("sqlite:///"))
    return f"{value_hash([type(guard).__name__, name, guard.key, getattr(guard, 'period', None)]):x}"


def stored_budgets(guards: Iterable[object]) -> dict[str, BudgetGuard]:
    """The budgets that are in a store, keyed by the names that `HELD_HEADER` uses for them."""
    return {name: each for each in guards if isinstance(each, BudgetGuard) and (name := _identity(each))}


def held_header(url: str, patched: dict[str, BudgetGuard]) -> dict[str, str]:
    """The header that names the stored budgets that hold a request. It is never sent to a known provider."""
    # Naming a budget resolves its store's path, and a run mostly has the patch's own.
    listed = (guard for run in lineage(current_run()) for guard in run.guards)
    held = patched | stored_budgets(
        each for each in listed if not any(each is own for own in patched.values())
    )
    if not held:
        return {}
    serving = [gateway for gateway in PARENT_GATEWAYS if gateway.serves(url)]
    names = [name for name, budget in held.items() if not any(each.has_limit(budget) for each in serving)]
    return {HELD_HEADER: ",".join(names)} if names and is_custom_host(url) else {}


def _caps(guard: Any) -> dict[str, float]:
    names = ("max_tokens", "max_calls", "max_cost_usd", "max_calls_per_minute", "max_tokens_per_minute")
    caps = {name: getattr(guard, name, None) for name in names if isinstance(guard, _LIMITS)}
    return {name: cap for name, cap in caps.items() if cap is not None}


def is_of_gateway(tracer: Tracer) -> bool:
    return any(gateway.has_setup(tracer) for gateway in PARENT_GATEWAYS)


def for_program(tracer: Tracer) -> Tracer:
    """The tracer for the program's own runs and adapters, without the limits and sinks of any gateway.

    They reserve and record a call before its destination is known. The patch keeps the full tracer, for
    requests that bypass the gateway.
    """
    if not PARENT_GATEWAYS:
        return tracer
    sinks = [
        _NotSeenByGateway(each) if any(g.has_sink(tracer, each) for g in PARENT_GATEWAYS) else each
        for each in tracer.sinks
    ]
    return tracer._copy_with(
        sinks,
        [guard for guard in tracer.guards if not any(g.has_limit(guard) for g in PARENT_GATEWAYS)],
    )


def announce(url: str, tracers: Sequence[Tracer]) -> dict[str, str]:
    """Returns the environment variable that describes a gateway, and these tracers, to child processes."""
    guards = {_identity(guard): _caps(guard) for tracer in tracers for guard in tracer.guards}
    guards.pop(None, None)
    gateway = {
        "url": url,
        "setups": [SETUP_IDS[tracer] for tracer in tracers],
        "traces": [path for tracer in tracers for path in map(file_of, tracer.sinks) if path],
        "guards": guards,
    }
    return {VARIABLE: json.dumps([*_RECEIVED, gateway])}


try:
    _RECEIVED = json.loads(os.environ.get(VARIABLE) or "[]")
    PARENT_GATEWAYS = [Gateway(**each) for each in _RECEIVED]
except (TypeError, ValueError):
    warn(f"{VARIABLE} is not from this version of stepguard, so calls through its gateway may count twice")
    _RECEIVED, PARENT_GATEWAYS = [], []
