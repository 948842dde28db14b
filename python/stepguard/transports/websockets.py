"""The `websockets` package, on which the SDKs hold live sessions.

A session's messages are not read. Instead, opening a session counts as one paid call. It has no price until
the user registers one, so a dollar cap refuses it.
"""

from __future__ import annotations

from typing import Any

from stepguard.transports._driver import admit_or_close, meter_for
from stepguard.transports._hooks import Hook, Method


def _wrap(original: Method) -> Method:
    def connect(protocol: Any) -> Any:
        request = original(protocol)
        # To the meter, only a POST starts anything that is paid for.
        meter, header = meter_for("POST", request.path), {"upgrade": "websocket"}.get
        if meter is not None and (call := meter.request("POST", request.path, header, b"", False)):
            admit_or_close(call)
            call.close()
        return request

    return connect


def hooks(client: Any) -> list[Hook]:
    return [Hook(client.ClientProtocol, "connect", _wrap)]
