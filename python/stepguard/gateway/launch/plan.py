"""How a command is to be started so that it calls the gateway, and where the gateway sends those calls."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from stepguard.gateway.upstreams import checked, from_environment
from stepguard.transports._providers import PROVIDERS

_LOOPBACK = "127.0.0.1"
# A client that finds one of these keys unset falls back to its value. The providers' SDKs read only the
# latter.
_READ_NEXT = {"OPENAI_API_BASE": "OPENAI_BASE_URL", "ANTHROPIC_API_BASE": "ANTHROPIC_BASE_URL"}


class Plan:
    """A command's arguments and environment, which each program's module edits to use the gateway."""

    def __init__(
        self, argv: list[str], environment: Mapping[str, str], url: str, cleanup: contextlib.ExitStack
    ) -> None:
        self.argv, self.environment, self.cleanup, self._url = list(argv), dict(environment), cleanup, url
        # What `env NAME=VALUE COMMAND` sets would replace our variables, so it is set before them.
        if self.argv[0] in ("env", "/usr/bin/env"):
            at = next((at for at, word in enumerate(argv) if at and ("=" not in word or word[0] == "-")), 0)
            if at and not argv[at].startswith("-"):
                self.environment.update(word.partition("=")[::2] for word in argv[1:at])
                del self.argv[:at]
        #: The environment that the command would have had.
        self.given = dict(self.environment)
        firsts = (provider.variables[0] for provider in PROVIDERS)
        self.upstreams = from_environment({name: self.given.get(name, "") for name in firsts})
        #: The reasons why the command's calls would certainly bypass the gateway.
        self.bypasses: list[str] = []
        #: What the user must be told before it starts.
        self.notices: list[str] = []
        #: The variables that lead to the gateway.
        self.urls = self.base_urls(self.given)
        self.environment |= self.urls | no_proxy(self.given)

    def gateway_url(self, name: str, url: str | None = None, source: str = "") -> str:
        """Returns the gateway's URL for the upstream `name`, or for `url` if given.

        `source` is for errors.
        """
        if url:
            url = checked(source or name, str(url))
            if self.upstreams.get(name, url) != url:
                name = next(
                    (n for n, each in self.upstreams.items() if each == url), f"{name}-{len(self.upstreams)}"
                )
            self.upstreams[name] = url
        return f"{self._url}/{name}"

    def base_urls(self, given: Mapping[str, str]) -> dict[str, str]:
        """New values for the SDKs' base URL variables.

        Each goes through the gateway to its URL in `given`.
        """

        def leading(name: str, variable: str, default: str) -> str:
            source = variable if given.get(variable, "").strip() else _READ_NEXT.get(variable, variable)
            return self.gateway_url(name, given.get(source, "").strip() or default, source)

        urls = {
            variable: leading(provider.name, variable, provider.default)
            for provider in PROVIDERS
            for variable in provider.variables
        }
        # LiteLLM's name. It takes Gemini's URL with the version.
        gemini = from_environment({})["gemini"]
        return urls | {"GEMINI_API_BASE": leading("gemini", "GEMINI_API_BASE", f"{gemini}/v1beta")}


def no_proxy(given: Mapping[str, str]) -> dict[str, str]:
    """Keeps a proxy from being asked for our loopback address. Clients differ in which spelling they read."""
    variables = {}
    for name, other in ("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY"):
        hosts = given.get(name) or given.get(other) or ""
        is_listed = hosts.strip() == "*" or _LOOPBACK in hosts.replace(",", " ").split()
        variables[name] = hosts if is_listed else f"{hosts},{_LOOPBACK}".lstrip(",")
    return variables
