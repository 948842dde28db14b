"""One guard's side of a rate limit that is kept in a store."""

from __future__ import annotations

import os

from stepguard.errors import StoreError
from stepguard.stores._address import Address
from stepguard.stores._link import Link
from stepguard.stores._memory import MemoryWindow
from stepguard.stores._process import TURN
from stepguard.stores._protocol import Clock, Outage, injected_us


class Window:
    def __init__(self, address: Address, key: str, fail_open: bool, clock: Clock | None) -> None:
        self.identity = f"{address.name}\nrate\n{key}"
        self.url = address.url
        self._link = Link(address, fail_open)
        self._key, self._clock = key, clock
        # This process's own calls, which are all that it can count during an outage.
        self._own = MemoryWindow(clock)

    def __repr__(self) -> str:
        return f"<rate limit {self._key!r} in {self._link.address.name}>"

    def take(self, limit: int) -> str | int:
        """Counts a call and gives its id, or gives the nanoseconds until one would be admitted."""
        TURN.refuse_nesting()
        link, call_id = self._link, os.urandom(12).hex()
        with TURN:
            if link.fail_open and isinstance(wait_ns := self._own.take(limit, call_id), int):
                return wait_ns
            try:
                wait_us = link.call(
                    lambda: link.backend.take(self._key, call_id, limit, injected_us(self._clock))
                )
            except Outage as outage:
                link.overlook(outage)
                return call_id
            if wait_us:
                self._own.give_back(call_id)
            return wait_us * 1000 or call_id

    def give_back(self, call_id: str) -> None:
        self._own.give_back(call_id)
        try:
            self._forget(call_id)
        except Outage as outage:
            self._link.overlook(outage)

    def reset(self) -> None:
        self._own.reset()
        try:
            self._forget(None)
        except Outage as outage:
            raise StoreError(f"{outage} The rate limit may not have been reset.") from None

    def _forget(self, call_id: str | None) -> None:
        TURN.refuse_nesting()
        with TURN:
            self._link.call(lambda: self._link.backend.forget(self._key, call_id), eager=call_id is None)
