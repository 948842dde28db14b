"""Runs git so that a repository's own configuration cannot make it start a program or write."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepguard.errors import ToolDenied
from stepguard.governance._pipeline import Stage, run_pipeline
from stepguard.governance._process import collect

# Text converters, external diffs, submodules and blame's list of revisions to ignore are switched off by
# flags, which the allow-list adds.
_SETTINGS = (
    f"core.attributesFile={os.devnull}",
    f"core.excludesFile={os.devnull}",
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.splitIndex=false",
    f"diff.orderFile={os.devnull}",
    "gpg.program=",
    "gpg.ssh.program=",
    "gpg.x509.program=",
    "log.diffMerges=separate",
    "log.showSignature=false",
    f"mailmap.file={os.devnull}",
    "status.submoduleSummary=false",
    "submodule.recurse=false",
)
_ENVIRONMENT = {
    # A partial clone fetches what it lacks, through a helper of its own choice.
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
_MAX_QUERY_BYTES = 1 << 20


def repository_of(cwd: Path, root: Path) -> Path:
    """The top of the work tree that holds `cwd`, which is `root` or below it."""
    # Git's own search could find a repository above the root, or one forged from ordinary files.
    for directory in (cwd, *cwd.parents):
        store = directory / ".git"
        if directory == root:
            break
        if store.is_symlink() or store.is_file() or (not store.exists() and (directory / "HEAD").is_file()):
            raise _denied("the directory is in a submodule, a linked work tree or a repository's store")
        if store.exists():
            return directory
    if not (root / ".git").exists():
        raise _denied("the workspace root is not the top of a git repository")
    return root


@contextmanager
def hardened(git: Stage, root: Path, deadline: float) -> Iterator[Stage]:
    """The same command, with all that the repository could make it start or write switched off."""
    top = repository_of(git.cwd, root)
    env = {**git.env, **_ENVIRONMENT, "GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top)}

    def query(*words: str) -> str:
        stage = Stage(git.program, ["git", "--no-pager", *words], top, env, 1, None)
        answer = collect(lambda output: run_pipeline([stage], output, deadline), _MAX_QUERY_BYTES)
        if answer.status != 0 or answer.omitted:
            raise _denied("the repository or its configuration could not be read")
        return os.fsdecode(answer.head + answer.tail)

    settings = [*_SETTINGS, *_without_filters(query("config", "--list", "--name-only", "-z"))]
    argv = ["git", "--no-pager", *(word for setting in settings for word in ("-c", setting)), *git.argv[1:]]
    if git.argv[1] != "diff":
        yield git._replace(argv=argv, env=env)
        return
    # `git diff` rewrites the index even when told to take no optional locks, so it gets a copy.
    index = top / query("rev-parse", "--git-path", "index").removesuffix("\n")
    with tempfile.TemporaryDirectory(prefix="stepguard-") as scratch:
        copy = os.path.join(scratch, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(index, copy)
        yield git._replace(argv=argv, env={**env, "GIT_INDEX_FILE": copy})


def _without_filters(names: str) -> list[str]:
    """Filters have no common switch, so each one that is configured is emptied by name."""
    drivers = {name.rpartition(".")[0] for name in names.split("\0") if name.startswith("filter.")}
    if any("=" in driver for driver in drivers):
        raise _denied("the repository has a filter with '=' in its name, which cannot be switched off")
    emptied = ("clean=", "smudge=", "process=", "required=false")
    return [f"{driver}.{setting}" for driver in sorted(drivers) for setting in emptied]


def _denied(why: str) -> ToolDenied:
    return ToolDenied(f"git was not run: {why}.", guard="Shell", code="git_denied")
