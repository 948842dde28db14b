"""Adapts a guard's message for users of the command line and the hook, who are not writing Python."""

from __future__ import annotations

import json
import re

from stepguard.errors import GuardError, StoreError, UnknownModelError


def without_python_advice(message: str) -> str:
    message = message.replace("; it is in this error's `reply`", "")
    return re.sub(r"add ToolPolicy\('(.*?)', (exempt|poll)=True\)", _as_config, message)


def for_command_line(message: str) -> str:
    """For the summary of `stepguard run`."""
    message = re.sub(r"with stepguard\.register_price\(.*STEPGUARD_PRICES", "with --prices FILE", message)
    return without_python_advice(message.partition(" Or make the call inside `with ")[0])


def _as_config(advice: re.Match[str]) -> str:
    # Without the profile, the list would replace the default guards, and no tool's loops would be found.
    config = {"profile": "default", "guards": [{"type": "ToolPolicy", "tool": advice[1], advice[2]: True}]}
    return f"put {json.dumps(config, ensure_ascii=False)} in stepguard.json"


def with_advice(stop: GuardError) -> str:
    """The error's message, followed by where to change the setting that caused it."""
    message = without_python_advice(str(stop))
    is_from_outside = stop.code == "budget_stopped" or "set from outside" in message
    if isinstance(stop, StoreError) or is_from_outside or " in stepguard.json" in message:
        return message
    if isinstance(stop, UnknownModelError):
        advice = "The gateway takes prices with --prices."
    elif stop.guard == "BudgetGuard":
        advice = "The gateway's budget is set with --budget, or in stepguard.json."
    else:
        advice = "The gateway's guards are set in stepguard.json."
    return f"{message.rstrip('.')}. {advice}"
