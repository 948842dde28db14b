"""Pairs the tool calls of a reply with their results in a later request, and makes steps of them."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from stepguard._core import Run, value_hash
from stepguard._iterations import iterations
from stepguard.errors import BudgetExceeded, GuardError, StoreError
from stepguard.tracing import TraceContext

# Calls that are never answered, as when a tool only serves to get structured output, must not pile up.
_MOST_PENDING = 1024


class ToolCall(NamedTuple):
    key: str
    tool: str
    args: object


class ToolResult(NamedTuple):
    key: str
    result: object
    failed: bool = False


class _Reply:
    """The calls of one reply share the point from which others may have reported them."""

    def __init__(self, run: Run) -> None:
        self.steps_taken = run.steps_taken
        self.iterations = iterations.get(run)
        self.seen: dict[str, int] = {}

    def was_reported(self, run: Run, tool: str) -> bool:
        """Whether a decorator, a registry, an adapter or the runner has made a step of the next such call."""
        if iterations.get(run) != self.iterations:
            return True
        self.seen[tool] = count = self.seen.get(tool, 0) + 1
        return run._steps_since(self.steps_taken, tool) >= count


_pending: WeakKeyDictionary[Run, dict[str, tuple[ToolCall, _Reply]]] = WeakKeyDictionary()
# A run that does not latch would let a retry through, as its results are steps already. This is the
# fingerprint of the request that it last stopped, and the stop without the traceback that holds the run.
_stopped: WeakKeyDictionary[Run, tuple[int, GuardError]] = WeakKeyDictionary()


def expect(run: Run, calls: Iterable[ToolCall]) -> None:
    pending = _pending.setdefault(run, {})
    reply = _Reply(run)
    for call in calls:
        if isinstance(call.tool, str) and call.tool:
            pending[call.key] = call, reply
    if len(pending) > _MOST_PENDING:
        for key in list(pending)[: -_MOST_PENDING // 2]:
            pending.pop(key, None)


def record(run: Run, results: Iterable[ToolResult], span: TraceContext, request: object) -> None:
    """Makes a step of each result that answers an expected call, so that none counts twice.

    Every result is recorded, since its tool has run; then the first stop among them is raised, now
    and whenever `request` is tried again.
    """
    if (stopped := _stopped.get(run)) is not None and stopped[0] == value_hash(request):
        run._stop(copy.copy(stopped[1]))
    pending = _pending.get(run, {})
    first_stop = None
    for key, result, failed in results:
        if (found := pending.pop(key, None)) is None:
            continue
        (_, tool, args), reply = found
        if reply.was_reported(run, tool):
            continue
        if isinstance(args, str):
            # Parsed, the order of keys and the spacing no longer matter.
            with contextlib.suppress(ValueError, RecursionError):
                args = json.loads(args)
        before = run.steps_taken
        try:
            run.step(tool, args, result, error=failed)
        except GuardError as stop:
            first_stop = first_stop or stop
        if run.steps_taken > before:
            span._note_step(tool, args, result, error=failed)
    if first_stop is not None:
        if run.stopped is None and not isinstance(first_stop, BudgetExceeded | StoreError):
            _stopped[run] = value_hash(request), copy.copy(first_stop)
        raise first_stop
