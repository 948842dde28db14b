"""Runs git so that a repository's own configuration cannot make it start a program or write."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from stepguard.errors import ToolDenied
from stepguard.governance._process import Outcome

# Text converters, external diffs and submodules are switched off by flags, which the allow-list adds.
_SETTINGS = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.splitIndex=false",
    f"diff.orderFile={os.devnull}",
    "gpg.program=",
    "gpg.ssh.program=",
    "gpg.x509.program=",
    "log.diffMerges=separate",
    "log.showSignature=false",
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

Launch = Callable[[Sequence[str], dict[str, str], bool], Outcome]


def inspect_repository(arguments: Sequence[str], root: Path, launch: Launch) -> Outcome:
    """`launch(arguments, environment, is_query)` runs git in `root`. A query's output omits stderr."""
    # Without a search, git finds neither a repository above the root nor one forged from ordinary files.
    if not (root / ".git").exists():
        raise _denied("the workspace root is not the top of a git repository")
    environment = {**_ENVIRONMENT, "GIT_DIR": str(root / ".git"), "GIT_WORK_TREE": str(root)}

    def query(*words: str) -> str:
        answer = launch(["--no-pager", *words], environment, True)
        if answer.status != 0 or answer.omitted:
            raise _denied("the repository or its configuration could not be read")
        return os.fsdecode(answer.head + answer.tail)

    settings = [*_SETTINGS, *_without_filters(query("config", "--list", "--name-only", "-z"))]
    options = ["--no-pager", *(word for setting in settings for word in ("-c", setting))]
    if arguments[0] != "diff":
        return launch([*options, *arguments], environment, False)
    # `git diff` rewrites the index even when told to take no optional locks, so it gets a copy.
    index = root / query("rev-parse", "--git-path", "index").removesuffix("\n")
    with tempfile.TemporaryDirectory(prefix="stepguard-") as scratch:
        copy = os.path.join(scratch, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(index, copy)
        return launch([*options, *arguments], {**environment, "GIT_INDEX_FILE": copy}, False)


def _without_filters(names: str) -> list[str]:
    """Filters have no common switch, so each one that is configured is emptied by name."""
    drivers = {name.rpartition(".")[0] for name in names.split("\0") if name.startswith("filter.")}
    if any("=" in driver for driver in drivers):
        raise _denied("the repository has a filter with '=' in its name, which cannot be switched off")
    emptied = ("clean=", "smudge=", "process=", "required=false")
    return [f"{driver}.{setting}" for driver in sorted(drivers) for setting in emptied]


def _denied(why: str) -> ToolDenied:
    return ToolDenied(f"git was not run: {why}.", guard="Shell", code="git_denied")
