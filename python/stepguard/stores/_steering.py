"""Pauses, resumes or stops a stored budget, or sets its limits."""

from __future__ import annotations

from stepguard.stores._address import checked_key, parse
from stepguard.stores._amounts import Limits
from stepguard.stores._backends import connect
from stepguard.stores._process import store_call
from stepguard.stores._protocol import Request, State


def steer(
    store: str, key: str, period: str | None, state: State | None = None, limits: Limits = (None, None, None)
) -> None:
    """Creates the budget if it is missing. None leaves a value unchanged, and `MAX_AMOUNT` clears a limit."""
    request = Request(checked_key(key), period, "steer", new_state=state, new_limits=limits)
    store_call(connect(parse(store)).exchange, request)
