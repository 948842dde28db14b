"""What a request's input may come to, including the parts that its body does not show."""

from __future__ import annotations

import contextlib

from stepguard._core import Run, prompt_size

IMAGE_TOKENS = 5_000
# This model counts some thirty times the tokens for an image, to make up for its low price per token.
MINI_IMAGE_TOKENS = 50_000
# For a file, a stored prompt or a history whose size nothing reveals.
UNSEEN_TOKENS = 20_000
# The instructions that a provider adds to explain tools, and again for each tool that it defines itself.
TOOL_PREAMBLE_TOKENS = 700
# Uses of a tool that runs on the provider's side, unless the request limits them, and what one use reads.
SERVER_TOOL_USES = 3
SERVER_TOOL_TOKENS = 10_000

_HISTORIES_KEPT = 16_384
_histories: tuple[dict[str, int], dict[str, int]] = ({}, {})


def prompt_tokens(prompt: object, model: str | None) -> tuple[int, bool]:
    """The tokens, and whether any part asks to be cached."""
    tokens, images, files, caches = prompt_size(prompt)
    if images:
        tokens += images * (MINI_IMAGE_TOKENS if "gpt-4o-mini" in (model or "") else IMAGE_TOKENS)
    return tokens + files * UNSEEN_TOKENS, caches


def with_server_tools(tokens: int, uses: int) -> int:
    """After each use the model reads the prompt again, and what the tool found."""
    return tokens + uses * (tokens + SERVER_TOOL_TOKENS)


def remember_history(key: object, tokens: int) -> None:
    """Notes the size of a context that the provider keeps under `key`."""
    global _histories
    if isinstance(key, str):
        # Two generations bound the memory without a lock or any bookkeeping of age.
        recent = _histories[0]
        recent[key] = tokens
        if len(recent) >= _HISTORIES_KEPT:
            _histories = ({}, recent)


def history_tokens(key: object, run: Run) -> int:
    """The size of a context that the provider keeps. One never seen may hold all that the run has used."""
    for generation in _histories:
        with contextlib.suppress(KeyError):
            return generation[str(key)]
    return max(run.tokens_used, UNSEEN_TOKENS)
