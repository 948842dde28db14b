"""Amounts of tokens, calls and money: their arithmetic, and how stores keep them as text."""

from __future__ import annotations

from functools import lru_cache

from stepguard._money import exact_dollars

# Tokens, calls and nano-dollars. Sums saturate at MOST, as in the core, so a limit of MOST means no limit.
Amount = tuple[int, int, int]
Limits = tuple[int | None, int | None, int | None]
# The amount that is used, followed by the amount that is held.
Totals = tuple[int, int, int, int, int, int]
MAX_AMOUNT = 2**64 - 1
NANO = 10**9
ZERO: Amount = (0, 0, 0)
UNLIMITED: Amount = (MAX_AMOUNT, MAX_AMOUNT, MAX_AMOUNT)


def plus(a: Amount, b: Amount) -> Amount:
    total = a[0] + b[0], a[1] + b[1], a[2] + b[2]
    if total[0] | total[1] | total[2] <= MAX_AMOUNT:
        return total
    return min(total[0], MAX_AMOUNT), min(total[1], MAX_AMOUNT), min(total[2], MAX_AMOUNT)


def total(amounts: list[Amount]) -> Amount:
    tokens, calls, cost = map(sum, zip(ZERO, *amounts, strict=True))
    return plus(ZERO, (tokens, calls, cost))


def minus(a: Amount, b: Amount) -> Amount:
    return max(a[0] - b[0], 0), max(a[1] - b[1], 0), max(a[2] - b[2], 0)


def fits(used: Amount, held: Amount, amount: Amount, limits: Amount) -> bool:
    total = plus(plus(used, held), amount)
    return total[0] <= limits[0] and total[1] <= limits[1] and total[2] <= limits[2]


def corrected(used: Amount, held: Amount, spent: Amount, *, charged_here: bool) -> Amount:
    """The total once an expired hold, which was charged in full, is settled. A past period gets no refund."""
    return plus(minus(used, held), spent) if charged_here else plus(used, minus(spent, held))


def bounded(limits: Limits) -> Amount:
    tokens, calls, cost = (MAX_AMOUNT if limit is None else limit for limit in limits)
    return tokens, calls, cost


def pack(amount: Amount) -> str:
    """Amounts are stored as text, since neither SQLite's integers nor Lua's reach 2**64."""
    return f"{amount[0]} {amount[1]} {amount[2]}"


# Limits and holds mostly repeat from one exchange to the next.
@lru_cache(maxsize=64)
def unpack(text: str) -> Amount:
    tokens, calls, cost = map(int, text.split(" "))
    if not 0 <= tokens | calls | cost <= MAX_AMOUNT:
        raise ValueError("an amount is out of range")
    return tokens, calls, cost


def describe(amount: Amount) -> str:
    return f"{exact_dollars(amount[2] / NANO)} (tokens: {amount[0]:,}, calls: {amount[1]:,})"
