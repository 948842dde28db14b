"""`stepguard budget show|reset|pause|resume|stop|set`."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import time
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from stepguard.cli._budget_text import describe, describe_reached, one_line, reached
from stepguard.cli._terminal import add_json, print_json, safe
from stepguard.config import FILE_NAME, read_config
from stepguard.stores import BudgetStatus, open_ledger, read_budgets
from stepguard.stores._address import parse
from stepguard.stores._amounts import MAX_AMOUNT, NANO
from stepguard.stores._protocol import Outage, State
from stepguard.stores._steering import steer
from stepguard.stores._time import PERIODS

_ACTIONS = {
    "show": "Print how much is used, held for calls in flight, and left, and what the workers are doing.",
    "reset": "Set the used amount to zero. Calls in flight keep their holds.",
    "pause": "Make calls wait until `resume`. A budget that is stopped stays stopped.",
    "resume": "Let calls through again after `pause` or `stop`.",
    "stop": "Refuse all calls until `resume`.",
    "set": "Set a limit that overrides the one that the workers were started with.",
}
_STATES: dict[str, State] = {"pause": "paused", "resume": "running", "stop": "stopped"}
WATCH_SECONDS = 1.0


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    parser.set_defaults(watch=False, create=False, max_tokens=None, max_calls=None, max_cost_usd=None)
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary)
        add = action.add_argument
        add(
            "--store",
            metavar="URL",
            help=f"The store, as sqlite:///path or redis://host. The default is the one in {FILE_NAME}.",
        )
        add("--key", required=name != "show", metavar="NAME", help="The budget's name in the store.")
        add(
            "--period",
            type=str.lower,
            choices=(*PERIODS, "none"),
            help="The budget's period. It is needed if the key has several budgets.",
        )
        if name == "show":
            add("--watch", action="store_true", help="Refresh the figures every second, until Ctrl-C.")
        elif name != "reset":
            add("--create", action="store_true", help="Create the budget if no worker has used it yet.")
        if name == "set":
            for option, kind in (
                ("--max-cost-usd", _dollars),
                ("--max-tokens", _count),
                ("--max-calls", _count),
            ):
                add(
                    option,
                    type=kind,
                    metavar="N",
                    help="The new limit, or `clear` to go back to the workers' own.",
                )
        add_json(action)


def _limit(text: str, unit: int, kind: str) -> int:
    if text.lower() == "clear":
        return MAX_AMOUNT
    with suppress(InvalidOperation):
        if 0 <= (number := Decimal(text)) < 2**63 // unit and (unit > 1 or number == int(number)):
            return round(number * unit)
    raise argparse.ArgumentTypeError(f"give {kind} from 0 to {2**63 // unit - 1:,}, or `clear`, not {text!r}")


def _dollars(text: str) -> int:
    return _limit(text, NANO, "a number of dollars")


def _count(text: str) -> int:
    return _limit(text, 1, "a whole number")


def _configured_store() -> str:
    """The store of the budgets in the configuration file that `stepguard run` would read."""
    path = os.environ.get("STEPGUARD_CONFIG", "").strip() or FILE_NAME
    if path == FILE_NAME and not os.path.lexists(path):
        raise ValueError(f"give --store, since there is no {path} to name one")
    stores = read_config(path).budget_stores()
    if len(stores) != 1:
        raise ValueError(f"give --store, since the budgets in {path} name {'several' if stores else 'none'}")
    return stores.pop()


def run(args: argparse.Namespace) -> int:
    if args.store is None:
        args.store = _configured_store()
    if args.watch:
        with suppress(KeyboardInterrupt):
            _watch(args)
        return 0
    if args.action not in ("show", "reset"):
        _steer(args)
    budgets = _read(args)
    if args.action == "reset":
        _require_one(args, budgets)
        open_ledger(args.store, key=args.key, period=budgets[0].period).reset()
    if args.json:
        print_json([budget.to_dict() for budget in budgets])
    else:
        print(("Reset. Until now it stood at:\n" if args.action == "reset" else "") + _text(args, budgets))
    for budget in budgets:
        for warning in _warnings(args, budget):
            print(f"stepguard: {warning}", file=sys.stderr)
    return 0


def _warnings(args: argparse.Namespace, budget: BudgetStatus) -> list[str]:
    """Warnings for a command whose effect may not be what the user meant."""
    if args.action == "pause" and budget.state == "stopped":
        return ["the budget is stopped, and stays so. Only `stepguard budget resume` lifts a stop."]
    changed = [name for name in reached(budget) if getattr(args, f"max_{name}") is not None]
    return [describe_reached(budget, name) for name in changed]


def _read(args: argparse.Namespace) -> list[BudgetStatus]:
    budgets = [it for it in read_budgets(args.store, args.key) if args.period in (None, it.period or "none")]
    if args.key is not None and not budgets:
        period = f" and period {args.period}" if args.period else ""
        ahead = "" if args.action in ("show", "reset") else ", and --create steers one before its first use"
        raise ValueError(
            f"{parse(args.store).name} has no budget with key {args.key!r}{period}; "
            f"`stepguard budget show` without --key lists them{ahead}"
        )
    return budgets


def _require_one(args: argparse.Namespace, budgets: list[BudgetStatus]) -> None:
    if len(budgets) > 1:
        periods = ", ".join(budget.period or "none" for budget in budgets)
        raise ValueError(f"key {args.key!r} has several budgets; choose one with --period ({periods})")


def _steer(args: argparse.Namespace) -> None:
    limits = args.max_tokens, args.max_calls, args.max_cost_usd
    if args.action == "set" and limits == (None, None, None):
        raise ValueError("set needs --max-cost-usd, --max-tokens or --max-calls, with a number or `clear`")
    if args.create:
        if args.period is None:
            raise ValueError("--create needs --period: the workers' own, or `none` if they have no period")
        periods = [None if args.period == "none" else args.period]
    else:
        budgets = _read(args)
        if args.action == "set":
            _require_one(args, budgets)
        periods = [budget.period for budget in budgets]
    for period in periods:
        steer(args.store, args.key, period, _STATES.get(args.action), limits)


def _text(args: argparse.Namespace, budgets: list[BudgetStatus]) -> str:
    return "\n\n".join(map(describe, budgets)) or f"{safe(parse(args.store).name)} has no budgets."


def _watch(args: argparse.Namespace) -> None:
    """A terminal is redrawn. Anything else gets new lines whenever a figure has changed."""
    is_redrawn = sys.stdout.isatty() and not args.json
    shown = None
    while True:
        clock = time.strftime("%H:%M:%S")
        try:
            budgets = _read(args)
        except Outage as outage:
            if shown is None:
                raise
            lines = [json.dumps({"error": str(outage)}) if args.json else safe(outage)]
        else:
            if args.json:
                lines = [json.dumps([budget.to_dict() for budget in budgets])]
            elif budgets and not is_redrawn:
                lines = list(map(one_line, budgets))
            else:
                lines = _text(args, budgets).split("\n")
        if is_redrawn:
            screen = [f"{clock}  Ctrl-C to leave", "", *lines][: max(shutil.get_terminal_size().lines - 1, 1)]
            # Overwrites in place, since clearing first would flicker.
            print("\x1b[H" + "".join(f"{line}\x1b[K\n" for line in screen) + "\x1b[J", end="", flush=True)
        elif lines != shown:
            print("\n".join(line if args.json else f"{clock} {line}" for line in lines), flush=True)
        shown = lines
        time.sleep(WATCH_SECONDS)
