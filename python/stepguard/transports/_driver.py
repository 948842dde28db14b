"""Takes a model call from its admission to its response, for any client. All the waiting is done here."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn, Protocol

from stepguard._core import Meter, ModelCall, may_be_model_call
from stepguard._waiting import admitted_async, offload
from stepguard.errors import BudgetExceeded, GuardError
from stepguard.transports import _gateways
from stepguard.transports._failures import StatusError
from stepguard.transports._patches import HTTP
from stepguard.transports._sdk_calls import Refused, current_sdk_call

#: A response's status, and a function that gives its headers by their names in lower case.
Head = tuple[int, Callable[[str], str | None]]

# The call that is being sent. HTTP clients are built on each other, and only the outermost one meters. It is
# a list that is emptied afterwards, since a task that started meanwhile keeps a copy of the context.
_sending: ContextVar[list[ModelCall] | None] = ContextVar("stepguard.sending", default=None)


class Exchange(Protocol):
    """One request and its response, in a client's own terms."""

    def send(self, body: bytes, seconds_left: float | None) -> Head:
        """Sends the request with this body, and with no timeout longer than `seconds_left`."""

    def read(self) -> bytes:
        """The whole decompressed body, which the caller must still be able to read."""

    def tap(self, call: ModelCall) -> None:
        """Makes the body pass through a `Reading` on its way to the caller."""

    def was_sent(self, error: BaseException) -> bool:
        """False only if the server surely has not got the request."""


class AsyncExchange(Protocol):
    async def send(self, body: bytes, seconds_left: float | None) -> Head: ...
    async def read(self) -> bytes: ...
    async def tap(self, call: ModelCall) -> None: ...
    def was_sent(self, error: BaseException) -> bool: ...


def meter_for(method: str, path: str) -> Meter | None:
    """The meter for a request, or None if it is not metered.

    This runs for every request, so it must be fast.
    """
    if not may_be_model_call(method, path) or _sending.get():
        return None
    sdk_call = current_sdk_call()
    return ((sdk_call and sdk_call.patch) or HTTP).meter


def held_header(url: str) -> dict[str, str]:
    """The header that stops a gateway with the same stored budget from reserving this call a second time."""
    sdk_call = current_sdk_call()
    return _gateways.held_header(url, ((sdk_call and sdk_call.patch) or HTTP).stored_budgets)


def send(call: ModelCall, body: bytes, exchange: Exchange) -> None:
    """Admits a call and sends it through `exchange`, which then has the response. Raises if it is refused."""
    sending: list[ModelCall] = []
    has_begun = False
    token = _sending.set(sending)
    try:
        while True:
            if not sending:
                # A custom guard may make a model call of its own.
                admit(call, body)
                sending.append(call)
            edited, has_begun = call.edit(body), True
            status, header = exchange.send(edited, call.seconds_left)
            call.respond(status, header)
            if status < 300 and not call.is_trial:
                break
            _feed(call, exchange.read())
            if call.is_failed_trial:
                sending.clear()
                call.start_over()
            elif status < 300 or not call.take_back_edits():
                return call.close(_failure(status))
    except BaseException as error:
        call.close(error, not (has_begun and exchange.was_sent(error)))
        raise_failure(call, error)
    finally:
        sending.clear()
        _sending.reset(token)
    return exchange.tap(call)


async def asend(call: ModelCall, body: bytes, exchange: AsyncExchange) -> None:
    sending: list[ModelCall] = []
    has_begun = False
    _sending.set(sending)
    try:
        while True:
            if not sending:
                await aadmit(call, body)
                sending.append(call)
            edited, has_begun = call.edit(body), True
            status, header = await exchange.send(edited, call.seconds_left)
            call.respond(status, header)
            if status < 300 and not call.is_trial:
                break
            _feed(call, await exchange.read())
            if call.is_failed_trial:
                sending.clear()
                await offload(call.has_store, call.start_over)
            elif status < 300 or not call.take_back_edits():
                return await aclose(call, _failure(status))
    except BaseException as error:
        await aclose(call, error, not (has_begun and exchange.was_sent(error)))
        raise_failure(call, error)
    finally:
        # The variable is not reset, since a coroutine may be closed in another context.
        sending.clear()
    return await exchange.tap(call)


def admit(call: ModelCall, body: bytes) -> None:
    try:
        call.begin(body)
    except BudgetExceeded as refusal:
        if refusal.code != "own_hold":
            raise
        # A stream that was dropped unread is in a reference cycle, and keeps its hold until collected.
        gc.collect()
        call.begin(body)


def admit_or_close(call: ModelCall) -> None:
    """Admits a call whose body the meter is not shown. A call that is refused is closed free of charge."""
    try:
        admit(call, b"")
    except BaseException as error:
        call.close(error, free=True)
        raise


async def aadmit(call: ModelCall, body: bytes) -> None:
    if (admission := call.admission) is None or not await offload(call.has_store, call.prepare, body):
        return
    try:
        hold = await admitted_async(admission)
    except BudgetExceeded as refusal:
        if refusal.code != "own_hold":
            raise
        import asyncio

        gc.collect()
        # The event loop closes a dropped stream's generators, one on each of its turns.
        await asyncio.sleep(0.01)
        hold = await admitted_async(admission)
    call.start(hold, body)


async def aclose(call: ModelCall, error: BaseException | None = None, free: bool = False) -> None:
    # A coroutine that is being closed may not wait.
    await offload(call.has_store and not isinstance(error, GeneratorExit), call.close, error, free)


def raise_failure(call: ModelCall, error: BaseException) -> NoReturn:
    """Raises what has ended a call, or the run's stop if its deadline was the cause."""
    try:
        if isinstance(error, Exception) and not isinstance(error, GuardError):
            call.check_deadline()
        raise error
    except GuardError as stop:
        if current_sdk_call() is None:
            raise
        raise Refused(stop) from None
    finally:
        # The traceback refers to this frame.
        del error


def _feed(call: ModelCall, whole_body: bytes) -> None:
    call.feed(whole_body)
    call.feed(None)


def _failure(status: int) -> StatusError | None:
    return None if status < 300 else StatusError(status)
