"""Traces in other formats."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import TextIO

from stepguard.analysis._traces import STDIN, Json, Path, Paths, Traces, identity
from stepguard.analysis._words import damage, not_a_trace


def export_json(input_path: Paths, output_path: Path) -> int:
    """Writes the records of a trace as one JSON array, and returns how many there are."""
    return _export(input_path, output_path, "json")


def export_jsonl(input_path: Paths, output_path: Path) -> int:
    """Writes the records of a trace as plain JSON Lines, and returns how many there are."""
    return _export(input_path, output_path, "jsonl")


def export_csv(input_path: Paths, output_path: Path, columns: Iterable[str] | None = None) -> int:
    """Writes a row for each record of a trace, and returns how many there are.

    Args:
        columns: The fields to write. By default the usual ones, and all others as JSON in `extra`.
    """
    return _export(input_path, output_path, "csv", columns)


def _export(input_path: Paths, output_path: Path, form: str, columns: Iterable[str] | None = None) -> int:
    traces = Traces(input_path)
    with replacing(output_path, traces) as file:
        exported = write_records(traces, file, form, columns)
    if exported["damaged"]["count"]:
        warnings.warn(f"the trace has {damage(exported['damaged'])}", stacklevel=3)
    return int(exported["records"])


def write_records(traces: Traces, file: TextIO, form: str, columns: Iterable[str] | None) -> Json:
    if columns is not None:
        columns = [] if isinstance(columns, str) else list(columns)
        if not columns or len(set(columns)) < len(columns):
            raise ValueError("columns must be a list of field names, each given once")
    exported = traces.export({"csv": columns} if form == "csv" else form, file.write)
    if not exported["records"] and exported["damaged"]["count"]:
        raise not_a_trace(exported["damaged"])
    if (unknown := exported.pop("unknown_columns")) and exported["records"]:
        raise ValueError(f"no record has a field named {unknown[0]!r}; check the columns")
    return exported


@contextlib.contextmanager
def replacing(path: Path, inputs: Traces, mode: int = 0o600) -> Iterator[TextIO]:
    """A file, by default as private as a trace, that takes the place of `path` only once it is complete."""
    path = os.fsdecode(path)
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as device:
            yield device
        return
    if os.path.exists(path) and identity(os.path.abspath(path)) in map(_read_from, inputs.paths):
        raise ValueError(f"{path} is one of the inputs; write to another file")
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".stepguard-{os.urandom(8).hex()}")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)
    except OSError as problem:
        raise type(problem)(problem.errno, problem.strerror, path) from None
    try:
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise


def refuse_own_output(stream: TextIO, inputs: Traces) -> None:
    """`export trace >> trace` would read what it writes until the disk is full."""
    with contextlib.suppress(OSError):
        if os.path.isfile(stream.fileno()) and _of_descriptor(stream.fileno()) in map(
            _read_from, inputs.paths
        ):
            raise ValueError("standard output is one of the inputs; write to another file")


def _read_from(path: str) -> object:
    return _of_descriptor(0) if path == STDIN else identity(path)


def _of_descriptor(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino
