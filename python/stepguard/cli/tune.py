"""`stepguard tune`: fits guard settings to recorded runs."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stepguard.analysis._files import replacing
from stepguard.analysis._traces import Traces
from stepguard.cli._inputs import RECORDINGS, add_inputs, nothing_found, warn
from stepguard.cli._terminal import count, percent, print_json, safe, share, table
from stepguard.config import FILE_NAME, Config, read_config
from stepguard.tuning.curve import svg
from stepguard.tuning.search import tune

HOW_TO_MARK = (
    'in a trace, call span.set_outcome("success") or "failure"; in a run or a conversation, add "outcome" '
    'beside "steps" or "messages"'
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser, RECORDINGS)
    parser.add_argument(
        "--max-false-stops",
        type=_rate,
        default=0.005,
        metavar="RATE",
        help="the share of solved runs that may be stopped (default: 0.5%%)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(FILE_NAME),
        metavar="FILE",
        help=f"the config to write; all but its detectors is kept (default: {FILE_NAME})",
    )
    parser.add_argument(
        "--config", metavar="FILE", help="the current settings, if they are not those in the output"
    )
    parser.add_argument(
        "--svg", type=Path, metavar="FILE", help="the trade-off curve (default: the output, ending in .svg)"
    )
    parser.add_argument("--dry-run", action="store_true", help="report, and write no file")


def _rate(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        rate = float(number) / (1 if number == text.strip() else 100)
    except ValueError:
        rate = 0
    # A bare 0.5 is far more likely to mean 0.5% than half of all runs.
    if not 1e-6 <= rate <= 0.25:
        raise argparse.ArgumentTypeError(
            f"give a rate above 0 and at most 25%, as 0.5% or as 0.005, not {safe(text, 40)}"
        )
    return round(rate, 12)


def run(args: argparse.Namespace) -> int:
    traces, picture = Traces(args.files), args.svg or args.output.with_suffix(".svg")
    if args.dry_run:
        result = _tuned(traces, args)
    elif args.output.resolve() == picture.resolve():
        raise ValueError("--output and --svg must be different files")
    else:
        with (
            replacing(args.output, traces, private=False) as config,
            replacing(picture, traces, private=False) as curve,
        ):
            result = _tuned(traces, args)
            curve.write(svg(result))
            config.write(json.dumps(result["config"], indent=2) + "\n")
    result["written"] = [] if args.dry_run else [str(args.output), str(picture)]
    # It may hold a store's password.
    del result["config"]
    if args.json:
        print_json(result)
    else:
        print("\n".join(_text(result)))
    return 0


def _tuned(traces: Traces, args: argparse.Namespace) -> dict[str, Any]:
    # An output that is no config is refused here, and so never overwritten.
    target = read_config(args.output) if args.output.is_file() else None
    start = target if args.config is None else read_config(args.config)
    start = start or Config(str(args.output), {})
    result = tune(traces.paths, start, target or start.moved_to(str(args.output)), args.max_false_stops)
    warn("tune", result)
    _require_outcomes(result)
    return {**result, "warnings": list(_warnings(result))}


def _require_outcomes(result: dict[str, Any]) -> None:
    solved, unsolved = result["current"]["solved"], result["current"]["unsolved"]
    if solved and unsolved:
        return
    if not solved and not unsolved and not result["without_outcome"]:
        raise nothing_found(result)
    raise ValueError(
        "tuning needs solved runs, to count false stops, and unsolved ones, to count savings; found "
        f"{solved:,} solved, {unsolved:,} unsolved and {result['without_outcome']:,} without an outcome. "
        f"To give one: {HOW_TO_MARK}. `stepguard replay` needs no outcomes."
    )


def _warnings(result: Mapping[str, Any]) -> Iterator[str]:
    rate, solved = result["max_false_stops"], result["current"]["solved"]
    limit = f"{rate * 100:g}%"
    if solved < result["solved_needed"]:
        yield (
            f"Too few runs to support {limit}: that takes {result['solved_needed']:,} solved runs, and there "
            f"are {solved:,}. Even with no false stop among them, the true rate could be "
            f"{percent(1 - 0.05 ** (1 / solved), 2)}."
            + (" So nothing stricter than the default was tried." if rate * (solved + 1) < 1 - 1e-9 else "")
        )
    if not result["kept_current"] and result["held_out"]["false_stop_rate"] > rate:
        yield (
            f"On held-out runs the tuned settings were above {limit}. `stepguard replay` shows which solved "
            "runs they stop; a ToolPolicy may spare those."
        )
    unseen = result["unseen_source"]
    if not result["kept_current"] and unseen and (unseen["false_stop_rate"] or 0) > rate:
        yield (
            f"On a source that was held out, false stops were above {limit}: tune again before you use these "
            "settings for a different agent."
        )
    if result["without_outcome"]:
        yield f"Left out {count(result['without_outcome'], 'run')} without an outcome: {HOW_TO_MARK}."


def _text(result: Mapping[str, Any]) -> Iterator[str]:
    def measures(tally: Mapping[str, Any]) -> list[str]:
        return [share(tally, "false_stops", "solved"), percent(tally["saved_rate"])]

    current = result["current"]
    yield (
        f"Tuned for at most {result['max_false_stops'] * 100:g}% false stops on {current['solved']:,} solved "
        f"and {current['unsolved']:,} unsolved runs.\n"
    )
    rows = {
        "current settings": current,
        f"tuned, cross-validated ({result['folds']} folds)": result["held_out"],
        "tuned, each source held out": result["unseen_source"],
        "tuned, on the runs it was fitted to": result["fitted"],
    }
    yield table(
        ["", "false stops", "saved", "caught"],
        ([name, *measures(tally), percent(tally["caught_rate"])] for name, tally in rows.items() if tally),
    )
    if len(result["sources"]) > 1:
        yield ""
        yield table(
            ["source", "current: false stops", "saved", "cross-validated: false stops", "saved"],
            (
                [safe(name, 40), *measures(both["current"]), *measures(both["held_out"])]
                for name, both in result["sources"].items()
            ),
        )
    yield f"\nCurrent: {_guards(result['current_guards'])}"
    yield f"Tuned:   {_guards(result['tuned_guards'])}"
    if result["kept_current"]:
        yield "The current settings keep to the rate and save as much, so they stay."
    for warning in result["warnings"]:
        yield f"\n{warning}"
    if result["written"]:
        yield f"\nWrote {safe(' and '.join(result['written']))}."


def _guards(entries: list[dict[str, Any]]) -> str:
    def call(entry: dict[str, Any]) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in entry.items() if key != "type")
        return f"{entry['type']}({arguments})"

    return safe(", ".join(map(call, entries)) or "no detector")
