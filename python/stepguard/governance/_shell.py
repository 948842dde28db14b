"""A shell tool that tells reading from everything else."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stepguard import _checks
from stepguard._core import plan_inspection
from stepguard._deadline import within_deadline
from stepguard.errors import ToolDenied
from stepguard.governance._git import inspect_repository
from stepguard.governance._process import Outcome, execute
from stepguard.governance._workspace import Workspace
from stepguard.run import current_run

if TYPE_CHECKING:
    from stepguard.governance._registry import ToolRegistry
    from stepguard.governance._tool import Permission

# Others, such as GREP_OPTIONS, RIPGREP_CONFIG_PATH and GIT_*, change what a program does.
_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "SYSTEMROOT", "TMPDIR", "TEMP")
_MAX_QUERY_BYTES = 1 << 20


def classify_command(cmd: str) -> Literal["inspect", "mutate"]:
    """`inspect` if an allow-list of programs and flags accounts for every word, else `mutate`.

    The command is not run, and where its paths lead is not considered: `Shell` does that.
    """
    return "mutate" if plan_inspection(cmd) is None else "inspect"


class Shell:
    """A tool that runs commands in a workspace. It runs only through a registry.

    An `inspect` command is a read: it runs without a shell, and only on paths within the workspace. Any
    other is destructive: once allowed, it runs in the system's shell with all the rights of this process.
    This is not an OS sandbox.

    Args:
        workspace: Commands start in its root.
        timeout_seconds: The command's process group is killed then, or at the run's deadline if sooner.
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
        registry.register(self._run, permission=_permission, name=name)

    def _run(self, command: str) -> str:
        """Run a command in the workspace root and return its output.

        One plain reading command (ls, cat, grep, rg, find, wc, sed -n, git status, log, diff or show) on
        relative paths runs at once. Anything else may need approval, as do pipes, redirections and globs.
        """
        seconds = within_deadline(current_run(), self._timeout_seconds)
        if plan := plan_inspection(command):
            outcome = self._inspect(*plan, deadline=time.monotonic() + seconds)
        else:
            outcome = execute(command, self._workspace.root, self._env, seconds, self._max_output_bytes)
        gap = f"\n[{outcome.omitted} bytes left out]\n".encode() if outcome.omitted else b""
        text = (outcome.head + gap + outcome.tail).decode(errors="replace")
        if outcome.status == 0:
            return text
        ending = f"killed after {seconds:g} s" if outcome.status is None else f"exit status {outcome.status}"
        return f"{text.removesuffix(chr(10))}\n[{ending}]".removeprefix("\n")

    def _inspect(self, argv: list[str], paths: list[str], deadline: float) -> Outcome:
        root = self._workspace.root
        for path in paths:
            self._workspace.resolve(path)
        directories = _trusted_directories(root)
        program = _find(argv[0], directories, root)
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        inherited["PATH"] = os.pathsep.join(map(str, directories))

        def launch(arguments: Sequence[str], environment: dict[str, str], is_query: bool) -> Outcome:
            command, seconds = [program, *arguments], deadline - time.monotonic()
            max_bytes = _MAX_QUERY_BYTES if is_query else self._max_output_bytes
            return execute(command, root, inherited | environment, seconds, max_bytes, errors=not is_query)

        if argv[0] == "git":
            return inspect_repository(argv[1:], root, launch)
        return launch(argv[1:], {}, False)


def _permission(args: dict[str, Any]) -> Permission:
    return "read" if classify_command(args["command"]) == "inspect" else "destructive"


def _trusted_directories(root: Path) -> list[Path]:
    """PATH, without what the agent can write to, such as the workspace's own virtual environment."""
    absolute = [Path(os.path.realpath(entry)) for entry in os.get_exec_path() if os.path.isabs(entry)]
    return [directory for directory in absolute if not directory.is_relative_to(root)]


def _find(name: str, directories: list[Path], root: Path) -> str:
    # Not `shutil.which`: on Windows it tries the current directory and batch files, which need a shell.
    for directory in directories:
        program = directory / (f"{name}.exe" if os.name == "nt" else name)
        if os.access(program, os.X_OK) and program.is_file() and not program.resolve().is_relative_to(root):
            return str(program)
    raise ToolDenied(f"{name} is not installed outside the workspace.", guard="Shell", code="unknown_program")
