"""Runs a command so that its terminal, signals and exit status are as if it had been started in our place.

It stays in our process group, so the terminal and job control reach it directly. A signal that is sent to us
alone is passed on, and when the command stops or dies of a signal, so do we.
"""

from __future__ import annotations

import contextlib
import errno
import os
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGTSTP", "SIGBREAK")
_PASSED_ON = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """Threads that start inside never take a signal that we pass on."""
    if sys.platform == "win32":
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Command:
    """A running command. Create it and wait for it on the main thread, which alone can handle signals."""

    def __init__(self, argv: list[str], environment: Mapping[str, str]) -> None:
        self._interruptions = 0
        self._is_over = self._was_told_to_stop = False
        self._is_busy = True
        self._pending: list[int] = []
        # A signal that we ignore, as under nohup, stays ignored for the command.
        taken = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
        earlier = {number: signal.signal(number, self._on_signal) for number in taken}
        self._probe = _GroupSignalProbe()
        try:
            self._process = _spawn(argv, environment)
        except OSError:
            self._probe.close()
            for number, handler in earlier.items():
                signal.signal(number, handler)
            raise
        # If the command closes one of these, the other end of its pipe must notice.
        with open(os.devnull, "r+b") as nothing:
            for descriptor in (0, 1):
                with contextlib.suppress(OSError):
                    if os.get_inheritable(descriptor):
                        os.dup2(nothing.fileno(), descriptor)
        self._pass_on_pending()

    def wait(self) -> int:
        """The exit status, or the signal that ended it, negated."""
        if sys.platform == "win32":
            return self._process.wait()
        status = os.waitpid(self._process.pid, os.WUNTRACED)[1]
        while not (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            newer = self._stop_too(os.WSTOPSIG(status)) if os.WIFSTOPPED(status) else None
            status = os.waitpid(self._process.pid, os.WUNTRACED)[1] if newer is None else newer
        self._is_over = True
        self._probe.close()
        self._process.returncode = os.waitstatus_to_exitcode(status)
        return self._process.returncode

    def interrupt(self) -> None:
        """Sends SIGINT, then SIGTERM, then SIGKILL on later calls.

        It spares an interactive full-screen program.
        """
        if sys.platform == "win32":
            self._process.terminate()
        elif not self._is_over and not _is_terminal_raw():
            number = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)[min(self._interruptions, 2)]
            self._interruptions += 1
            for process in _with_descendants(self._process.pid):
                with contextlib.suppress(OSError):
                    os.kill(process, number)

    def _on_signal(self, number: int, _: object) -> None:
        if self._is_over:
            # The command has ended, so we are only still here if a store or a sink hangs. Let the next signal
            # end us.
            signal.signal(number, signal.SIG_DFL)
        elif sys.platform != "win32":  # A console tells every process that is attached to it.
            self._pending.append(number)
            if not self._is_busy:
                self._pass_on_pending()

    def _pass_on_pending(self) -> None:
        self._is_busy = True
        while self._pending:
            number = self._pending.pop(0)
            self._was_told_to_stop |= number == signal.SIGTSTP
            with contextlib.suppress(OSError):
                if not self._probe.was_signalled() or os.getpgid(self._process.pid) != os.getpgrp():
                    os.kill(self._process.pid, number)
        self._is_busy = False

    def _stop_too(self, number: int) -> int | None:
        """Suspends this process too, since a shell takes the terminal back only when its own child stops.

        A shell stops and continues the whole group, so the command may have gone on before we get to act.
        Then this returns the command's newer status.
        """
        was_told, self._was_told_to_stop = self._was_told_to_stop, False
        if number == signal.SIGSTOP and not was_told and not _is_in_foreground():
            return None  # Whoever stopped it will continue it, and not us.
        if (status := self._newer_status()) is None:
            _raise_unhandled(number)
            if (status := self._newer_status()) is None:
                os.kill(self._process.pid, signal.SIGCONT)
        return status

    def _newer_status(self) -> int | None:
        has_changed, status = os.waitpid(self._process.pid, os.WUNTRACED | os.WCONTINUED | os.WNOHANG)
        return status if has_changed else None


def exit_like(status: int) -> int:
    """Returns the command's status, or kills us with the signal that killed it, so that a shell loop ends."""
    if status >= 0 or sys.platform == "win32":
        return status
    import atexit
    import resource

    atexit._run_exitfuncs()  # This sends any unrecorded spending to the stores.
    # Our core file would replace the command's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _raise_unhandled(-status)
    # The first process of a container is not ended by a signal that it does not handle.
    return 128 - status


def _raise_unhandled(number: int) -> None:
    if number in (signal.SIGKILL, signal.SIGSTOP):
        signal.raise_signal(number)
        return
    handler = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.signal(number, handler)


def _spawn(argv: list[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    if sys.platform == "win32":
        # npm installs a command as a .cmd file, which Windows does not look for.
        argv = [shutil.which(argv[0]) or argv[0], *argv[1:]]
    options: dict[str, Any] = {"env": environment, "close_fds": False, "preexec_fn": _kill_on_parent_death()}
    try:
        return subprocess.Popen(argv, **options)
    except OSError as problem:
        if problem.errno != errno.ENOEXEC or not (
            path := shutil.which(argv[0], path=environment.get("PATH"))
        ):
            raise
        with open(path, "rb") as file:
            if b"\0" in file.read(128):
                raise
        # A script that names no interpreter is the shell's.
        return subprocess.Popen(["/bin/sh", path, *argv[1:]], **options)


def _kill_on_parent_death() -> Callable[[], None] | None:
    if sys.platform != "linux":
        return None
    import ctypes

    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def ask() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)

    return ask


class _GroupSignalProbe:
    """Tells whether a signal was sent to our whole process group, and so has reached the command already.

    No system call reports that. So we keep an idle `cat` in the group: if it still echoes, the signal was for
    us alone.
    """

    def __init__(self) -> None:
        self._cat: subprocess.Popen[bytes] | None = None
        self._start()

    def _start(self) -> None:
        with contextlib.suppress(OSError):  # With no shell, every signal is passed on.
            self._cat = subprocess.Popen(
                ["/bin/sh", "-c", "ulimit -c 0; exec cat"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
            )

    def was_signalled(self) -> bool:
        if (cat := self._cat) is None or cat.stdin is None or cat.stdout is None:
            return False
        with contextlib.suppress(BrokenPipeError):
            cat.stdin.write(b"\n")
        while not select.select([cat.stdout], [], [], 0.01)[0]:
            if os.waitpid(cat.pid, os.WUNTRACED | os.WNOHANG)[0]:
                break
        else:
            if cat.stdout.read(1):
                return False
        self.close()
        self._start()
        return cat.returncode <= 0

    def close(self) -> None:
        cat, self._cat = self._cat, None
        if cat is not None:
            with cat:
                cat.kill()


@contextlib.contextmanager
def _terminal() -> Iterator[int]:
    descriptor = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), _terminal() as terminal:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    return False


def _is_terminal_raw() -> bool:
    import termios

    with contextlib.suppress(OSError, termios.error), _terminal() as terminal:
        return _is_in_foreground() and not termios.tcgetattr(terminal)[3] & termios.ICANON
    return False


def _with_descendants(process: int) -> list[int]:
    """A process and its descendants in /proc.

    A shell that is interrupted alone keeps waiting for its child.
    """
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found = [process]
    for parent in found:
        found += children.pop(parent, [])
    return found
