"""`stepguard replay`: shows recorded runs to the guards."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

from stepguard._plurals import count
from stepguard.analysis._formatting import dollars
from stepguard.analysis._traces import Traces
from stepguard.cli._html import add_html, page_file
from stepguard.cli._inputs import add_inputs, add_outcomes, describe_inputs, nothing_found, warn
from stepguard.cli._replaying import gaps, is_false_stop, not_judged, not_replayed, replayed
from stepguard.cli._savings import estimate_notes, saved_dollars, saved_tokens
from stepguard.cli._terminal import percent, print_json, safe, share, table
from stepguard.config import FILE_NAME, Config, read_config
from stepguard.prices import load_prices

STOPS_SHOWN = 10
_SAVED = ("steps", "tokens", "cost_usd")


def configure(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    add_outcomes(parser)
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="A configuration file with the guards to replay. Without it, the default guards are used.",
    )
    parser.add_argument(
        "--all", action="store_true", help=f"List every stop, and not only the first {STOPS_SHOWN}."
    )
    add_html(parser, "replay")


def run(args: argparse.Namespace) -> int:
    config = Config(FILE_NAME, {}) if args.config is None else read_config(args.config)
    if config.prices is not None:
        load_prices(config.prices)
    traces = Traces(args.files, outcomes=args.outcomes, progress=True)
    with page_file(args.html, traces) as page:
        result = replayed(traces, config.all_guards(stores=False), detailed=page is not None)
        warn("replay", result)
        if not result["total"]["runs"]:
            raise nothing_found(result)
        if page is not None:
            from stepguard.cli._replay_page import write_replay

            write_replay(page, traces, result, config)
    if args.json:
        print_json(result)
    else:
        print(*describe_inputs(result, args.outcomes), *_text(result, args.all), sep="\n")
    return 0


def _text(result: Mapping[str, Any], show_all: bool) -> Iterator[str]:
    total, stops = result["total"], result["stops"]
    yield safe(f"Guards: {', '.join(result['guards']) or 'none'}")
    yield from not_replayed(result)
    # False stops are what a reader must look into, and then the stops that matter most.
    ranked = sorted(
        stops, key=lambda stop: (not is_false_stop(stop), -stop["saved_cost_usd"], -stop["saved_steps"])
    )
    shown = ranked if show_all else ranked[:STOPS_SHOWN]
    for stop in shown:
        yield ""
        yield from _stop(stop)
    if len(shown) < len(stops):
        yield f"\n... and {count(len(stops) - len(shown), 'more stop')}; --all lists them."
    yield ""
    sources = list(result["sources"].items())
    yield _table([*sources, ("all", total)] if len(sources) > 1 else sources, total)
    yield ""
    # What a solved run is kept from doing is no saving, here as in `tune`.
    useful = [stop for stop in stops if not is_false_stop(stop)]
    saved = _savings(*(sum(stop[f"saved_{name}"] for stop in useful) for name in _SAVED))
    yield f"{total['stopped']:,} of {count(total['runs'], 'run')} stopped before the end, saving {saved}."
    if len(useful) < len(stops):
        yield "False stops do not count towards those savings."
    if at_end := len(stops) - total["stopped"]:
        yield f"{at_end:,} more stopped where the recording ends anyway."
    yield from not_judged(result)
    if total["saved_estimated_tokens"] or total["saved_estimated_cost_usd"]:
        yield (
            f"With estimates for what was not recorded, the unsolved runs save {saved_tokens(total)} tokens "
            f"and {saved_dollars(total).replace('-', 'an unknown sum')}."
        )
        yield from estimate_notes(total)
    yield from gaps(result)


def _stop(stop: Mapping[str, Any]) -> Iterator[str]:
    outcome = "FALSE STOP: it succeeded" if is_false_stop(stop) else stop["outcome"]
    place = safe(f"{stop['file']}:{stop['line']}")
    notes = ", ".join(filter(None, (None if place == safe(stop["id"]) else place, outcome)))
    yield safe(stop["id"], 100) + (f" ({notes})" if notes else "")
    if stop["refused"]:
        moment = f"before step {stop['step']}"
    else:
        moment = f"{'after' if stop['tool'] is None else 'at'} step {stop['step']} of {stop['steps']}"
    nudged = f", nudged at {stop['nudged_at']}" if stop["nudged_at"] else ""
    saved = _savings(stop["saved_steps"], stop["saved_tokens"], stop["saved_cost_usd"])
    yield f"  stops {moment}{nudged}; {f'saves {saved}' if stop['counts'] else 'the recording ends there'}"
    yield f"  {safe(stop['message'])}"


def _savings(steps: int, tokens: int, cost_usd: float) -> str:
    parts = [count(steps, "step"), tokens and count(tokens, "token"), cost_usd and dollars(cost_usd)]
    return ", ".join(str(part) for part in parts if part)


def _table(rows: list[tuple[str, Any]], total: Mapping[str, Any]) -> str:
    header = ["source", "runs", "steps", "stopped", "false stops", "in 10+ steps", "saved", "caught"]
    width = len(header) if total["solved"] or total["unsolved"] else 4
    cells = (
        [
            safe(name or "-", 40),
            *(f"{tally[key]:,}" for key in ("runs", "steps", "stopped")),
            share(tally, "false_stops", "solved"),
            share(tally, "long_false_stops", "long_solved"),
            percent(tally["saved_rate"]),
            percent(tally["caught_rate"]),
        ]
        for name, tally in rows
    )
    return table(header[:width], (row[:width] for row in cells))
