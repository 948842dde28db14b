"""`stepguard budget show|reset`."""

from __future__ import annotations

import argparse

from stepguard.cli._terminal import add_json, print_json, safe, table
from stepguard.stores import BudgetStatus, open_ledger, read_budgets
from stepguard.stores._address import parse
from stepguard.stores._protocol import PERIODS, dollars

_COLUMNS = ("used", "held", "limit", "left")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    show = actions.add_parser("show", help="print what is used, held and left")
    reset = actions.add_parser("reset", help="zero what is used; calls in flight keep their holds")
    for action in (show, reset):
        action.add_argument("--store", required=True, metavar="URL", help="sqlite:///path or redis://host")
        action.add_argument("--key", required=action is reset, metavar="NAME", help="the budget's key")
        action.add_argument(
            "--period", type=str.lower, choices=(*PERIODS, "none"), help="which, if the key has several"
        )
        add_json(action)


def run(args: argparse.Namespace) -> int:
    store = parse(args.store).name  # Without any password.
    budgets = [
        budget
        for budget in read_budgets(args.store, args.key)
        if args.period in (None, budget.period or "none")
    ]
    if args.key is not None and not budgets:
        period = f" and period {args.period}" if args.period else ""
        raise ValueError(
            f"{store} has no budget with key {args.key!r}{period}; "
            "`stepguard budget show` without --key lists them"
        )
    if args.action == "reset":
        if len(budgets) > 1:
            periods = ", ".join(budget.period or "none" for budget in budgets)
            raise ValueError(f"key {args.key!r} has several budgets; choose one with --period ({periods})")
        open_ledger(args.store, key=args.key, period=budgets[0].period).reset()
    if args.json:
        print_json([budget.to_dict() for budget in budgets])
    elif args.action == "reset":
        print(f"Reset. Until now it stood at:\n{_table(budgets[0])}")
    else:
        print("\n\n".join(map(_table, budgets)) or f"{store} has no budgets.")
    return 0


def _table(budget: BudgetStatus) -> str:
    title = safe(budget.key)
    if budget.resets_at:
        title += f" (per {budget.period}, until {budget.resets_at:%Y-%m-%d %H:%M} UTC)"
    rows = []
    for label, name in (("cost", "cost_usd"), ("tokens", "tokens"), ("calls", "calls")):
        show = dollars if name == "cost_usd" else "{:,}".format
        values = (getattr(budget, column)[name] for column in _COLUMNS)
        rows.append([label, *("-" if value is None else show(value) for value in values)])
    lines = [title, table(["", *_COLUMNS], rows)]
    if budget.lost_data:
        lines.append("The store has lost data, so more may have been spent. Calls are refused until a reset.")
    return "\n".join(lines)
