"""Calls back when a package has been imported, without importing it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from threading import get_ident
from types import ModuleType
from typing import Any


class AfterImport:
    """An import hook that calls a function for each package as soon as that package has been imported.

    If the package is imported already, `start` calls the function at once. An exception from the function
    fails the import, so the package cannot be used unpatched.
    """

    def __init__(self, callbacks: Mapping[str, Callable[[], object]]) -> None:
        self._callbacks = dict(callbacks)
        self._searching: set[tuple[str, int]] = set()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._callbacks:
            if sys.modules.get(name) is not None:
                self._imported(name)

    def stop(self) -> None:
        self._callbacks = {}
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name not in self._callbacks or (name, get_ident()) in self._searching:
            return None
        # Another import hook may also ask every finder, including this one, which would recurse for ever.
        self._searching.add((name, get_ident()))
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard((name, get_ident()))
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, lambda: self._imported(name))  # type: ignore[assignment]
        return spec

    def _imported(self, name: str) -> None:
        if callback := self._callbacks.get(name):
            callback()


class _Loader:
    def __init__(self, loader: Any, then: Callable[[], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        # The package must see its real loader, through which it reads its own data files.
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then()
