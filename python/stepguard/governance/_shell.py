"""A shell tool that tells read-only commands from all others."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from stepguard import _checks
from stepguard._core import parse_reading_line
from stepguard._deadline import within_deadline
from stepguard.errors import ToolDenied
from stepguard.governance._inspection import Inspection
from stepguard.governance._process import collect, execute
from stepguard.governance._tool import Judgement, granted
from stepguard.governance._workspace import Workspace
from stepguard.run import current_run

if TYPE_CHECKING:
    from stepguard.governance._registry import ToolRegistry

_MAX_JUDGING_SECONDS = 5.0
_WHAT_READS = (
    "A line counts as a read only if it has nothing but reading programs with their common flags, joined by "
    "|, &&, || or ;, with no variable, substitution, second line or redirection to or from a file."
)


def classify_command(cmd: str) -> Literal["inspect", "mutate"]:
    """Returns "inspect" if every program and flag in the line is known to only read, and "mutate" otherwise.

    Only the text is checked, and not what its globs match or where its paths lead, which `Shell` also checks.
    So an "inspect" line is not safe to hand to a shell, where `*` may match a file named `-delete`.
    """
    return "mutate" if parse_reading_line(cmd) is None else "inspect"


class Shell:
    """A tool that runs commands in a workspace. It runs only through a registry.

    An `inspect` command is a read: it runs without a shell, and only on paths within the workspace. Any
    other is destructive: once allowed, it runs in the system's shell with all the rights of this process.
    This is not an OS sandbox.

    Args:
        workspace: The workspace in whose root commands start.
        timeout_seconds: A command is killed after this time, or at the run's deadline if that is sooner.
        max_output_bytes: The middle of longer output is left out.
        env: The environment of `mutate` commands; by default, this process's.
    """

    def __init__(
        self,
        workspace: Workspace,
        *,
        timeout_seconds: float = 60.0,
        max_output_bytes: int = 1 << 16,
        env: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(workspace, Workspace):
            raise TypeError(f"workspace must be a Workspace, not {workspace!r}")
        self._workspace = workspace
        self._timeout_seconds = _checks.seconds("timeout_seconds", timeout_seconds)
        self._max_output_bytes = _checks.count("max_output_bytes", max_output_bytes)
        self._env = None if env is None else dict(env)

    def register(self, registry: ToolRegistry, name: str = "shell") -> None:
        """Adds the tool, whose one argument is `command`."""
        registry.register(self._run, permission=self._permission, name=name)

    def _run(self, command: str) -> str:
        """Run a command in the workspace root and return its output.

        Reading commands (ls, cat, grep, rg, find, wc, sed -n, git status, log, diff or show) on relative
        paths run at once, also with pipes, &&, cd, globs and 2>/dev/null. Anything else may need approval.
        """
        seconds = within_deadline(current_run(), self._timeout_seconds)
        # Files may have changed since the call was judged, and a read must never get a shell.
        if granted.get() == "destructive":
            outcome = execute(command, self._workspace.root, self._env, seconds, self._max_output_bytes)
        else:
            line = parse_reading_line(command)
            assert line is not None
            inspection = Inspection(self._workspace, line, time.monotonic() + seconds)
            outcome = collect(inspection.run, self._max_output_bytes)
        gap = f"\n[{outcome.omitted} bytes left out]\n".encode() if outcome.omitted else b""
        text = (outcome.head + gap + outcome.tail).decode(errors="replace")
        if outcome.status == 0:
            return text
        ending = f"killed after {seconds:g} s" if outcome.status is None else f"exit status {outcome.status}"
        return f"{text.removesuffix(chr(10))}\n[{ending}]".removeprefix("\n")

    def _permission(self, args: dict[str, Any]) -> Judgement:
        match parse_reading_line(args["command"]):
            case None:
                advice = _WHAT_READS if args["command"].strip() else "The command is empty."
                return Judgement("destructive", advice)
            case [(_, [(words, 1, 2)])] if words[0][0] != "cd" and not any(any(parts) for _, parts in words):
                # It needs no shell, so if it fails the test it is denied, with the reason.
                return Judgement("read")
            case line:
                seconds = within_deadline(current_run(), min(self._timeout_seconds, _MAX_JUDGING_SECONDS))
                try:
                    Inspection(self._workspace, line, time.monotonic() + seconds).check()
                except (ToolDenied, OSError) as problem:
                    return Judgement("destructive", f"It failed the test for a read. {problem}")
                return Judgement("read")
