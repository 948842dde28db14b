"""Puts wrappers on other packages' attributes, and takes them off again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class Wrappers:
    """A set of installed wrappers.

    `remove` cannot always take one off, so each must be harmless when unused.
    """

    def __init__(self) -> None:
        self._wrapped: dict[tuple[object, str], tuple[Any, Any]] = {}

    def add(self, owner: object, name: str, wrap: Callable[[Any], Any]) -> None:
        """Does nothing if the attribute has our wrapper already."""
        if (owner, name) in self._wrapped:
            return
        current = getattr(owner, name)
        wrapper = wrap(current)
        if callable(current):
            functools.update_wrapper(wrapper, current)
        self._wrapped[owner, name] = vars(owner).get(name), wrapper
        setattr(owner, name, wrapper)

    def remove(self) -> None:
        for (owner, name), (original, wrapper) in list(self._wrapped.items()):
            # If another library has wrapped ours since, ours stays beneath it.
            if vars(owner).get(name) is wrapper:
                delattr(owner, name) if original is None else setattr(owner, name, original)
                del self._wrapped[owner, name]
