"""aiohttp. The meter is the innermost middleware, so it sees each redirect and retry as it is sent."""

from __future__ import annotations

import asyncio
import copy
import functools
from collections.abc import AsyncIterator, Awaitable
from typing import Any, TypeVar

import aiohttp

from stepguard._core import Meter, ModelCall
from stepguard.transports._compression import Recoding, is_readable, readable_among
from stepguard.transports._driver import Head, aclose, asend, held_header, meter_for, raise_failure
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._reading import AsyncReading, close_dropped
from stepguard.transports._requests import lowered, signing, text
from stepguard.transports._sdk_calls import Refused
from stepguard.transports._uploads import Upload, is_model_form

_T = TypeVar("_T")

_BLOCK_BYTES = 65536
# If the caller closes a response after the model has finished, we stay connected this long to read the usage.
_SECONDS_FOR_USAGE = 2.0


class _Collector(bytearray):
    async def write(self, chunk: bytes) -> None:
        self.extend(chunk)


async def _blocks(payload: Any) -> AsyncIterator[bytes]:
    while block := await asyncio.to_thread(payload._value.read, _BLOCK_BYTES):
        yield block.encode(payload.encoding or "utf-8") if isinstance(block, str) else block


def _field_name(part: Any) -> str:
    return aiohttp.parse_content_disposition(part.headers.get("content-disposition"))[1].get("name", "")


async def _read_body(request: Any) -> tuple[bytes, bool]:
    """What the meter is to see of the body, and whether that is all of it."""
    payload, upload = request.body, Upload()
    is_file = isinstance(payload, aiohttp.IOBasePayload)
    if isinstance(payload, bytes):
        return payload, True
    if isinstance(payload, aiohttp.BytesPayload):
        return bytes(payload._value), True
    if isinstance(payload, aiohttp.MultipartWriter):
        if not is_model_form(request.url.path, {_field_name(part): part._value for part, _, _ in payload}):
            return b"--", False
    elif is_file and payload._value.seekable():
        # After a redirect, the file is at its end.
        payload._set_or_restore_start_position()
        body = await upload.aread(_blocks(payload))
        payload._set_or_restore_start_position()
        return body, upload.is_whole
    elif is_file or (isinstance(payload, aiohttp.AsyncIterablePayload) and payload._cached_chunks is None):
        body = await upload.aread(_blocks(payload) if is_file else payload._iter)
        request._body = aiohttp.AsyncIterablePayload(aiter(upload), headers=payload.headers)
        return body, upload.is_whole
    elif not hasattr(payload, "_cached_chunks") and "json" not in request.headers.get("content-type", ""):
        return b"", False
    await payload.write(collector := _Collector())
    await request.update_body(aiohttp.BytesPayload(body := bytes(collector), headers=payload.headers))
    return body, True


def _within(seconds_left: float | None, work: Awaitable[_T]) -> Awaitable[_T]:
    return work if seconds_left is None else asyncio.wait_for(work, lowered(None, seconds_left))


class _FlowControl(asyncio.Event):
    """Stands in for the connection of a `_Content`, which clears it while its buffer is full."""

    connected = _reading_paused = True

    def pause_reading(self) -> None:
        self.clear()

    def resume_reading(self, resume_parser: bool = True) -> None:
        self.set()


class _Content(aiohttp.StreamReader):
    """Takes the place of a response's content, and is filled from that as the bytes arrive."""

    pump: asyncio.Task[None] | None = None
    _failure: BaseException | None = None

    def __init__(self, call: ModelCall, source: Any) -> None:
        self._call, self._source, self._flow = call, source, _FlowControl()
        self._is_chunked = getattr(source, "_http_chunk_splits", None) is not None
        limit = getattr(source, "_low_water", _BLOCK_BYTES)
        super().__init__(self._flow, limit, loop=asyncio.get_running_loop())  # type: ignore[arg-type]
        self._flow.set()
        if self._is_chunked:
            self.begin_http_chunk_receiving()

    async def arrivals(self, recoding: Recoding) -> AsyncIterator[bytes]:
        """The source's bytes, in the server's chunks."""
        source, pieces = self._source, []
        while not source.at_eof():
            seconds_left = None if source.is_eof() else self._call.seconds_left
            piece, ends_chunk = await _within(seconds_left, source.readchunk())
            pieces.append(piece)
            if ends_chunk or not self._is_chunked or source.at_eof():
                yield recoding.decode(b"".join(pieces))
                pieces.clear()

    async def fill(self, chunks: AsyncIterator[bytes], recoding: Recoding, may_pause: bool = False) -> None:
        try:
            async for chunk in chunks:
                self.feed_data(recoding.encode(chunk))
                if self._is_chunked:
                    self.end_http_chunk_receiving()
                if self._exception is not None and self._call.is_closed:
                    return
                if may_pause and not self._source.is_eof():
                    await self._flow.wait()
        except (Exception, Refused) as error:
            self._fail(error.error if isinstance(error, Refused) else error)
        except BaseException:
            self._fail(aiohttp.ClientConnectionError("Connection closed"))
            raise
        else:
            self.feed_data(recoding.encode(None))
            self.feed_eof()

    def _fail(self, error: BaseException) -> None:
        """The caller meets the error once it has had all that came before."""
        self._failure = error
        for waiter in self._waiter, self._eof_waiter:
            if waiter is not None and not waiter.done():
                waiter.set_result(None)

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise_failure(self._call, self._failure)

    async def _wait(self, func_name: str) -> None:
        self._raise_failure()
        await super()._wait(func_name)

    async def wait_eof(self) -> None:
        if self._failure is None:
            await super().wait_eof()
        self._raise_failure()

    def read_nowait(self, n: int = -1) -> bytes:
        if not self._buffer:
            self._raise_failure()
        return super().read_nowait(n)

    def leave(self, response: Any) -> None:
        """Is called before the response lets go of its connection."""
        if (pump := self.pump) is None or pump.done() or self._loop.is_closed():
            return
        self._flow.set()
        if self._source.is_eof():
            return
        if not self._call.wants_rest:
            close_dropped(self._call)
            pump.cancel()
        elif (connection := response._connection) is not None:
            response._connection = None
            timer = self._loop.call_later(_SECONDS_FOR_USAGE, pump.cancel)
            pump.add_done_callback(lambda _: timer.cancel())
            pump.add_done_callback(lambda _: connection.release())


