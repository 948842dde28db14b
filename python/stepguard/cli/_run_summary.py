"""What `stepguard run` and `stepguard gateway` tell the user on standard error."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable

from stepguard._advice import for_command_line
from stepguard._money import exact_dollars
from stepguard._plurals import count
from stepguard.cli._stop_monitor import StopMonitor
from stepguard.cli._terminal import safe
from stepguard.errors import GuardError
from stepguard.gateway import subscriptions
from stepguard.guards import BudgetGuard
from stepguard.sinks._losses import has_room


def summarize(
    monitor: StopMonitor,
    guards: tuple[object, ...],
    if_idle: str,
    ended_calls: int = 0,
    ending: str = "",
) -> None:
    """Prints the final summary.

    `if_idle` is added if no call was seen. `ended_calls` is the number that were cut off, and `ending` says
    why.
    """
    calls = monitor.calls + ended_calls
    idle = "" if calls or monitor.stop else f" {if_idle}."
    say(
        spending(calls, guards, monitor.nudges) + idle,
        monitor.stop and for_command_line(monitor.stop),
        ending,
        price_notice(),
    )


def price_notice() -> str | None:
    return subscriptions.NOTICE if subscriptions.is_subscription_seen() else None


def spending(calls: int, guards: Iterable[object], nudges: int = 0) -> str:
    budgets: list[tuple[str, str]] = []
    for budget in guards:
        if isinstance(budget, BudgetGuard):
            # The budget's store may be out of reach, which may be the very stop to report.
            with contextlib.suppress(GuardError):
                # Reading the state also fetches any limit from `stepguard budget set`.
                used, limit = budget.state.cost_used, budget._limit("max_cost_usd")
                if limit is not None:
                    budgets.append((f"${used:.4f} of {exact_dollars(limit)} spent", _label(budget)))
    parts = [count(calls, "model call")]
    parts += [f"{spent} ({label})" if len(budgets) > 1 else spent for spent, label in budgets]
    if nudges:
        parts.append(f"{count(nudges, 'nudge')} added to the prompts")
    return f"{'; '.join(parts)}."


def _label(budget: BudgetGuard) -> str:
    name = "this command" if budget.store is None else f"budget {budget.key!r}"
    return f"{name}, per {budget.period}" if budget.period else name


def say(*lines: str | None) -> None:
    # The trace may have filled a pipe that nobody reads, and the terminal may have hung up.
    with contextlib.suppress(OSError):
        if any(lines) and has_room(sys.stderr, wait_seconds=1):
            print(
                "\n".join(f"stepguard: {safe(line)}" for line in lines if line), file=sys.stderr, flush=True
            )
