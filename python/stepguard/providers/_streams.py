"""Watches a streamed reply on its way to the caller.

The tap sits on the HTTP response, below every stream class, helper and raw wrapper of the SDKs, so that
however the caller reads a stream, and in whichever task, the same events are seen.
"""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from stepguard.providers._attempt import ODD_SHAPE, Attempt
from stepguard.providers._parsing import parse_json

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class _Events:
    """Cuts bytes into server-sent events, and shows each to the attempt before it is passed on."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._rest = bytearray()
        #: Set by the mark at which an SDK stops reading. A stop that is due must be raised in its place.
        self.done = False

    def feed(self, chunk: bytes | None) -> Iterator[bytes]:
        """The events that `chunk` completes. None is the end, which completes the last."""
        rest = self._rest
        start, searched = 0, len(rest)
        rest += chunk or b""
        for end in self._ends(searched) if chunk is not None else [len(rest)]:
            event, start = bytes(rest[start:end]), end
            if event and self._shows(event):
                yield event
        del rest[:start]

    def _ends(self, searched: int) -> list[int]:
        return [blank.end() for blank in _BLANK_LINE.finditer(self._rest, max(searched - 3, 0))]

    def _data(self, event: bytes) -> bytes:
        return b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))

    def _shows(self, event: bytes) -> bool:
        data = self._data(event)
        if data.strip() == b"[DONE]":
            self._attempt.ended = self.done = True
            return True
        try:
            parsed = parse_json(data)
        except (ValueError, RecursionError):
            return True
        return self._attempt.streamed(parsed)


class _BedrockEvents(_Events):
    """AWS's frames: the whole length, the headers' length, a checksum, headers, payload and a checksum."""

    def _ends(self, searched: int) -> list[int]:
        ends, rest, start = [], self._rest, 0
        while (start := start + max(int.from_bytes(rest[start : start + 4], "big"), 16)) <= len(rest):
            ends.append(start)
        return ends

    def _data(self, event: bytes) -> bytes:
        try:
            return base64.b64decode(parse_json(event[12 + int.from_bytes(event[4:8], "big") : -4])["bytes"])
        except ODD_SHAPE:
            return b""


def _events(response: Any, attempt: Attempt) -> _Events:
    framed = "vnd.amazon.eventstream" in response.headers.get("content-type", "")
    return _BedrockEvents(attempt) if framed else _Events(attempt)


def _pieces(event: bytes, size: int | None) -> list[bytes]:
    return [event[start : start + size] for start in range(0, len(event), size)] if size else [event]


def _note_raw_reading(response: Any, attempt: Attempt, tapped: bool) -> None:
    """Bytes that were read undecoded went past the tap, and may have been the whole reply."""
    if response.is_stream_consumed and not tapped:
        attempt.ended = True


def tap(response: Any, attempt: Attempt) -> None:
    """Ends `attempt` when the httpx `response` is read to its end, fails, or is closed."""
    read, close = response.iter_bytes, response.close
    reading = tapped = False

    def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
        nonlocal reading, tapped
        events, chunks = _events(response, attempt), read()
        with _watching(attempt, close):
            chunk: bytes | None = b""
            while chunk is not None:
                # httpx closes the response from inside its last read, before the last bytes are out.
                reading = tapped = True
                try:
                    chunk = next(chunks, None)
                finally:
                    reading = False
                for event in events.feed(chunk):
                    if attempt.ended:
                        attempt.stream_closed()
                    if events.done:
                        attempt.raise_if_cut_short()
                    yield from _pieces(event, chunk_size)

    def closed() -> None:
        try:
            if not reading:
                _note_raw_reading(response, attempt, tapped)
                attempt.stream_closed()
        finally:
            close()

    response.iter_bytes, response.close = iter_bytes, closed


def atap(response: Any, attempt: Attempt) -> None:
    read, close = response.aiter_bytes, response.aclose
    reading = tapped = False

    async def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        nonlocal reading, tapped
        events, chunks = _events(response, attempt), read()
        async with _awatching(attempt, close), contextlib.aclosing(chunks):
            chunk: bytes | None = b""
            while chunk is not None:
                reading = tapped = True
                try:
                    chunk = await anext(chunks, None)
                finally:
                    reading = False
                for event in events.feed(chunk):
                    if attempt.ended:
                        await attempt.off_loop(attempt.stream_closed)
                    if events.done:
                        attempt.raise_if_cut_short()
                    for piece in _pieces(event, chunk_size):
                        yield piece

    async def closed() -> None:
        try:
            if not reading:
                _note_raw_reading(response, attempt, tapped)
                await attempt.off_loop(attempt.stream_closed)
        finally:
            await close()

    response.aiter_bytes, response.aclose = aiter_bytes, closed


def watch(events: Iterator[Any], attempt: Attempt, close: Callable[[], object]) -> Iterator[Any]:
    """For a stream that its SDK has parsed already."""
    with _watching(attempt, close):
        for event in events:
            attempt.streamed(event)
            yield event


async def awatch(events: Any, attempt: Attempt) -> AsyncIterator[Any]:
    async with _awatching(attempt, events.aclose):
        async for event in events:
            attempt.streamed(event)
            yield event


@contextlib.contextmanager
def _watching(attempt: Attempt, close: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except GeneratorExit:
        attempt.stream_closed()
        raise
    except BaseException as error:
        attempt.fail(error)
        raise
    finally:
        # Hanging up is what stops the model.
        close()
    attempt.stream_exhausted()
    attempt.raise_if_cut_short()


@contextlib.asynccontextmanager
async def _awatching(attempt: Attempt, close: Callable[[], Any]) -> AsyncIterator[None]:
    try:
        yield
    except GeneratorExit:
        await attempt.off_loop(attempt.stream_closed)
        raise
    except BaseException as error:
        await attempt.afail(error)
        raise
    finally:
        await close()
    await attempt.off_loop(attempt.stream_exhausted)
    attempt.raise_if_cut_short()
