"""Wrappers for libraries that retry a model call, or fall back to another, whatever its error was."""

from __future__ import annotations

from typing import Any

from stepguard.transports._hooks import Method
from stepguard.transports._patches import HTTP
from stepguard.transports._sdk_calls import SdkCall


class StackCall(SdkCall):
    """A call of such a library. Our errors pass all that is inside it as `Refused`."""

    is_in_stack = True


def unretried(original: Method) -> Method:
    def call(*arguments: Any, **named: Any) -> Any:
        with StackCall(HTTP):
            return original(*arguments, **named)

    return call


def awaited_unretried(original: Method) -> Method:
    async def call(*arguments: Any, **named: Any) -> Any:
        with StackCall(HTTP):
            return await original(*arguments, **named)

    return call
