"""Traces in a file."""

from __future__ import annotations

import functools
import os

from stepguard._core import TraceFile
from stepguard.sinks import _lifecycle
from stepguard.sinks.base import LineSink, Losses

__all__ = ["JsonlFileSink"]


class JsonlFileSink(LineSink):
    """Appends records to a JSON Lines file, which several processes may share.

    Args:
        path: The file. If it is missing it is created at once, readable by its owner alone.
        buffered: By default each record is written as it is made, so killing the process loses nothing.
            With True, up to 64 KiB of records wait for one write.
    """

    def __init__(self, path: str | os.PathLike[str], *, buffered: bool = False) -> None:
        self.path = os.path.abspath(path)
        self._buffered = buffered
        self._losses = Losses(repr(self))
        self._file = TraceFile(self.path, buffered, self._losses.add)
        _lifecycle.watch(self)

    @property
    def dropped(self) -> int:
        """How many records could not be written."""
        return self._losses.count

    def flush(self) -> None:
        """Writes what is buffered."""
        self._file.flush()

    def close(self) -> None:
        """Flushes and closes the file. A later record opens it again."""
        self._file.close()
        self._losses.report()

    def _write(self, line: str) -> None:
        self._file.append(line)

    def _after_fork(self) -> None:
        self._losses.restart()

    def _near_exit(self) -> None:
        self._file.stop_buffering()

    def _before_exit(self, seconds_left: float) -> None:
        self._losses.report()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.stop_buffering()

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return functools.partial(type(self), buffered=self._buffered), (self.path,)

    def __repr__(self) -> str:
        return f"JsonlFileSink({self.path!r})"
