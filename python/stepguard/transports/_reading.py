"""Shows a response's body to the meter on its way to the caller, however and wherever that reads it."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from stepguard._core import ModelCall
from stepguard.errors import BudgetExceeded
from stepguard.transports._driver import aclose, raise_failure
from stepguard.transports._sdk_calls import current_sdk_call

# After the model has finished, only the usage and an end mark remain of a stream.
_MOST_TRAILING_CHUNKS = 64


def close_dropped(call: ModelCall) -> None:
    """Charges a call that nobody will finish, from a finalizer."""
    # At exit no thread can start, and the hold then charges itself in full.
    with contextlib.suppress(Exception):
        if call.has_store:
            # The collector may have interrupted this thread in the middle of the store's own work.
            threading.Thread(target=call.close, name="stepguard-settle").start()
        else:
            call.close()


def read_whole(call: ModelCall, read: Callable[[], bytes], hang_up: Callable[[], object]) -> None:
    """Meters a whole body at once. The caller must be able to read it again, and it must need no change."""
    try:
        call.feed(read())
    except BaseException as error:
        call.close(error)
        hang_up()
        raise_failure(call, error)
    call.feed(None)
    call.close()


async def aread_whole(
    call: ModelCall, read: Callable[[], Awaitable[bytes]], hang_up: Callable[[], Awaitable[object]]
) -> None:
    try:
        call.feed(await read())
    except BaseException as error:
        await aclose(call, error)
        if not isinstance(error, GeneratorExit):
            await hang_up()
        raise_failure(call, error)
    call.feed(None)
    await aclose(call)


class _Tap:
    """What `Reading` and `AsyncReading` share."""

    #: Raised when the caller next asks for bytes, so that it gets all that came before.
    _stop: BudgetExceeded | None = None
    _has_ended = _is_closed = False

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        # An error for a reply that was cut short has to carry that reply.
        self._kept: list[bytes] | None = None if call.output_cap is None or call.is_stream else []

    def _feed(self, chunk: bytes | None) -> bytes:
        out = self._call.feed(chunk)
        self._has_ended = chunk is None
        if self._kept is not None:
            self._kept.append(out)
        return out

    def _note_cut(self) -> None:
        if (stop := self._call.cut_short()) is None:
            return
        if self._kept is not None:
            with contextlib.suppress(ValueError, RecursionError):
                stop.reply = json.loads(b"".join(self._kept))
            if (sdk_call := current_sdk_call()) is not None and not sdk_call.is_in_retrying_library:
                sdk_call.cut_short = stop
                return
        self._stop = stop

    def _raise_stop(self) -> None:
        stop, self._stop = self._stop, None
        if stop is not None:
            raise_failure(self._call, stop)

    def _chunks_left(self) -> range:
        return range(_MOST_TRAILING_CHUNKS if self._call.is_stream else 1 << 30)

    def __del__(self) -> None:
        if not self._call.is_closed:
            if not self._call.is_stream:
                # A caller who knows the length may have read it all without coming to the end.
                self._call.feed(None)
            close_dropped(self._call)


class Reading(_Tap):
    """Iterates over what the caller is to see of `chunks`, the decompressed body. `hang_up` closes that."""

    def __init__(self, call: ModelCall, chunks: Iterator[bytes], hang_up: Callable[[], object]) -> None:
        super().__init__(call)
        self._chunks, self._hang_up = chunks, hang_up

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        call = self._call
        while self._stop is None and not self._has_ended:
            try:
                out = self._feed(next(self._chunks, None))
            except BaseException as error:
                # Hanging up is what stops the model.
                self._close(error)
                raise_failure(call, error)
            if call.is_complete and not call.is_closed:
                call.close()
                self._note_cut()
            if out:
                return out
        if self._stop is not None:
            self._close(None)
            self._raise_stop()
        raise StopIteration

    def close(self) -> None:
        try:
            # The reply has been paid for, and its usage is a moment away. Another thread may be reading it.
            if not self._call.is_closed and self._call.wants_rest:
                with contextlib.suppress(Exception):
                    for _ in self._chunks_left():
                        self._feed(next(self._chunks, None))
                        if not self._call.wants_rest:
                            break
        finally:
            self._close(None)

    def _close(self, error: BaseException | None) -> None:
        was_closed, self._is_closed, self._has_ended = self._is_closed, True, True
        try:
            self._call.close(error)
        finally:
            if not was_closed:
                self._hang_up()


class AsyncReading(_Tap):
    """The async form of `Reading`."""

    def __init__(
        self, call: ModelCall, chunks: AsyncIterator[bytes], hang_up: Callable[[], Awaitable[object]]
    ) -> None:
        super().__init__(call)
        self._chunks, self._hang_up = chunks, hang_up

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        call = self._call
        while self._stop is None and not self._has_ended:
            try:
                out = self._feed(await anext(self._chunks, None))
            except BaseException as error:
                await self._close(error)
                raise_failure(call, error)
            if call.is_complete and not call.is_closed:
                await aclose(call)
                self._note_cut()
            if out:
                return out
        if self._stop is not None:
            await self._close(None)
            self._raise_stop()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        try:
            if not self._call.is_closed and self._call.wants_rest:
                with contextlib.suppress(Exception):
                    for _ in self._chunks_left():
                        self._feed(await anext(self._chunks, None))
                        if not self._call.wants_rest:
                            break
        finally:
            await self._close(None)

    async def _close(self, error: BaseException | None) -> None:
        was_closed, self._is_closed, self._has_ended = self._is_closed, True, True
        try:
            if not self._call.is_closed:
                await aclose(self._call, error)
        finally:
            if not was_closed and not isinstance(error, GeneratorExit):
                await self._hang_up()
