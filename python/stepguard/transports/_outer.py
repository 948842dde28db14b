"""Keeps the guards and sinks of `stepguard run` and of parent processes when the program sets up its own.

Only the tracer that patched last records a call and finds its loops, so that tracer must have theirs too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepguard.tracing import Tracer
from stepguard.tracing._outputs import missing_sinks
from stepguard.tracing._tracer import _missing_guards

#: The tracers that apply for the rest of the process, oldest first.
TRACERS: list[Tracer] = []


def missing_guards(own: Sequence[Any], outer: Sequence[Tracer]) -> list[Any]:
    """The outer tracers' guards of the classes that `own` lacks. Their shared limits apply anyway."""
    missing: list[Any] = []
    for tracer in reversed(outer):
        missing += _missing_guards(tracer._per_run_guards, [*own, *missing], False)
    return missing


def with_outer_guards(own: list[Any], are_defaults: bool) -> list[Any]:
    """The guards for a new setup. Its own replace the outer ones of their class, unless nobody chose them."""
    if not are_defaults:
        return missing_guards(own, TRACERS) + own
    outer = missing_guards((), TRACERS)
    return outer + _missing_guards(own, outer, False)


def completed(tracers: Sequence[Tracer]) -> Tracer:
    """The last of the tracers, or a copy with what it lacks of the outer ones among them."""
    tracer, outer = tracers[-1], [each for each in tracers if each in TRACERS]
    sinks = missing_sinks([sink for each in outer for sink in each.sinks], tracer._all_sinks)
    guards = missing_guards(tracer.guards, outer)
    if not sinks and not guards:
        return tracer
    return tracer._copy_with([*tracer.sinks, *sinks], [*tracer.guards, *guards])
