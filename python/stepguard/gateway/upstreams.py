"""The providers that a gateway forwards to, and which one a request is for. It imports no HTTP library."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from stepguard.gateway.subscriptions import is_chatgpt
from stepguard.transports._providers import PROVIDERS

_GEMINI = re.compile(
    r"/(upload/|download/)?v1(beta|alpha)/|/v1/models/[^/]+:(\w+Contents?|countTokens|predict\w*)$"
)
_OPENAI = re.compile(r"/(v1|chat|completions|responses|embeddings|models)(/|$)")


def from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The base URL of each provider, by its name."""
    upstreams = {}
    for provider in PROVIDERS:
        given = next((name for name in provider.variables if environment.get(name, "").strip()), None)
        upstreams[provider.name] = checked(given, environment[given]) if given else provider.default
    return upstreams


def checked(source: str, url: str, example: str = "https://api.openai.com/v1") -> str:
    try:
        parts = urlsplit(url.strip())
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not re.fullmatch(r"[!-~]+", url.strip()) or parts.query or parts.fragment:
        # The URL is not shown, since it may hold a credential.
        raise ValueError(f"{source} must be an http or https URL with no query, such as {example}")
    return parts.geturl().rstrip("/")


def proxies_for(upstreams: Mapping[str, str]) -> dict[str, str]:
    """The proxy that the environment names for each upstream's URL."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
        return {}
    import urllib.request

    named, proxies = urllib.request.getproxies_environment(), {}
    for url in upstreams.values():
        parts = urlsplit(url)
        kind = parts.scheme if parts.scheme in named else "all"
        if (proxy := named.get(kind)) and not urllib.request.proxy_bypass(parts.netloc.rpartition("@")[2]):
            proxy = proxy if "://" in proxy else f"http://{proxy}"
            proxies[url] = checked(f"{kind.upper()}_PROXY", proxy, "http://proxy.internal:3128")
    return proxies


def check_not_own_upstream(listener: socket.socket, upstreams: Mapping[str, str]) -> None:
    """Raises if an upstream is this gateway itself, which would forward each request for ever."""
    own, port = listener.getsockname()[:2]
    for name, url in upstreams.items():
        parts = urlsplit(url)
        if (parts.port or (443 if parts.scheme == "https" else 80)) == port and _reaches(parts.hostname, own):
            raise ValueError(
                f"the upstream {name} is this gateway itself. Unset its base-URL variable where the gateway "
                f"runs, or give --upstream {name}=URL"
            )


def _reaches(host: str | None, own: str) -> bool:
    try:
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    everywhere = ("0.0.0.0", "::")
    for family, *_, address in found:
        if address[0] in (own, *everywhere):
            return True
        if own in everywhere:
            # Only an address of this machine can be bound.
            with contextlib.suppress(OSError), socket.socket(family) as probe:
                probe.bind(address)
                return True
    return False


def route(upstreams: Mapping[str, str], path: str, headers: Mapping[str, str]) -> str | None:
    """The URL that a path leads to: by its first segment if that names an upstream, and else by its API.

    Nothing is guessed for other paths, since the request carries some provider's key.
    """
    name = path.split("/", 2)[1]
    if is_named := name in upstreams:
        path = path[len(name) + 1 :]
    elif "anthropic-version" in headers or path.startswith(("/v1/messages", "/api/hello")):
        name = "anthropic" if path.startswith(("/v1/", "/api/")) else ""
    elif _GEMINI.match(path) or (
        "x-goog-api-key" in headers and path.startswith(("/v1/", "/upload/", "/download/"))
    ):
        name = "gemini"
    else:
        name = "openai" if _OPENAI.match(path) else ""
    if name == "openai" and is_chatgpt(headers):
        name = "chatgpt"
    if (base := upstreams.get(name)) is None:
        return None
    # These base URLs take the place of the version, which some clients add all the same.
    has_version = base.endswith("/v1") or name == "chatgpt" or (name == "openai" and not is_named)
    if has_version and path.startswith("/v1/"):
        path = path.removeprefix("/v1")
    return base + path
