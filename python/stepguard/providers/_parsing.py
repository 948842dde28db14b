"""Parses a reply, which its SDK is about to parse again."""

import json
from collections.abc import Callable
from typing import Any

_quick: Callable[[bytes], Any]
try:
    # OpenAI's and Anthropic's SDKs bring it along. A short reply takes it 1.7 µs, and `json` 6.7 µs.
    from jiter import from_json as _quick
except ImportError:
    _quick = json.loads


def parse_json(content: bytes) -> Any:
    try:
        return _quick(content)
    except ValueError:
        # jiter refuses half a surrogate pair, which a model that is cut short can write.
        return json.loads(content)
