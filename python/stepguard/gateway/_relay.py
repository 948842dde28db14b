"""Takes one request through the meter, and relays the response to its client."""

from __future__ import annotations

import asyncio
import contextlib

from aiohttp import web

from stepguard._core import ModelCall
from stepguard.errors import GuardError
from stepguard.gateway import _errors
from stepguard.gateway._errors import Refusal
from stepguard.gateway._forwarding import Forwarding, UpstreamFailed, response_headers
from stepguard.gateway._framing import Framing
from stepguard.gateway._metering import Metering
from stepguard.gateway.request_log import RequestLog
from stepguard.transports._driver import asend

# How long the usage of a finished reply is waited for, once its client has left.
USAGE_SECONDS = 5.0


class Relay:
    """Relays one request. `metering` is None if the request is only passed to another worker."""

    def __init__(
        self,
        request: web.BaseRequest,
        path: str,
        forwarding: Forwarding,
        metering: Metering | None,
        request_log: RequestLog,
        abandoned_seconds: float = 0.0,
    ) -> None:
        self._request_log, self._abandoned_seconds = request_log, abandoned_seconds
        self._request, self._path, self._forwarding, self._metering = request, path, forwarding, metering
        self._call: ModelCall | None = None

    async def run(self, body: bytes) -> web.StreamResponse:
        try:
            call = self._call = self._metering.open(body) if self._metering else None
            await (asend(call, body, self._forwarding) if call else self._forwarding.send(body, None))
            return await self._respond()
        except GuardError as stop:
            return _errors.error_response(self._stopped(stop), self._path, self._request.headers)
        except Refusal as refusal:
            refusal.add_to(self._request_log)
            return _errors.error_response(refusal, self._path, self._request.headers)
        finally:
            try:
                await self._forwarding.close()
            finally:
                self._end()

    def abandon(self, task: asyncio.Task[web.StreamResponse]) -> None:
        """Handles a client that has disconnected.

        Disconnecting upstream stops the model, but loses its usage.
        """
        call, self._forwarding.is_abandoned = self._call, True
        seconds = self._abandoned_seconds if call and self._forwarding.has_begun else 0.0
        if call and call.is_stream and call.wants_rest:
            seconds = max(seconds, USAGE_SECONDS)
        if seconds:
            timer = task.get_loop().call_later(seconds, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())
        else:
            task.cancel()

    def _stopped(self, stop: GuardError) -> Refusal:
        # A run keeps its error, whose traceback would keep the body of each refused request in memory.
        stop = stop.with_traceback(None)
        refusal = self._metering.refusal(stop) if self._metering else Refusal.of(stop)
        self._end(refusal)
        return refusal

    def _end(self, refusal: Refusal | None = None) -> None:
        if self._metering and self._call and self._forwarding.has_begun:
            self._metering.note_end(self._call, refusal)

    async def _respond(self) -> web.StreamResponse:
        call, upstream = self._call, self._forwarding.response
        if "location" in upstream.headers and upstream.status // 100 == 3 and self._request.method == "POST":
            # The client would follow it, and make its call past the meter.
            advice = (
                "the provider answered with a redirect; give the gateway its final address as the upstream"
            )
            raise Refusal(_errors.REFUSED, "redirect", advice)
        headers = response_headers(upstream.headers)
        # A reply that our cap may have cut is read first, so that it can be refused.
        if call and not call.is_stream and (call.output_cap or upstream.content_type == "application/json"):
            body = b"".join([chunk async for chunk in self._forwarding.chunks])
            return web.Response(status=upstream.status, headers=headers, body=body)
        response = web.StreamResponse(status=upstream.status, headers=headers)
        is_whole = False
        try:
            with contextlib.suppress(ConnectionError, UpstreamFailed):
                await response.prepare(self._request)
                is_whole = await self._stream(response, upstream.content_type if call else "")
        finally:
            # Drop the connection, since the client would take a properly ended body for a complete one.
            if not is_whole and self._request.transport is not None:
                self._request.transport.close()
        if call and self._abandoned_seconds and not call.is_closed:
            # The connection is lost, so `abandon` sets the time limit.
            async for _ in self._forwarding.chunks:
                pass
        return response

    async def _stream(self, response: web.StreamResponse, content_type: str) -> bool:
        """Relays the body, and returns whether it ended cleanly. A slow client slows the reading too."""
        framing, is_open = Framing(content_type), True
        try:
            async for chunk in self._forwarding.chunks:
                if is_open and self._call and self._call.is_closed:
                    is_open = False
                    self._end()
                if whole := framing.whole(chunk):
                    await response.write(whole)
            last: bytes | None = framing.held
        except GuardError as stop:
            refusal = self._stopped(stop)
            last = (
                _errors.stream_error_event(refusal, self._path, content_type)
                if framing.is_between_events
                else None
            )
        if last:
            await response.write(last)
        return last is not None
