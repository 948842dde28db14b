"""The gateway of one command, on a thread. Its socket listens first, and early calls wait in the backlog."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Mapping

from stepguard.gateway import require_extra
from stepguard.gateway.launch.process import signals_blocked
from stepguard.gateway.request_log import RequestLog

# How long we keep reading a reply, to learn its usage, after a person has interrupted it.
ABANDONED_SECONDS = 120.0


class Server:
    def __init__(self) -> None:
        require_extra()
        self.request_log = RequestLog()
        # At a terminal, people interrupt often, and a reply's real cost is far less than what was reserved
        # for it.
        self._abandoned_seconds = ABANDONED_SECONDS if os.isatty(0) else 0.0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        #: Why it ended early, if it did.
        self.failure = ""
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._listener.close()

    def start(self, upstreams: Mapping[str, str]) -> None:
        self._thread = threading.Thread(target=self._run, args=(upstreams,), name="stepguard-gateway")
        # Only a signal that the main thread takes interrupts its wait for the command.
        with signals_blocked():
            self._thread.start()

    def stop(self) -> None:
        """Calls in flight are cut off, and charged."""
        self._stopping.set()
        if self._thread is not None:
            self._thread.join()

    def _run(self, upstreams: Mapping[str, str]) -> None:
        try:
            import asyncio

            from stepguard.gateway.proxy import serving

            async def serve() -> None:
                async with serving(
                    self._listener,
                    upstreams,
                    is_private=True,
                    request_log=self.request_log,
                    abandoned_seconds=self._abandoned_seconds,
                ):
                    await asyncio.to_thread(self._stopping.wait)

            asyncio.run(serve())
        except Exception as problem:
            self.failure = f"the gateway failed, and so did all later calls: {problem!r}"
        finally:
            self._listener.close()
