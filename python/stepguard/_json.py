"""Reads JSON that users and models write."""

from __future__ import annotations

import json


def read_json(path: str, largest_bytes: int) -> object:
    """Parses a JSON file. A `ValueError` names the file and says what is wrong with it."""
    with open(path, "rb") as file:
        content = file.read(largest_bytes + 1)
    try:
        if len(content) > largest_bytes:
            raise ValueError(f"it is larger than the limit of {largest_bytes >> 20} MiB")
        if not content.strip():
            raise ValueError("it is empty")
        return json.loads(content, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as flaw:
        raise ValueError(f"{path}:{flaw.lineno}:{flaw.colno}: not JSON: {flaw.msg}") from None
    except UnicodeError:
        raise ValueError(f"{path}: not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply") from None
    except ValueError as flaw:
        raise ValueError(f"{path}: {flaw}") from None


def unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """For `object_pairs_hook`: refuses a repeated key, of which `json` would silently keep the last."""
    members = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {json.dumps(key[:60])} occurs twice in one object; keep one")
        members[key] = value
    return members
