"""A model call as an adapter meters it."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar

from stepguard._core import Usage, current_run, declare_call, value_hash
from stepguard._waiting import offload
from stepguard.errors import GuardError
from stepguard.transports._driver import aadmit, aclose, admit_or_close
from stepguard.transports._failures import cost_nothing
from stepguard.transports._patches import is_patched
from stepguard.transports._reading import close_dropped

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence

    from stepguard.integrations._base import Invocation

P = ParamSpec("P")
T = TypeVar("T")


class ToolCall(NamedTuple):
    key: str
    tool: str
    args: object


class Call:
    """One request of an invocation: reserved, and then settled, released, failed or abandoned.

    If a patch later sees the same request, it takes the call over, since it can lower the output cap and sees
    each retry. Ending this object then charges nothing.

    Args:
        prompt: Messages, tools and whatever else is sent, in any shape.
        max_output_tokens: The request's own output cap.
        can_cap: Whether the adapter will put `output_cap` into the request.
        is_forecast: Whether the request is not final yet, so that a later hook may report it more exactly.
        call_id: The framework's own id for the call.
    """

    def __init__(
        self,
        invocation: Invocation,
        model: object,
        prompt: object,
        provider: object = None,
        max_output_tokens: object = None,
        *,
        can_cap: bool = False,
        is_forecast: bool = False,
        call_id: str | None = None,
    ) -> None:
        self.invocation = invocation
        inner = current_run()
        is_inner = inner is not None and inner is not invocation.run and invocation.contains(inner)
        self.run = inner if inner is not None and is_inner else invocation.run
        provider_name = provider if isinstance(provider, str) else None
        asked = max_output_tokens if isinstance(max_output_tokens, int | float) else 0
        # If we cannot lower its output cap, a request that sets one reserves that cap in full. A request
        # without a cap would be refused by any small budget, so it is sent as long as the budget can pay for
        # the longest reply so far.
        may_lower = can_cap or not asked >= 1 or is_patched(provider_name or "")
        self._call = declare_call(
            self.run,
            invocation.tracer._recorder,
            "forecast" if is_forecast else "adapter",
            model if isinstance(model, str) else "",
            prompt,
            provider=provider_name,
            max_output_tokens=int(min(asked, 1e18)) if asked >= 1 else None,
            least_output_tokens=(0 if can_cap else invocation.longest_reply) if may_lower else None,
            can_cap=can_cap,
            call_id=call_id,
            parent=None if is_inner else invocation.root,
        )

    @property
    def is_holding(self) -> bool:
        return self._call.is_holding

    @property
    def output_cap(self) -> int | None:
        """Set on reserving, if the budget pays for less output than the request allows."""
        return self._call.output_cap

    def reserve(self) -> Call:
        """Waits until the worst case is set aside. Raises the stop if the call may not be sent."""
        admit_or_close(self._call)
        return self

    async def areserve(self) -> Call:
        try:
            await aadmit(self._call, b"")
        except BaseException as error:
            await aclose(self._call, error, free=True)
            raise
        return self

    def feed(self, text: str) -> None:
        """Takes a piece of the streamed reply. Raises if it repeats itself or the deadline has passed."""
        if not self.is_holding:
            return
        try:
            self._call.feed_text(text)
        except GuardError as stop:
            self._call.close(stop)
            raise

    def settle(
        self,
        usage: object = None,
        *,
        model: str | None = None,
        cut_short: bool = False,
        reply: object = None,
        tool_calls: Sequence[ToolCall] = (),
    ) -> None:
        """Charges `usage`, or an estimate if it is missing or malformed.

        Raises:
            BudgetExceeded: With `reply`, if that was `cut_short` by `output_cap`.
        """
        if (parsed := Usage.parse(usage)) is not None:
            self.invocation.longest_reply = max(self.invocation.longest_reply, parsed.output_tokens)
        if self._call.is_closed:
            return
        calls = [
            (key, tool, _encoded(args)) for key, tool, args in tool_calls if isinstance(tool, str) and tool
        ]
        self._call.replied(parsed, model if isinstance(model, str) else None, bool(cut_short), reply, calls)
        self._call.close()
        # A patch cannot tell that we lowered the output cap, so we raise the error.
        if (stop := self._call.cut_short()) is not None:
            stop.reply = reply
            raise stop

    def release(self) -> None:
        """Says that no request was sent, as when a cache answered."""
        self._call.close(free=True)

    def fail(self, error: BaseException) -> None:
        """Releases the hold if `error` shows that nothing was spent, and otherwise charges all of it."""
        self._call.close(error, cost_nothing(error))

    async def afail(self, error: BaseException) -> None:
        await aclose(self._call, error, cost_nothing(error))

    def abandon(self) -> None:
        """Charges the hold for a reply that nobody will finish reading."""
        self._call.close()

    def off_loop(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        """Does work that charges the call, in a thread if it must ask a store."""
        return offload(self._call.has_store, work, *args, **kwargs)

    def __del__(self) -> None:
        if hasattr(self, "_call") and self.is_holding:
            close_dropped(self._call)


def _encoded(args: object) -> str:
    try:
        return args if isinstance(args, str) else json.dumps(args)
    except (TypeError, ValueError, RecursionError):
        return f"{value_hash(args):x}"
