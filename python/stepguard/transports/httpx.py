"""httpx and httpx2. `_send_single_request` is below redirects and authentication, and above transports."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from stepguard._core import Meter, ModelCall
from stepguard.transports._driver import Head, asend, held_header, meter_for, send
from stepguard.transports._failures import never_connected
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._reading import AsyncReading, Reading, aread_whole, read_whole
from stepguard.transports._requests import has_aws_signature, is_signed, lowered
from stepguard.transports._sdk_calls import current_sdk_call
from stepguard.transports._uploads import Upload, is_model_form

_PHASES = "connect", "read", "write", "pool"
_SIGNATURE_HEADERS = "authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256"


def _header_reader(headers: Any) -> Callable[[str], str | None]:
    """`Headers.get` goes through all of them for each name."""
    return {name.decode("latin-1"): value.decode("latin-1") for _, name, value in headers._list}.get


class _Body:
    """A body in memory, which knows whether anyone has begun to read it."""

    was_read = False

    def __init__(self, content: bytes) -> None:
        self._stream = content

    def __iter__(self) -> Iterator[bytes]:
        self.was_read = True
        return iter((self._stream,))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self.was_read = True
        yield self._stream

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass


class _Stream:
    """Stands in for a response's stream. The response reads its `elapsed` from there."""

    def __init__(self, reading: Any, original: Any) -> None:
        self._reading, self._original = reading, original

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._reading)  # type: ignore[no-any-return]

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._reading)  # type: ignore[no-any-return]

    def close(self) -> None:
        self._reading.close()

    async def aclose(self) -> None:
        await self._reading.aclose()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _Exchange:
    """What the sync and the async exchange share. `hooks` makes subclasses that know their `httpx`."""

    httpx: Any
    body_type: type[_Body]
    stream_type: type[_Stream]
    response: Any = None
    #: Set for a body that is not in memory, if the meter has looked at any of it.
    _upload: Upload | None = None
    #: The body of the attempt, if that is in memory.
    _body: _Body | None = None
    #: Whether the meter has seen all of the body.
    _is_whole = True
    _has_begun = False

    def __init__(self, original: Method, client: Any, request: Any) -> None:
        self._original, self._client, self._request = original, client, request

    def _content(self) -> bytes | Upload:
        """What the meter is to see of the body, or the upload that has to read some of it first."""
        request = self._request
        if hasattr(request, "_content"):
            return request._content  # type: ignore[no-any-return]
        if isinstance(request.stream, self.httpx.ByteStream):
            # A redirected request has only the stream.
            return b"".join(request.stream)
        if is_form := hasattr(request.stream, "fields"):
            fields = {field.name: getattr(field, "value", None) for field in request.stream.fields}
            if not is_model_form(request.url.path, fields):
                # A form without fields. No body at all would stand for one that nobody can read.
                self._is_whole = False
                return b"--"
        self._upload = Upload(is_form)
        return self._upload

    def _open(self, meter: Meter, body: bytes) -> ModelCall | None:
        request, self._sdk_call, self._shown = self._request, current_sdk_call(), body
        url, header = str(request.url), _header_reader(request.headers)
        self._sign = self._sdk_call.sign if self._sdk_call and has_aws_signature(header) else None
        may_edit = self._is_whole and (self._sign is not None or not is_signed(url, header))
        self._held = held_header(url) if may_edit else {}
        return meter.request(request.method, url, header, body, may_edit)

    def _copy(self) -> Any:
        """The caller may send its own request again. What we have read of the body is put back in a copy."""
        request = object.__new__(type(self._request))
        request.__dict__.update(self._request.__dict__)
        if self._upload is not None:
            request.stream = self.stream_type(self._upload, request.stream)
        return request

    def _prepared(self, body: bytes, seconds_left: float | None) -> tuple[Any, object]:
        """The request to send, and the outcome of signing it, which an async SDK leaves to be awaited."""
        request, signed, self.response, self._has_begun = self._copy(), None, None, False
        if self._is_whole:
            request.stream = self._body = self.body_type(body)
            request._content = body
        if seconds_left is not None:
            limits = request.extensions.get("timeout") or {}
            timeout = {phase: lowered(limits.get(phase), seconds_left) for phase in _PHASES}
            request.extensions = {**request.extensions, "timeout": timeout}
        if self._held:
            request.headers = request.headers.copy()
            request.headers.update(self._held)
        if body is not self._shown:
            request.headers = request.headers.copy()
            request.headers.pop("transfer-encoding", None)
            request.headers["content-length"] = str(len(body))
            if self._sign is not None:
                for name in _SIGNATURE_HEADERS:
                    request.headers.pop(name, None)
                signed = self._sign(request)
        return request, signed

    def _received(self, response: Any) -> Head:
        self.response, response.request = response, self._request
        return response.status_code, _header_reader(response.headers)

    def _decoder(self) -> Any:
        """A response that decompresses the body, if need be. The caller then gets it as it comes out."""
        headers = self.response.headers
        if "content-encoding" not in headers:
            return None
        names = {name.lower() for name in headers.get_list("content-encoding", split_commas=True)}
        if not names <= self.httpx._decoders.SUPPORTED_DECODERS.keys():
            return None
        decoder = self.httpx.Response(
            200, headers=headers, stream=self.response.stream, request=self._request
        )
        del headers["content-encoding"]
        headers.pop("content-length", None)
        return decoder

    def _put(self, body: object) -> None:
        self.response.stream = self.stream_type(body, self.response.stream)

    def _is_plain_reply(self, call: ModelCall) -> bool:
        """Whether it is an SDK's unstreamed reply that we cannot have cut. Reading it here costs least."""
        return self._sdk_call is not None and call.wants_rest and call.output_cap is None

    def _is_read_at_once(self, call: ModelCall) -> bool:
        """Whether the whole body passes the meter before the caller gets the response."""
        response, may_be_cut = self.response, call.output_cap is not None
        if call.is_stream:
            # The caller may be shown less than was sent.
            response.headers.pop("content-length", None)
        if not hasattr(response, "_content"):
            # An SDK can make its own reply of one that was cut short only while its method runs.
            return may_be_cut and not call.is_stream and self._sdk_call is not None
        # A mock transport answers in one piece, but a stream's events must come before its error.
        if may_be_cut and call.is_stream:
            self._put(_Body(vars(response).pop("_content")))
            vars(response).pop("_decoder", None)
            response.headers.pop("content-encoding", None)
            response.is_closed = response.is_stream_consumed = False
        return hasattr(response, "_content")

    def _keep(self, content: bytes) -> bytes:
        """Lets the caller read a body that we have read."""
        if hasattr(self.response, "_content"):
            self.response._content = content
        else:
            self._put(_Body(content))
        return content

    def was_sent(self, error: BaseException) -> bool:
        if self.response is not None or not self._has_begun:
            return self._has_begun
        # Other transports may take the content without reading the stream.
        transport = type(self._client._transport_for_url(self._request.url))
        if self._body is not None and transport in (self.httpx.HTTPTransport, self.httpx.AsyncHTTPTransport):
            return self._body.was_read
        return not never_connected(error)


