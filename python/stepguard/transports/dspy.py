"""DSPy, which speaks HTTP over sockets of its own. `execute` holds its retry loop."""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urlsplit

from stepguard._core import ModelCall
from stepguard.transports._driver import Head, asend, held_header, meter_for, send
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._reading import AsyncReading, Reading
from stepguard.transports._requests import is_signed
from stepguard.transports._retrying_libraries import without_retries, without_retries_async

# DSPy takes a timeout of zero to mean its default.
_SHORTEST_TIMEOUT = 0.001
_TIMEOUTS = "connect_timeout", "read_timeout", "write_timeout"


class _Headers(list[tuple[str, str]]):
    """A request's headers, which the transport first reads when it has a connection to write them to."""

    were_read = False

    def __iter__(self) -> Iterator[tuple[str, str]]:
        self.were_read = True
        return super().__iter__()


class _Exchange:
    response: Any = None

    def __init__(self, original: Method, transport: Any, request: Any) -> None:
        self._original, self._transport, self._request = original, transport, request
        self._headers = _Headers()

    def open(self) -> ModelCall | None:
        request = self._request
        if (meter := meter_for(request.method, urlsplit(request.url).path)) is None:
            return None
        headers = {name.lower(): value for name, value in request.headers}
        may_edit = not is_signed(request.url, headers.get)
        return meter.request(request.method, request.url, headers.get, request.body, may_edit)

    def _prepared(self, body: bytes, seconds_left: float | None) -> Any:
        request, timeouts = self._request, {}
        stale = "" if body is request.body else "content-length"
        self._headers = _Headers(header for header in request.headers if header[0].lower() != stale)
        self._headers.extend(held_header(request.url).items())
        if seconds_left is not None:
            seconds = max(seconds_left, _SHORTEST_TIMEOUT)
            for name in _TIMEOUTS:
                usual = getattr(request, name) or getattr(self._transport, f"_{name}", None)
                timeouts[name] = min(usual or seconds, seconds)
        return dataclasses.replace(request, body=body, headers=self._headers, **timeouts)

    def _replace_body(self, chunks: object, release: Method) -> None:
        old = self.response
        head = {name: getattr(old, name) for name in ("status", "reason", "headers", "http_version")}
        self.response = type(old)(**head, chunks=chunks, release=lambda _: release())

    def was_sent(self, error: BaseException) -> bool:
        return self._headers.were_read


class _SyncExchange(_Exchange):
    def send(self, body: bytes, seconds_left: float | None) -> Head:
        self.response = self._original(self._transport, self._prepared(body, seconds_left))
        return self.response.status, self.response.header

    def read(self) -> bytes:
        content: bytes = self.response.read()
        self._replace_body(iter((content,)), self.response.close)
        return content

    def tap(self, call: ModelCall) -> None:
        reading = Reading(call, iter(self.response), self.response.close)
        self._replace_body(reading, reading.close)


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


class _AsyncExchange(_Exchange):
    async def send(self, body: bytes, seconds_left: float | None) -> Head:
        self.response = await self._original(self._transport, self._prepared(body, seconds_left))
        return self.response.status, self.response.header

    async def read(self) -> bytes:
        content: bytes = await self.response.read()
        self._replace_body(_once(content), self.response.aclose)
        return content

    async def tap(self, call: ModelCall) -> None:
        reading = AsyncReading(call, aiter(self.response), self.response.aclose)
        self._replace_body(reading, reading.aclose)


def _wrap(original: Method) -> Method:
    def stream(transport: Any, request: Any) -> Any:
        exchange = _SyncExchange(original, transport, request)
        if (call := exchange.open()) is None:
            return original(transport, request)
        send(call, request.body, exchange)
        return exchange.response

    return stream


def _wrap_async(original: Method) -> Method:
    async def stream(transport: Any, request: Any) -> Any:
        exchange = _AsyncExchange(original, transport, request)
        if (call := exchange.open()) is None:
            return await original(transport, request)
        await asend(call, request.body, exchange)
        return exchange.response

    return stream


def hooks(module: Any) -> list[Hook]:
    if module.__name__.endswith(".execution"):
        return [Hook(module, "execute", without_retries), Hook(module, "aexecute", without_retries_async)]
    return [
        Hook(module.StdlibTransport, "stream", _wrap),
        Hook(module.StdlibAsyncTransport, "_do_stream", _wrap_async),
    ]
