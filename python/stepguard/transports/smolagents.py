"""smolagents, whose requests pass other clients. It would hide a stop, or sleep on it for minutes."""

from __future__ import annotations

from typing import Any

from stepguard.errors import GuardError
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._retrying_libraries import without_retries


def _unwrapping(original: Method) -> Method:
    def run(*arguments: Any, **named: Any) -> Any:
        try:
            return original(*arguments, **named)
        except Exception as error:
            if type(error).__name__ != "AgentGenerationError" or not isinstance(error.__cause__, GuardError):
                raise
            stop = error.__cause__
        raise stop

    return run


def hooks(smolagents: Any) -> list[Hook]:
    found = [Hook(smolagents.MultiStepAgent, "run", _unwrapping)]
    # It retries any error whose text has "429" or "rate limit" in it, as an amount of ours may.
    if retrying := getattr(smolagents.utils, "Retrying", None):
        found.append(Hook(retrying, "__call__", without_retries))
    return found
