"""Summarises recordings as a dict."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, cast

from stepguard.analysis._traces import Json, Paths, Traces

COSTLIEST_RUNS = 10


def summarize_trace(path_or_events: Paths | Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the totals, the breakdowns by model and tool, and the most expensive runs of a recording.

    The argument is a path, a list of paths, or a list of trace records. A damaged line raises no error.
    Instead, the result counts and names such lines under `damaged`.

    Raises:
        OSError: A file cannot be read.
        ValueError: A trace has a newer format.
    """
    if isinstance(path_or_events, Mapping | bytes) or not isinstance(path_or_events, Iterable | os.PathLike):
        raise TypeError(
            f"expected a path, or a list of paths or records, not {type(path_or_events).__name__}"
        )
    items = [path_or_events] if isinstance(path_or_events, str | os.PathLike) else list(path_or_events)
    if items and isinstance(items[0], str | os.PathLike):
        return public(Traces(cast("list[str]", items)).summary({"limit": COSTLIEST_RUNS}))
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "records")
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(json.dumps(record, default=repr) + "\n" for record in items)
        summary = summarize_trace(path)
    for line in summary["damaged"]["named"]:
        line["file"] = "<records>"
    return {**summary, "files": [], "empty_files": []}


def public(summary: Json) -> Json:
    """Removes a native summary's internal fields. Its first listing must be of the most expensive runs."""
    shown = {key: value for key, value in summary.items() if key not in ("listings", "sightings")}
    between = 0.0 if summary["started"] is None else round((summary["ended"] - summary["started"]) * 1e3, 3)
    is_timed = between or not summary["runs"] or summary["runs"] > summary["runs_without_time"]
    shown["duration_ms"] = max(between, summary["sightings"]["longest_ms"]) if is_timed else None
    shown["dearest_runs"] = [public_run(run) for run in summary["listings"][0]["runs"]]
    return shown


def public_run(run: Json) -> Json:
    return {key: value for key, value in run.items() if key != "_locator"}