class _SyncExchange(_Exchange):
    def run(self, meter: Meter) -> Any:
        if isinstance(body := self._content(), Upload):
            upload = body
            body, self._is_whole = upload.read(self._request.stream), upload.is_whole
        if (call := self._open(meter, body)) is not None:
            send(call, body, self)
        else:
            self._received(self._original(self._client, self._copy() if self._upload else self._request))
        return self.response

    def send(self, body: bytes, seconds_left: float | None) -> Head:
        request, _ = self._prepared(body, seconds_left)
        self._has_begun = True
        return self._received(self._original(self._client, request))

    def _source(self) -> tuple[Iterator[bytes], Any]:
        if hasattr(self.response, "_content"):
            return iter((self.response.content,)), self.response.close
        decoder, stream = self._decoder(), self.response.stream
        return (decoder.iter_bytes(), decoder.close) if decoder else (iter(stream), stream.close)

    def _read(self, chunks: Iterator[bytes], close: Any) -> bytes:
        try:
            return self._keep(b"".join(chunks))
        finally:
            close()

    def read(self) -> bytes:
        return self._read(*self._source())

    def tap(self, call: ModelCall) -> None:
        if self._is_plain_reply(call):
            read_whole(call, self.response.read, self.response.close)
            return
        at_once = self._is_read_at_once(call)
        reading = Reading(call, *self._source())
        self._read(reading, reading.close) if at_once else self._put(reading)


