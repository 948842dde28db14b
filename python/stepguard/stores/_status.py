"""A stored budget as people read it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from stepguard.stores._address import checked_key, parse
from stepguard.stores._amounts import MAX_AMOUNT, NANO, ZERO, Amount, minus, plus
from stepguard.stores._backends import connect
from stepguard.stores._liveness import dead_holders, ended
from stepguard.stores._process import store_call
from stepguard.stores._protocol import SAMPLE_US, Backend, Reply, Request, State, process_of
from stepguard.stores._time import MINUTE_US, SECOND_US, period_end, utc

Figures = dict[str, float | None]


@dataclass(frozen=True)
class BudgetStatus:
    """One budget in a store.

    `used`, `held`, `limit`, `left`, `set_limit` and `per_minute` each map "tokens", "calls" and "cost_usd"
    to a number. A limit is the one from `stepguard budget set`, or else that of the guard that last wrote.
    Where there is none, `limit` and `left` have None.

    Attributes:
        resets_at: The end of the period, if there is one.
        lost_data: Whether the store was found to have lost spending, so that `used` may be too low.
        set_limit: The limits from `stepguard budget set`, with None where there is none.
        per_minute: The recent rate of spending.
        seconds_left: How long it will take at that rate to use up a limit, or None if none will be, or if
            there is no worker.
        calls_waiting: The calls that wait for this budget, and not those that wait for a rate limit.
        workers: The processes that hold, wait, or have spent in the last minute. Those that have ended on
            this host are left out.
    """

    key: str
    period: str | None
    resets_at: datetime | None
    lost_data: bool
    used: Figures
    held: Figures
    limit: Figures
    left: Figures
    state: State
    set_limit: Figures
    per_minute: Figures
    seconds_left: float | None
    calls_in_flight: int
    calls_waiting: int
    workers: int

    def to_dict(self) -> dict[str, Any]:
        """Returns the status as a dict that can be written as JSON."""
        return {**asdict(self), "resets_at": self.resets_at and self.resets_at.isoformat()}


def read_budgets(store: str, key: str | None = None) -> list[BudgetStatus]:
    """Returns the status of every budget in a store, or of those with one key. It changes nothing.

    The holds of a process that has died on this host count as used, since that is how they will be charged.

    Raises:
        StoreError: The store is missing, unreachable or unreadable.
    """
    backend = connect(parse(store))
    names = store_call(backend.budgets, None if key is None else checked_key(key))
    return [
        _status(name, period, store_call(_peek, backend, Request(name, period, action="peek")))
        for name, period in sorted(names, key=lambda pair: (pair[0], pair[1] or ""))
    ]


def _peek(backend: Backend, request: Request) -> Reply:
    """The budget as it will be once the holders that have died are charged."""
    reply = backend.exchange(request)
    if not (dead := dead_holders(reply.activity.holds)):
        return reply
    reply = backend.exchange(request._replace(ended=dead))
    holds = [hold for hold in reply.activity.holds if process_of(hold) not in dead]
    return reply._replace(activity=reply.activity._replace(holds=holds))


def _status(key: str, period: str | None, reply: Reply) -> BudgetStatus:
    steering, (holds, writers, waiting, _) = reply.steering, reply.activity
    workers = {*map(process_of, (*holds, *writers)), *(process for process, _ in waiting)}
    workers.difference_update(ended(list(workers)))
    limits, (spent, span_us) = steering.over(reply.limits), _recent_spending(reply)
    end_us = period_end(period, reply.now_us) if period else None
    until_us = [
        left * span_us / amount
        for left, amount, limit in zip(minus(limits, reply.used), spent, limits, strict=True)
        if workers and amount and limit != MAX_AMOUNT
    ]
    is_in_sight = (
        until_us and steering.state == "running" and (not end_us or reply.now_us + min(until_us) < end_us)
    )
    return BudgetStatus(
        key,
        period,
        utc(end_us) if end_us else None,
        reply.lost_data,
        used=_figures(reply.used),
        held=_figures(reply.held),
        limit=_figures(limits, limits),
        left=_figures(minus(limits, plus(reply.used, reply.held)), limits),
        state=steering.state,
        set_limit=_figures(steering.limits, steering.limits),
        per_minute={
            name: round((value or 0) * MINUTE_US / span_us, 9) for name, value in _figures(spent).items()
        },
        seconds_left=round(min(until_us) / SECOND_US, 1) if is_in_sight else None,
        calls_in_flight=len(holds),
        calls_waiting=sum(count for process, count in waiting if process in workers),
        workers=len(workers),
    )


def _recent_spending(reply: Reply) -> tuple[Amount, int]:
    """What was spent since the latest sample that is old enough to give a steady rate, and in what time."""
    holds, writers, _, samples = reply.activity
    if not samples or not (holds or writers):
        return ZERO, MINUTE_US
    time_us, used = samples[-1] if reply.now_us - samples[-1][0] >= SAMPLE_US else samples[0]
    return minus(reply.used, used), max(reply.now_us - time_us, SECOND_US)


def _figures(amount: Amount, limits: Amount = (0, 0, 0)) -> Figures:
    named = zip(
        ("tokens", "calls", "cost_usd"), (amount[0], amount[1], amount[2] / NANO), limits, strict=True
    )
    return {name: None if limit == MAX_AMOUNT else value for name, value, limit in named}
