"""The command-line options that choose the guards for `run` and `gateway`."""

from __future__ import annotations

import argparse
from typing import Any

from stepguard.config import PROFILES


def add_guard_options(parser: argparse.ArgumentParser, spender: str, default_key: str) -> None:
    parser.set_defaults(default_key=default_key)
    add = parser.add_argument
    add("--budget", metavar="USD", type=float, help=f"The most that {spender} may spend, in US dollars.")
    add("--store", metavar="URL", help="Keep the budget in a store, given as sqlite:///path or redis://host.")
    add("--key", metavar="NAME", help=f"The budget's name in the store. The default is {default_key}.")
    add(
        "--period",
        choices=("hour", "day", "month"),
        help="Renew the budget at the start of each period, in UTC. It needs --store.",
    )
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
    if args.key is not None and args.store is None:
        raise ValueError("--key names a budget in a store; give --store too")
    if args.period is not None and args.store is None:
        raise ValueError(
            f"--period needs a store, or every start would get a whole {args.period}'s budget; "
            "give --store too, such as sqlite:///budget.db"
        )
    key = args.default_key if args.key is None and args.store is not None else args.key
    kept = {"store": args.store, "key": key, "period": args.period}
    budget_settings = {name: value for name, value in kept.items() if value is not None}
    return {
        "budget_usd": args.budget,
        "budget_settings": budget_settings,
        "nudge": not args.no_nudge,
        **named,
    }
