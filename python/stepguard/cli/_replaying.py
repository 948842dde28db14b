"""Replays recordings, and says what the replay could not tell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stepguard._core import replay_files
from stepguard._plurals import count
from stepguard.analysis._traces import Json, Traces
from stepguard.cli._terminal import safe
from stepguard.guards import BudgetGuard, CostCeilingGuard, RateLimitGuard, StreamGuard, TimeoutGuard

# Limits that can be replayed only if the recording has this kind of data.
NEEDS = {"max_seconds": "times", "max_cost_usd": "cost", "max_tokens": "tokens"}


def replayed(traces: Traces, guards: list[Any], *, detailed: bool = False) -> Json:
    """What `replay --json` prints. If `detailed`, it also has the `detail` that a page needs."""
    result = traces.call_replay(replay_files, guards, detailed=detailed)
    skipped = [guard for guard in guards if isinstance(guard, RateLimitGuard | StreamGuard)]
    return {
        "guards": [repr(guard) for guard in guards if guard not in skipped],
        "not_replayed": [repr(guard) for guard in skipped],
        "not_judged": list(_not_judged(guards, result["total"])),
        **result,
    }


def _not_judged(guards: list[Any], total: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for guard in guards:
        if isinstance(guard, TimeoutGuard | CostCeilingGuard | BudgetGuard):
            for setting, needed in NEEDS.items():
                if getattr(guard, setting, None) is not None and (runs := total[f"runs_without_{needed}"]):
                    yield {"guard": type(guard).__name__, "setting": setting, "lacks": needed, "runs": runs}


def is_false_stop(stop: Mapping[str, Any]) -> bool:
    return bool(stop["counts"] and stop["outcome"] == "success")


def not_replayed(result: Mapping[str, Any]) -> Iterator[str]:
    if result["not_replayed"]:
        yield safe(f"Not replayed, since they judge only live calls: {', '.join(result['not_replayed'])}")


def not_judged(result: Mapping[str, Any]) -> Iterator[str]:
    for limit in result["not_judged"]:
        runs = "any run" if limit["runs"] == result["total"]["runs"] else f"{limit['runs']:,} of the runs"
        yield (
            f"{limit['guard']}'s {limit['setting']} could not be judged on {runs}, for want of recorded "
            f"{limit['lacks']}."
        )


def gaps(result: Mapping[str, Any]) -> Iterator[str]:
    total = result["total"]
    if unmarked := total["runs"] - total["solved"] - total["unsolved"]:
        yield f"False stops and savings need an outcome, which is missing for {count(unmarked, 'run')}."
    if unknown := result["steps_without_result"]:
        yield f"No result was recorded for {count(unknown, 'step')}, so StuckGuard may miss a loop."
    if hidden := result["steps_without_text"]:
        yield (
            f"The result's text was not recorded for {count(hidden, 'step')}, "
            "so StuckGuard may take a wait for a loop."
        )
    for tool in result["idle_policies"]:
        yield f"The policy for {safe(repr(tool), 100)} did nothing: no step has that tool."
    if result["damaged"]["count"]:
        yield f"{count(result['damaged']['count'], 'damaged line')} could not be read in full."
