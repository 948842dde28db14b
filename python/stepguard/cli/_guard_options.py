"""The command-line options that choose the guards for `run` and `gateway`."""

from __future__ import annotations

import argparse
from typing import Any

from stepguard.config import PROFILES


def add_guard_options(parser: argparse.ArgumentParser, spender: str) -> None:
    add = parser.add_argument
    add("--budget", metavar="USD", type=float, help=f"The most that {spender} may spend, in US dollars.")
    add("--profile", help=f"The set of guards to use: {' or '.join(PROFILES)}.")
    add(
        "--config",
        metavar="FILE",
        help="The configuration file. The default is stepguard.json, if it exists.",
    )
    add("--prices", metavar="FILE", help="A JSON file with prices for models that stepguard does not know.")
    add("--trace-file", metavar="FILE", help="Append a trace of the calls and stops to this file.")
    add("--service", metavar="NAME", help="The name of your application in the trace.")
    add(
        "--no-nudge",
        action="store_true",
        help="Never add a warning to a prompt when the agent loops or nears a limit.",
    )


def guard_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The options as keyword arguments for `bootstrap.Setup`."""
    named = {name: getattr(args, name) for name in ("profile", "config", "prices", "trace_file", "service")}
    return {"budget_usd": args.budget, "nudge": not args.no_nudge, **named}
