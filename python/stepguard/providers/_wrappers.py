"""Wrappers for the methods through which an SDK sends its requests. The metering is done below them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from stepguard.transports._hooks import Hook, Method
from stepguard.transports._patches import Patch
from stepguard.transports._sdk_calls import SdkCall

#: Builds the SDK's reply object from the reply's JSON and from what the method returned or raised.
AsReply = Callable[[Any, Any], object]

# An event loop may wake a task this much too early, on Windows.
_TIMER_SLACK = 0.02


class Sdk:
    """What one SDK's wrappers need to know. `signs` says whether a client signs in `_prepare_request`."""

    def __init__(self, patch: Patch, as_reply: AsReply, signs: Callable[[Any], object] = lambda _: False):
        self._patch, self._as_reply, self._signs = patch, as_reply, signs

    def _call(self, client: Any) -> SdkCall:
        call = SdkCall(self._patch)
        if self._signs(client):
            call.sign = client._prepare_request
        return call

    def _raise_if_cut_short(self, call: SdkCall, outcome: object) -> None:
        if (stop := call.cut_short) is not None:
            # If the SDK cannot make a reply of it, the JSON is better than nothing.
            with contextlib.suppress(Exception):
                stop.reply = self._as_reply(stop.reply, outcome)
            raise stop

    def wrap(self, original: Method) -> Method:
        def request(client: Any, /, *arguments: Any, **named: Any) -> Any:
            with self._call(client) as call:
                try:
                    result = original(client, *arguments, **named)
                except Exception as error:
                    # The SDK's parser raises on a reply that our output cap has truncated.
                    self._raise_if_cut_short(call, error)
                    raise
            self._raise_if_cut_short(call, result)
            return result

        return request

    def wrap_async(self, original: Method) -> Method:
        async def request(client: Any, /, *arguments: Any, **named: Any) -> Any:
            with self._call(client) as call:
                try:
                    result = await original(client, *arguments, **named)
                except Exception as error:
                    self._raise_if_cut_short(call, error)
                    raise
            self._raise_if_cut_short(call, result)
            return result

        return request

    def _wrap_pause(self, original: Method) -> Method:
        """Shortens the SDK's delay before a retry to the run's deadline, at which the retry is refused."""

        def pause(*arguments: Any, **named: Any) -> Any:
            seconds, meter = original(*arguments, **named), self._patch.meter
            left = meter.seconds_left() if meter else None
            return seconds if left is None else min(seconds, left + _TIMER_SLACK)

        return pause

    def stainless_hooks(self, base_client: Any, method: str = "request") -> list[Hook]:
        """The hooks for the `_base_client` module of an SDK that the Stainless generator has produced."""
        hooks = [
            Hook(base_client.SyncAPIClient, method, self.wrap),
            Hook(base_client.AsyncAPIClient, method, self.wrap_async),
        ]
        if hasattr(base_client.BaseClient, "_calculate_retry_timeout"):
            hooks.append(Hook(base_client.BaseClient, "_calculate_retry_timeout", self._wrap_pause))
        return hooks
