"""A model call as an adapter meters it."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from stepguard import providers
from stepguard._core import Run, Usage, current_run
from stepguard.providers._call import LEAST_OUTPUT_TOKENS, ModelCall
from stepguard.run import entered, lineage, offload

if TYPE_CHECKING:
    from stepguard._core import Hold
    from stepguard.integrations._base import Invocation


class Call(ModelCall):
    """One request of an invocation.

    Args:
        can_cap: Whether the adapter will put `output_cap` into the request.
        replaces: An earlier reservation for this very request, made with less knowledge of it.
    """

    def __init__(
        self,
        invocation: Invocation,
        model: object,
        prompt: object,
        provider: object = None,
        max_output_tokens: object = None,
        *,
        stream: bool = False,
        can_cap: bool = False,
        replaces: Call | None = None,
    ) -> None:
        asked = int(max_output_tokens) if isinstance(max_output_tokens, int | float) else 0
        inner = current_run()
        is_deeper = inner is not invocation.run and invocation.contains(inner)
        super().__init__(
            model if isinstance(model, str) else None,
            prompt,
            provider=provider if isinstance(provider, str) else None,
            run=inner if is_deeper else invocation.run,
            tracer=invocation.tracer,
            span=None if is_deeper else invocation.root,
            max_output_tokens=asked if asked > 0 else None,
            stream=stream,
        )
        self.invocation, self._can_cap, self._host = invocation, can_cap, replaces
        if not can_cap:
            # A request with a limit of its own is held in full. One without would be refused by any small
            # budget, so it goes out while what is left pays for a reply as long as the longest so far.
            self._may_lower = asked <= 0 or self._is_patched()
            self._least_output = max(LEAST_OUTPUT_TOKENS, invocation.longest_reply)

    def settle(
        self, usage: object = None, *, model: str | None = None, cut_short: bool = False, reply: object = None
    ) -> None:
        was_taken_over = self._offered and self._hold is None
        if (parsed := Usage.parse(usage)) is not None:
            self.invocation.longest_reply = max(self.invocation.longest_reply, parsed.output_tokens)
        super().settle(usage, model=model, cut_short=cut_short, reply=reply)
        # The patch took our cap for the caller's own.
        if was_taken_over and cut_short and self.output_cap is not None:
            self._stop_cut_short(reply)

    def release(self) -> None:
        """Says that no request was sent, as when a cache answered."""
        self._withdraw()
        self._close(None, 0.0, False, None)

    async def arelease(self) -> None:
        await offload(self._has_store(), self.release)

    def announce(self) -> None:
        """Tells a patched SDK of the call in this context, if `areserve` is going to run in another."""
        self._offer()

    def _offer(self) -> Call:
        return self if self._offered else super()._offer()

    def _is_patched(self) -> bool:
        return any(patch.terms and patch.provider in (self.provider or "") for patch in providers._PATCHES)

    def _reserve(self) -> None:
        self._take_over()
        super()._reserve()

    async def _areserve(self) -> None:
        await offload(self._host is not None and self._has_store(), self._take_over)
        await super()._areserve()

    def _take_over(self) -> None:
        if (host := self._host) is None or (hold := vars(host).pop("_hold", None)) is None:
            return
        hold.release()
        # The request is counted already, except by guards that the first reservation did not reach.
        self._calls = 0
        counted = {id(guard) for run in lineage(host.run) for guard in run.guards}
        if others := [guard for guard in self.run.guards if id(guard) not in counted]:
            Run._implicit(others, mode=self.run.mode)._admit().wait().release()

    def _open(self, hold: Hold) -> None:
        if not self._can_cap:
            self._most_output = hold.output_tokens
        with entered(self.run) if self._parent is None else contextlib.nullcontext():
            super()._open(hold)
        if self._host is not None:
            self._host._withdraw()
