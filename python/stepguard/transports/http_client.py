"""The standard library's http.client, and so urllib. The transport for urllib3 is built on this one."""

from __future__ import annotations

import contextlib
import io
import itertools
import socket
import weakref
from collections.abc import Callable, Iterator
from http.client import HTTPS_PORT, HTTPResponse, IncompleteRead
from typing import Any

from stepguard._core import Meter, ModelCall
from stepguard.errors import GuardError
from stepguard.transports._compression import Recoding, is_readable, readable_among
from stepguard.transports._driver import Head, held_header, meter_for, send
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._reading import Reading
from stepguard.transports._requests import lowered, signing, text
from stepguard.transports._uploads import Upload, is_model_form

_BLOCK_BYTES = 65536
_NO_HEADERS: dict[str, str] = {}


@contextlib.contextmanager
def _timeout_lowered(sock: Any, seconds_left: float | None) -> Iterator[None]:
    if sock is None or seconds_left is None:
        yield
        return
    timeout = sock.gettimeout()
    sock.settimeout(lowered(timeout, seconds_left))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            sock.settimeout(timeout)


def _arrivals(call: ModelCall, source: Any, sock: Any) -> Iterator[bytes]:
    """A response's bytes, in the server's chunks."""
    while source.length != 0:
        with _timeout_lowered(sock, call.seconds_left):
            chunk = source.read1(_BLOCK_BYTES)
            if source.chunked and source.chunk_left:
                chunk += source.read(source.chunk_left)
        if not chunk:
            break
        yield chunk
    source.close()
    # Any other response has kept its length, and so the client finds out by itself.
    if source.length and call.is_stream:
        raise IncompleteRead(b"", source.length)


def _metered(reading: Reading, recoding: Recoding, is_last: Callable[[], bool]) -> Iterator[bytes]:
    for chunk in reading:
        if is_last():
            # A caller who knows the length never asks for more, and would miss the end and any stop.
            chunk += b"".join(reading)
        yield recoding.encode(chunk)
    yield recoding.encode(None)


class _MeteredSocket(io.RawIOBase):
    """Takes the place of a response's socket, which `source` goes on reading.

    urllib3 parses chunks straight from there, so this is the one place that every way of reading passes.
    """

    reading: Reading | None = None
    _failure: Exception | None = None

    def __init__(self, response: Any) -> None:
        self.source: Any = HTTPResponse.__new__(HTTPResponse)
        vars(self.source).update(vars(response))
        # botocore looks for the socket under this name.
        self._sock = getattr(getattr(response.fp, "raw", None), "_sock", None)
        self._chunks: Iterator[bytes] = iter(())
        self._ready = bytearray()
        # The collector clears a weak reference that has a callback before it runs any finalizer.
        self._unless_collected = weakref.ref(self, id)
        response.fp = io.BufferedReader(self)
        # Closing a response flushes its file, which the collector may have closed first.
        vars(response.fp)["flush"] = vars(self.source)["flush"] = lambda: None

    def serve(self, chunks: Iterator[bytes], at_once: bool) -> None:
        self._chunks = filter(None, chunks)
        if self.source.chunked:
            framed = (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in self._chunks)
            self._chunks = itertools.chain(framed, [b"0\r\n\r\n"])
        while at_once and self._pull():
            pass

    def _pull(self) -> bool:
        try:
            chunk = next(self._chunks, b"") if self._failure is None else b""
        except Exception as error:
            chunk, self._failure = b"", error
        self._ready += chunk
        return bool(chunk)

    def readinto(self, buffer: Any) -> int:
        if not self._ready and not self._pull() and self._failure is not None:
            raise self._failure
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        del self._ready[:size]
        return size

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return -1 if self._sock is None else int(self._sock.fileno())

    def close(self) -> None:
        try:
            # The collector must not wait for a server or a store. The reading's finalizer charges the call.
            if self.reading is not None and self._unless_collected() is not None:
                self.reading.close()
        finally:
            self.source.close()
            super().close()


