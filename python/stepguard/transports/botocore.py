"""botocore and aiobotocore. The transport beneath them meters each attempt.

This lets it have an edited request signed, and carries its refusal past the SDK's retries.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from stepguard.errors import GuardError
from stepguard.transports._driver import meter_for
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._patches import HTTP
from stepguard.transports._sdk_calls import Refused, SdkCall, current_sdk_call


@contextlib.contextmanager
def _sdk_call(endpoint: Any, request: dict[str, Any], operation: Any) -> Iterator[SdkCall]:
    outer = current_sdk_call()
    try:
        with SdkCall((outer and outer.patch) or HTTP) as call:
            call.rebuild = lambda body: endpoint.create_request({**request, "body": body}, operation)
            yield call
    except GuardError as stop:
        if outer is None:
            raise
        raise Refused(stop) from None


def _unless_cut_short(call: SdkCall, result: Any) -> Any:
    if call.cut_short is None:
        return result
    _, call.cut_short.reply = result
    raise call.cut_short


def _wrap(original: Method) -> Method:
    def send_request(endpoint: Any, request_dict: dict[str, Any], operation_model: Any) -> Any:
        if meter_for(request_dict["method"], request_dict["url"]) is None:
            return original(endpoint, request_dict, operation_model)
        with _sdk_call(endpoint, request_dict, operation_model) as call:
            return _unless_cut_short(call, original(endpoint, request_dict, operation_model))

    return send_request


def _wrap_async(original: Method) -> Method:
    async def send_request(endpoint: Any, request_dict: dict[str, Any], operation_model: Any) -> Any:
        if meter_for(request_dict["method"], request_dict["url"]) is None:
            return await original(endpoint, request_dict, operation_model)
        with _sdk_call(endpoint, request_dict, operation_model) as call:
            return _unless_cut_short(call, await original(endpoint, request_dict, operation_model))

    return send_request


def hooks(endpoints: Any) -> list[Hook]:
    if endpoints.__name__.startswith("aio"):
        return [Hook(endpoints.AioEndpoint, "_send_request", _wrap_async)]
    return [Hook(endpoints.Endpoint, "_send_request", _wrap)]
