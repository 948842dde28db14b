"""The client of a rate limit that is kept in a store."""

from __future__ import annotations

import os
from collections.abc import Callable

from stepguard.errors import StoreError
from stepguard.stores._address import Address
from stepguard.stores._link import Link
from stepguard.stores._process import store_call
from stepguard.stores._protocol import Call, Delay, Outage
from stepguard.stores._time import Clock, injected_us


class Window:
    """A stored rate limit.

    It has no state here: during an outage, the core counts the process's own calls.
    """

    def __init__(self, address: Address, key: str, fail_open: bool, clock: Clock | None) -> None:
        self.identity = f"{address.name}\nrate\n{key}"
        self.url = address.url
        self._link = Link(address, fail_open)
        self._key, self._clock = key, clock

    def __repr__(self) -> str:
        return f"<rate limit {self._key!r} in {self._link.address.name}>"

    def take(
        self,
        calls: int,
        tokens: int,
        needed_tokens: int,
        limits: tuple[int, int],
        model: str,
        arrived_us: int,
    ) -> str | Delay | None:
        """Counts a call and returns its id, or returns the delay. None means an outage with `fail_open`."""
        call = Call(os.urandom(12).hex(), calls, tokens, needed_tokens, *limits, model, arrived_us)
        return self._ask(
            lambda: self._link.backend.take(self._key, call, injected_us(self._clock)) or call.id
        )

    def add(self, tokens: int) -> None:
        self.take(0, tokens, 0, (0, 0), "", 0)

    def lower(self, call_id: str, tokens: int) -> None:
        self._ask(lambda: self._link.backend.lower(self._key, call_id, tokens))

    def pause(self, model: str, delay_us: int) -> None:
        self._ask(lambda: self._link.backend.pause(self._key, model, delay_us, injected_us(self._clock)))

    def give_back(self, call_id: str) -> None:
        self._ask(lambda: self._link.backend.forget(self._key, call_id))

    def reset(self) -> None:
        try:
            store_call(
                lambda: self._link.call(lambda: self._link.backend.forget(self._key, None), eager=True)
            )
        except Outage as outage:
            raise StoreError(f"{outage} The rate limit may not have been reset.") from None

    def _ask(self, operation: Callable[[], str | Delay | None]) -> str | Delay | None:
        try:
            return store_call(lambda: self._link.call(operation))
        except Outage as outage:
            self._link.raise_unless_fail_open(outage)
            return None
