"""A collector's URL, and the rules about where a request to it may go."""

from __future__ import annotations

import contextlib
import email.utils
import functools
import http.client
import ipaddress
import socket
import ssl
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from stepguard._core import redact

_TIMEOUT_SECONDS = 10.0
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Refused(ValueError):
    """The rules forbid this request, so trying again would not help."""


class Answer(NamedTuple):
    status: int
    retry_after: float


class Endpoint:
    """Posts to one URL. It uses no proxy and follows no redirect, since either would undo its checks."""

    def __init__(self, url: str, api_key: str | None, allow_private: bool) -> None:
        if not isinstance(url, str) or not _is_visible_ascii(url):
            raise ValueError("url must be ASCII text without spaces; percent-encode anything else")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must begin with https:// or http://, and name a host")
        if parts.username is not None:
            raise ValueError("url must not hold a user name or password; pass api_key= instead")
        if api_key is not None and not (isinstance(api_key, str) and _is_visible_ascii(api_key)):
            raise ValueError("api_key must be ASCII text without spaces or line breaks")
        self._secure = parts.scheme == "https"
        self._host = parts.hostname
        self._port = parts.port or (443 if self._secure else 80)
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._headers = {"Host": parts.netloc} | ({"Authorization": f"Bearer {api_key}"} if api_key else {})
        self._allow_private = allow_private
        self._loopback_only = not self._secure and (bool(api_key) or redact(url) != url)
        self.origin = f"{parts.scheme}://{parts.netloc}"
        if self._loopback_only or not allow_private:
            # Only to tell of a mistake early: a name that does not resolve now may do so later.
            with contextlib.suppress(OSError):
                self._checked_addresses()

    def post(self, body: bytes, headers: dict[str, str]) -> Answer:
        """Raises `Refused`, `OSError` or `http.client.HTTPException` if no answer comes."""
        connection = http.client.HTTPConnection(self._host, self._port)
        with contextlib.closing(connection):
            connection.sock = self._connect()
            if self._secure:
                connection.sock = self._tls.wrap_socket(connection.sock, server_hostname=self._host)
            connection.request("POST", self._target, body, self._headers | headers)
            with connection.getresponse() as response:
                return Answer(response.status, _seconds(response.getheader("Retry-After", "")))

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _connect(self) -> socket.socket:
        # By address: a second look-up of the name could give another answer than the one that was checked.
        *others, last = self._checked_addresses()
        for address in others:
            with contextlib.suppress(OSError):
                return socket.create_connection((str(address), self._port), _TIMEOUT_SECONDS)
        return socket.create_connection((str(last), self._port), _TIMEOUT_SECONDS)

    def _checked_addresses(self) -> list[Address]:
        try:
            addresses = [ipaddress.ip_address(self._host)]
        except ValueError:
            found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
        for address in addresses:
            if not self._allow_private and not _is_public(address):
                raise Refused(
                    f"{self._host} is at {address}, which is not a public address; "
                    "pass allow_private=True if the collector is on your own network"
                )
            if self._loopback_only and not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                raise Refused(f"a key would travel to {self._host} unencrypted; use an https:// URL")
        return addresses


def _is_visible_ascii(text: str) -> bool:
    return all("!" <= character <= "~" for character in text)


def _is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return _is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _seconds(retry_after: str) -> float:
    """The wait that a `Retry-After` header asks for, as seconds or as a date. Zero if it is neither."""
    with contextlib.suppress(ValueError):
        return max(0.0, float(retry_after))
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(retry_after):
            return max(0.0, email.utils.mktime_tz(date) - time.time())
    return 0.0
