"""The timelines of chosen runs, within a fixed total size."""

from __future__ import annotations

import bisect
import json

from stepguard.analysis._traces import Json, Traces

# The fields of an item, in the native reader's order. A text field holds an index into the list of texts.
ITEM_FIELDS = ("kind", "step", "same_as", "at_ms", "duration_ms", "cost_usd", "tokens")
TEXT_FIELDS = ("name", "input", "output", "error")
# A run that a guard stopped may take this many times the room of another.
_STOPPED_SHARE = 8


def read(
    traces: Traces, runs: list[Json], *, items: int, detailed: int, per_run: int, longest_text: int
) -> str:
    """Returns JSON with about `items` items in all, of which `detailed` include arguments and results."""
    kept, with_texts = _shares(runs, items, per_run), _shares(runs, detailed, per_run)
    wanted = [
        {"locator": run["_locator"], "started": run["started"], "keep": keep, "detailed": texts}
        for run, keep, texts in zip(runs, kept, with_texts, strict=True)
    ]
    return traces.timelines(wanted, longest_text)


def of_one(traces: Traces, run: Json, items: int, longest_text: int) -> tuple[list[Json], Json]:
    """The run's items, and why it was stopped."""
    found = json.loads(
        read(traces, [run], items=items, detailed=items, per_run=items, longest_text=longest_text)
    )
    (timeline,) = found["runs"]
    rows = [dict(zip(ITEM_FIELDS + TEXT_FIELDS, values, strict=True)) for values in timeline["items"]]
    spelled = [row | {field: found["texts"][row[field]] for field in TEXT_FIELDS} for row in rows]
    return spelled, timeline["stop"]


def _shares(runs: list[Json], total: int, per_run: int) -> list[int]:
    """Short runs stay whole, and long ones are cut to the greatest length that fits the total."""
    needs = [(min(run["_locator"][1], per_run), _STOPPED_SHARE if run["guard"] else 1) for run in runs]

    def at(level: int) -> list[int]:
        return [min(need, level * weight) for need, weight in needs]

    return at(max(1, bisect.bisect_right(range(1, per_run + 1), total, key=lambda level: sum(at(level)))))
