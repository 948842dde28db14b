"""Sends one request to its upstream, and reads the response."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from stepguard._core import ModelCall
from stepguard.gateway._errors import Refusal
from stepguard.gateway.upstreams import proxies_for
from stepguard.transports._compression import readable_among
from stepguard.transports._driver import Head
from stepguard.transports._failures import never_connected
from stepguard.transports._reading import AsyncReading

_CONNECTION_HEADERS = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
_PROXY_HEADERS = {"host", "alt-svc", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
# These headers would make a server handle a different request from the one that the meter has seen.
_OVERRIDES = {
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
}
_NOT_PASSED_ON = frozenset({*_CONNECTION_HEADERS, *_PROXY_HEADERS, *_OVERRIDES, "content-length"})
_OUR_HEADER_PREFIX = "x-stepguard-"
_FAILURES = aiohttp.ClientError, asyncio.TimeoutError, OSError, ValueError
CONNECT_SECONDS = 30


def _passed_on(headers: Mapping[str, str], dropped_prefix: str | tuple[()] = ()) -> CIMultiDict[str]:
    named = headers.get("connection", "").lower().replace(",", " ").split()
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in _NOT_PASSED_ON
        and lower not in named
        and not lower.startswith(dropped_prefix)
    )


def request_headers(headers: Mapping[str, str]) -> CIMultiDict[str]:
    kept = _passed_on(headers, _OUR_HEADER_PREFIX)
    kept["Accept-Encoding"] = readable_among(kept.get("accept-encoding", ""))
    return kept


def response_headers(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """The headers to send to the client.

    Content-Encoding is dropped, since we relay the body decompressed.
    """
    return _passed_on(headers, "content-encoding")


def new_session() -> aiohttp.ClientSession:
    """Makes a session that keeps no cookies, which would leak between clients, and reads no .netrc."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("user-agent", "content-type", "accept"),
    )


def proxies_by_origin(upstreams: Mapping[str, str]) -> dict[URL, URL]:
    return {URL(url, encoded=True).origin(): URL(proxy) for url, proxy in proxies_for(upstreams).items()}


class UpstreamFailed(Refusal):
    """Replaces aiohttp's error, whose text may quote a URL with an API key and would end up in the trace."""

    def __init__(self, problem: BaseException) -> None:
        super().__init__(502, "upstream", f"the connection to the provider failed ({type(problem).__name__})")
        is_early = isinstance(problem, aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError)
        self.was_sent = not (is_early or never_connected(problem))


class Forwarding:
    """An `AsyncExchange` with the upstream. After `send`, `chunks` yields the body to relay to the client."""

    response: aiohttp.ClientResponse
    chunks: AsyncIterator[bytes]

    def __init__(
        self,
        session: aiohttp.ClientSession,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        proxies: Mapping[URL, URL],
    ) -> None:
        self._session, self._method, self.headers = session, method, headers
        self._url = URL(url, encoded=True)
        self._proxy = proxies.get(self._url.origin()) if proxies else None
        if self._url.raw_user or self._url.raw_password:
            headers.popall("authorization", None)
        #: The original bytes of a signed request, which must be sent even if the meter read them
        #: decompressed.
        self.verbatim: bytes | None = None
        self.has_begun = False
        #: Once the client has left, the request is not sent a second time.
        self.is_abandoned = False
        self._reading: AsyncReading | None = None
        self._whole: bytes | None = None

    async def send(self, body: bytes, seconds_left: float | None) -> Head:
        self.has_begun = not self.is_abandoned
        if self.is_abandoned:
            raise asyncio.CancelledError
        try:
            self.response = await self._session.request(
                self._method,
                self._url,
                headers=self.headers,
                data=self.verbatim or body or None,
                allow_redirects=False,
                proxy=self._proxy,
                timeout=aiohttp.ClientTimeout(total=seconds_left, sock_connect=CONNECT_SECONDS),
            )
        except _FAILURES as problem:
            failure = UpstreamFailed(problem)
            self.has_begun = failure.was_sent
            raise failure from None
        self._whole, self.chunks = None, self._body()
        return self.response.status, self.response.headers.get

    async def read(self) -> bytes:
        self._whole = b"".join([chunk async for chunk in self._body()])
        return self._whole

    async def tap(self, call: ModelCall) -> None:
        self.chunks = self._reading = AsyncReading(call, self.chunks, self._hang_up)

    def was_sent(self, error: BaseException) -> bool:
        return self.has_begun

    async def close(self) -> None:
        await (self._reading.aclose() if self._reading else self._hang_up())

    async def _body(self) -> AsyncIterator[bytes]:
        if self._whole is not None:
            yield self._whole
            return
        try:
            while chunk := await self.response.content.readany():
                yield chunk
        except _FAILURES as problem:
            raise UpstreamFailed(problem) from None

    async def _hang_up(self) -> None:
        # A connection whose body has been read to its end is back in the pool already.
        if hasattr(self, "response"):
            self.response.close()
