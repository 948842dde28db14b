"""Runs a read-only command line without a shell, after checking each command in its own directory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from stepguard._core import plan_inspection
from stepguard.errors import ToolDenied
from stepguard.governance._git import hardened, repository_of
from stepguard.governance._glob import Globs, check_time
from stepguard.governance._pipeline import Stage, run_pipeline
from stepguard.governance._workspace import Workspace

if TYPE_CHECKING:
    from stepguard._stubs.governance import _Command, _Pipeline

# Others, such as GREP_OPTIONS, RIPGREP_CONFIG_PATH and GIT_*, change what a program does.
_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "SYSTEMROOT", "TMPDIR", "TEMP")
# The most bytes of arguments for one command, counting a pointer for each. Systems refuse much more.
_MAX_ARGUMENT_BYTES = 1 << 19
_MAX_BRANCHES = 16


class Inspection:
    """Checks or runs one command line. Both raise `ToolDenied` if a command might do more than read.

    A directory is relative to the root, and keeps the names of the links that led to it, as `$PWD` does.
    """

    def __init__(self, workspace: Workspace, line: Sequence[_Pipeline], deadline: float) -> None:
        self._workspace, self._root, self._line = workspace, workspace.root, line
        self._deadline = deadline
        self._globs = Globs(workspace, deadline)
        self._trusted = _trusted_directories(self._root)
        self._env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._env["PATH"] = os.pathsep.join(map(str, self._trusted))

    def check(self) -> None:
        """Runs nothing, and judges each command in every directory that the line could reach.

        Raises `TimeoutError` at the deadline.
        """
        branches = {(Path(), True)}
        for after_success, commands in self._line:
            reached = {branch for branch in branches if after_success in (None, branch[1])}
            branches -= reached
            for directory in {directory for directory, _ in reached}:
                if _is_cd(commands):
                    directory_after, error = self._cd(commands[0], directory)
                    branches.add((directory_after, not error))
                else:
                    for command in commands:
                        self._stage(command, directory)
                    branches |= {(directory, True), (directory, False)}
            if len(branches) > _MAX_BRANCHES:
                raise _denied("it could end up in too many directories")

    def run(self, output: int) -> int | None:
        """The line's exit status, or `None` if time ran out."""
        try:
            return self._run(output)
        except TimeoutError:
            return None

    def _run(self, output: int) -> int | None:
        directory = Path()
        status: int | None = 0
        for after_success, commands in self._line:
            if after_success not in (None, status == 0):
                continue
            if status is None:
                return None
            check_time(self._deadline)
            if _is_cd(commands):
                directory, error = self._cd(commands[0], directory)
                if error and commands[0][2] is not None:
                    os.write(output, os.fsencode(error))
                status = 1 if error else 0
                continue
            stages = [self._stage(command, directory) for command in commands]
            with ExitStack() as scratch:
                for number, stage in enumerate(stages):
                    if stage.argv[0] == "git":
                        stages[number] = scratch.enter_context(hardened(stage, self._root, self._deadline))
                status = run_pipeline(stages, output, self._deadline)
        return status

    def _plan(self, command: _Command, directory: Path) -> tuple[list[str], list[str]]:
        words = [word for text, parts in command[0] for word in self._globs.expand(text, parts, directory)]
        if sum(len(os.fsencode(word)) + 9 for word in words) > _MAX_ARGUMENT_BYTES:
            raise _denied("its globs match too many files")
        if plan := plan_inspection(words):
            return plan
        raise _denied(f"with its globs expanded, {words[0]} may do more than read; start them with ./")

    def _stage(self, command: _Command, directory: Path) -> Stage:
        argv, paths = self._plan(command, directory)
        cwd = self._workspace.resolve(directory)
        for path in paths:
            check_time(self._deadline)
            self._workspace.resolve(os.path.join(*directory.parts, path))
        if argv[0] == "git":
            repository_of(cwd, self._root)
        env = {**self._env, "PWD": str(self._root / directory)}
        return Stage(_find(argv[0], self._trusted, self._root), argv, cwd, env, command[1], command[2])

    def _cd(self, command: _Command, directory: Path) -> tuple[Path, str]:
        """The directory afterwards, and the message if `cd` fails."""
        _, [target] = self._plan(command, directory)
        path = directory / target
        if path.is_relative_to(self._root):
            path = path.relative_to(self._root)
        named = Path(os.path.normpath(path))
        # A shell's `..` undoes the name before it, even that of a link.
        if self._workspace.resolve(path) != self._workspace.resolve(named):
            raise _denied("cd has '..' after a symbolic link; name the directory itself")
        try:
            os.stat(os.path.join(self._root, path, "."))
        except OSError as error:
            return directory, f"cd: {target}: {error.strerror}\n"
        return named, ""


def _is_cd(commands: Sequence[_Command]) -> bool:
    words, _, _ = commands[0]
    return words[0][0] == "cd"


def _denied(why: str) -> ToolDenied:
    return ToolDenied(f"The command was not run as a read: {why}.", guard="Shell", code="not_inspect")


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
