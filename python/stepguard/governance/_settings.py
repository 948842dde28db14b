"""Checks of the limits that constructors take."""

from __future__ import annotations

import threading


def seconds(name: str, value: float) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not 0 < value <= threading.TIMEOUT_MAX
    ):
        raise ValueError(f"{name} must be a finite number of seconds above 0, not {value!r}")
    return value


def count(name: str, value: int, most: int = 1 << 40) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most}, not {value!r}")
    return value
