"""Routes each request to the worker that has its conversation's loop detection state."""

from __future__ import annotations

import mmap
import secrets
import socket
import zlib
from collections.abc import Iterable

MOST_WORKERS = 256
TARGET_HEADER = "x-stepguard-target"
_SLOTS = 1 << 21
_WORKER_BITS = MOST_WORKERS - 1


class Workers:
    """The gateway's worker processes. It is created before they are forked.

    Each worker has a socket on which the others pass it requests. The socket survives if the worker is
    replaced.

    A table in shared memory maps the keys of each finished call to its worker. An entry is one machine word,
    so it needs no lock. A new key may overwrite an old one, which is why each reply stores several keys.
    """

    def __init__(self, count: int) -> None:
        self.listeners = [socket.create_server(("127.0.0.1", 0), backlog=4096) for _ in range(count)]
        self.urls = [f"http://127.0.0.1:{each.getsockname()[1]}/" for each in self.listeners]
        self.token = secrets.token_urlsafe()
        #: The number of this process's worker.
        self.own = 0
        self._table = memoryview(mmap.mmap(-1, 8 * _SLOTS)).cast("Q")

    def note(self, keys: Iterable[int]) -> None:
        for key in keys:
            self._table[key % _SLOTS] = key & ~_WORKER_BITS | self.own

    def of_conversation(self, keys: Iterable[int]) -> int:
        """The worker that has this conversation.

        A new conversation stays with the worker that received it.
        """
        for key in keys:
            entry = self._table[key % _SLOTS]
            if (entry ^ key) <= _WORKER_BITS:
                return entry & _WORKER_BITS
        return self.own

    def of_run(self, name: str) -> int:
        return zlib.crc32(name.encode()) % len(self.listeners)
