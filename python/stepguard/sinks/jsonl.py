"""Traces in a file."""

from __future__ import annotations

import functools
import os
import stat

from stepguard._core import TraceFile
from stepguard.sinks import _lifecycle
from stepguard.sinks._losses import Losses
from stepguard.sinks._stream import Stream
from stepguard.sinks.base import LineSink

__all__ = ["JsonlFileSink"]


class JsonlFileSink(LineSink):
    """Appends records to a JSON Lines file, which several processes may share.

    Args:
        path: The file. If it is missing it is created at once, readable by its owner alone. It may also be
            a pipe or a terminal, in which case records wait in memory while the reader is not ready.
        buffered: By default each record is written as it is made, so killing the process loses nothing.
            If true, up to 64 KiB of records are written at once. A guard's stop is never delayed.
    """

    def __init__(self, path: str | os.PathLike[str], *, buffered: bool = False) -> None:
        self.path = os.path.abspath(path)
        self._buffered = buffered
        self._losses = Losses(repr(self))
        self._file: TraceFile | Stream
        if _has_a_reader(self.path):
            self._file = Stream(self.path, self._losses)
        else:
            self._file = TraceFile(self.path, buffered, self._losses.add)
        _lifecycle.watch(self)

    @property
    def dropped(self) -> int:
        """How many records could not be written."""
        return self._file.dropped if isinstance(self._file, Stream) else self._losses.count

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
        if self._buffered and isinstance(self._file, TraceFile):
            self._file.stop_buffering()

    def _before_exit(self, deadline: float) -> None:
        self._losses.report()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._near_exit()

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return functools.partial(type(self), buffered=self._buffered), (self.path,)

    def __repr__(self) -> str:
        return f"JsonlFileSink({self.path!r})"


def _has_a_reader(path: str) -> bool:
    """Whether the path is a pipe or a device, where a write can wait for whoever is at the other end."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return (stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)) and path != os.path.abspath(os.devnull)