@functools.cache
def _metered(response_class: Any) -> Any:
    class ClientResponse(response_class):  # type: ignore[misc]
        _metered: _Content | None = None

        def close(self) -> None:
            if self._metered is not None:
                self._metered.leave(self)
            super().close()

        def release(self) -> Any:
            if self._metered is not None:
                self._metered.leave(self)
            return super().release()

        async def wait_for_close(self) -> None:
            await super().wait_for_close()
            if self._metered is not None and (pump := self._metered.pump) and not pump.done():
                await asyncio.wait([pump])

    return ClientResponse


class _Exchange:
    response: Any = None
    _attempt: Any = None

    def __init__(self, request: Any, handler: Method, decompresses: bool) -> None:
        self._request, self._handler, self._decompresses = request, handler, decompresses

    async def run(self, meter: Meter) -> Any:
        request = self._request
        body, self._is_whole = await _read_body(request)
        url, header = str(request.url), request.headers.get
        self._may_edit, self._rebuild = signing(url, header) if self._is_whole else (False, None)
        if (call := meter.request(request.method, url, header, body, self._may_edit)) is None:
            return await self._handler(request)
        self._call, self._body = call, body
        try:
            await asend(call, body, self)
        except BaseException:
            if self.response is not None:
                self.response.close()
            raise
        return self.response

    async def send(self, body: bytes, seconds_left: float | None) -> Head:
        self.response = None
        # A copy, since a redirect or another middleware may send the request again.
        request = self._attempt = copy.copy(self._request)
        request.response = None
        request.headers = headers = request.headers.copy()
        if self._may_edit:
            headers.update(held_header(str(request.url)))
        request.response_class = _metered(request.response_class)
        if self._may_edit and not self._decompresses and "accept-encoding" in headers:
            headers["Accept-Encoding"] = readable_among(headers["accept-encoding"])
        if body is not self._body and self._rebuild is not None:
            signed = await self._rebuild(body)
            body = signed.body
            headers.update({name: text(value) for name, value in signed.headers.items()})
        if body and self._is_whole:
            # The caller's own payload is left open, for aiohttp to close.
            request._body = None
            await request.update_body(body)
        self.response = await _within(seconds_left, self._handler(request))
        return self.response.status, self.response.headers.get

    def _intercept(self) -> _Content:
        response = self.response
        content = response.content = response._metered = _Content(self._call, response.content)
        return content

    def _encoding(self) -> str | None:
        return None if self._decompresses else self.response.headers.get("content-encoding")

    async def read(self) -> bytes:
        content, plain = self._intercept(), Recoding(None)
        await content.fill(content.arrivals(plain), plain)
        return Recoding(self._encoding()).decode(b"".join(content._buffer))

    async def tap(self, call: ModelCall) -> None:
        if not is_readable(self._encoding()):
            return await aclose(call)
        content, recoding = self._intercept(), Recoding(self._encoding(), call.is_stream)
        reading = AsyncReading(call, content.arrivals(recoding), self._hang_up)
        if call.wants_rest:
            # The model has finished, so its hold is not kept until the caller cares to read.
            return await content.fill(reading, recoding)
        # A model's stream is small, so it is taken in even if nobody reads it. A job's results may be huge.
        content.pump = asyncio.ensure_future(content.fill(reading, recoding, may_pause=not call.is_holding))
        return None

    async def _hang_up(self) -> None:
        if (connection := self.response.connection) is not None:
            connection.close()

    def was_sent(self, error: BaseException) -> bool:
        # A request makes its response when it has a connection and begins to write.
        return self._attempt is not None and self._attempt.response is not None


def _middleware(decompresses: bool) -> Method:
    def middleware(request: Any, handler: Method) -> Any:
        meter = meter_for(request.method, request.url.raw_path)
        return handler(request) if meter is None else _Exchange(request, handler, decompresses).run(meter)

    return middleware


def hooks(_: object) -> list[Hook]:
    if not hasattr(aiohttp.ClientRequest, "update_body"):
        raise ImportError("it is older than 3.12.1")
    decompressing, verbatim = _middleware(True), _middleware(False)

    def wrap(original: Method) -> Method:
        async def request(session: Any, *args: Any, **options: Any) -> Any:
            others, decompresses = options.get("middlewares"), options.get("auto_decompress")
            others = session._middlewares if others is None else others
            decompresses = session._auto_decompress if decompresses is None else decompresses
            options["middlewares"] = (*(others or ()), decompressing if decompresses else verbatim)
            return await original(session, *args, **options)

        return request

    return [Hook(aiohttp.ClientSession, "_request", wrap)]
