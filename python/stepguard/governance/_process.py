"""Runs a program within a time limit and an output limit."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

# How long output is awaited from a process that has left its group, and so was not killed with it.
_GRACE_SECONDS = 1.0


class Outcome(NamedTuple):
    """`status` is `None` if time ran out. `omitted` counts the bytes between `head` and `tail`."""

    status: int | None
    head: bytes
    omitted: int
    tail: bytes


def execute(
    command: str | Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None,
    seconds: float,
    max_bytes: int,
    *,
    errors: bool = True,
) -> Outcome:
    """Runs a string in a shell, or a list without one. Its process group is killed when it ends.

    `errors` says whether stderr joins the output.
    """
    process = subprocess.Popen(
        command,
        shell=isinstance(command, str),
        cwd=cwd,
        env=env,
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if errors else subprocess.DEVNULL,
        start_new_session=True,
    )
    ends = _Ends(max_bytes)
    reader = threading.Thread(target=ends.drain, args=[process.stdout], name="stepguard-output", daemon=True)
    status = None
    try:
        reader.start()
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(seconds)
    finally:
        _kill_group(process)
        process.wait()
    reader.join(_GRACE_SECONDS)
    return Outcome(status, *ends.kept)


class _Ends:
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


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":  # pragma: no cover
        if process.poll() is None:
            taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            subprocess.run([taskkill, "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
            process.kill()
    else:
        # macOS refuses to signal a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