class _AsyncExchange(_Exchange):
    async def run(self, meter: Meter) -> Any:
        if isinstance(body := self._content(), Upload):
            upload = body
            body, self._is_whole = await upload.aread(self._request.stream), upload.is_whole
        if (call := self._open(meter, body)) is not None:
            await asend(call, body, self)
        else:
            request = self._copy() if self._upload else self._request
            self._received(await self._original(self._client, request))
        return self.response

    async def send(self, body: bytes, seconds_left: float | None) -> Head:
        request, signed = self._prepared(body, seconds_left)
        if signed is not None and inspect.isawaitable(signed):
            await signed
        self._has_begun = True
        return self._received(await self._original(self._client, request))

    def _source(self) -> tuple[AsyncIterator[bytes], Any]:
        if hasattr(self.response, "_content"):
            return aiter(_Body(self.response.content)), self.response.aclose
        decoder, stream = self._decoder(), self.response.stream
        return (decoder.aiter_bytes(), decoder.aclose) if decoder else (aiter(stream), stream.aclose)

    async def _read(self, chunks: AsyncIterator[bytes], close: Any) -> bytes:
        try:
            return self._keep(b"".join([chunk async for chunk in chunks]))
        finally:
            await close()

    async def read(self) -> bytes:
        return await self._read(*self._source())

    async def tap(self, call: ModelCall) -> None:
        if self._is_plain_reply(call):
            await aread_whole(call, self.response.aread, self.response.aclose)
            return
        at_once = self._is_read_at_once(call)
        reading = AsyncReading(call, *self._source())
        await self._read(reading, reading.aclose) if at_once else self._put(reading)


def hooks(httpx: Any) -> list[Hook]:
    own = {
        "httpx": httpx,
        # A transport that finds the library's own kind of body knows that it can send it again.
        "body_type": type("ByteStream", (_Body, httpx.ByteStream), {}),
        "stream_type": type("MeteredStream", (_Stream, httpx.SyncByteStream, httpx.AsyncByteStream), {}),
    }
    sync_exchange, async_exchange = (
        type("Exchange", (base,), own) for base in (_SyncExchange, _AsyncExchange)
    )

    def wrap(original: Method) -> Method:
        def send_single_request(client: Any, request: Any) -> Any:
            meter = meter_for(request.method, request.url.raw_path.decode())
            # httpx has an error of its own for the other kind of body.
            if meter is None or not isinstance(request.stream, httpx.SyncByteStream):
                return original(client, request)
            return sync_exchange(original, client, request).run(meter)

        return send_single_request

    def wrap_async(original: Method) -> Method:
        async def send_single_request(client: Any, request: Any) -> Any:
            meter = meter_for(request.method, request.url.raw_path.decode())
            if meter is None or not isinstance(request.stream, httpx.AsyncByteStream):
                return await original(client, request)
            return await async_exchange(original, client, request).run(meter)

        return send_single_request

    return [
        Hook(httpx.Client, "_send_single_request", wrap),
        Hook(httpx.AsyncClient, "_send_single_request", wrap_async),
    ]
