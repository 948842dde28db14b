"""An approver that asks at the terminal."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress

from stepguard.governance._approval import ApprovalRequest
from stepguard.governance._grants import CommandPrefix, grant_for_always

_POLL_SECONDS = 0.05
_one_at_a_time = threading.Lock()


def terminal_approver(request: ApprovalRequest) -> bool:
    """Shows the call on the controlling terminal, and approves it if `y` or `yes` is typed.

    `a` or `always` also answers for the later calls of the same registry that the question describes.
    An approver that calls this function is still consulted about each of them.
    Piped input is never an answer, and neither is anything typed before the question appeared.
    """
    call = request._call
    while not request.withdrawn.is_set():
        if earlier := [grant for grant in request._remembered if grant._covers(call)]:
            request._always.append(earlier[0])
            return True
        if _one_at_a_time.acquire(timeout=_POLL_SECONDS):
            try:
                return not request.withdrawn.is_set() and _ask(request)
            finally:
                _one_at_a_time.release()
    return False


def _ask(request: ApprovalRequest) -> bool:
    shown, call = str(request), request._call
    choices = f"  a        allows, as long as this tool registry lasts, {grant_for_always(call)}\n"
    if call.words:
        choices += (
            "  a WORDS  allows, for as long, every simple command that begins with WORDS, as this one must\n"
        )
    # The size gives away arguments that were padded to scroll their beginning off the screen.
    question = f"Instead of y:\n{choices}Allow this call ({len(shown)} characters) once? [y/N] "
    preface = f"\nThe agent wants to call {shown}\n"
    while True:
        answer, _, words = _answer(preface + question, request.withdrawn).strip().partition(" ")
        if answer.lower() not in ("a", "always"):
            return answer.lower() in ("y", "yes") and not words
        with suppress(ValueError):
            grant = CommandPrefix(words, request.tool) if words else grant_for_always(call)
            if grant._covers(call):
                request._always.append(grant)
                return True
        preface = "This is not a simple command that begins with those words.\n"


if sys.platform == "win32":  # pragma: no cover
    import msvcrt

    def _answer(question: str, withdrawn: threading.Event) -> str:
        while msvcrt.kbhit():
            msvcrt.getwch()
        with open("CONOUT$", "w", encoding="ascii") as console:
            print(question, end="", file=console, flush=True)
            typed = ""
            while not withdrawn.wait(_POLL_SECONDS):
                while msvcrt.kbhit():
                    if (key := msvcrt.getwche()) in "\r\n":
                        print(file=console)
                        return typed
                    typed = typed[:-1] if key == "\b" else typed + key
            print("(withdrawn)", file=console)
        return ""

else:
    import selectors
    import termios

    def _answer(question: str, withdrawn: threading.Event) -> str:
        try:
            descriptor = os.open("/dev/tty", os.O_RDWR)
        except OSError:
            raise OSError("this process has no terminal to ask on") from None
        # Polled, not read outright: a read that outlived its question would take the next one's answer.
        # It is `select` because macOS cannot poll a terminal in any other way.
        with open(descriptor, "wb") as terminal, selectors.SelectSelector() as selector:
            termios.tcflush(terminal, termios.TCIFLUSH)
            terminal.write(question.encode())
            terminal.flush()
            selector.register(terminal, selectors.EVENT_READ)
            while not withdrawn.is_set():
                if selector.select(_POLL_SECONDS):
                    return os.read(terminal.fileno(), 1024).decode(errors="replace")
            terminal.write(b"(withdrawn)\n")
        return ""

    def _forget_lock() -> None:
        global _one_at_a_time
        _one_at_a_time = threading.Lock()

    os.register_at_fork(after_in_child=_forget_lock)
