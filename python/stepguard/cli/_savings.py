"""What stops would have saved, and how much of that is an estimate, for `replay` and `tune`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stepguard._plurals import count
from stepguard.analysis._formatting import dollars


def saved_tokens(tally: Mapping[str, Any]) -> str:
    return _marked(tally, "tokens", "{:,}".format)


def saved_dollars(tally: Mapping[str, Any]) -> str:
    return _marked(tally, "cost_usd", dollars)


def _marked(tally: Mapping[str, Any], name: str, spelled: Any) -> str:
    if not tally[f"unsolved_{name}"] and not tally[f"unsolved_estimated_{name}"]:
        return "-"
    estimated = tally[f"saved_estimated_{name}"]
    return f"{'~' if estimated else ''}{spelled(tally[f'saved_{name}'] + estimated)}"


def estimate_notes(tally: Mapping[str, Any]) -> Iterator[str]:
    if tally["unsolved_estimated_tokens"] or tally["unsolved_estimated_cost_usd"]:
        yield (
            "~ is an estimate: tokens that were not recorded are estimated from the size of the text, and "
            "where the cache is unknown, earlier input is priced as cached."
        )
    if tally["unsolved"] and not tally["unsolved_cost_usd"] and not tally["unsolved_estimated_cost_usd"]:
        yield (
            "No savings in dollars are shown, since the unsolved runs record no cost and name no "
            "model with a known price."
        )
    elif tally["unsolved"] and tally["runs_without_cost"]:
        lacking = count(tally["runs_without_cost"], "run")
        yield (
            f"The cost of {lacking} is unknown; those count in the dollars only if their model has a price."
        )
