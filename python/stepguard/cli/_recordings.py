"""What `replay` and `tune` share: their inputs, and what they say about them."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping
from typing import Any

from stepguard.analysis._traces import Traces
from stepguard.cli._terminal import count, damage_lines, percent


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="traces, recorded runs or message lists, as JSON or JSON Lines, gzip too; - is standard input",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def inputs(args: argparse.Namespace) -> list[str]:
    """Each file once: a run that counted twice would seem to support a rate that it does not."""
    return Traces(args.files).paths


def warn(command: str, result: Mapping[str, Any]) -> None:
    """Says on standard error what could not be read as it should."""
    lines = damage_lines(result["damaged"])
    if result["cut_short"]:
        lines.append(
            f"too many runs were open at once, so {count(result['cut_short'], 'silent run')} "
            "had to be taken as ended; any that went on count twice"
        )
    for line in lines:
        print(f"stepguard {command}: {line}", file=sys.stderr)


def nothing_found(result: Mapping[str, Any]) -> ValueError:
    if lines := damage_lines(result["damaged"]):
        return ValueError(f"found no run that could be read; the first damage is at {lines[0]}")
    return ValueError("found no run with a step or a model call; give traces, recorded runs or message lists")


def share(tally: Mapping[str, Any], part: str, whole: str) -> str:
    """Such as `0.13% (2/1,532)`."""
    if not tally[whole]:
        return "-"
    return f"{percent(tally[part] / tally[whole], 2)} ({tally[part]:,}/{tally[whole]:,})"
