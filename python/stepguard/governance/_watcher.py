"""A process that kills this one's commands when this one ends, since no handler runs at SIGKILL.

It reads a pipe that only this process holds open, and acts at the end of its input. POSIX only.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading

# Each line of input lists the process groups that are running. Where there is /proc, the mark in $1 also
# finds what has left its group, and what began too late to be listed, which may take a moment to show.
_SCRIPT = """
trap '' HUP INT TERM
sweep() {
    for round in 1 2 3 4 5 6 7 8 9 10; do
        found=$(printf '%s\\n' /proc/[0-9]*/environ | xargs grep -lsF -- "$1" | cut -d/ -f3)
        [ -n "$found" ] || break
        kill -s KILL $found
    done
}
exec 3<&0
{
    while read -r line; do groups=$line; done
    for group in $groups; do kill -s KILL -- "-$group"; done
    sweep "$1"
    sleep 1
    sweep "$1"
} <&3 &
"""


class Watcher:
    """Manages the watcher process, which starts with the first command and is restarted if killed."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def mark(self) -> dict[str, str]:
        """What to add to a command's environment. The watcher is running once this returns."""
        with self._lock:
            self._tell()
        return {self._mark: "1"}

    def add(self, group: int) -> None:
        with self._lock:
            self._groups.add(group)
            self._tell()

    def discard(self, group: int) -> None:
        with self._lock:
            self._groups.discard(group)
            self._tell()

    def _reset(self) -> None:
        """A forked child must not hold its parent's pipe open, and its commands are its own."""
        self._close()
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        # The name is what differs, so the commands of an agent that is itself a command carry both marks.
        self._mark = f"_STEPGUARD_AGENT_{os.urandom(8).hex()}"

    def _close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)

    def _tell(self) -> None:
        line = " ".join(map(str, self._groups)).encode() + b"\n"
        try:
            os.write(self._open(), line)
        except BrokenPipeError:
            self._close()
            os.write(self._open(), line)

    def _open(self) -> int:
        if self._pipe is None:
            reading, self._pipe = os.pipe()
            try:
                subprocess.run(
                    ["/bin/sh", "-c", _SCRIPT, "stepguard-watcher", self._mark],
                    cwd="/",
                    env={"PATH": os.defpath, "LC_ALL": "C"},
                    stdin=reading,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                    check=True,
                )
            except BaseException:
                self._close()
                raise
            finally:
                os.close(reading)
        return self._pipe
