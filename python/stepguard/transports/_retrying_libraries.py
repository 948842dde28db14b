"""Wrappers for libraries that retry a model call, or fall back to another, whatever its error was."""

from __future__ import annotations

from typing import Any

from stepguard.transports._hooks import Method
from stepguard.transports._patches import HTTP
from stepguard.transports._sdk_calls import SdkCall


class RetryingLibraryCall(SdkCall):
    """A call of such a library. Inside it, our errors travel as `Refused`, which it does not catch."""

    is_in_retrying_library = True


def without_retries(original: Method) -> Method:
    def call(*arguments: Any, **named: Any) -> Any:
        with RetryingLibraryCall(HTTP):
            return original(*arguments, **named)

    return call


def without_retries_async(original: Method) -> Method:
    async def call(*arguments: Any, **named: Any) -> Any:
        with RetryingLibraryCall(HTTP):
            return await original(*arguments, **named)

    return call
