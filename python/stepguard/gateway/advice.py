"""Adapts a guard's message for users of the gateway, who are not writing Python. It imports no aiohttp."""

from __future__ import annotations

from stepguard.errors import GuardError, StoreError, UnknownModelError


def without_python_advice(message: str) -> str:
    return message.replace("; it is in this error's `reply`", "")


def with_advice(stop: GuardError) -> str:
    """The error's message, followed by where to change the setting that caused it."""
    if isinstance(stop, StoreError) or stop.code == "budget_stopped" or "set from outside" in str(stop):
        return without_python_advice(str(stop))
    if isinstance(stop, UnknownModelError):
        advice = "The gateway takes prices with --prices."
    elif stop.guard == "BudgetGuard":
        advice = "The gateway's budget is set with --budget, or in stepguard.json."
    else:
        advice = "The gateway's guards are set in stepguard.json."
    return f"{without_python_advice(str(stop)).rstrip('.')}. {advice}"
