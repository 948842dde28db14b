"""Which false stop rates can be guaranteed from a given number of solved runs."""

from __future__ import annotations

import math


def solved_needed(rate: float) -> int:
    """The fewest solved runs with which a setting can be calibrated for the rate."""
    return math.ceil(1 / rate - 1 - 1e-9)


def lowest_rate(solved: int) -> float:
    """The lowest rate that so many solved runs support, rounded up to one that is easy to type."""
    exact = 1 / (solved + 1)
    unit: float = 10 ** (math.floor(math.log10(exact)) - 1)
    return round(math.ceil(exact / unit - 1e-9) * unit, 12)


def upper_bound(stopped: int, solved: int, tail: float = 0.05) -> float:
    """The one-sided Clopper-Pearson upper bound on the false stop rate, at a confidence of 1 - `tail`."""
    if stopped >= solved:
        return 1.0
    ways = [
        math.lgamma(solved + 1) - math.lgamma(count + 1) - math.lgamma(solved - count + 1)
        for count in range(stopped + 1)
    ]
    low, high = 0.0, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        chance = sum(
            math.exp(way + count * math.log(rate) + (solved - count) * math.log1p(-rate))
            for count, way in enumerate(ways)
        )
        low, high = (rate, high) if chance > tail else (low, rate)
    return high
