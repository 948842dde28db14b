"""Writes output files atomically, and refuses to overwrite an input."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import TextIO

from stepguard import _core
from stepguard.analysis._traces import STDIN, Path, Traces, identity


@contextlib.contextmanager
def replacing(path: Path, inputs: Traces, *, private: bool = True) -> Iterator[TextIO]:
    """Opens a temporary file that replaces `path` once it is complete.

    If `private`, only its owner can read it. Otherwise it gets the mode of the file that it replaces, or the
    default mode.
    """
    path = os.fsdecode(path)
    exists = os.path.exists(path)
    if exists and not os.path.isfile(path):
        with _as_text(path) as device:
            yield device
        return
    if exists and _is_input(os.path.abspath(path), inputs):
        raise ValueError(f"{path} is one of the inputs; write to another file")
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".stepguard-{os.urandom(8).hex()}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        descriptor = os.open(draft, flags, 0o600 if private or exists else 0o666)
    except OSError as problem:
        raise type(problem)(problem.errno, problem.strerror, path) from None
    try:
        with _as_text(descriptor) as file:
            yield file
        if exists and not private:
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise


def refuse_own_output(stream: TextIO, inputs: Traces) -> None:
    """Refuses `export trace >> trace`, which would read its own output until the disk is full."""
    with contextlib.suppress(OSError):
        if os.path.isfile(stream.fileno()) and _would_be_read(_of_descriptor(stream.fileno()), inputs):
            raise ValueError("standard output is one of the inputs; write to another file")


def _as_text(file: str | int) -> TextIO:
    return open(file, "w", encoding="utf-8", errors="backslashreplace", newline="")


def _is_input(path: str, inputs: Traces) -> bool:
    """Whether a file is an input. An earlier output in an input folder is not, since the reader skips it."""
    file = identity(path)
    named = [*inputs.paths, *filter(None, [inputs.outcomes])]
    return _is_among(file, named) or (_would_be_read(file, inputs) and not _core.is_passed_over(path))


def _would_be_read(file: object, inputs: Traces) -> bool:
    found = filter(os.path.exists, _core.input_files(inputs.paths))
    return _is_among(file, [*inputs.paths, *found])


def _is_among(file: object, paths: list[str]) -> bool:
    return any(file == (_of_descriptor(0) if path == STDIN else identity(path)) for path in paths)


def _of_descriptor(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino
