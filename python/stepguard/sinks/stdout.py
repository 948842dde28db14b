"""Traces on standard output."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import os
import stat
import sys
from typing import Any, TextIO

from stepguard.sinks import _lifecycle
from stepguard.sinks._losses import Losses
from stepguard.sinks._stream import Descriptor, Stream
from stepguard.sinks.base import LineSink

__all__ = ["StdoutSink"]


class StdoutSink(LineSink):
    """Prints each record as a line of JSON. If the reader is slow, records wait in memory."""

    _stream: Stream | None = None

    @functools.cached_property
    def _losses(self) -> Losses:
        # Not made in `__init__`, which a subclass need not call, and unpickling does not.
        _lifecycle.watch(self)
        return Losses("StdoutSink()")

    @property
    def dropped(self) -> int:
        """How many records could not be written."""
        return self._stream.dropped if self._stream else self._losses.count

    def flush(self) -> None:
        """Waits for the reader to take the records so far, unless it has stopped reading."""
        if self._stream:
            self._stream.flush()

    def close(self) -> None:
        """Flushes, and counts what is left as dropped. Standard output stays open."""
        if self._stream:
            self._stream.close()
        self._losses.report()

    def _write(self, line: str) -> None:
        # ASCII suits a console of any encoding, and one write keeps threads' lines apart.
        line = line if line.isascii() else json.dumps(json.loads(line)) + "\n"
        output = sys.stdout
        try:
            if stream := self._stream_of(output):
                ready = stream.is_idle() and stream.descriptor and stream.descriptor.has_room_for(len(line))
                if ready and _is_plain(output):
                    # What the program has printed comes first.
                    output.flush()
                if not ready or _is_plain(output):
                    return stream.append(line)
            output.write(line)
            output.flush()
        except (OSError, ValueError, AttributeError) as error:
            self._losses.add(1, f"{type(error).__name__}: {error}")

    def _stream_of(self, output: TextIO) -> Stream | None:
        """A `Stream` if the output is a pipe, a socket or a terminal, where a write can block."""
        with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
            number = output.fileno()
            found = os.fstat(number)
            if stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode) or os.isatty(number):
                known = self._stream and self._stream.descriptor
                if not (known and known.number == number and known.leads_to(found)):
                    self._stream = Stream(Descriptor(number, owned=False), self._losses)
                return self._stream
        return None

    def _after_fork(self) -> None:
        self._losses.restart()

    def _near_exit(self) -> None:
        """There is nothing to do, since `Stream` gets this notification directly."""

    def _before_exit(self, deadline: float) -> None:
        self._losses.report()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_losses", "_stream")}

    def __repr__(self) -> str:
        return "StdoutSink()"


def _is_plain(output: TextIO) -> bool:
    """Whether this is the real standard output. A wrapper, such as a notebook's, must see what is printed."""
    if type(output) is not io.TextIOWrapper:
        return False
    return isinstance(getattr(output.buffer, "raw", output.buffer), io.RawIOBase)
