"""Wraps the native reader, which reads recordings of any format as trace records."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

from stepguard import _core

Path: TypeAlias = "str | os.PathLike[str]"
Paths: TypeAlias = "Path | Iterable[Path]"
Json: TypeAlias = dict[str, Any]

STDIN = "-"


def identity(path: str) -> tuple[int, int] | str:
    """A value that is equal for all paths that lead to the same file."""
    if path == STDIN:
        return path
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


class Traces:
    """One or more inputs. Each method is one pass over them, as they are at that time."""

    def __init__(self, paths: Paths, *, outcomes: str | None = None, progress: bool = False) -> None:
        self.outcomes = outcomes
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._given = [os.fsdecode(path) for path in given]
        if not self._given:
            raise ValueError("no files were given")
        self._progress = progress
        self._copies: dict[str, str] = {}
        self._replayed: list[Json] = []

    @property
    def paths(self) -> list[str]:
        """Each file or folder once, so that overlapping patterns count no cost and no run twice."""
        unique: dict[object, str] = {}
        for path in self._given:
            unique.setdefault(identity(path), path)
        return list(unique.values())

    @property
    def names(self) -> list[str]:
        return [_name(path) for path in self.paths]

    @contextlib.contextmanager
    def rereadable(self) -> Iterator[None]:
        """Copies standard input and pipes aside, for a block that makes more than one pass."""
        pipes = [
            path for path in self.paths if path == STDIN or not (os.path.isfile(path) or os.path.isdir(path))
        ]
        with contextlib.ExitStack() as stack:
            stack.callback(self._copies.clear)
            for path in pipes:
                # The name is random because `_renamed` replaces it wherever it occurs in a result.
                copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), os.urandom(8).hex())
                pipe = sys.stdin.fileno() if path == STDIN else path
                with open(pipe, "rb", closefd=path != STDIN) as source, open(copy, "wb") as target:
                    shutil.copyfileobj(source, target)
                self._copies[path] = copy
            yield

    def summary(
        self, *listings: Json, scope: Json | None = None, watch: Iterable[tuple[str, str]] = ()
    ) -> Json:
        """The totals, a listing of runs for each of `listings`, and exact counts of what is in `watch`."""
        query = {"scope": scope or {}, "listings": listings, "watch": list(watch), "replayed": self._replayed}
        summary: Json = json.loads(self._read(_core.trace_summary, self._progress, json.dumps(query)))
        return {"files": self.names, **summary}

    def timelines(self, wanted: list[Json], longest_text: int) -> str:
        replayed = json.dumps(self._replayed)
        return self._read(_core.trace_timelines, self._progress, json.dumps(wanted), longest_text, replayed)

    def search(self, **search: Any) -> Json:
        return dict(json.loads(self._read(_core.trace_search, json.dumps(search))))

    def loops(self, guards: Iterable[object]) -> Json:
        return dict(json.loads(self._read(_core.trace_loops, self._progress, guards, False)))

    def replay(self, guards: Iterable[object]) -> bool:
        """Replays these guards, so that later summaries and timelines show their stops.

        False if none stops.
        """
        self._replayed = json.loads(self._read(_core.trace_loops, self._progress, guards, True))["stops"]
        return bool(self._replayed)

    def export(self, form: str | Mapping[str, object], write: Callable[[str], object]) -> Json:
        return dict(json.loads(self._read(_core.trace_export, self._progress, json.dumps(form), write)))

    def call_replay(self, native: Callable[..., str], *arguments: object, **options: object) -> Json:
        """Calls a native function that replays the runs through guards, and parses its JSON result."""
        return dict(
            json.loads(
                self._read(
                    partial(native, outcomes=self.outcomes, progress=self._progress, **options), *arguments
                )
            )
        )

    def _read(self, native: Callable[..., str], *arguments: object) -> str:
        try:
            answer = native([self._copies.get(path, path) for path in self.paths], *arguments)
        except ValueError as problem:
            raise ValueError(self._renamed(str(problem), str)) from None
        return self._renamed(answer, lambda text: json.dumps(text, ensure_ascii=False)[1:-1])

    def _renamed(self, text: str, spelled: Callable[[str], str]) -> str:
        """Puts the user's own file names back in place of those of our temporary copies."""
        for path, copy in self._copies.items():
            text = text.replace(spelled(copy), spelled(_name(path)))
            # A run that records no source is labelled with its file's name.
            stem, _ = os.path.splitext(os.path.basename(_name(path)).removesuffix(".gz"))
            text = text.replace(os.path.basename(copy), spelled(stem))
        return text


def _name(path: str) -> str:
    return "<stdin>" if path == STDIN else path
