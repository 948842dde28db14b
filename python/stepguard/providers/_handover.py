"""Lets a patch find the call that a framework adapter has opened for the same request."""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import ReferenceType, WeakKeyDictionary, ref

from stepguard._core import Run
from stepguard.run import lineage

if TYPE_CHECKING:
    from stepguard.providers._call import ModelCall

# Weakly, so that a call which its adapter loses is collected, and so charged.
_in_context: ContextVar[ReferenceType[ModelCall] | None] = ContextVar("stepguard_model_call", default=None)
# Some frameworks run their hooks in a task of their own, whose context the request never sees.
_in_run: WeakKeyDictionary[Run, list[ReferenceType[ModelCall]]] = WeakKeyDictionary()
in_use = False


def offer(call: ModelCall) -> None:
    global in_use
    if call._offered:
        return
    in_use = call._offered = True
    reference = ref(call)
    _in_context.set(reference)
    _in_run.setdefault(call.run, []).append(reference)


def withdraw(call: ModelCall) -> None:
    call._offered = False
    with contextlib.suppress(KeyError, ValueError):
        _in_run[call.run].remove(ref(call))


def find(current: Run | None, run: Run, model: str | None) -> ModelCall | None:
    """The adapter's call that a request of `model` belongs to. `current` is the run that is open, if any."""
    reference = _in_context.get()
    latest = reference() if reference else None
    if latest is not None and not (latest._offered and (current is None or _related(current, latest.run))):
        latest = None
    if latest is not None and latest._hold is not None:
        return latest
    # A batch opens all its calls in one context before it sends any.
    for owner in *lineage(latest.run if latest else None), *lineage(run):
        for reference in tuple(_in_run.get(owner, ())):
            call = reference()
            if call and call._hold and _same_model(call.model or "", model or ""):
                return call
    # Its hold went to an earlier attempt, but its run pays for this one too.
    return latest


def _related(one: Run, other: Run) -> bool:
    return one in lineage(other) or other in lineage(one)


def _same_model(one: str, other: str) -> bool:
    """Frameworks add prefixes, as in `openai/gpt-4o`, and some do not know the name at all."""
    return one.endswith(other) or other.endswith(one)
