"""Budgets and rate limits that processes and machines share.

`read_budgets` and `BudgetStatus` are public. The rest serves `BudgetGuard` and `RateLimitGuard`.
"""

from __future__ import annotations

from stepguard.stores._address import connect, parse
from stepguard.stores._address import public_url as public_url
from stepguard.stores._ledger import Ledger
from stepguard.stores._memory import MemoryLedger, MemoryWindow
from stepguard.stores._protocol import PERIODS, SECOND_US, Clock, Limits, Request, bounded
from stepguard.stores._status import BudgetStatus
from stepguard.stores._window import Window

__all__ = ["BudgetStatus", "read_budgets"]

MAX_KEY_LENGTH = 512
# Keeps a hold's end, in microseconds, within the integers that Lua's floats hold exactly.
MAX_HOLD_SECONDS = 10**9


def open_ledger(
    store: str | None,
    *,
    key: str | None = None,
    period: str | None = None,
    fail_open: bool = False,
    hold_seconds: float = 900,
    clock: Clock | None = None,
    limits: Limits | None = None,
) -> Ledger | MemoryLedger:
    """A budget's totals. The store is first touched when they are used."""
    if period is not None and period not in PERIODS:
        raise ValueError(f"period must be 'hour', 'day', 'month' or None, not {period!r}")
    if not 0 < hold_seconds <= MAX_HOLD_SECONDS:
        raise ValueError(f"hold_seconds must be above 0 and at most {MAX_HOLD_SECONDS}, not {hold_seconds!r}")
    hold_us = max(1, round(hold_seconds * SECOND_US))
    if store is None:
        _refuse_key(key)
        return MemoryLedger(period, hold_us, clock)
    return Ledger(parse(store), _checked(key), period, fail_open, hold_us, clock, limits and bounded(limits))


def open_window(
    store: str | None, *, key: str | None = None, fail_open: bool = False, clock: Clock | None = None
) -> Window | MemoryWindow:
    """The calls of a rate limit's last minute."""
    if store is None:
        _refuse_key(key)
        return MemoryWindow(clock)
    return Window(parse(store), _checked(key), fail_open, clock)


def read_budgets(store: str, key: str | None = None) -> list[BudgetStatus]:
    """Every budget in a store, or those of one key. It creates and changes nothing.

    Raises:
        StoreError: The store is missing, unreachable or unreadable.
    """
    backend = connect(parse(store))
    names = backend.budgets(None if key is None else _checked(key))
    return [
        BudgetStatus.of(name, period, backend.exchange(Request(name, period, action="peek")))
        for name, period in sorted(names, key=lambda pair: (pair[0], pair[1] or ""))
    ]


def _checked(key: object) -> str:
    if key is None:
        raise ValueError("a store needs key=NAME: guards that give the same store and key share one limit")
    if not isinstance(key, str):
        raise TypeError(f"key must be a string, not {type(key).__name__}")
    if not key.strip() or len(key) > MAX_KEY_LENGTH or not key.isprintable():
        raise ValueError(f"key must be 1 to {MAX_KEY_LENGTH} printable characters, not {key[:40]!r}")
    return key


def _refuse_key(key: str | None) -> None:
    if key is not None:
        raise ValueError("key needs store=URL: without a store, the limit is private to this process")
