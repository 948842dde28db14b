"""urllib3 1.26 and 2, and so requests and botocore. `_make_request` lies below retries and redirects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from stepguard._core import ModelCall
from stepguard.transports._driver import Head, meter_for
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._requests import lowered
from stepguard.transports.http_client import Exchange, own_timeout, whole_url


class _Exchange(Exchange):
    """An exchange for urllib3 1.26, whose `_make_request` returns the response of http.client."""

    #: What `_make_request` has given.
    result: Any = None

    def __init__(self, make: Callable[..., Any], pool: Any, connection: Any, options: dict[str, Any]) -> None:
        super().__init__(connection, options.get("body"), options.get("headers"))
        self._make, self._pool, self._options = make, pool, options
        self._has_tunnel = bool(getattr(connection, "_tunnel_host", None))

    def _request(self, body: Any, headers: Any, seconds_left: float | None, **fixed: Any) -> None:
        options = {**self._options, **fixed, "body": body, "headers": headers}
        if body is not self.body:
            options["chunked"] = False
        if seconds_left is not None:
            given = self._pool._get_timeout(options.get("timeout", self._pool.timeout))
            connect, read = (lowered(own_timeout(own), seconds_left) for own in (given._connect, given._read))
            options["timeout"] = type(given)(connect=connect, read=read, total=given.total)
        if self._has_tunnel and self.connection.sock is None:
            # The server has hung up after an earlier try.
            self._pool._prepare_proxy(self.connection)
        self.result = self._make(**options)

    def transmit(self, body: Any, headers: Any, seconds_left: float | None) -> tuple[Any, Head]:
        self._request(body, headers, seconds_left)
        return self.result, (self.result.status, self.result.getheader)

    def finish(self) -> Any:
        if self._call.is_stream and self.result.status < 300:
            # urllib3 would hold the body to this length.
            del self.result.msg["content-length"]
        return self.result


class _ExchangeV2(_Exchange):
    """An exchange for urllib3 2, whose `_make_request` wraps that response and may read it."""

    charset = "utf-8"

    def transmit(self, body: Any, headers: Any, seconds_left: float | None) -> tuple[Any, Head]:
        # A response that owned the connection would close it, if it were dropped for another try.
        self._request(body, headers, seconds_left, preload_content=False, response_conn=None)
        return getattr(self.result, "_fp", None), (self.result.status, self.result.headers.get)

    def tap(self, call: ModelCall) -> None:
        if call.is_stream:
            self.result.length_remaining = None
        super().tap(call)

    def finish(self) -> Any:
        if self._options.get("preload_content", True):
            self.result.data  # noqa: B018
        self.result._connection = self._options.get("response_conn")
        return self.result


def hooks(pools: Any) -> list[Hook]:
    kind = _ExchangeV2 if hasattr(pools, "BaseHTTPResponse") else _Exchange

    def wrap(original: Method) -> Method:
        def make_request(pool: Any, conn: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
            if (meter := meter_for(method, url)) is None or args:
                return original(pool, conn, method, url, *args, **options)
            exchange = kind(functools.partial(original, pool, conn, method, url), pool, conn, options)
            if exchange.run(meter, method, whole_url(pool.scheme == "https", pool.host, pool.port, url)):
                return exchange.finish()
            return original(pool, conn, method, url, **{**options, "body": exchange.body})

        return make_request

    return [Hook(pools.HTTPConnectionPool, "_make_request", wrap)]
