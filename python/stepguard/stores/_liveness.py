"""Names this process for a store, and tells whether the process behind a name has ended.

On Linux a name is `space_pid_start`. The first part identifies the boot, the hostname and the pid and time
namespaces, so a pid means the same to every process that shares it. The start time tells apart processes that
reuse a pid. Where any of this cannot be read, the name is random, and its process is never taken for dead.
"""

from __future__ import annotations

import os
import sys
from binascii import crc32
from collections.abc import Iterable

from stepguard.stores._protocol import process_of


def own_name() -> str:
    if (place := _pid_space()) and (stat := _stat("self")):
        return f"{place}_{os.getpid()}_{stat[19]}"
    return os.urandom(12).hex()


def dead_holders(hold_ids: Iterable[str]) -> list[str]:
    """The processes that made these holds and have certainly ended."""
    return ended(list(set(map(process_of, hold_ids))))


def ended(names: list[str]) -> list[str]:
    """Those of these processes that have certainly ended."""
    place = _pid_space()
    parts = {name: name.split("_") for name in names}
    return [name for name, it in parts.items() if len(it) == 3 and it[0] == place and _has_ended(*it[1:])]


def _has_ended(pid: str, start: str) -> bool:
    if not (pid.isdecimal() and 0 < int(pid) < 2**31):
        return False
    try:
        # Unlike /proc, which may hide other users' processes, signal 0 finds them all. It sends nothing.
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    if not (stat := _stat(pid)):
        return False
    # A process whose main thread has left looks like a zombie, while its other threads go on.
    return stat[19] != start or (stat[0] == "Z" and stat[17] == "1")


def _pid_space() -> str | None:
    if sys.platform != "linux":
        return None
    boot = _read("/proc/sys/kernel/random/boot_id").strip().replace("-", "")
    # More than one pid here means that /proc belongs to another namespace.
    has_own_proc = f"\nNSpid:\t{os.getpid()}\n" in _read("/proc/self/status")
    pids, times = _namespace("pid"), _namespace("time")
    if not (boot and has_own_proc and pids):
        return None
    return f"{boot[-16:]}{crc32(os.fsencode(f'{pids} {times} {os.uname().nodename}')):08x}"


def _stat(pid: str) -> list[str]:
    """The fields after the command's name, which may hold any character. Empty if they cannot be read."""
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields if len(fields) > 19 else []


def _namespace(kind: str) -> str:
    try:
        return os.readlink(f"/proc/self/ns/{kind}")
    except OSError as error:
        return _empty_unless_interrupt(error)


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode("latin-1")
    except OSError as error:
        return _empty_unless_interrupt(error)


def _empty_unless_interrupt(error: OSError) -> str:
    # An OSError without an errno comes from a signal handler, such as an alarm's `TimeoutError`.
    if error.errno is None:
        raise error
    return ""
