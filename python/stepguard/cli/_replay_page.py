"""Writes the page for `replay --html` and `tune --html`. Every list and text in it has a size limit."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TextIO

from stepguard._plurals import count
from stepguard.analysis._formatting import dollars, formats
from stepguard.analysis._page import escape_for_script, render
from stepguard.analysis._traces import Json, Traces
from stepguard.cli import _tune_text
from stepguard.cli._inputs import damage_lines
from stepguard.cli._replaying import gaps, is_false_stop, not_judged, not_replayed, replayed
from stepguard.cli._savings import estimate_notes, saved_dollars, saved_tokens
from stepguard.cli._terminal import percent, safe, share
from stepguard.config import Config
from stepguard.guards import BudgetGuard
from stepguard.tuning.curve import svg, why_no_curve
from stepguard.tuning.ladders import limit_ladders
from stepguard.tuning.search import CURVE, tune

# The search holds a little of every step and run in memory.
MOST_SEARCHED_STEPS, MOST_SEARCHED_RUNS = 2_000_000, 100_000
MOST_SOURCES = MOST_LINES = 50
_SCRIPTS = ("parts.js", "timeline.js", "lengths.js", "replay.js")


def write_replay(file: TextIO, traces: Traces, result: Json, config: Config) -> None:
    """Writes the page for a detailed replay of the config's guards. It removes `detail` from `result`."""
    total = result["total"]
    why = why_no_curve(total)
    if not why and (total["steps"] > MOST_SEARCHED_STEPS or total["runs"] > MOST_SEARCHED_RUNS):
        why = "There is no curve, since these runs are too many to search here. `stepguard tune` draws it."
    curve = "" if why else svg(tune(traces, config, config, CURVE[-1]), replayed=total)
    sources = sorted(result["sources"].items(), key=lambda source: -source[1]["runs"])
    left_out = [f"The table has the {MOST_SOURCES} largest sources."] if len(sources) > MOST_SOURCES else []
    figures = {
        "tiles": [_stopped(result), _false_stops(total), *_savings(total)],
        "summary": [f"Guards: {', '.join(result['guards']) or 'none'}"],
        "notices": [*not_replayed(result), *left_out],
        "compared": "Source",
        "rows": _rows((name or "-", tally) for name, tally in sources),
        "no_curve": why,
    }
    _write(file, "replay", traces, result, config.all_guards(stores=False), figures, curve)


def write_tuning(file: TextIO, traces: Traces, tuning: Json, config: Config) -> None:
    """Writes the page for the tuned settings in `config`.

    Budgets are left out, as they are from the search.
    """
    guards = [guard for guard in config.all_guards(stores=False) if not isinstance(guard, BudgetGuard)]
    result = replayed(traces, guards, detailed=True)
    total, why = result["total"], why_no_curve(tuning["current"])
    figures = {
        "tiles": [_stopped(result), _false_stops(total), _guarantee(tuning), *_savings(total, tuning)],
        "summary": [line.strip() for line in _tune_text.conclusion(tuning) if line],
        "notices": tuning["warnings"],
        "compared": "Settings",
        "rows": _rows(_tune_text.compared(tuning).items()),
        "no_curve": why,
    }
    _write(file, "tune", traces, result, guards, figures, "" if why else svg(tuning))


def _write(
    file: TextIO, command: str, traces: Traces, result: Json, guards: list[Any], figures: Json, curve: str
) -> None:
    detail, stops, names = result.pop("detail"), result["stops"], traces.names
    notices = [*figures["notices"], *not_judged(result), *gaps(result), *damage_lines(result["damaged"])[:5]]
    if len(detail["runs"]) < len(stops):
        notices.insert(
            0,
            f"The page shows {len(detail['runs']):,} of {len(stops):,} stops: false ones first, then those "
            "that save most. The figures cover all of them.",
        )
    more = f" and {len(names) - 2:,} more" if len(names) > 2 else ""
    files = ", ".join(safe(name, 200) for name in names[:2]) + more
    data = {
        **figures,
        "source": f"{files} · read as {formats(result['formats'])}",
        "summary": _lines([*figures["summary"], *estimate_notes(result["total"])]),
        "notices": _lines(notices),
        "lengths": detail["lengths"],
        "limits": {ladder.measure: ladder.current for ladder in limit_ladders(guards)},
        "runs": [_run(stops[run["stop"]], run) for run in detail["runs"]],
    }
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    render(
        file,
        command,
        "replay.html",
        ("page.css", "replay.css"),
        _SCRIPTS,
        data=escape_for_script(text),
        curve=[curve],
    )


