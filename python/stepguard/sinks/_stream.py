"""Lines for a pipe, a terminal or a socket, whose reader may be slow, absent or gone.

Only a thread of ours makes a write that can wait. The agent's thread waits for that thread while the reader
keeps up, so that a record is out before the program's next `print`, and before the process is killed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import select
import stat
import sys
import threading
import time
import weakref

from stepguard.sinks._backlog import Backlog
from stepguard.sinks._losses import Losses, has_room

if sys.platform == "linux":
    import fcntl
    import termios

_MAX_WAITING_BYTES = 32 << 20
# A pipe takes a write of up to this size whole or not at all.
_ATOMIC_BYTES: int = getattr(select, "PIPE_BUF", 512)
# A reader that makes no room for this long is behind, and the agent stops waiting for it.
_KEEPING_UP_SECONDS = 0.002
# The longest that the agent waits for a write which turns out to block.
_HANDOVER_SECONDS = 0.1
_RETRY_SECONDS = 0.02
# A flush gives up on a reader that has taken nothing for this long.
_STALLED_SECONDS = 3.0
# After that, each further flush gives the reader only this long to come back.
_SECOND_CHANCE_SECONDS = 0.25
_FLUSH_SECONDS = 30.0

# One for each pipe or terminal, so that two sinks do not write into each other's lines.
_write_locks: dict[tuple[int, int], threading.Lock] = {}


class Descriptor:
    """An open file descriptor. One that is owned closes when no thread is using it any more."""

    def __init__(self, number: int, *, owned: bool) -> None:
        self.number = number
        if owned:
            weakref.finalize(self, os.close, number).atexit = False
        self._found = os.fstat(number)
        self._is_pipe = stat.S_ISFIFO(self._found.st_mode)
        self._never_waits = (
            owned and self._is_pipe and sys.platform != "win32" and not os.get_blocking(number)
        )

    @property
    def lock(self) -> threading.Lock:
        key = self._found.st_dev, self._found.st_ino
        return _write_locks.get(key) or _write_locks.setdefault(key, threading.Lock())

    def leads_to(self, found: os.stat_result) -> bool:
        return os.path.samestat(self._found, found)

    def has_room_for(self, size: int, wait_seconds: float = 0) -> bool:
        if not has_room(self.number, wait_seconds):
            return False
        if sys.platform == "linux" and self._is_pipe and size > _ATOMIC_BYTES:
            # A long line that waits halfway can be split by another writer, or cut off by our exit.
            if self._pipe_fits(size):
                return True
            time.sleep(min(wait_seconds, _KEEPING_UP_SECONDS))
            return self._pipe_fits(size)
        return True

    if sys.platform == "linux":

        def _pipe_fits(self, size: int) -> bool:
            unread = int.from_bytes(fcntl.ioctl(self.number, termios.FIONREAD, bytes(4)), sys.byteorder)
            # A pipe is a ring of pages. At worst they are half full, and the first and last almost empty.
            needed = 2 * unread + 2 * _ATOMIC_BYTES + size
            return not unread or needed <= fcntl.fcntl(self.number, fcntl.F_GETPIPE_SZ)

    def try_write(self, line: bytes) -> bool:
        """Writes the whole line, if the system can do that with no risk of waiting."""
        if self._is_pipe and len(line) <= _ATOMIC_BYTES:
            try:
                if self._never_waits:
                    return os.write(self.number, line) > 0
                if sys.platform == "linux" and hasattr(os, "RWF_NOWAIT"):
                    return os.pwritev(self.number, [line], -1, os.RWF_NOWAIT) > 0
            except OSError:
                pass  # The thread tries again, and counts the loss if there is one.
        return False

    def write(self, lines: bytes) -> None:
        """Waits for as long as it takes, since half a line would spoil the next one too."""
        while lines:
            try:
                lines = lines[os.write(self.number, lines) :]
            except BlockingIOError:
                time.sleep(_KEEPING_UP_SECONDS)
                has_room(self.number, 1)


class Stream(Backlog[bytes]):
    """Writes whole lines to a path that it opens, or to a descriptor that it leaves as it is."""

    _OVERFLOWED = f"the reader fell more than {_MAX_WAITING_BYTES >> 20} MiB behind"
    _ABANDONED = "no reader had taken them when the sink was closed"

    def __init__(self, target: str | Descriptor, losses: Losses) -> None:
        self._target = target
        self.descriptor: Descriptor | None = None
        self._open()
        super().__init__(losses, batch_size=sys.maxsize, flush_interval=1.0, max_length=_MAX_WAITING_BYTES)

    def _start_empty(self) -> None:
        super()._start_empty()
        self._note_room()

    def _note_room(self) -> None:
        self._is_behind = False
        # When a flush began to wait for the reader's next move.
        self._stalled_since: float | None = None

    def is_idle(self) -> bool:
        """Whether a line that is written now would come after all earlier ones."""
        with self._lock:
            descriptor = self.descriptor
            return not (self._queue or self._in_flight or (descriptor and descriptor.lock.locked()))

    def append(self, line: str) -> None:
        data, descriptor = line.encode(), self.descriptor
        if descriptor and self.is_idle():
            if descriptor.try_write(data):
                self._note_room()
                return
            if descriptor.has_room_for(len(data)):
                self._note_room()
                if not self._has_worker():
                    descriptor.write(data)
                    return
        self._put(data)
        with self._lock:
            self._awaited = number = self._emitted
            if not self._is_behind or len(self._queue) == 1:
                self._changed.notify_all()
            if not self._changed.wait_for(
                lambda: self._is_behind or self._is_done(number), _HANDOVER_SECONDS
            ):
                self._fall_behind()

    def flush(self, timeout: float = _FLUSH_SECONDS) -> bool:
        """Waits for as long as the reader goes on reading, up to `timeout` seconds."""
        deadline = time.monotonic() + timeout
        return super().flush(min(timeout, _SECOND_CHANCE_SECONDS)) or self._wait_for_reader(deadline)

    def close(self, timeout: float = _FLUSH_SECONDS) -> None:
        super().close(timeout)
        if isinstance(self._target, str):
            self.descriptor = None

    def _finish(self, deadline: float) -> None:
        self._wait_for_reader(deadline + _FLUSH_SECONDS)
        self._abandon()

    def _wait_for_reader(self, deadline: float) -> bool:
        number = self._emitted
        super().flush(0)
        with self._lock:
            while not self._is_done(number):
                now = time.monotonic()
                since = self._stalled_since = self._stalled_since or now
                if now >= min(deadline, since + _STALLED_SECONDS) or not self._has_worker():
                    return False
                self._changed.wait(_RETRY_SECONDS)
        return True

    def _has_worker(self) -> bool:
        """Starts the worker if needed. Returns False late in the exit, when Python starts no threads."""
        with self._lock:
            if self._worker is None:
                self._start_worker()
            return self._worker is not None and not sys.is_finalizing()

    def _fall_behind(self) -> None:
        with self._lock:
            if not self._is_behind:
                self._is_behind = True
                self._changed.notify_all()

    def _open(self) -> Descriptor | None:
        """Opens the target if needed. Returns None for a FIFO that has no reader yet."""
        target = self._target
        if isinstance(target, Descriptor):
            if not target.leads_to(os.fstat(target.number)):
                raise OSError("the program has redirected the output that they were meant for")
            self.descriptor = target
        elif self.descriptor is None:
            flags = sum(getattr(os, name, 0) for name in ("O_WRONLY", "O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
            try:
                self.descriptor = Descriptor(os.open(target, flags), owned=True)
            except OSError as error:
                if error.errno != errno.ENXIO or not stat.S_ISFIFO(os.stat(target).st_mode):
                    raise OSError(
                        error.errno, f"cannot append traces to {target}: {error.strerror}"
                    ) from None
        return self.descriptor

    def _joins_batch(self, batch_length: int, record: bytes) -> bool:
        return batch_length + len(record) <= _ATOMIC_BYTES

    def _deliver(self, batch: list[bytes]) -> str | None:
        lines = b"".join(batch)
        try:
            with contextlib.suppress(BrokenPipeError):
                return self._write_when_ready(lines)
            # A FIFO can get another reader.
            self.descriptor = None
            return self._write_when_ready(lines)
        except OSError as error:
            return str(error)

    def _write_when_ready(self, lines: bytes) -> str | None:
        wait_seconds = _KEEPING_UP_SECONDS
        while not self._worker_should_exit():
            descriptor = self._open()
            if descriptor is None:
                self._fall_behind()
                self._pause(_RETRY_SECONDS)
            elif descriptor.has_room_for(len(lines), wait_seconds):
                with descriptor.lock:
                    # Another sink may have taken the room, or this one was closed meanwhile.
                    if descriptor.has_room_for(len(lines)) and not self._worker_should_exit():
                        self._note_room()
                        descriptor.write(lines)
                        return None
            else:
                self._fall_behind()
                wait_seconds = _RETRY_SECONDS
        return self._ABANDONED


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_write_locks.clear)
