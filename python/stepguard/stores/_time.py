"""Times and budget periods, in Unix microseconds."""

from __future__ import annotations

import time
from datetime import datetime, timezone
from typing import Protocol

PERIODS = ("hour", "day", "month")

SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US


class Clock(Protocol):
    @property
    def seconds(self) -> float: ...


def injected_us(clock: Clock | None) -> int | None:
    return None if clock is None else round(clock.seconds * SECOND_US)


def or_now(time_us: int | None) -> int:
    return time.time_ns() // 1000 if time_us is None else time_us


def period_start(period: str | None, now_us: int) -> int:
    if period is None:
        return 0
    if period == "hour":
        return now_us - now_us % HOUR_US
    midnight_us = now_us - now_us % DAY_US
    return midnight_us if period == "day" else midnight_us - (utc(now_us).day - 1) * DAY_US


def period_end(period: str, now_us: int) -> int:
    longest_us = {"hour": HOUR_US, "day": DAY_US, "month": 31 * DAY_US}[period]
    return period_start(period, period_start(period, now_us) + longest_us)


def utc(time_us: int) -> datetime:
    return datetime.fromtimestamp(time_us // SECOND_US, timezone.utc)
