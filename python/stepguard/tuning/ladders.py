"""The settings that `tune` tries. A ladder lists one setting's values (rungs), from lenient to strict."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Entry = dict[str, Any]

# From 0.1 to 10 in ratios of about 1.07, with 1 among them.
SENSITIVITIES = sorted({float(f"{10 ** (step / 32):.2g}") for step in range(-32, 33)})
DETECTORS = ("StuckGuard", "LoopGuard", "FuzzyLoopGuard", "LoopDetectionGuard", "ProgressGuard", "RetryGuard")
# How far the search favours each kind of ladder. A long solved run is strong evidence about limits, but weak
# evidence about detectors.
STEPS_WEIGHT, LIMIT_WEIGHT, DETECTOR_WEIGHT = 1, 0.5, 0.1


@dataclass(frozen=True)
class Ladder:
    type: str
    setting: str
    values: list[float]
    #: See `Ladder` in src/replay/ladders.rs.
    weight: float
    #: What a limit measures, such as "steps". It is None for a loop detector.
    measure: str | None = None
    #: A value to keep even if it saves nothing on these runs.
    default: float | None = None
    #: The limit that the config has now.
    current: float | None = None

    def entry(self, rung: int) -> Entry:
        entry: Entry = {"type": self.type, self.setting: self.values[rung]}
        if entry == {"type": "StuckGuard", "sensitivity": 1}:
            return {**entry, "sensitivity": "medium"}
        # The window has room for cycles of four calls.
        return {**entry, "window": 4 * self.values[rung]} if self.type == "LoopGuard" else entry

    def rung(self, value: float | None) -> int | None:
        return None if value is None else self.values.index(value)


def detector_ladders() -> list[Ladder]:
    counts: list[float] = [30, 25, 20, 15, 12, 10, 8, 7, 6, 5, 4, 3]
    return [
        Ladder("StuckGuard", "sensitivity", SENSITIVITIES, 2 * DETECTOR_WEIGHT, default=1),
        Ladder("RetryGuard", "max_retries", [*counts, 2], DETECTOR_WEIGHT),
        Ladder("LoopGuard", "max_repeats", counts, DETECTOR_WEIGHT),
        Ladder("ProgressGuard", "stall_threshold", counts, DETECTOR_WEIGHT),
    ]


def limit_ladders(guards: Iterable[object]) -> list[Ladder]:
    """The ladders for limits. The tightest limit of each kind among `guards` is added as a rung."""
    guards = list(guards)

    def ladder(name: str, setting: str, measure: str, values: Iterable[float], weight: float) -> Ladder:
        limits = (getattr(guard, setting) for guard in guards if type(guard).__name__ == name)
        current = min((limit for limit in limits if limit is not None), default=None)
        rungs = {*values} if current is None else {*values, current}
        return Ladder(name, setting, sorted(rungs, reverse=True), weight, measure, current=current)

    return [
        ladder("MaxStepsGuard", "max_steps", "steps", map(round, _between(2, 1e6)), STEPS_WEIGHT),
        ladder("CostCeilingGuard", "max_cost_usd", "cost", _between(1e-4, 1e5), LIMIT_WEIGHT),
        ladder("CostCeilingGuard", "max_tokens", "tokens", map(round, _between(100, 1e10)), LIMIT_WEIGHT),
        ladder("TimeoutGuard", "max_seconds", "times", _between(1, 1e7), LIMIT_WEIGHT),
    ]


def _between(least: float, most: float) -> list[float]:
    """Values with three significant digits, each about 1% above the previous one."""
    return [float(f"{least * 1.01**step:.3g}") for step in range(int(math.log(most / least, 1.01)) + 1)]
