"""Decides which clients may use the gateway, and which request paths are safe to forward."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import unquote

from stepguard._core import may_be_model_call
from stepguard.gateway._errors import REFUSED, Refusal

TOKEN_HEADER = "x-stepguard-token"
_TOKEN_PREFIX = "/t/"
_HOST = re.compile(r"(?:\[([^\]]*)\]|([^:]*))(?::\d*)?")
_PLAIN_PATH = re.compile(r"(/[a-z0-9_-]+)*/?")
# No client encodes a letter, a digit, one of `-._` or a control character.
_ODD = re.compile(r"%(2[de]|3\d|[46][1-9a-f]|[57][\da]|5f|[01].)|[^!-~]|[#;]", re.IGNORECASE)
_UNRESOLVED = re.compile(r"/\.{1,2}(/|$)|//|[\\?#;]|%[\da-f]{2}", re.IGNORECASE)
_IGNORED_END = re.compile(r"(\.json)?[\s./]{0,64}$")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def _digest(token: str) -> bytes:
    """Hashes a token, so that the time that a comparison takes does not reveal the token's length."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Access:
    def __init__(self, token: str | None) -> None:
        self._digest = None if token is None else _digest(token)

    def admit(self, target: str, headers: Mapping[str, str]) -> str:
        """Returns the request target without its token. Raises `Refusal` if the client is not allowed."""
        # Node's fetch sends `sec-fetch-mode: cors`, and none of these.
        is_page = "origin" in headers or "sec-fetch-site" in headers or "sec-fetch-dest" in headers
        if is_page or headers.get("sec-fetch-mode", "cors") != "cors":
            raise Refusal(403, "web_page", "the gateway takes no requests from web pages")
        if not target.startswith("/"):
            raise Refusal(REFUSED, "not_a_proxy", "give the gateway's address as a base URL, not as a proxy")
        if self._digest is None:
            # This blocks DNS rebinding: a web page can point its name at this machine, but cannot hide that
            # name.
            host = _HOST.fullmatch(headers.get("host", "localhost"))
            if not host or not is_loopback(host[1] or host[2] or ""):
                raise Refusal(403, "host", "without a token, the gateway answers only as localhost")
            return target
        given = headers.get(TOKEN_HEADER, "")
        if target.startswith(_TOKEN_PREFIX):
            given, _, rest = target.removeprefix(_TOKEN_PREFIX).partition("/")
            given, target = unquote(given), f"/{rest}"
        if not hmac.compare_digest(_digest(given), self._digest):
            advice = f"give the gateway's token in the header {TOKEN_HEADER}, or begin the path with /t/TOKEN"
            raise Refusal(401, "token", advice)
        return target


def check_path(path: str) -> None:
    """Refuses a path that the provider might resolve outside the base URL, or to an unmetered call."""
    if _PLAIN_PATH.fullmatch(path):
        return
    decoded = unquote(path)
    lenient = _IGNORED_END.sub("", decoded)
    is_call = may_be_model_call("POST", lenient) or may_be_model_call("POST", lenient.lower())
    if _ODD.search(path) or _UNRESOLVED.search(decoded) or (is_call and not may_be_model_call("POST", path)):
        advice = "spell the path as the API does, with no needless encoding, `;`, `//` or `..`"
        raise Refusal(REFUSED, "path", advice)
