"""Tells which user is at the other end of a loopback connection, where the system shows that."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from collections.abc import Iterator

Address = tuple[str, int]
_TABLES = "/proc/net/tcp", "/proc/net/tcp6"
# A table that changes while it is read may leave a row out.
_READINGS = 3


def are_shown(listener: socket.socket) -> bool:
    """Whether this system tells us who owns a socket."""
    return sys.platform == "linux" and _owner(listener.getsockname(), ("0.0.0.0", 0)) is not None


def is_ours(peer: Address, own: Address) -> bool:
    """Whether the peer is this user or root."""
    return sys.platform != "win32" and _owner(peer, own) in (0, os.geteuid())


def _owner(local: Address, remote: Address) -> int | None:
    ends = set(zip(_spellings(local), _spellings(remote), strict=True))
    for path in _TABLES * _READINGS:
        with contextlib.suppress(OSError), open(path, encoding="ascii") as table:
            for row in map(str.split, table):
                # A socket that has been closed has no inode, and is listed as root's.
                if (row[1], row[2]) in ends and row[9] != "0":
                    return int(row[7])
    return None


def _spellings(address: Address) -> Iterator[str]:
    """An address as /proc/net writes it for an IPv4 socket, and then for an IPv6 socket."""
    for prefix in b"", bytes(10) + b"\xff\xff":
        words = memoryview(prefix + socket.inet_aton(address[0])).cast("I")
        yield "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"
