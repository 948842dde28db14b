import itertools

import pytest

from stepguard.stores import _ledger, open_ledger, open_window
from tests.support.redis_server import RedisServer

_keys = itertools.count()


class Clock:
    """Can be set to any Unix time, and set back."""

    seconds = 1_800_000_000


class Store:
    """Opens guards' sides of one store, on one clock."""

    def __init__(self, url):
        self.url, self.clock = url, Clock()
        self.renew()

    def renew(self):
        self.key = self.url and f"key-{next(_keys)}"

    def ledger(self, **options):
        return open_ledger(self.url, **{"key": self.key, "clock": self.clock, **options})

    def window(self, **options):
        return open_window(self.url, **{"key": self.key, "clock": self.clock, **options})


@pytest.fixture(scope="session")
def lasting_server(program, tmp_path_factory):
    with RedisServer(program("redis-server"), tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def server(program, tmp_path):
    """A server that the test may break."""
    with RedisServer(program("redis-server"), tmp_path) as server:
        yield server
        _ledger._resending.clear()


@pytest.fixture
def durable_server(program, tmp_path):
    """Loses nothing when it is killed. Otherwise Redis puts a write off while the disk is busy."""
    with RedisServer(program("redis-server"), tmp_path, "--appendfsync", "always") as server:
        yield server


@pytest.fixture(autouse=True)
def no_backlog_outlives_its_store():
    yield
    _ledger._resending.clear()


def _store(request, tmp_path):
    if request.param == "redis":
        server = request.getfixturevalue("lasting_server")
        server.client.flushall()
        return Store(server.url)
    return Store(f"sqlite:///{tmp_path / 'budget.db'}" if request.param == "sqlite" else None)


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    return _store(request, tmp_path)


@pytest.fixture(params=["sqlite", "redis"])
def shared(request, tmp_path):
    return _store(request, tmp_path)
