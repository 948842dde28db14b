"""Renders self-contained HTML pages, including that of `stepguard report`."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import TextIO

from stepguard.analysis import _timelines
from stepguard.analysis._summary import public, public_run
from stepguard.analysis._traces import Json, Traces

MOST_RUNS = 10_000
# `write` expects its summary's second listing to come from this query.
LISTING = {"order": "troubled", "limit": MOST_RUNS}
_SCRIPTS = ("parts.js", "chart.js", "timeline.js", "main.js")
_CHUNK = 1 << 18


def write(file: TextIO, traces: Traces, summary: Json, notices: list[str]) -> None:
    runs = summary["listings"][1]["runs"]
    if len(runs) < summary["runs"]:
        notices = [
            *notices,
            f"The table lists {len(runs):,} of {summary['runs']:,} runs: stopped runs first, then those that "
            "failed or did not finish, then the most expensive. Totals cover all of them.",
        ]
    data = {
        "report": public(summary),
        "notices": notices,
        "run_fields": list(public_run(runs[0])) if runs else [],
        "run_rows": [list(public_run(run).values()) for run in runs],
        "item_fields": _timelines.ITEM_FIELDS + _timelines.TEXT_FIELDS,
        "text_fields": _timelines.TEXT_FIELDS,
    }
    steps = _timelines.read(traces, runs, items=200_000, detailed=50_000, per_run=1000, longest_text=160)
    report = escape_for_script(json.dumps(data, separators=(",", ":")))
    render(
        file, "report", "page.html", ["page.css"], _SCRIPTS, report=report, timelines=escape_for_script(steps)
    )


def render(
    file: TextIO,
    command: str,
    body: str,
    styles: Iterable[str],
    scripts: Iterable[str],
    **markup: Iterable[str],
) -> None:
    """Writes a page from the files in `page/`.

    `markup` is inserted as it is, so pass JSON through `escape_for_script` first.
    """
    style, script = "\n".join(map(_part, styles)), "\n".join(map(_part, scripts))
    fillings = {
        "command": [command],
        "style": [style],
        "script": [script],
        "style_hash": [_hash(style)],
        "script_hash": [_hash(script)],
        **markup,
    }
    for place, piece in enumerate(re.split(r"\$(\w+)", _part("frame.html").replace("$body\n", _part(body)))):
        file.writelines(fillings[piece] if place % 2 else [piece])


def _part(name: str) -> str:
    return files("stepguard.analysis").joinpath("page").joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """The hash by which the page's content security policy allows this script or style, and no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def escape_for_script(text: str) -> Iterator[str]:
    """Escapes every `<`, so that the JSON cannot close the script element that holds it."""
    return (text[start : start + _CHUNK].replace("<", "\\u003c") for start in range(0, len(text), _CHUNK))
