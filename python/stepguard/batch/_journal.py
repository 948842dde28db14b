"""The file in which a batch keeps its finished tasks, so that a restart need not run them again."""

from __future__ import annotations

import copy
import json
import logging
import os
import stat
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from stepguard.batch import _records

if TYPE_CHECKING:
    from stepguard.agent import AgentResult

log = logging.getLogger("stepguard.batch")

FORMAT, VERSION = "stepguard-journal", 1
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"
_LONGEST_HEADER = 4096

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        # On Windows a locked byte cannot be read, so we lock one far beyond the end of the file.
        os.lseek(descriptor, 2**31 - 2, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class _Entry(NamedTuple):
    fingerprint: str
    line_number: int
    offset: int
    length: int


class Journal:
    """A header line, and then one line for each finished task. The file is locked while a batch uses it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"journal must be the path of a file, not {type(path).__name__}")
        self.path = os.fspath(path)
        # The tasks that earlier batches finished and this one has not reached yet, by index.
        self._finished: dict[int, _Entry] = {}
        # Each fingerprint is taken before its task runs, since the agent may mutate the task.
        self._fingerprints: dict[int, str] = {}
        self._unwritten = bytearray()
        self._has_warned = False
        self._lock = threading.RLock()
        self._file = open(path, "a+b", 0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        _journals.add(self)
        try:
            self._claim()
            self._load()
            self._flush()
        except BaseException:
            self._file.close()
            raise

    def _claim(self) -> None:
        if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
            raise ValueError(f"The journal {self.path} is not a regular file. Give another path.")
        try:
            _lock(self._file.fileno())
        except (BlockingIOError, PermissionError):
            raise RuntimeError(
                f"Another batch is using the journal {self.path}. Close that batch, or give another path."
            ) from None

    def _load(self) -> None:
        with open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            line = file.readline(_LONGEST_HEADER)
            if _HEADER.startswith(line) and line != _HEADER:
                self._unwritten += _HEADER[len(line) :]
                return
            self._check_header(line)
            offset = len(line)
            for number, line in enumerate(file, 2):
                try:
                    if line.strip():
                        record = _records.decode(line)
                        self._finished[record["index"]] = _Entry(record["task"], number, offset, len(line))
                except ValueError as flaw:
                    if line.endswith(b"\n"):
                        raise ValueError(
                            f"{self.path}:{number}: this line of the journal is damaged: {flaw}. "
                            "Delete the line, and its task runs again."
                        ) from None
                    # The batch was killed in the middle of a write.
                    self._file.truncate(offset)
                    return
                offset += len(line)
            if not line.endswith(b"\n"):
                self._unwritten += b"\n"

    def _check_header(self, line: bytes) -> None:
        header = None
        with suppress(ValueError, RecursionError):
            header = json.loads(line)
        version = (
            header.get("version") if isinstance(header, dict) and header.get("format") == FORMAT else None
        )
        if type(version) is not int or version < 1:
            raise ValueError(
                f"{self.path} is not a batch's journal, which is UTF-8 and has the first line "
                f"{_HEADER.decode().strip()}. It was left as it is. Give another path."
            )
        if version > VERSION:
            raise ValueError(
                f"The journal {self.path} has version {version}, and this stepguard reads up to {VERSION}. "
                "Upgrade stepguard."
            )

    @property
    def has_more(self) -> bool:
        """Whether tasks that are further on in the input have results here."""
        return bool(self._finished)

    def check_all(self, tasks: Sequence[object]) -> None:
        """Finds a changed input before any task has run."""
        for index, task in enumerate(tasks):
            if index in self._finished:
                self._check(index, _records.fingerprint(task))

    def _check(self, index: int, fingerprint: str) -> None:
        if (entry := self._finished[index]).fingerprint != fingerprint:
            raise ValueError(
                f"{self.path}:{entry.line_number}: the task at index {index} is not the one that the journal "
                "has a result for. Give the same tasks in the same order, with nothing in them that differs "
                "from one start to the next. For other tasks, use another journal, or delete that line."
            )

    def look_up(self, index: int, task: object) -> dict[str, Any] | None:
        """The record of the input's next task, or None if it has to run."""
        fingerprint = _records.fingerprint(task)
        if index not in self._finished:
            if index == 0:
                _require_recognisable(task, fingerprint)
            self._fingerprints[index] = fingerprint
            return None
        self._check(index, fingerprint)
        entry = self._finished.pop(index)
        with self._lock:
            self._file.seek(entry.offset)
            return _records.decode(self._file.read(entry.length))

    def forget(self, index: int) -> None:
        """Leaves a task out of the journal, so that it runs again after a restart."""
        del self._fingerprints[index]

    def record(self, index: int, result: AgentResult) -> None:
        """Appends a finished task.

        If that raises `OSError`, the line is kept and retried with the next write.
        """
        line, is_exact = _records.encode(index, self._fingerprints.pop(index), result)
        if not is_exact and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The answer of task %d (%s) is not plain JSON data. After a restart, the journal gives such "
                "answers back as dicts, lists and text.",
                index,
                type(result.final_answer).__name__,
            )
        with self._lock:
            # After Ctrl-C, a thread may outlive its batch.
            if not self._file.closed:
                self._unwritten += line
                self._flush()

    def _flush(self) -> None:
        try:
            while self._unwritten:
                del self._unwritten[: self._file.write(bytes(self._unwritten))]
        except OSError as error:
            message = f"The journal cannot be written ({error.strerror}). Fix that, and restart the batch"
            raise OSError(error.errno, message, self.path) from None

    def close(self) -> None:
        with self._lock:
            if self._file.closed:
                return
            try:
                with self._file:
                    self._flush()
                    os.fsync(self._file.fileno())
            except OSError as error:
                log.error(
                    "The journal %s may lack its latest results, whose tasks would run again: %s",
                    self.path,
                    error,
                )


def _require_recognisable(task: object, fingerprint: str) -> None:
    """Rejects a task whose fingerprint is unstable now, and not only after a restart."""
    with suppress(Exception):
        if _records.fingerprint(copy.deepcopy(task)) == fingerprint:
            return
    raise TypeError(
        f"A journal could not recognise this task ({type(task).__name__}) after a restart, because it holds "
        "something that is not data, such as a client, an open file or an image. Make each task an id, "
        "a path or other data, and look up the rest in agent_fn."
    )


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _close_in_child() -> None:
    """A forked child shares the file lock.

    If it outlived a killed batch, the restart could not get the lock.
    """
    for journal in _journals:
        journal._lock = threading.RLock()
        journal._file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
