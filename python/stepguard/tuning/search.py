"""Runs the native search over the candidate settings, and turns its choice into a config."""

from __future__ import annotations

from typing import Any

from stepguard._core import tune_files
from stepguard.analysis._traces import Traces
from stepguard.config import PROFILES, VERSION, Config
from stepguard.tuning.bounds import lowest_rate, solved_needed, upper_bound
from stepguard.tuning.ladders import DETECTORS, Entry, Ladder, detector_ladders, limit_ladders

CURVE = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
LIMITS = ("MaxStepsGuard", "CostCeilingGuard", "TimeoutGuard")


def tune(traces: Traces, start: Config, target: Config, max_false_stops: float) -> dict[str, Any]:
    """Tunes the guards and compares them with `start`.

    The result's `config` is `target` with the new ones.
    """
    guards = start.all_guards(stores=False)
    detectors = [_entry(guard) for guard in guards if type(guard).__name__ in DETECTORS]
    # The limits of the file that is rewritten are never lost, whichever detectors it is compared with.
    limits = [_entry(guard) for guard in target.all_guards(stores=False) if type(guard).__name__ in LIMITS]
    others = [
        entry for entry in target.document.get("guards") or () if entry["type"] not in DETECTORS + LIMITS
    ]
    policies = [entry for entry in others if entry["type"] == "ToolPolicy"]
    # The file cannot take away a detector that its profile adds, so every choice includes it.
    fixed = [entry for entry in PROFILES[target.profile or "default"] if entry["type"] in DETECTORS]
    mildest = [detector_ladders()[0].entry(0)] if target.profile else []

    def built(entries: list[Entry]) -> list[Any]:
        return Config(target.path, {"guards": [*entries, *policies]}).guards() or []

    taken = {entry["type"] for entry in fixed}
    ladders = [ladder for ladder in detector_ladders() if ladder.type not in taken]
    ladders += limit_ladders(built(limits))
    native = [
        {
            "measure": ladder.measure,
            "rungs": ladder.values
            if ladder.measure
            else [built([ladder.entry(rung)]) for rung in range(len(ladder.values))],
            "weight": ladder.weight,
            "default": ladder.rung(ladder.default),
            "current": ladder.rung(ladder.current),
        }
        for ladder in ladders
    ]
    result = traces.call_replay(
        tune_files,
        native,
        current=built(detectors),
        is_current_chosen=start.document.get("guards") is not None,
        fixed=built(fixed + mildest),
        max_false_stops=max_false_stops,
        curve=[rate for rate in CURVE if rate != max_false_stops],
    )
    if "curve" in result:
        # The core cross-validates the requested rate anyway, so its point needs no second fit.
        requested = {"max_false_stops": max_false_stops, "held_out": result["held_out"]}
        result["curve"] = sorted([*result["curve"], requested], key=lambda point: point["max_false_stops"])
    chosen = result.pop("chosen")
    rungs = list(zip(ladders, chosen["rungs"], strict=True))
    found = [ladder.entry(rung) for ladder, rung in rungs if rung is not None and not ladder.measure]
    if chosen["has_current_detectors"]:
        found, fixed = detectors, []
    elif chosen["rungs"][0] is None:
        found = mildest + found
    new_limits, raised = _changed(limits, [(ladder, rung) for ladder, rung in rungs if ladder.measure])
    kept_current = chosen["has_current_detectors"] and new_limits == limits
    lacking = [pair for pair in zip(ladders, result.pop("lacking", ()), strict=False) if pair[1]]
    return {
        "max_false_stops": max_false_stops,
        "current_guards": detectors + limits,
        "tuned_guards": found + fixed + new_limits,
        "kept_current": kept_current,
        "raised_limits": raised,
        "solved_without": {ladder.measure: runs for ladder, runs in lacking},
        "unjudged_limits": [ladder.setting for ladder, _ in lacking if ladder.current is not None],
        **_guarantee(result, max_false_stops),
        "stuck_guard": [
            {"sensitivity": level, **tally}
            for level, tally in zip(ladders[0].values, result.pop("alone", ()), strict=False)
        ],
        **result,
        "config": {"version": VERSION, **target.document, "guards": [*found, *new_limits, *others]},
    }


def _entry(guard: Any) -> Entry:
    return {
        "type": type(guard).__name__,
        **{key: value for key, value in guard.settings.items() if value is not None},
    }


def _changed(limits: list[Entry], rungs: list[tuple[Ladder, int | None]]) -> tuple[list[Entry], list[Entry]]:
    """The limits with their new values and their other settings, and which of them have been raised."""
    limits, raised = [dict(entry) for entry in limits], []
    for ladder, rung in rungs:
        if rung is None or (value := ladder.values[rung]) == ladder.current:
            continue
        if ladder.current is not None and value > ladder.current:
            raised.append(
                {"type": ladder.type, "setting": ladder.setting, "from": ladder.current, "to": value}
            )
        same = [entry for entry in limits if entry["type"] == ladder.type and ladder.setting in entry]
        for entry in same:
            entry[ladder.setting] = value
        if not same:
            limits.append({"type": ladder.type, ladder.setting: value})
    return limits, raised


def _guarantee(result: dict[str, Any], rate: float) -> dict[str, Any]:
    """The guarantee on false stops for new runs, and the dollars saved for each solved run that is lost."""
    fitted, allowance = result["fitted"], result.pop("allowance", 0)
    solved, is_calibrated = fitted["solved"], result.pop("calibrated", False)
    is_guaranteed = result.pop("guaranteed", False)
    # Settings that were kept may have been tuned on these very runs, so they get no better bound than new
    # ones.
    stopped = max(allowance - 1 if is_calibrated else 0, result.pop("solved_stopped", 0))
    # Adding one accounts for the next run: even settings that have stopped no solved run yet may stop it.
    expected = (stopped + 1) / (solved + 1) if solved else None
    dollars = fitted["saved_cost_usd"] + fitted["saved_estimated_cost_usd"]
    has_dollars = fitted["unsolved_cost_usd"] or fitted["unsolved_estimated_cost_usd"]
    return {
        "calibrated": is_calibrated,
        "guaranteed": is_guaranteed,
        "expected_false_stop_rate": expected,
        "false_stop_upper_bound": upper_bound(stopped, solved) if solved else None,
        "usd_saved_per_solved_run_lost": dollars / (expected * solved) if expected and has_dollars else None,
        "solved_needed": solved_needed(rate),
        "lowest_supported_rate": lowest_rate(solved) if solved else None,
    }
