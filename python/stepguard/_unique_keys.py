"""Refuses a JSON object with a repeated key, of which `json` would silently keep the last."""

from __future__ import annotations

import json


def unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """For `object_pairs_hook`."""
    members = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {json.dumps(key[:60])} occurs twice in one object; keep one")
        members[key] = value
    return members
