"""Loads stepguard in a child process when the child first imports an HTTP client.

Until then it imports nothing that the interpreter has not loaded already, and so cannot use `_after_import`.
"""

import os
import sys
from _thread import RLock, get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CLIENTS = ("httpx", "httpx2", "aiohttp", "urllib3", "http.client", "botocore", "dspy", "litellm")
# These packages import a client. We wait until they are fully imported, since a half-imported module can
# neither be patched nor do the patching.
_IMPORT_A_CLIENT = (
    "openai",
    "anthropic",
    "google.genai",
    "requests",
    "urllib.request",
    "aiobotocore",
    "smolagents",
    "stepguard",
)


class ClientImportHook:
    def __init__(self) -> None:
        self._searching: set[tuple[str, int]] = set()
        # The threads that are in the middle of a watched import.
        self._importing: set[int] = set()
        self._lock = RLock()
        self._done = False

    def start(self) -> None:
        if os.environ.get("_STEPGUARD_PARENTS"):
            sys.meta_path.insert(0, self)
            self.run(lambda: None)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        is_watched = name in _CLIENTS or name in _IMPORT_A_CLIENT or name.startswith("stepguard.")
        if self._done or not is_watched or get_ident() in self._importing:
            return None
        # Another import hook may also ask every finder, including this one, which would recurse for ever.
        if (search := (name, get_ident())) in self._searching:
            return None
        self._searching.add(search)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)
        return spec

    def run(self, load: "Any") -> None:
        """Runs an import, and then applies the parent's guards if an HTTP client is loaded by now."""
        if get_ident() in self._importing:
            load()
            return
        self._importing.add(get_ident())
        try:
            load()
            if not self._done and any(name in sys.modules for name in _CLIENTS):
                self._guard()
        finally:
            self._importing.discard(get_ident())

    def _guard(self) -> None:
        # The thread that has the lock may be waiting for the very module that this one is importing.
        if not self._lock.acquire(timeout=10):
            return
        try:
            try:
                from stepguard.bootstrap import inherit
            except ImportError:
                # This interpreter has no stepguard, or one too old to inherit anything.
                return
            inherit()
            # The hook stays listed, since taking it out could make an import in another thread skip a finder.
            self._done = True
        finally:
            self._lock.release()


class _Loader:
    def __init__(self, loader: "Any", hook: ClientImportHook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        # The package must see its real loader, through which it reads its own data files.
        module.__loader__ = module.__spec__.loader = self._loader
        self._hook.run(lambda: self._loader.exec_module(module))
