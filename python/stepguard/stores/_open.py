"""Checks a guard's settings, and opens its side of a store."""

from __future__ import annotations

from stepguard.stores._address import checked_key, parse
from stepguard.stores._amounts import Limits, bounded
from stepguard.stores._ledger import Ledger
from stepguard.stores._time import SECOND_US, Clock
from stepguard.stores._window import Window

# Keeps a hold's end, in microseconds, within the integers that Lua's floats hold exactly.
MAX_HOLD_SECONDS = 10**9


def open_ledger(
    store: str,
    *,
    key: str | None = None,
    period: str | None = None,
    fail_open: bool = False,
    hold_seconds: float = 900,
    clock: Clock | None = None,
    limits: Limits | None = None,
) -> Ledger:
    """A budget's totals. The store is first touched when they are used."""
    if not 0 < hold_seconds <= MAX_HOLD_SECONDS:
        raise ValueError(f"hold_seconds must be above 0 and at most {MAX_HOLD_SECONDS}, not {hold_seconds!r}")
    hold_us = max(1, round(hold_seconds * SECOND_US))
    address = parse(store)
    return Ledger(address, checked_key(key), period, fail_open, hold_us, clock, limits and bounded(limits))


def open_window(
    store: str, *, key: str | None = None, fail_open: bool = False, clock: Clock | None = None
) -> Window:
    """The calls and tokens of a rate limit's last minute."""
    return Window(parse(store), checked_key(key), fail_open, clock)