class Exchange:
    """A request on an http.client connection. A subclass says how its client sends one."""

    #: How the client encodes a body that is given as text.
    charset = "latin-1"
    #: The response of http.client, once there is one.
    response: Any = None
    _has_sent = _is_used_up = False

    def __init__(self, connection: Any, body: Any, headers: Any) -> None:
        self.connection, self.body, self._headers = connection, body, headers or {}

    def transmit(self, body: Any, headers: Any, seconds_left: float | None) -> tuple[Any, Head]:
        """Gives http.client's response and its head. A body that is not `self.body` has a known length."""
        raise NotImplementedError

    def run(self, meter: Meter, method: str, url: str) -> bool:
        """Meters and sends a request.

        Returns False if it is no model call, and the caller must send `self.body`.
        """
        self._named = {text(name).lower(): text(value) for name, value in self._headers.items()}
        try:
            body, is_whole = self._read_body(url)
        except UnicodeError:
            # The client has an error of its own for this.
            if isinstance(self.body, str):
                return False
            raise
        self._may_edit, self._rebuild = signing(url, self._named.get) if is_whole else (False, None)
        if (call := meter.request(method, url, self._named.get, body, self._may_edit)) is None:
            return False
        self._call, self._content = call, body
        self._held = held_header(url) if self._may_edit else {}
        send(call, body, self)
        return True

    def _bytes(self, piece: Any) -> bytes:
        return piece.encode(self.charset) if isinstance(piece, str) else bytes(memoryview(piece))

    def _read_body(self, url: str) -> tuple[bytes, bool]:
        """What the meter is to see of the body, and whether that is all of it."""
        body, upload = self.body, Upload()
        if body is None or isinstance(body, bytes):
            return body or b"", True
        if hasattr(body, "fields"):
            # A form that is encoded as it is sent, such as requests-toolbelt's.
            if not is_model_form(url.partition("?")[0], dict(body.fields)):
                return b"--", False
            upload = Upload(is_wanted=True)
        if hasattr(body, "read"):
            content = upload.read(iter(lambda: self._bytes(body.read(_BLOCK_BYTES) or b""), b""))
        else:
            with contextlib.suppress(TypeError):
                return self._bytes(body), True
            content = upload.read(map(self._bytes, body))
        self.body, self._is_used_up = iter(upload), upload.is_whole
        return content, upload.is_whole

    def send(self, body: bytes, seconds_left: float | None) -> Head:
        if self.response is not None:
            self.response.close()
        self.response, self._has_sent = None, False
        changes: dict[str, Any] = dict(self._held)
        if self._may_edit and "accept-encoding" in self._named:
            changes["Accept-Encoding"] = readable_among(self._named["accept-encoding"])
        if body is not self._content and self._rebuild is not None:
            signed = self._rebuild(body)
            body, changes = signed.body, {**changes, **signed.headers}
        if body is self._content and not self._is_used_up:
            body = self.body
        else:
            changes |= {"Content-Length": str(len(body)), "Transfer-Encoding": None}
        with self._noting_what_is_sent():
            self.response, self._head = self.transmit(body, _changed(self._headers, changes), seconds_left)
        return self._head

    @contextlib.contextmanager
    def _noting_what_is_sent(self) -> Iterator[None]:
        """Notes whether any of the request has been written, which an error alone does not tell."""
        attributes, original = vars(self.connection), self.connection.send
        was_own = "send" in attributes

        def noting(data: Any) -> None:
            original(data)
            self._has_sent |= not (isinstance(data, bytes) and data.startswith(b"CONNECT "))

        attributes["send"] = noting
        try:
            yield
        finally:
            attributes.update(send=original) if was_own else attributes.pop("send")

    def was_sent(self, error: BaseException) -> bool:
        return self._has_sent or self.response is not None

    def read(self) -> bytes:
        if not isinstance(self.response, HTTPResponse):
            return b""
        metered = _MeteredSocket(self.response)
        for_caller, for_meter = itertools.tee(_arrivals(self._call, metered.source, metered._sock))
        metered.serve(for_caller, at_once=True)
        return Recoding(self._head[1]("content-encoding")).decode(b"".join(for_meter))

    def tap(self, call: ModelCall) -> None:
        encoding = self._head[1]("content-encoding")
        if not isinstance(self.response, HTTPResponse) or not is_readable(encoding):
            return call.close()
        metered, recoding = _MeteredSocket(self.response), Recoding(encoding, call.is_stream)
        source = metered.source
        if call.is_stream:
            # The meter may take an event out.
            self.response.length = None
        metered.reading = Reading(
            call, map(recoding.decode, _arrivals(call, source, metered._sock)), source.close
        )
        chunks = _metered(metered.reading, recoding, lambda: source.length == 0 and not call.is_stream)
        # If the model has finished, its hold is not kept until the caller cares to read.
        return metered.serve(chunks, at_once=call.wants_rest)


