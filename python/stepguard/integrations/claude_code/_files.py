"""Keeps a session's state in a folder between hook events."""

from __future__ import annotations

import json
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 2
SESSION_FILE = "session.json"
KEPT_SECONDS = 30 * 24 * 3600

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        while True:
            try:
                return msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            except PermissionError:
                time.sleep(0.005)

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def state_home() -> str:
    """The folder for all sessions. It is outside the project, safe from the agent's edits and `git clean`."""
    names = ("XDG_STATE_HOME", "LOCALAPPDATA")
    given = [path for name in names if os.path.isabs(path := os.environ.get(name, ""))]
    base = given[0] if given else os.path.join(os.path.expanduser("~"), ".local", "state")
    return os.path.join(base, "stepguard", "claude-code")


def file_name(identifier: str) -> str:
    """Encodes an id as a name that is safe on every file system."""
    return identifier.encode("utf-8", "surrogatepass").hex()


def agent_file(agent: str) -> str:
    return f"agent-{file_name(agent)}.json"


class Folder:
    """A session's folder. `with` waits for its lock, which the system releases if the holder is killed."""

    def __init__(self, session: str) -> None:
        self.path = os.path.join(state_home(), file_name(session))

    def __enter__(self) -> Folder:
        is_new = not os.path.isdir(self.path)
        if is_new:
            os.makedirs(state_home(), 0o700, exist_ok=True)
            os.makedirs(self.path, 0o700, exist_ok=True)
        self._descriptor = _open_private(os.path.join(self.path, "lock"), os.O_RDWR | os.O_CREAT)
        _lock(self._descriptor)
        if is_new:
            _remove_idle_sessions()
        return self

    def __exit__(self, *exception: object) -> None:
        _unlock(self._descriptor)
        os.close(self._descriptor)

    def load(self, name: str) -> dict[str, Any] | None:
        """Reads a state file. Returns None if it does not exist."""
        try:
            with open(os.path.join(self.path, name), "rb") as file:
                document: dict[str, Any] = json.loads(file.read())
            if document["version"] <= VERSION:
                return document
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self.damaged(name) from None
        raise ValueError(f"{name} in {self.path} was written by a newer stepguard; upgrade to read it")

    def damaged(self, name: str) -> ValueError:
        return ValueError(
            f"{name} in {self.path} is damaged. Delete that folder to go on; what the session has spent "
            "is then read again from its transcript."
        )

    def save(self, name: str, document: dict[str, Any]) -> None:
        """Writes a file atomically.

        The lock lets us reuse one temporary name, so a killed hook leaves no litter.
        """
        draft = os.path.join(self.path, "draft")
        with open(draft, "wb", opener=_open_private) as file:
            file.write(json.dumps({"version": VERSION, **document}, separators=(",", ":")).encode())
        os.replace(draft, os.path.join(self.path, name))

    def agent_files(self) -> list[str]:
        return [name for name in os.listdir(self.path) if name.startswith("agent-")]

    def remove(self, *names: str) -> None:
        for name in names:
            os.remove(os.path.join(self.path, name))


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove_idle_sessions() -> None:
    """Removes sessions that have been idle for long. Each save updates its folder's modification time."""
    for entry in list(os.scandir(state_home())):
        try:
            if entry.is_dir(follow_symlinks=False) and time.time() - entry.stat().st_mtime > KEPT_SECONDS:
                import shutil

                shutil.rmtree(entry.path)
        except OSError:  # Another new session is removing it.
            continue
