"""Keeps one connection per store in each process."""

from __future__ import annotations

import weakref

from stepguard._extras import needs_extra
from stepguard.stores._address import Address
from stepguard.stores._protocol import Backend

_backends: weakref.WeakValueDictionary[Address, Backend] = weakref.WeakValueDictionary()


def connect(address: Address) -> Backend:
    """The store's backend, which opens its file or socket when first used."""
    backend = _backends.get(address)
    if backend is not None:
        return backend
    if address.name.startswith("sqlite:"):
        from stepguard.stores._sqlite import SqliteBackend

        return _backends.setdefault(address, SqliteBackend(address))
    with needs_extra("redis", "a Redis store"):
        from stepguard.stores._redis import RedisBackend
    return _backends.setdefault(address, RedisBackend(address))
