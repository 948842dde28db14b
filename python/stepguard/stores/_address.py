"""Parses and validates store URLs and keys."""

from __future__ import annotations

import os
from typing import NamedTuple

from stepguard.stores._process import reraise_interrupt

DEFAULT_TIMEOUT_SECONDS = 5.0
MAX_TIMEOUT_SECONDS = 3600
MAX_KEY_LENGTH = 512
_FORMS = (
    "sqlite:///relative/path, sqlite:////absolute/path, redis://host:port/db, "
    "redis+sentinel://host:port,host:port/service or redis+cluster://host:port, with rediss for TLS"
)
_REDIS_PLACES = {
    "": "host[:port][/db]",
    "sentinel": "host[:port][,host[:port]...]/service[/db]",
    "cluster": "host[:port][,host[:port]...]",
}
_SCHEMES = {"sqlite"} | {f"redis{s}+{mode}".rstrip("+") for s in ("", "s") for mode in _REDIS_PLACES}

# A host and a port.
Node = tuple[str, int]


class Address(NamedTuple):
    # The same for all spellings of one store's URL. It holds no password.
    name: str
    # A URL that means the same store in any working directory.
    url: str
    # A file's path, or a URL for redis-py.
    target: str
    timeout: float
    # For Redis: "sentinel", "cluster" or "" for one server; the URL's hosts; Sentinel's name for the primary.
    mode: str = ""
    nodes: tuple[Node, ...] = ()
    service: str = ""

    def __repr__(self) -> str:
        return f"<store {self.name}>"


def parse(url: object) -> Address:
    """Parses a store's URL. No error message quotes the URL, since it may hold a password."""
    if not isinstance(url, str):
        raise TypeError(f"store must be a URL string ({_FORMS}), not {type(url).__name__}")
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in _SCHEMES:
        raise ValueError(f"store must be a URL like {_FORMS}")
    place, _, query = rest.partition("?")
    options = _options(query) if query else {}
    try:
        timeout = float(options.pop("timeout", DEFAULT_TIMEOUT_SECONDS))
    except ValueError as error:
        reraise_interrupt(error)
        timeout = 0
    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise ValueError(f"a store's timeout must be seconds, above 0 and at most {MAX_TIMEOUT_SECONDS}")
    if scheme == "sqlite":
        path = _sqlite_path(place, options)
        name = f"sqlite:///{path}"
        return Address(name, f"{name}?{query}" if query else name, path, timeout)
    return _redis_address(url, scheme, place, options, timeout)


def checked_key(key: object) -> str:
    if key is None:
        raise ValueError("a store needs key=NAME: guards that give the same store and key share one limit")
    if not isinstance(key, str):
        raise TypeError(f"key must be a string, not {type(key).__name__}")
    if not key.strip() or len(key) > MAX_KEY_LENGTH or not key.isprintable():
        raise ValueError(f"key must be 1 to {MAX_KEY_LENGTH} printable characters, not {key[:40]!r}")
    return key


def _options(query: str) -> dict[str, str]:
    from urllib.parse import parse_qsl

    return dict(parse_qsl(query, keep_blank_values=True))


def _sqlite_path(place: str, options: dict[str, str]) -> str:
    path = place[1:]
    if ":memory:" in place or not path or options.get("mode") == "memory":
        raise ValueError(
            "a SQLite store needs a file, as in sqlite:///budget.db: no process could share memory"
        )
    if not place.startswith("/"):
        raise ValueError("write sqlite:///relative/path (three slashes) or sqlite:////absolute/path (four)")
    if options or path.startswith("file:") or "\0" in path:
        raise ValueError("a SQLite store takes a plain path, and ?timeout=SECONDS as its only option")
    return os.path.realpath(os.path.expanduser(path))


def _redis_address(url: str, scheme: str, place: str, options: dict[str, str], timeout: float) -> Address:
    from urllib.parse import unquote, urlencode, urlsplit

    transport, _, mode = scheme.partition("+")
    authority, _, path = place.partition("/")
    login, at, hosts = authority.rpartition("@")
    service, _, number = path.partition("/") if mode == "sentinel" else ("", "", path)
    try:
        parts = [urlsplit(f"//{login}{at}{host.strip()}") for host in hosts.split(",")]
        default_port = 26379 if mode == "sentinel" else 6379
        nodes = tuple(dict.fromkeys((part.hostname or "", part.port or default_port) for part in parts))
        database = int(options.get("db", number.strip("/") or 0))
    except ValueError as error:
        reraise_interrupt(error)
        nodes, database = (), -1
    # A stray "@" means that a password was cut in two, and its first half would be shown as the host.
    is_cut = "#" in place or "@" in path or any("@" in name for name in options)
    if database < 0 or is_cut or not all(host for host, _ in nodes) or (mode == "sentinel" and not service):
        raise ValueError(
            f"a Redis store is {scheme}://[[user]:password@]{_REDIS_PLACES[mode]}, with "
            f"{'' if mode == 'cluster' else 'a number for db and with '}any of / ? # [ ] in the password "
            "percent-encoded"
        )
    if not mode and len(nodes) > 1:
        raise ValueError(f"a store with several hosts begins {scheme}+sentinel:// or {scheme}+cluster://")
    if mode == "cluster" and database:
        raise ValueError("a Redis Cluster has only database 0, so leave the number out of the store's URL")
    shown = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in nodes]
    tail = {"": f"/{database}", "sentinel": f"/{service}/{database}", "cluster": ""}[mode]
    name = f"{scheme}://{','.join(sorted(shown))}{tail}"
    target = f"{transport}://{login}{at}{shown[0]}/{database}" + (f"?{urlencode(options)}" if options else "")
    return Address(name, url, target, timeout, mode, nodes, unquote(service))
