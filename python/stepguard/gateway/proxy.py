"""The gateway's HTTP server. It checks access and routes requests, and leaves the rest to the meter."""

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
from stepguard.gateway._metering import Metering, WorkerState
from stepguard.gateway._relay import Relay
from stepguard.gateway._workers import TARGET_HEADER, Workers
from stepguard.gateway.request_log import RequestLog
from stepguard.gateway.upstreams import check_not_own_upstream, proxies_for, route
from stepguard.transports._driver import held_header
from stepguard.transports._gateways import HELD_HEADER
from stepguard.transports._providers import is_custom_host
from stepguard.transports._requests import is_signed

# aiohttp's own log quotes a request that it cannot parse, with its credentials.
_NO_LOG = logging.Logger("stepguard.gateway", logging.CRITICAL + 1)


@contextlib.asynccontextmanager
async def serving(
    listener: socket.socket,
    upstreams: Mapping[str, str],
    *,
    token: str | None = None,
    workers: Workers | None = None,
    tally: Tally | None = None,
    drain_seconds: float = 0.0,
    is_private: bool = False,
    request_log: RequestLog | None = None,
    abandoned_seconds: float = 0.0,
) -> AsyncIterator[None]:
    """Serves requests under the guards of `patch_http`, which must be in force.

    On leaving the block, calls in flight get `drain_seconds` to finish, and are then cut off and charged.
    `tally` counts the model calls that are sent. If a client disconnects, its reply is still read for
    `abandoned_seconds`, to learn its usage. A gateway that `is_private` serves only the current user, and its
    upstream may be another gateway.
    """
    check(listener, upstreams, token)
    async with new_session() as session, contextlib.AsyncExitStack() as stack:
        proxy = _Proxy(session, upstreams, workers, tally, request_log or RequestLog(), abandoned_seconds)
        proxy.passed_on = (TOKEN_HEADER, _runs.RUN_HEADER) if is_private else ()
        proxy.checks_users = is_private and _socket_owners.are_shown(listener)
        stack.callback(proxy.runs.close)
        endpoints = [(listener, Access(token), False)]
        if workers:
            endpoints.append((workers.listeners[workers.own], Access(workers.token), True))
        sites = []
        for listening, access, is_from_worker in endpoints:
            handler = functools.partial(proxy.handle, access, is_from_worker)
            server = web.Server(
                handler, handler_cancellation=True, access_log=None, logger=_NO_LOG, auto_decompress=False
            )
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            sites.append(web.SockSite(runner, listening, backlog=4096))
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
    check_not_own_upstream(listener, upstreams)
    proxies_for(upstreams)


class _Proxy:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        upstreams: Mapping[str, str],
        workers: Workers | None,
        tally: Tally | None,
        request_log: RequestLog,
        abandoned_seconds: float,
    ) -> None:
        self._request_log, self._abandoned_seconds = request_log, abandoned_seconds
        #: The headers of ours to forward to an upstream that is not a known provider, and so may be a
        #: gateway.
        self.passed_on: tuple[str, ...] = ()
        self.checks_users = False
        self._own_connections: weakref.WeakSet[asyncio.Transport] = weakref.WeakSet()
        self._session, self._upstreams, self._workers = session, upstreams, workers
        self._proxies = proxies_by_origin(upstreams)
        self._state = WorkerState(workers, tally)
        self.runs = _runs.NamedRuns(self._state.tracer)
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
        self, access: Access, is_from_worker: bool, request: web.BaseRequest
    ) -> web.StreamResponse:
        target = request.raw_path
        try:
            if target == "/health" and not self._is_closing:
                return web.Response(text="ok\n")
            if self.checks_users:
                await self._check_user(request.transport)
            self._request_log.requests += request.method == "POST"
            target = access.admit(target, request.headers)
            # A worker sends the real path in a header, or the patch in its own process would meter the
            # request.
            return await self._serve(
                request, request.headers[TARGET_HEADER] if is_from_worker else target, is_from_worker
            )
        except Refusal as raised:
            refusal = raised
        except Exception as problem:
            refusal = Refusal(
                500, "internal", f"the gateway could not serve a request ({type(problem).__name__})"
            )
            logging.getLogger("stepguard").error("%s", refusal.message)
        refusal.add_to(self._request_log)
        response = _errors.error_response(refusal, target.partition("?")[0], request.headers)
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

    async def _serve(self, request: web.BaseRequest, target: str, is_from_worker: bool) -> web.StreamResponse:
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

        passed, workers = request_headers(headers), self._workers
        if workers and is_for_meter and not is_from_worker:
            keys = () if name else keys_sought(request.method, url, headers.get, body)
            if (owner := workers.of_run(name) if name else workers.of_conversation(keys)) != workers.own:
                passed.update({TOKEN_HEADER: workers.token, TARGET_HEADER: target, _runs.RUN_HEADER: name})
                passed[HELD_HEADER] = headers.get(HELD_HEADER, "")
                hop = Forwarding(self._session, request.method, workers.urls[owner], passed, {})
                return await self._relay("", Relay(request, path, hop, None, self._request_log), sent)

        if self.passed_on and is_custom_host(url):
            passed.update({each: headers[each] for each in self.passed_on if each in headers})
        if is_for_meter and is_custom_host(url):
            held = headers.get(HELD_HEADER), held_header(url).get(HELD_HEADER)
            passed.update({HELD_HEADER: ",".join(filter(None, held))} if any(held) else {})
        forwarding = Forwarding(self._session, request.method, url, passed, self._proxies)
        if is_signed(url, headers.get):
            forwarding.verbatim = sent
        elif body is not sent:
            passed.popall("content-encoding")
        metering = Metering(self._state, name, request.method, url, headers)
        return await self._relay(
            name if is_for_meter else "",
            Relay(request, path, forwarding, metering, self._request_log, self._abandoned_seconds),
            body,
        )

    async def _relay(self, name: str, relay: Relay, body: bytes) -> web.StreamResponse:
        """Runs the relay in its own task, which can go on after the client has disconnected."""
        with self.runs.context(name) as context:
            task = context.run(asyncio.create_task, relay.run(body))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            try:
                return await asyncio.shield(task)
            except asyncio.CancelledError:
                relay.abandon(task)
                raise