def _changed(headers: Any, changes: dict[str, Any]) -> Any:
    """A copy of the same kind, which may hold a name twice. None takes a header out."""
    copy = headers.copy() if hasattr(headers, "copy") else dict(headers.items())
    latest = {name.lower(): (name, value) for name, value in changes.items()}
    for name in [name for name in copy if text(name).lower() in latest]:
        del copy[name]
    copy.update({name: value for name, value in latest.values() if value is not None})
    return copy


def whole_url(is_secure: bool, host: str, port: int | None, target: str) -> str:
    """A request to a proxy has the whole URL as its target already."""
    if not target.startswith("/"):
        return target
    authority = f"[{host}]" if ":" in host else host
    return f"{'https' if is_secure else 'http'}://{authority}{f':{port}' if port else ''}{target}"


def own_timeout(timeout: object) -> float | None:
    """A client's timeout, where any other object stands for the default one."""
    return timeout if isinstance(timeout, int | float | None) else socket.getdefaulttimeout()


class _BareExchange(Exchange):
    #: Whether the request has been written, so that an error is one for `getresponse` to raise.
    is_written = False
    request: Callable[[Any, Any], object]

    def transmit(self, body: Any, headers: Any, seconds_left: float | None) -> tuple[Any, Head]:
        connection, timeout, self.is_written = self.connection, self.connection.timeout, False
        if seconds_left is not None and connection.sock is None and connection.auto_open:
            connection.timeout = lowered(own_timeout(timeout), seconds_left)
            try:
                connection.connect()
            finally:
                connection.timeout = timeout
            self.connection.sock.settimeout(own_timeout(timeout))
            seconds_left = self._call.seconds_left
        with _timeout_lowered(connection.sock, seconds_left):
            self.request(body, headers)
            self.is_written = True
            response = connection.getresponse()
        return response, (response.status, response.getheader)


class _Outcome:
    """Stands in for a connection's `getresponse`, once, since the meter has had to call that already."""

    def __init__(self, connection: Any, outcome: Any) -> None:
        self._connection, self._outcome = weakref.ref(connection), outcome

    def __call__(self) -> Any:
        vars(self._connection()).pop("getresponse", None)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


def hooks(client: Any) -> list[Hook]:
    def wrap(original: Method) -> Method:
        def request(
            self: Any, method: str, url: str, body: Any = None, headers: Any = _NO_HEADERS, **options: Any
        ) -> Any:
            if type(self.getresponse) is _Outcome:
                del self.getresponse
            if (meter := meter_for(method, url or "/")) is None:
                return original(self, method, url, body, headers, **options)
            exchange = _BareExchange(self, body, headers)
            exchange.request = lambda body, headers: original(self, method, url, body, headers, **options)
            host, port = (
                (self._tunnel_host, self._tunnel_port) if self._tunnel_host else (self.host, self.port)
            )
            try:
                if not exchange.run(
                    meter, method, whole_url(self.default_port == HTTPS_PORT, host, port, url)
                ):
                    return original(self, method, url, exchange.body, headers, **options)
                self.getresponse = _Outcome(self, exchange.response)
            except Exception as error:
                if isinstance(error, GuardError) or not exchange.is_written:
                    raise
                self.getresponse = _Outcome(self, error)
            return None

        return request

    return [Hook(client.HTTPConnection, "request", wrap)]
