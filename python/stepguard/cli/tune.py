"""`stepguard tune`: fits guard settings to recorded runs."""

from __future__ import annotations

import argparse
import json
import stat
from pathlib import Path
from typing import Any, TextIO

from stepguard.analysis._files import replacing
from stepguard.analysis._traces import Traces
from stepguard.cli._html import add_html, page_file
from stepguard.cli._inputs import add_inputs, add_outcomes, describe_inputs, nothing_found, warn
from stepguard.cli._terminal import print_json, safe
from stepguard.cli._tune_text import text, warnings
from stepguard.config import FILE_NAME, Config, read_config
from stepguard.prices import load_prices
from stepguard.tuning.curve import svg
from stepguard.tuning.search import tune


def configure(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    add_outcomes(parser)
    parser.add_argument(
        "--max-false-stops",
        type=_rate,
        default=0.005,
        metavar="RATE",
        help="The largest share of solved runs that the guards may stop. The default is 0.5%%.",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(FILE_NAME),
        metavar="FILE",
        help="The configuration file to write. If it exists, only its loop detectors and limits are changed. "
        f"The default is {FILE_NAME}.",
    )
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="The configuration file with your current settings, if it is not the output.",
    )
    parser.add_argument(
        "--svg",
        type=Path,
        metavar="FILE",
        help="Where to draw the curve of savings against false stops. The default is beside the output.",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="Print the results without writing the config or the curve."
    )
    add_html(parser, "tune")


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
    traces = Traces(args.files, outcomes=args.outcomes, progress=True)
    if args.html and Path(args.html).resolve() in {
        path.resolve() for path in (args.output, args.svg) if path
    }:
        raise ValueError("--html must be another file than --output and --svg")
    with page_file(args.html, traces) as page:
        result = _written(traces, args, page)
    # The config is not printed, since it may hold a store's password.
    del result["config"]
    if args.json:
        print_json(result)
    else:
        print(*describe_inputs(result, args.outcomes), *text(result), sep="\n")
    return 0


def _written(traces: Traces, args: argparse.Namespace, page: TextIO | None) -> dict[str, Any]:
    picture = args.svg or args.output.with_suffix(".svg")
    written = []
    if args.dry_run:
        result = _tuned(traces, args, page)
    elif args.output.resolve() == picture.resolve():
        raise ValueError("--output and --svg must be different files")
    else:
        with replacing(args.output, traces, private=_copies_private_config(args)) as config:
            result = _tuned(traces, args, page)
            config.write(json.dumps(result["config"], indent=2) + "\n")
            written.append(str(args.output))
            if "curve" in result:
                with replacing(picture, traces, private=False) as curve:
                    curve.write(svg(result))
                written.append(str(picture))
    return {**result, "written": written}


def _copies_private_config(args: argparse.Namespace) -> bool:
    """A new output takes over the settings of `--config`, which may include a store's password."""
    if args.config is None or args.output.exists():
        return False
    return not Path(args.config).stat().st_mode & stat.S_IROTH


def _tuned(traces: Traces, args: argparse.Namespace, page: TextIO | None) -> dict[str, Any]:
    # An output that is no config is refused here, and so never overwritten.
    target = read_config(args.output) if args.output.is_file() else None
    start = target if args.config is None else read_config(args.config)
    start = start or Config(str(args.output), {})
    target = target or start.moved_to(str(args.output))
    if target.prices is not None:
        load_prices(target.prices)
    result = tune(traces, start, target, args.max_false_stops)
    warn("tune", result)
    if not result["current"]["steps"]:
        raise nothing_found(result)
    result["warnings"] = list(warnings(result))
    if page is not None:
        from stepguard.cli._replay_page import write_tuning

        write_tuning(page, traces, result, Config(str(args.output), result["config"]))
    return result