def _lines(lines: Iterable[str]) -> list[str]:
    return [safe(line, 1000) for line in islice(lines, MOST_LINES)]


def _run(stop: Json, shown: Json) -> Json:
    rows = shown["steps"] and shown["steps"]["rows"]
    kept = {row[0] for row in rows or ()}
    return {
        **{key: _cut(value, 500 if key == "message" else 160) for key, value in stop.items()},
        "is_false": is_false_stop(stop),
        "evidence": [cited for cited in stop["evidence"] if cited[0] in kept],
        "prompt": shown["prompt"],
        "duration_ms": shown["duration_ms"],
        "rows": rows,
    }


def _cut(value: object, most: int) -> object:
    return f"{value[:most]}..." if isinstance(value, str) and len(value) > most else value


def _rows(tallies: Iterable[tuple[str, Json]]) -> list[list[str]]:
    return [
        [
            safe(name, 80),
            f"{tally['stopped']:,}/{tally['runs']:,}",
            share(tally, "false_stops", "solved"),
            percent(tally["saved_rate"]),
            saved_tokens(tally),
            saved_dollars(tally),
        ]
        for name, tally in islice(tallies, MOST_SOURCES)
    ]


# A tile has a label, a figure, a note, and whether the figure is alarming.
Tile = tuple[str, str, str, bool]


def _stopped(result: Json) -> Tile:
    stopped, note = result["total"]["stopped"], f"of {count(result['total']['runs'], 'run')}"
    if at_end := len(result["stops"]) - stopped:
        note += f", and {at_end:,} more at their end"
    return "Stopped", f"{stopped:,}", note, False


def _false_stops(total: Json) -> Tile:
    stopped, solved = total["false_stops"], total["solved"]
    note = f"{stopped:,} of {count(solved, 'solved run')}" if solved else "no run is known to be solved"
    return "False stops", percent(total["false_stop_rate"], 2), note, stopped > 0


def _guarantee(tuning: Json) -> Tile:
    bound = tuning["false_stop_upper_bound"]
    note = "it needs solved runs" if bound is None else f"95% upper bound: {percent(bound, 2)}"
    promise = f"≤ {percent(tuning['expected_false_stop_rate'], 2)}" if tuning["guaranteed"] else "None"
    return "Guarantee on new runs", promise, note, False


def _savings(total: Json, tuning: Json | None = None) -> Iterator[Tile]:
    if not total["unsolved"]:
        yield "Steps after stops", f"{total['steps_after_stops']:,}", "no run is known to be unsolved", False
        return
    note = f"{total['saved_steps']:,} of {total['unsolved_steps']:,} in unsolved runs"
    if tuning and "held_out" in tuning:
        note = f"{percent(tuning['held_out']['saved_rate'])} cross-validated"
    yield "Steps saved", percent(total["saved_rate"]), note, False
    for label, name, figure, spelled in (
        ("Tokens saved", "tokens", saved_tokens(total), "{:,}".format),
        ("Dollars saved", "cost_usd", saved_dollars(total), dollars),
    ):
        estimated = total[f"unsolved_estimated_{name}"]
        spent = total[f"unsolved_{name}"] + estimated
        note = f"of {'~' if estimated else ''}{spelled(spent)}" if spent else "none were recorded"
        yield label, figure, note, False
