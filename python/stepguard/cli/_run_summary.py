"""What `stepguard run` and `stepguard gateway` tell the user on standard error."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable

from stepguard._advice import without_reply_advice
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
    reword: Callable[[str], str] = without_reply_advice,
) -> None:
    """Prints the final summary.

    `if_idle` is added if no call was seen. `ended_calls` is the number that were cut off, and `ending` says
    why. `reword` adapts the message of the stop.
    """
    calls = monitor.calls + ended_calls
    idle = "" if calls or monitor.stop else f" {if_idle}."
    say(
        spending(calls, guards) + idle,
        monitor.stop and reword(monitor.stop),
        ending,
        price_notice(),
    )


def price_notice() -> str | None:
    return subscriptions.NOTICE if subscriptions.is_subscription_seen() else None


def spending(calls: int, guards: Iterable[object]) -> str:
    spending = count(calls, "model call")
    for budget in guards:
        if isinstance(budget, BudgetGuard) and budget.max_cost_usd is not None:
            # The budget's store may be out of reach, which may be the very stop to report.
            with contextlib.suppress(GuardError):
                spending += f"; ${budget.state.cost_used:.4f} of {exact_dollars(budget.max_cost_usd)} spent"
    return f"{spending}."


def say(*lines: str | None) -> None:
    # The trace may have filled a pipe that nobody reads, and the terminal may have hung up.
    with contextlib.suppress(OSError):
        if any(lines) and has_room(sys.stderr, wait_seconds=1):
            print(
                "\n".join(f"stepguard: {safe(line)}" for line in lines if line), file=sys.stderr, flush=True
            )
