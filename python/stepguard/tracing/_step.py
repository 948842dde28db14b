"""A tool call as an adapter or the tool registry reports it, from its check to its result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from stepguard._core import Limits, Recorder, Run, TraceContext, check_span, end_span, open_step, start_span
from stepguard._waiting import offload
from stepguard.errors import GuardError
from stepguard.tracing._span import SpanScope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard._core import StepSource


class Step:
    """One tool call. `start` has the guards check it, and `finish` shows them its result, in any thread.

    `with step:` makes it current, so that whatever the tool does belongs to it. A traced or governed function
    of the same name is then no second step.
    """

    def __init__(
        self,
        inside: TraceContext | Recorder | Run,
        tool: str,
        args: object,
        source: StepSource,
        call_id: object = None,
    ) -> None:
        self.span = open_step(inside, tool, args, source, call_id if isinstance(call_id, str) else None)
        self._scope: SpanScope | None = None

    def check(self) -> None:
        """Raises if the guards refuse the call. `start` does this too, unless it has been done."""
        check_span(self.span)

    def start(self) -> None:
        start_span(self.span)

    async def astart(self) -> None:
        await offload(Limits(self.span).has_store, self.check)
        self.start()

    def enter(self) -> None:
        self._scope = SpanScope(self.span)
        self._scope.__enter__()

    def leave(self) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.__exit__()

    __enter__ = enter

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def finish(self, result: object = None, *, failed: bool = False) -> None:
        """Records the result, which with `failed` describes a failure. Raises if a guard trips."""
        self.span.result = result
        end_span(self.span, (result if isinstance(result, str) and result else True) if failed else None)

    def fail(self, error: BaseException) -> None:
        """Records an exception that is propagating.

        If a guard trips, the run stops, but nothing is raised.
        """
        end_span(self.span, error)

    def pause(self) -> None:
        """Ends a call that awaits approval or hands off control, which is neither a result nor a failure."""
        with contextlib.suppress(GuardError):
            end_span(self.span)

    def cancel(self) -> None:
        """Gives up a call that was checked and never started."""
        end_span(self.span)

    async def off_loop(self, ending: Callable[..., None], *args: object, **kwargs: object) -> None:
        """Calls `finish`, `fail` or `pause` without blocking the event loop."""
        # A coroutine that is being closed may not wait.
        closing = any(isinstance(arg, GeneratorExit) for arg in args)
        await offload(Limits(self.span).has_store and not closing, ending, *args, **kwargs)
