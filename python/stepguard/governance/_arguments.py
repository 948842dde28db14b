"""Freezes a tool call's arguments, so that what is approved is exactly what runs."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import os
from collections.abc import Mapping
from typing import Any

from stepguard._json import unique_keys

MAX_DEPTH = 30
MAX_VALUES = 1_000_000


def freeze(args: object) -> str:
    """The arguments as JSON text. Policy, approver, audit log and tool each get their own copy of it.

    Raises:
        ValueError: They are not a JSON object, as a mapping or as text.
    """
    try:
        if isinstance(args, str):
            args = json.loads(args.strip() or "{}", object_pairs_hook=unique_keys)
    except RecursionError:
        raise ValueError(f"they are nested more than {MAX_DEPTH} deep") from None
    except json.JSONDecodeError as problem:
        raise ValueError(f"they are not valid JSON: {problem}") from None
    if args is not None and not isinstance(args, Mapping):
        raise ValueError(f"they must be an object of names and values, not {type(args).__name__}")
    return json.dumps(_Copier().plain(args or {}, 0))


def canonical(args: Mapping[str, Any]) -> str:
    """Text that is equal only for the same arguments. Unlike `==`, it tells `1`, `1.0` and `True` apart."""
    return json.dumps(args, sort_keys=True)


class _Copier:
    """Frameworks parse arguments into the annotated types, so those are turned back into JSON here."""

    def __init__(self) -> None:
        self.room = MAX_VALUES

    def plain(self, value: Any, depth: int) -> Any:
        self.room -= 1
        if depth > MAX_DEPTH or self.room < 0:
            raise ValueError(f"they are nested more than {MAX_DEPTH} deep or hold over {MAX_VALUES} values")
        if isinstance(value, enum.Enum):
            return self.plain(value.value, depth)
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{value} is not a JSON number")
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            return [self.plain(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            pairs = [(name, self.plain(item, depth + 1)) for name, item in value.items()]
            if not all(isinstance(name, str) for name, _ in pairs):
                raise ValueError("names must be strings")
            return dict(pairs)
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if hasattr(type(value), "model_dump"):
            return self.plain(value.model_dump(mode="json", by_alias=True, round_trip=True), depth)
        if dataclasses.is_dataclass(type(value)):
            names = [field.name for field in dataclasses.fields(value) if field.init]
            return self.plain({name: getattr(value, name) for name in names}, depth)
        raise ValueError(f"a value of type {type(value).__name__} is not JSON")
