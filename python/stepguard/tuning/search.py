"""The settings that are tried, and the config that comes of the best."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from itertools import product
from typing import Any

from stepguard._core import tune_files
from stepguard.config import PROFILES, VERSION, Config

Entry = dict[str, Any]

CURVE = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
# From 0.1 to 10 in ratios of about 1.07, with 1 among them.
SENSITIVITIES = sorted({float(f"{10 ** (step / 32):.2g}") for step in range(-32, 33)})


def _family(name: str, **choices: Sequence[float]) -> list[Entry]:
    return [{"type": name, **dict(zip(choices, row, strict=True))} for row in product(*choices.values())]


def families() -> list[list[Entry]]:
    """The candidates for each guard. Between two that do equally well, the earlier is taken."""
    return [
        _family("StuckGuard", sensitivity=sorted(SENSITIVITIES, key=lambda level: abs(math.log(level)))),
        [
            {"type": "LoopGuard", "max_repeats": repeats, "window": repeats * longest_cycle}
            for repeats in (12, 8, 6, 5, 4, 3, 2)
            for longest_cycle in (1, 2, 4, 8)
        ],
        [
            {**entry, "max_tool_repeats": repeats, "window": window}
            for repeats, window in ((20, 30), (15, 30), (12, 15), (10, 20), (8, 10), (6, 10), (5, 10), (4, 6))
            for entry in _family("FuzzyLoopGuard", max_alternations=(8, 5, 3), similarity=(1.0, 0.8, 0.5))
        ],
        _family(
            "LoopDetectionGuard",
            min_repeats=(10, 8, 6, 5, 4, 3, 2),
            window=(10, 30),
            similarity=(1.0, 0.9, 0.75, 0.6, 0.4),
        ),
        _family("ProgressGuard", stall_threshold=(20, 15, 12, 10, 8, 6, 5, 4, 3), similarity=(1.0, 0.9, 0.8)),
        _family("RetryGuard", max_retries=(20, 15, 10, 8, 6, 5, 4, 3, 2)),
    ]


def tune(files: Sequence[str], start: Config, target: Config, max_false_stops: float) -> dict[str, Any]:
    """The native result, beside `start`'s detectors. Its `config` is `target` with the best detectors."""
    tuned_types = {group[0]["type"] for group in families()}
    current = [
        {"type": type(guard).__name__, **guard.settings}
        for guard in start.all_guards(stores=False)
        if type(guard).__name__ in tuned_types
    ]
    others = [entry for entry in target.document.get("guards") or () if entry["type"] not in tuned_types]
    policies = [entry for entry in others if entry["type"] == "ToolPolicy"]
    # The file cannot take away a detector that its profile adds, so every choice includes it.
    fixed = [entry for entry in PROFILES[target.profile or "default"] if entry["type"] in tuned_types]
    groups = [group for group in families() if all(group[0]["type"] != entry["type"] for entry in fixed)]
    candidates = [entry for group in groups for entry in group]

    def built(chosen: list[Entry]) -> list[Any]:
        return Config(target.path, {"guards": [*chosen, *policies]}).guards() or []

    places = iter(range(1, len(candidates) + 1))
    numbered = [[next(places) for _ in group] for group in groups]
    levels = {place: candidates[place - 1]["sensitivity"] for place in numbered[0]}
    result: dict[str, Any] = json.loads(
        tune_files(
            files,
            [built(current), *(built([entry, *fixed]) for entry in candidates)],
            families=numbered,
            cautious=[place for place, level in levels.items() if level <= 1],
            max_false_stops=max_false_stops,
            curve=sorted({*CURVE, max_false_stops}),
            progress=True,
        )
    )
    alone, found = result.pop("alone"), [candidates[place - 1] for place in result.pop("chosen")]
    keep = _is_as_good(alone[0], result["held_out"], max_false_stops)
    return {
        "max_false_stops": max_false_stops,
        # With no false stop in n runs, the rate is below 3 / n at 95% confidence.
        "solved_needed": math.ceil(3 / max_false_stops - 1e-9),
        "current_guards": current,
        "tuned_guards": found + fixed,
        "kept_current": keep,
        "current": alone[0],
        **result,
        "stuck_guard": [
            {"sensitivity": levels[place], **alone[place]} for place in sorted(levels, key=levels.__getitem__)
        ],
        "config": {"version": VERSION, **target.document, "guards": [*(current if keep else found), *others]},
    }


def _is_as_good(current: dict[str, Any], tuned: dict[str, Any], max_false_stops: float) -> bool:
    within_rate = current["false_stops"] <= max_false_stops * current["solved"]
    return bool(within_rate and current["saved_steps"] >= tuned["saved_steps"])
