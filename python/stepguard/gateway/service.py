"""Runs the proxy until a signal ends it: in this process, or in workers that it forks and replaces."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from stepguard._core import Tally
from stepguard.gateway import proxy
from stepguard.gateway._workers import Workers
from stepguard.tracing import Tracer
from stepguard.transports._patches import charge_unread_jobs

DRAIN_SECONDS = 5.0
# The time that a worker gets to charge the calls that were cut off and write the trace, before it is killed.
CLOSING_SECONDS = 15.0
# The least time between two rounds of replacing workers.
RESTART_SECONDS = 1.0
_ENDINGS = signal.SIGINT, signal.SIGTERM


class Service:
    """The gateway as a service. `tracer` must be patched in. Forked workers share its budgets and limits."""

    def __init__(
        self, listener: socket.socket, upstreams: Mapping[str, str], token: str | None, tracer: Tracer
    ) -> None:
        self._listener, self._upstreams, self._token, self._tracer = listener, upstreams, token, tracer
        self.tally = Tally()

    def run(self, worker_count: int, on_ready: Callable[[], object]) -> None:
        _allow_many_sockets()
        with _signals() as signalled:
            if worker_count == 1:
                self._work(None, [signalled], on_ready)
            else:
                self._supervise(Workers(worker_count), signalled, on_ready)

    def _work(
        self, workers: Workers | None, ends: list[socket.socket], on_ready: Callable[[], object]
    ) -> None:
        """Serves requests until one of the sockets in `ends` becomes readable."""

        async def serve() -> None:
            loop = asyncio.get_running_loop()
            async with proxy.serving(
                self._listener,
                self._upstreams,
                token=self._token,
                workers=workers,
                tally=self.tally,
                drain_seconds=DRAIN_SECONDS,
            ):
                on_ready()
                reads = [asyncio.ensure_future(loop.sock_recv(end, 1)) for end in ends]
                await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)

        try:
            asyncio.run(serve())
        finally:
            charge_unread_jobs(os.getpid())
            self._tracer.close()

    def _supervise(self, workers: Workers, signalled: socket.socket, on_ready: Callable[[], object]) -> None:
        # Only this process has `held`, so the workers see it close however this process ends.
        held, lifeline = socket.socketpair()
        lifeline.setblocking(False)

        def work(number: int) -> None:
            held.close()
            workers.own = number
            with _signals() as own_signals:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDINGS)
                self._work(workers, [own_signals, lifeline], lambda: None)

        def start(number: int) -> BaseProcess:
            worker = multiprocessing.get_context("fork").Process(target=work, args=(number,))
            # A new worker would report its signals on this process's socket.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)
            try:
                worker.start()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return worker

        processes: list[BaseProcess] = []
        try:
            processes.extend(map(start, range(len(workers.listeners))))
            on_ready()
            not_before = 0.0
            while signalled not in wait([signalled, *(worker.sentinel for worker in processes)]):
                if wait([signalled], max(0.0, not_before - time.monotonic())):
                    break
                not_before = time.monotonic() + RESTART_SECONDS
                for number, worker in enumerate(processes):
                    if wait([worker.sentinel], 0):
                        worker.join()
                        log = logging.getLogger("stepguard")
                        log.warning("A worker ended with status %s, and is replaced.", worker.exitcode)
                        processes[number] = start(number)
        finally:
            for each in held, lifeline, self._listener, *workers.listeners:
                each.close()
            deadline = time.monotonic() + DRAIN_SECONDS + CLOSING_SECONDS
            for worker in processes:
                worker.join(max(0.0, deadline - time.monotonic()))
                worker.kill()
                worker.join()
            self._tracer.close()


@contextlib.contextmanager
def _signals() -> Iterator[socket.socket]:
    """A socket that can be read once SIGINT or SIGTERM has come. Afterwards they interrupt nothing."""
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        for ending in _ENDINGS:
            signal.signal(ending, lambda *_: None)
        try:
            yield reader
        finally:
            signal.set_wakeup_fd(-1)


def _allow_many_sockets() -> None:
    """Raises the limit on open files, which is often 1,024. Each stream needs two sockets."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
