"""A stored budget as text."""

from __future__ import annotations

from stepguard._money import exact_dollars
from stepguard._plurals import count
from stepguard.cli._terminal import safe, table
from stepguard.stores import BudgetStatus

_COLUMNS = ("used", "held", "limit", "left")
_LABELS = {"cost_usd": "cost", "tokens": "tokens", "calls": "calls"}
_HALTS = {"paused": "Paused: calls wait", "stopped": "Stopped: calls are refused"}


def describe(budget: BudgetStatus) -> str:
    title = safe(budget.key)
    if budget.resets_at:
        title += f" (per {budget.period}, until {budget.resets_at:%Y-%m-%d %H:%M} UTC)"
    rows = [
        [label, *(_figure(name, getattr(budget, column)[name]) for column in _COLUMNS), _rate(budget, name)]
        for name, label in _LABELS.items()
    ]
    lines = [title, table(["", *_COLUMNS, "per minute"], rows), f"{_activity(budget)}."]
    if budget.state in _HALTS:
        lines.append(f"{_HALTS[budget.state]} until `stepguard budget resume`.")
    lines += [
        f"The {label} limit was set from outside. `set --max-{name.replace('_', '-')} clear` removes it."
        for name, label in _LABELS.items()
        if budget.set_limit[name] is not None
    ]
    if budget.lost_data:
        lines.append("The store has lost data, so more may have been spent. Calls are refused until a reset.")
    return "\n".join(lines)


def one_line(budget: BudgetStatus) -> str:
    """The figures that have a limit, or else the cost."""
    parts = [f"{budget.state}{', but the store has lost data' if budget.lost_data else ''}"]
    for name in [name for name in _LABELS if budget.limit[name] is not None] or ["cost_usd"]:
        limit = "" if budget.limit[name] is None else f" of {_figure(name, budget.limit[name])}"
        parts.append(
            f"{_LABELS[name]} {_figure(name, budget.used[name])}{limit}, {_rate(budget, name)} a minute"
        )
    period = f" (per {budget.period})" if budget.period else ""
    return f"{safe(budget.key)}{period}: {'; '.join([*parts, _activity(budget)])}"


def describe_reached(budget: BudgetStatus, name: str) -> str:
    limit, used = _figure(name, budget.limit[name]), _figure(name, budget.used[name])
    return (
        f"the {_LABELS[name]} limit of {limit} is reached already, with {used} used. "
        "Calls are refused, and batches start no more tasks."
    )


def reached(budget: BudgetStatus) -> list[str]:
    """The names of the limits that are used up."""
    return [
        name
        for name in _LABELS
        if (limit := budget.limit[name]) is not None and limit <= (budget.used[name] or 0)
    ]


def _figure(name: str, value: float | None) -> str:
    return "-" if value is None else exact_dollars(value) if name == "cost_usd" else f"{value:,}"


def _rate(budget: BudgetStatus, name: str) -> str:
    rate = budget.per_minute[name] or 0
    return exact_dollars(round(rate, 4)) if name == "cost_usd" else f"{rate:,.{1 if 0 < rate < 10 else 0}f}"


def _activity(budget: BudgetStatus) -> str:
    text = f"{count(budget.calls_in_flight, 'call')} in flight, "
    text += f"{budget.calls_waiting:,} waiting for this budget, {count(budget.workers, 'worker')}"
    if names := reached(budget):
        return f"{text}; the {_LABELS[names[0]]} limit is reached"
    if (seconds := budget.seconds_left) is None:
        return text
    if seconds < 1:
        return f"{text}; the limit is almost reached"
    unit, size = ("s", 1) if seconds < 120 else ("min", 60) if seconds < 7200 else ("h", 3600)
    return f"{text}; at this rate the limit is reached in {seconds / size:,.0f} {unit}"
