"""Validates constructor arguments. Each function returns the value that it has checked."""

from __future__ import annotations

import threading


def seconds(name: str, value: float) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not 0 < value <= threading.TIMEOUT_MAX:
        raise ValueError(f"{name} must be a finite number of seconds above 0, not {value!r}")
    return value


def count(name: str, value: int, least: int = 1, most: int = 1 << 40) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return value


def flag(name: str, value: bool) -> bool:
    """Accepts only a real bool, since the string "false" is truthy and would switch a protection off."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value
