"""Formats figures and recorded text for people to read."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

from stepguard._plurals import count
from stepguard.analysis._traces import Json

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def dollars(usd: float) -> str:
    """Shows cents for a dollar or more. Smaller amounts get enough digits that they do not look like zero."""
    digits = 2 if usd >= 1 else 4 if usd >= 0.001 else 9
    whole, fraction = f"{usd:,.{digits}f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def format_cost(row: Json) -> str:
    """The cost of a run, a model or a tool, whose calls may have no known price."""
    if row["cost_usd"] is None or (row["unpriced_calls"] and not row["cost_usd"]):
        return "unknown"
    return dollars(row["cost_usd"]) + (" + unknown" if row["unpriced_calls"] else "")


def format_tokens(tokens: int | None, calls_without_usage: int) -> str:
    """A count of tokens, which some calls may have left unrecorded."""
    if tokens is None or (calls_without_usage and not tokens):
        return "unknown"
    return f"{tokens:,}" + (" + unknown" if calls_without_usage else "")


def format_duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    if ms < 999.5:
        return f"{round(ms, 2):.3g} ms"
    size, unit = (1e3, "s") if ms < 12e4 else (6e4, "min") if ms < 72e5 else (36e5, "h")
    return f"{ms / size:,.1f} {unit}"


def utc(ts: float) -> datetime:
    # `fromtimestamp` refuses late dates on Windows.
    return _EPOCH + timedelta(seconds=ts)


def format_time(ts: float | None) -> str:
    return "-" if ts is None else f"{utc(ts):%Y-%m-%d %H:%M:%S} UTC"


def printable(text: str) -> str:
    """Quotes and escapes recorded text if it has control characters, which a terminal would act on."""
    return text if text.isprintable() else repr(text)


def not_a_trace(damaged: Json) -> ValueError:
    return ValueError(f"found no run that could be read; the input has {damage(damaged)}")


def formats(runs: Json) -> str:
    """The formats that were recognised, each with its number of runs."""
    named = (f"{name} ({count(number, 'run')})" for name, number in runs.items())
    return ", ".join(named) or "none"


def damage(damaged: Json) -> str:
    """One line that counts the damaged lines and names the first few."""
    named = [printable(f"{line['file']}:{line['line']}: {line['reason']}") for line in damaged["named"][:5]]
    more = ["..."] if damaged["count"] > len(named) else []
    return f"damaged lines: {damaged['count']:,} ({'; '.join(named + more)})"
