"""The HTTP server. It decides who may ask and where a request goes, and leaves the rest to the meter."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import socket
import weakref
from collections.abc import AsyncIterator, Mapping

import aiohttp
from aiohttp import web

from stepguard._core import Tally, keys_sought, may_be_model_call
from stepguard._waiting import offload
from stepguard.gateway import _bodies, _errors, _runs, _socket_owners
from stepguard.gateway._access import TOKEN_HEADER, Access, check_path, is_loopback
from stepguard.gateway._errors import Refusal
from stepguard.gateway._forwarding import Forwarding, new_session, proxies_by_origin, request_headers
from stepguard.gateway._metering import Books, Metering
from stepguard.gateway._relay import Relay
from stepguard.gateway._workers import TARGET_HEADER, Peers
from stepguard.gateway.request_log import Journal
from stepguard.gateway.upstreams import check_none_is, proxies_for, route
from stepguard.transports._driver import held_header
from stepguard.transports._gateways import HELD_HEADER
from stepguard.transports._providers import is_configured
from stepguard.transports._requests import is_signed

# aiohttp's own log quotes a request that it cannot parse, with its credentials.
_NO_LOG = logging.Logger("stepguard.gateway", logging.CRITICAL + 1)


@contextlib.asynccontextmanager
async def serving(
    listener: socket.socket,
    upstreams: Mapping[str, str],
    *,
    token: str | None = None,
    peers: Peers | None = None,
    tally: Tally | None = None,
    drain_seconds: float = 0.0,
    is_private: bool = False,
    journal: Journal | None = None,
    abandoned_seconds: float = 0.0,
) -> AsyncIterator[None]:
    """Serves requests under the guards of `patch_http`, which must be in force.

    Leaving the block gives the calls in flight `drain_seconds`, and then cuts them off and charges them.
    `tally` counts the model calls that are sent. A reply whose client has left is read on for
    `abandoned_seconds`. A gateway that `is_private` serves only this user, and may stand before another.
    """
    check(listener, upstreams, token)
    async with new_session() as session, contextlib.AsyncExitStack() as stack:
        proxy = _Proxy(session, upstreams, peers, tally, journal or Journal(), abandoned_seconds)
        proxy.passed_on = (TOKEN_HEADER, _runs.RUN_HEADER) if is_private else ()
        proxy.checks_users = is_private and _socket_owners.are_shown(listener)
        stack.callback(proxy.runs.close)
        doors = [(listener, Access(token), False)]
        if peers:
            doors.append((peers.listeners[peers.own], Access(peers.token), True))
        sites = []
        for door, access, is_from_peer in doors:
            handler = functools.partial(proxy.handle, access, is_from_peer)
            server = web.Server(
                handler, handler_cancellation=True, access_log=None, logger=_NO_LOG, auto_decompress=False
            )
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            sites.append(web.SockSite(runner, door, backlog=4096))
            await sites[-1].start()
        try:
            yield
        finally:
            for site in sites:
                await site.stop()
            await proxy.drain(drain_seconds)


def check(listener: socket.socket, upstreams: Mapping[str, str], token: str | None) -> None:
    """Raises `ValueError` if `serving` would."""
    if not token and (token is not None or not is_loopback(listener.getsockname()[0])):
        raise ValueError(
            "a gateway that other machines can reach needs a token; give --token-file, or set "
            "STEPGUARD_GATEWAY_TOKEN"
        )
    check_none_is(listener, upstreams)
    proxies_for(upstreams)


class _Proxy:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        upstreams: Mapping[str, str],
        peers: Peers | None,
        tally: Tally | None,
        journal: Journal,
        abandoned_seconds: float,
    ) -> None:
        self._journal, self._abandoned_seconds = journal, abandoned_seconds
        #: Those of our headers that an upstream gets, unless it is a provider.
        self.passed_on: tuple[str, ...] = ()
        self.checks_users = False
        self._own_connections: weakref.WeakSet[asyncio.Transport] = weakref.WeakSet()
        self._session, self._upstreams, self._peers = session, upstreams, peers
        self._proxies = proxies_by_origin(upstreams)
        self._books = Books(peers, tally)
        self.runs = _runs.NamedRuns(self._books.tracer)
        self._tasks: set[asyncio.Task[web.StreamResponse]] = set()
        self._is_closing = False

    async def drain(self, seconds: float) -> None:
        self._is_closing = True
        if self._tasks and seconds:
            await asyncio.wait(self._tasks, timeout=seconds)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def handle(
        self, access: Access, is_from_peer: bool, request: web.BaseRequest
    ) -> web.StreamResponse:
        target = request.raw_path
        try:
            if target == "/health" and not self._is_closing:
                return web.Response(text="ok\n")
            if self.checks_users:
                await self._check_user(request.transport)
            self._journal.requests += request.method == "POST"
            target = access.admit(target, request.headers)
            # A peer's request has its target in a header, or the patch in that process would meter it.
            return await self._serve(
                request, request.headers[TARGET_HEADER] if is_from_peer else target, is_from_peer
            )
        except Refusal as raised:
            refusal = raised
        except Exception as problem:
            refusal = Refusal(
                500, "internal", f"the gateway could not serve a request ({type(problem).__name__})"
            )
            logging.getLogger("stepguard").error("%s", refusal.message)
        refusal.enter_in(self._journal)
        response = _errors.answer(refusal, target.partition("?")[0], request.headers)
        if not request.content.is_eof():
            response.force_close()
        return response

    async def _check_user(self, connection: asyncio.Transport | None) -> None:
        if connection is None:
            raise asyncio.CancelledError
        if connection not in self._own_connections:
            ends = map(connection.get_extra_info, ("peername", "sockname"))
            if not await asyncio.to_thread(_socket_owners.is_ours, *ends):
                raise Refusal(403, "other_user", "this gateway serves only the user who started it")
            self._own_connections.add(connection)

    async def _serve(self, request: web.BaseRequest, target: str, is_from_peer: bool) -> web.StreamResponse:
        headers, (path, mark, query) = request.headers, target.partition("?")
        if "websocket" in headers.get("upgrade", "").lower():
            # With this status, Codex goes over to HTTP at once.
            raise Refusal(426, "no_upgrade", "the gateway cannot meter a WebSocket; use HTTP")
        check_path(path)
        if (url := route(self._upstreams, path, headers)) is None:
            prefixes = ", ".join(f"/{name}" for name in self._upstreams)
            raise Refusal(404, "no_route", f"no upstream serves this path; begin it with one of {prefixes}")
        name, sent = _runs.name_in(headers), await _bodies.read(request)
        is_for_meter = may_be_model_call(request.method, url)
        body, encoding = sent, ",".join(headers.getall("content-encoding", ())).strip().lower()
        if is_for_meter and sent and encoding not in ("", "identity"):
            body = await offload(True, _bodies.decompress, sent, encoding)
        if self._is_closing:
            raise Refusal(503, "closing", "the gateway is shutting down")
        url += mark + query

        passed, peers = request_headers(headers), self._peers
        if peers and is_for_meter and not is_from_peer:
            keys = () if name else keys_sought(request.method, url, headers.get, body)
            if (owner := peers.of_run(name) if name else peers.of_conversation(keys)) != peers.own:
                passed.update({TOKEN_HEADER: peers.token, TARGET_HEADER: target, _runs.RUN_HEADER: name})
                passed[HELD_HEADER] = headers.get(HELD_HEADER, "")
                hop = Forwarding(self._session, request.method, peers.urls[owner], passed, {})
                return await self._relay("", Relay(request, path, hop, None, self._journal), sent)

        if self.passed_on and is_configured(url):
            passed.update({each: headers[each] for each in self.passed_on if each in headers})
        if is_for_meter and is_configured(url):
            held = headers.get(HELD_HEADER), held_header(url).get(HELD_HEADER)
            passed.update({HELD_HEADER: ",".join(filter(None, held))} if any(held) else {})
        forwarding = Forwarding(self._session, request.method, url, passed, self._proxies)
        if is_signed(url, headers.get):
            forwarding.verbatim = sent
        elif body is not sent:
            passed.popall("content-encoding")
        metering = Metering(self._books, name, request.method, url, headers)
        return await self._relay(
            name if is_for_meter else "",
            Relay(request, path, forwarding, metering, self._journal, self._abandoned_seconds),
            body,
        )

    async def _relay(self, name: str, relay: Relay, body: bytes) -> web.StreamResponse:
        """In a task of its own, which may outlast the client."""
        with self.runs.context(name) as context:
            task = context.run(asyncio.create_task, relay.run(body))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            try:
                return await asyncio.shield(task)
            except asyncio.CancelledError:
                relay.abandon(task)
                raise
