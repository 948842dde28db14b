"""Runs any command, and routes its model calls through a gateway in this process."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator

from stepguard import bootstrap
from stepguard._plurals import count
from stepguard.cli._run_summary import say, summarize
from stepguard.cli._stop_monitor import STOPPED, StopMonitor
from stepguard.gateway.launch import programs
from stepguard.gateway.launch.plan import Plan
from stepguard.gateway.launch.process import Command, exit_like
from stepguard.gateway.launch.server import Server
from stepguard.gateway.upstreams import proxies_for
from stepguard.transports._patches import charge_unread_jobs

_MOST_HELD_CHARACTERS = 20_000
_IF_IDLE = "The command made no call through the gateway, so anything that it spent elsewhere was not capped"


def run(argv: list[str], setup: bootstrap.Setup, monitor: StopMonitor) -> int:
    with contextlib.ExitStack() as cleanup:
        server = cleanup.enter_context(Server())
        bootstrap.apply_permanently(setup)
        plan = Plan(argv, os.environ | bootstrap.announce_gateway(server.url), server.url, cleanup)
        programs.point_at_gateway(plan)
        proxies_for(plan.upstreams)  # A bad setting must be found before the command starts.
        if plan.bypasses and bootstrap.get_budget_guard():
            raise ValueError(
                f"{plan.bypasses[0]}, so its calls would bypass the gateway and no budget could hold. "
                "Change that, or run it with no budget"
            )
        say(
            *(f"{bypass}, so its calls bypass the gateway, unguarded." for bypass in plan.bypasses),
            *plan.notices,
        )
        try:
            command = Command(plan.argv, plan.environment)
        except OSError as problem:
            return _cannot_start(plan.argv[0], problem)
        monitor.interrupt = command.interrupt
        with _holding_back_stderr():
            server.start(plan.upstreams)
            status = command.wait()
            server.stop()
    charge_unread_jobs()
    setup.close_trace()
    asked, refusals = server.request_log.requests, server.request_log.refusals
    if_idle = f"The gateway got {count(asked, 'request')}, which no model answered" if asked else _IF_IDLE
    summarize(monitor, setup.guards, if_idle, ending=server.failure)
    say(*(f"the gateway refused a request ({code}): {message}." for code, message in refusals.items()))
    if monitor.stop:
        return STOPPED
    return exit_like(status) or (1 if server.failure else 0)


def _cannot_start(program: str, problem: OSError) -> int:
    """Explains why a command could not start, and returns the exit status that a shell would."""
    if problem.errno != errno.ENOENT:
        say(f"cannot run {program!r}: {problem.strerror}. Name an executable, or its interpreter first.")
        return 126
    if not os.path.isfile(program):
        say(f"there is no command {program!r}.")
    elif os.path.dirname(program):
        say(f"cannot run {program!r}: the interpreter that it names is missing.")
    else:
        say(f"there is no command {program!r}. For that file, write ./{program} or its interpreter first.")
    return 127


class _BoundedBuffer(io.StringIO):
    def write(self, text: str) -> int:
        return super().write(text) if self.tell() < _MOST_HELD_CHARACTERS else len(text)


@contextlib.contextmanager
def _holding_back_stderr() -> Iterator[None]:
    """Delays our own warnings until the command has ended, so that they do not disturb its terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    held = _BoundedBuffer()
    try:
        with contextlib.redirect_stderr(held):
            yield
    finally:
        with contextlib.suppress(OSError):
            sys.stderr.write(held.getvalue())
