"""Runs a program within a time limit and an output limit."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from stepguard.governance._watcher import Watcher

_Start = Callable[[Mapping[str, str] | None], "subprocess.Popen[bytes]"]

# How long output is awaited from a process that has left its group, and so was not killed with it.
_GRACE_SECONDS = 1.0


class Outcome(NamedTuple):
    """`status` is `None` if time ran out. `omitted` counts the bytes between `head` and `tail`."""

    status: int | None
    head: bytes
    omitted: int
    tail: bytes


def execute(
    command: str, cwd: Path, env: Mapping[str, str] | None, seconds: float, max_bytes: int
) -> Outcome:
    """Runs a line in a shell. Its process group is killed when it ends."""

    def write(output: int) -> int | None:
        with watched(command, cwd, env, stdout=output) as process, suppress(subprocess.TimeoutExpired):
            return process.wait(seconds)
        return None

    return collect(write, max_bytes)


def collect(write: Callable[[int], int | None], max_bytes: int) -> Outcome:
    """Calls `write`, which returns a status, with a descriptor, and keeps what is written to that."""
    ends = _HeadAndTail(max_bytes)
    source, output = os.pipe()
    try:
        pipe = os.fdopen(source, "rb", buffering=0)
        reader = threading.Thread(target=ends.drain, args=[pipe], name="stepguard-output", daemon=True)
        reader.start()
        status = write(output)
    finally:
        os.close(output)
    reader.join(_GRACE_SECONDS)
    return Outcome(status, *ends.kept)


def watched(
    command: str | Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None,
    *,
    executable: str | None = None,
    stdin: int | IO[bytes] | None = subprocess.DEVNULL,
    stdout: int | IO[bytes] = subprocess.PIPE,
    stderr: int | IO[bytes] = subprocess.STDOUT,
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """Starts a string in a shell, or a list without one, in a process group of its own.

    The group is killed when the block ends, or when this process does. The caller closes any pipes.
    """

    def start(environment: Mapping[str, str] | None) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            executable=executable,
            shell=isinstance(command, str),
            cwd=cwd,
            env=environment,
            bufsize=0,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )

    return _group(start, env)


class _HeadAndTail:
    """Keeps both ends of the output. The rest is read too, so that a talkative command can finish."""

    def __init__(self, max_bytes: int) -> None:
        self.tail_bytes = max_bytes // 2
        self.head_bytes = max_bytes - self.tail_bytes
        self.kept = b"", 0, b""

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(1 << 16):
                head, omitted, tail = self.kept
                room = self.head_bytes - len(head)
                tail += chunk[room:]
                excess = max(len(tail) - self.tail_bytes, 0)
                self.kept = head + chunk[:room], omitted + excess, tail[excess:]


if sys.platform == "win32":  # pragma: no cover

    @contextmanager
    def _group(start: _Start, env: Mapping[str, str] | None) -> Iterator[subprocess.Popen[bytes]]:
        process = start(env)
        try:
            yield process
        finally:
            if process.poll() is None:
                taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
                subprocess.run(
                    [taskkill, "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False
                )
                process.kill()
            process.wait()

else:
    _watcher = Watcher()

    @contextmanager
    def _group(start: _Start, env: Mapping[str, str] | None) -> Iterator[subprocess.Popen[bytes]]:
        process = start({**(os.environ if env is None else env), **_watcher.mark()})
        try:
            _watcher.add(process.pid)
            yield process
        finally:
            # macOS refuses to signal a group that holds only zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            _watcher.discard(process.pid)
            process.wait()
