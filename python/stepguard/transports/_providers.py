"""The providers' own base URLs, which patches and gateways tell from those that a user configures."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit


class Provider(NamedTuple):
    #: The first segment of its paths at a gateway.
    name: str
    #: Where clients look for its base URL. The first that is set counts.
    variables: tuple[str, ...]
    default: str


PROVIDERS = (
    Provider("openai", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1"),
    Provider("anthropic", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), "https://api.anthropic.com"),
    Provider("gemini", ("GOOGLE_GEMINI_BASE_URL",), "https://generativelanguage.googleapis.com"),
    Provider("openrouter", ("OPENROUTER_API_BASE", "OPENROUTER_BASE_URL"), "https://openrouter.ai/api/v1"),
    Provider("chatgpt", ("CHATGPT_API_BASE",), "https://chatgpt.com/backend-api/codex"),
)
_PROVIDERS_HOSTS = {urlsplit(provider.default).hostname for provider in PROVIDERS}


def is_custom_host(url: str) -> bool:
    """Whether a URL's host is not a known provider's, and so may be a proxy or a gateway."""
    return urlsplit(url).hostname not in _PROVIDERS_HOSTS
