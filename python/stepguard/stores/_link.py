"""Retries a guard's operations on its store, and handles outages."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from typing import TypeVar

from stepguard.errors import StoreError
from stepguard.stores._address import Address
from stepguard.stores._backends import connect
from stepguard.stores._protocol import Outage

T = TypeVar("T")

RETRY_PAUSE_SECONDS = 0.05
# A guard that fails open spends at most a tenth of its time waiting for a store that does not answer.
BACKOFF_PER_WAIT = 9


class Link:
    """One guard's use of a store's backend, with the state of its retries and warnings."""

    def __init__(self, address: Address, fail_open: bool) -> None:
        self.address = address
        self.backend = connect(address)
        self.fail_open = fail_open
        self._working = False
        self._warned = False
        self._outage = ""
        self._backoff_until = 0.0

    def call(self, operation: Callable[[], T], *, eager: bool = False) -> T:
        """Runs an operation that is safe to repeat. An `eager` one tries even a store that just failed."""
        start = time.monotonic()
        if start < self._backoff_until and not eager:
            raise Outage(self._outage)
        # A store that worked a moment ago is probably restarting. One that did not gets a second try
        # only, in case the connection was stale.
        retries_until_timeout = self._working and not self.fail_open
        tries = 0
        while True:
            try:
                result = operation()
            except Outage as outage:
                tries += 1
                waited = time.monotonic() - start
                if waited >= self.address.timeout or (tries > 1 and not retries_until_timeout):
                    self._working, self._outage = False, str(outage)
                    if self.fail_open and waited > RETRY_PAUSE_SECONDS:
                        self._backoff_until = time.monotonic() + waited * BACKOFF_PER_WAIT
                    raise
                if tries > 1:
                    time.sleep(RETRY_PAUSE_SECONDS)
            else:
                self._working, self._warned, self._backoff_until = True, False, 0.0
                return result

    def raise_unless_fail_open(self, outage: Outage, note: str = "") -> None:
        """Raises `StoreError` for an outage, or only warns if the guard has `fail_open=True`."""
        if not self.fail_open:
            raise StoreError(
                f"{outage} {note}Calls are refused until it is back; fail_open=True would let them through."
            ) from None
        self.warn(f"{outage} With fail_open=True, each process enforces the limit alone until it is back.")

    def warn(self, message: str) -> None:
        """Warns once in each outage."""
        if not self._warned:
            self._warned = True
            warnings.warn(message, RuntimeWarning, stacklevel=2)
