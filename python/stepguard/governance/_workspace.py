"""File tools that cannot leave one directory."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepguard import _checks
from stepguard._core import ConfinedDirectory
from stepguard.governance._audit import opened_logs
from stepguard.governance._tool import Judgement

if TYPE_CHECKING:
    from stepguard.governance._registry import ToolRegistry


class Workspace:
    """A directory, and tools to read, write, edit, list and search it.

    Absolute paths, and paths that leave it by `..` or by a symbolic link, raise `ToolDenied`. So does a
    write to anything of git's or to an audit log.

    Args:
        root: An existing directory.
        protect: More files and directories within the root that may not be written. Paths, not patterns.
        max_output_bytes: What one read, listing or search returns is cut here, with a notice.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        protect: Iterable[str | os.PathLike[str]] = (),
        max_output_bytes: int = 1 << 16,
    ) -> None:
        if isinstance(protect, str | os.PathLike):
            raise TypeError("protect must be a list of paths")
        self.root = Path(root).resolve()
        self._directory = ConfinedDirectory(self.root)
        self._protected = {self._protectable(path) for path in protect}
        self._max_output_bytes = _checks.count("max_output_bytes", max_output_bytes)
        self._locks: dict[int, threading.Lock] = {}

    def resolve(self, path: str | os.PathLike[str]) -> Path:
        """Returns the absolute path that a path in the workspace leads to. The file need not exist.

        Someone may swap in a symbolic link before you open the result. Only this class's own tools are safe
        against that.
        """
        return self.root / self._directory.resolve(path)

    def read_file(self, path: str, start_line: int = 1, max_lines: int | None = None) -> str:
        """Read a text file, or some of its lines. The path is relative to the workspace root."""
        skipped = _checks.count("start_line", start_line) - 1
        lines = 1 << 40 if max_lines is None else _checks.count("max_lines", max_lines)
        return self._directory.read(path, skipped, lines, self._max_output_bytes)

    def write_file(self, path: str, content: str) -> str:
        """Create or replace a text file, and its directories. The path is relative to the workspace root."""
        if os.fspath(path).endswith(("/", os.sep)):
            raise ValueError(f"{path!r} names a directory; give the path of a file")
        data = content.encode()
        with self._writing():
            self._directory.write(path, data, self._protected_places())
        return f"Wrote {len(data)} bytes to {path}"

    def edit_file(self, path: str, old_text: str, new_text: str) -> str:
        """Replace old_text, which must occur exactly once in the file, with new_text.

        Copy old_text exactly, with enough of the text around it to be unique. The path is relative to the
        workspace root.
        """
        with self._writing():
            self._directory.edit(path, old_text, new_text, self._protected_places())
        return f"Edited {path}"

    def list_files(self, path: str = ".") -> list[str]:
        """List a directory of the workspace. The names of directories end in a slash."""
        return list(self._directory.list(path, self._max_output_bytes))

    def search_files(self, pattern: str, path: str = ".") -> list[str]:
        """Find lines that match a regular expression, in a file or under a directory, as path:line:text.

        What .gitignore names is left out, unless it is given as the path.
        """
        return list(self._directory.search(pattern, path, self._max_output_bytes))

    def register(self, registry: ToolRegistry) -> None:
        """Adds the five file tools to a registry.

        `read_file`, `list_files` and `search_files` need the read permission. `write_file` and `edit_file`
        need the write permission.
        """
        for reader in (self.read_file, self.list_files, self.search_files):
            registry.register(reader, permission="read")
        for writer in (self.write_file, self.edit_file):
            registry.register(writer, permission=self._judge_write)

    def _judge_write(self, args: dict[str, Any]) -> Judgement:
        def check_path() -> None:
            with suppress(OSError, ValueError):  # Only a denial is certain: a missing file may be created.
                self._directory.check_writable(args["path"], self._protected_places())

        return Judgement("write", before_asking=check_path)

    def _writing(self) -> threading.Lock:
        """The lock that keeps concurrent edits from undoing each other. A forked child gets a new one."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _protectable(self, path: str | os.PathLike[str]) -> Path:
        """Resolves an entry of `protect`.

        One that would protect nothing raises, or the mistake would be silent.
        """
        place, shown = (self.root / path).resolve(), os.fspath(path)
        if not place.is_relative_to(self.root):
            raise ValueError(f"protect: {shown!r} is outside the workspace; give a path relative to its root")
        if {"*", "?"} & set(str(place.relative_to(self.root))) and not place.exists():
            raise ValueError(f"protect: {shown!r} is a pattern; list the files, or their directory")
        return place

    def _protected_places(self) -> list[Path]:
        places = self._protected | opened_logs()
        return [place.relative_to(self.root) for place in places if place.is_relative_to(self.root)]

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"
