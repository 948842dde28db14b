"""Runs a pipeline without a shell."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from stepguard.governance._process import watched


class Stage(NamedTuple):
    """One program of a pipeline.

    `stdout` and `stderr` are each 1 for the next stage (or the output, in the last stage), 2 for the output,
    or None to discard.
    """

    program: str
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    stdout: int | None
    stderr: int | None


def run_pipeline(stages: Sequence[Stage], output: int, deadline: float) -> int | None:
    """Waits for every stage. Returns the last one's status as a shell gives it, or `None` if time ran out."""
    with ExitStack() as running:
        processes = []
        # A writer gets SIGPIPE, and a reader the end of its input, only once our copies are closed.
        with ExitStack() as pipes:
            stdin = subprocess.DEVNULL
            for number, stage in enumerate(stages, 1):
                following, stdout = subprocess.DEVNULL, output
                if number < len(stages):
                    following, stdout = os.pipe()
                    pipes.callback(os.close, following)
                    pipes.callback(os.close, stdout)
                leads = {1: stdout, 2: output, None: subprocess.DEVNULL}
                started = _started(stage, stdin, leads[stage.stdout], leads[stage.stderr])
                group = running.enter_context(ExitStack())
                processes.append((group.enter_context(started), group))
                stdin = following
        try:
            for process, group in processes:
                # Waiting frees the process's id for reuse, so its group cannot stay on the kill list.
                with group:
                    status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return None
    return status if status >= 0 else 128 - status


def _started(
    stage: Stage, stdin: int, stdout: int, stderr: int
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    return watched(
        stage.argv, stage.cwd, stage.env, executable=stage.program, stdin=stdin, stdout=stdout, stderr=stderr
    )
