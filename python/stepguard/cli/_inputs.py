"""The options for commands' input files, and the warnings about input that could not be read in full."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from stepguard._plurals import count
from stepguard.analysis._formatting import formats, not_a_trace
from stepguard.analysis._traces import Json
from stepguard.cli._terminal import add_json, safe


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="The runs to read: stepguard traces, or logs of other agents. Folders, gzip and zip files "
        "work too, and - means standard input.",
    )
    add_json(parser)


def add_outcomes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--outcomes",
        metavar="FILE",
        help="A CSV file, JSON file or SWE-bench report that says which runs were solved. "
        "Its outcomes replace those that the runs recorded.",
    )


def describe_inputs(found: Mapping[str, Any], outcomes_file: str | None) -> Iterator[str]:
    """The first lines of `replay` and `tune`, which say what was read."""
    yield f"Format: {formats(found['formats'])}"
    if outcomes_file is not None:
        matched = found["outcomes"]["matched"]
        yield f"Outcomes: {matched:,} from {safe(outcomes_file)}, used in place of any that were recorded"


def warn(command: str, found: Json) -> None:
    """Warns on standard error about unreadable input. Raises if nothing at all could be read."""
    damaged = found["damaged"]
    if damaged["count"] and found.get("total_events") == 0:
        raise not_a_trace(damaged)
    if "passed_over" in damaged and found.get("total_events", found.get("records")) == 0:
        raise ValueError(f"found no recording; {_skipped_files(damaged)[0]}")
    lines = damage_lines(damaged) + _skipped_files(damaged) + _unmatched_outcomes(found.get("outcomes"))
    if cut_short := found.get("cut_short"):
        lines.append(
            f"too many runs were open at once, so {count(cut_short, 'silent run')} "
            "had to be taken as ended; any that went on count twice"
        )
    for line in lines:
        print(f"stepguard {command}: {line}", file=sys.stderr)


def _skipped_files(damaged: Json) -> list[str]:
    if not (files := damaged.get("passed_over")):
        return []
    names = _some(files["named"], files["count"])
    return [f"passed over {count(files['count'], 'file')} in no known format: {names}"]


def _unmatched_outcomes(joined: Json | None) -> list[str]:
    if not joined:
        return []
    lines = []
    if left := joined["rows"] - joined["matched"]:
        lines.append(
            f"{left:,} of {count(joined['rows'], 'outcome')} matched no run's id, task or file name: "
            + _some(joined["unmatched"], left)
        )
    if joined["disputed"]:
        lines.append(
            f"result files disagree on {count(joined['disputed'], 'run')}; choose one with --outcomes"
        )
    return lines


def _some(names: list[str], total: int) -> str:
    return ", ".join([*map(safe, names), *["..."] * (total > len(names))])


def nothing_found(found: Json) -> ValueError:
    if lines := damage_lines(found["damaged"]):
        return ValueError(f"found no run that could be read; the first damage is at {lines[0]}")
    return ValueError("found no run with a step or a model call; give traces, recorded runs or message lists")


def damage_lines(damaged: Json) -> list[str]:
    """What the native reader found damaged, as `file:line: reason`."""
    lines = [safe(f"{item['file']}:{item['line']}: {item['reason']}") for item in damaged["named"]]
    if unnamed := damaged["count"] - len(lines):
        lines.append(f"... and {count(unnamed, 'more damaged line')}")
    return lines


def caveats(summary: Json) -> list[str]:
    """Notes on why the summary's figures may be incomplete."""
    notes = [f"{safe(name)} has no records." for name in summary["empty_files"][:5]]
    if len(summary["empty_files"]) > 5:
        notes.append(f"The same goes for {count(len(summary['empty_files']) - 5, 'more file')}.")
    if damaged := summary["damaged"]["count"]:
        notes.append(f"{count(damaged, 'damaged line')} could not be counted in full.")
    if unpriced := summary["unpriced_calls"]:
        notes.append(f"The cost leaves out {count(unpriced, 'model call')} of unknown price.")
    if unknown := summary["calls_without_usage"]:
        notes.append(f"The tokens leave out {count(unknown, 'model call')} whose usage was not recorded.")
    if untimed := summary["runs_without_time"]:
        notes.append(f"No time was recorded for {count(untimed, 'run')}.")
    if estimated := summary["estimated_calls"]:
        notes.append(f"The usage of {count(estimated, 'model call')} is an estimate.")
    if summary["folded"]:
        notes.append(
            "There are too many names to list: the rarest are grouped as (other), "
            "and the figures of the rest are lower bounds."
        )
    return notes
