"""A batch in a pool of threads."""

from __future__ import annotations

import asyncio
import itertools
import queue
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from stepguard.batch.job import Job, TaskResult
from stepguard.errors import GuardError

if TYPE_CHECKING:
    pass

T = TypeVar("T")

# Windows delivers Ctrl-C only between waits.
WAIT_SECONDS = 0.2


def _work(job: Job, index: int, task: T) -> TaskResult[T] | None:
    if not job.may_start():
        job.skipped[index] = task
        return None
    try:
        result = job.agent.run(task)
        outcome = TaskResult(index, task, result, result.error)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        outcome = TaskResult(index, task, None, error)
    job.note(outcome)
    return outcome


def _results(job: Job) -> Generator[TaskResult[Any], None, None]:
    finished: queue.SimpleQueue[Future[TaskResult[Any] | None]] = queue.SimpleQueue()
    pool = ThreadPoolExecutor(job.concurrency, thread_name_prefix="stepguard-batch")
    running = 0
    try:
        while True:
            while job.has_room(running) and (taken := job.take(job.source.__next__)):
                work = partial(_work, job, *taken)
                pool.submit(job.context.copy().run, work).add_done_callback(finished.put)
                running += 1
                if not finished.empty():  # A slow source must not hold up results.
                    break
            if not running:
                break
            if finished.empty():
                job.progress.draw()
            try:
                outcome = finished.get(timeout=WAIT_SECONDS).result()
            except queue.Empty:
                continue
            running -= 1
            if outcome is not None:
                yield job.deliver(outcome)
        job.conclude()
    except KeyboardInterrupt:
        job.waits_on_close = False
        raise
    finally:
        if running or not job.waits_on_close:
            # A thread cannot be cancelled, but a run stops at its next step when its parent does.
            with suppress(GuardError):
                job.run._stop(GuardError("The batch was closed before this task was done.", code="cancelled"))
        job.progress.finish()
        pool.shutdown(wait=job.waits_on_close)


class Batch(Generic[T]):
    """Iterate over it for each task's `TaskResult`, in the order they finish. Closing or dropping it stops
    the tasks under way at their next step, and waits for that, except on Ctrl-C."""

    def __init__(self, job: Job) -> None:
        self._job, self._results = job, _results(job)

    @property
    def stopped(self) -> GuardError | None:
        """Why no more tasks were started: a spent budget, a failed store, or the caller's own stop."""
        return self._job.stopped

    @property
    def never_ran(self) -> Iterator[T]:
        """Once the batch is over, the tasks that were not started. It is as lazy as the input."""
        return itertools.chain(self._job.skipped_in_order(), self._job.source)

    def __iter__(self) -> Batch[T]:
        return self

    def __next__(self) -> TaskResult[T]:
        return next(self._results)

    def close(self) -> None:
        self._results.close()

    def __enter__(self) -> Batch[T]:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._job.waits_on_close = kind is not KeyboardInterrupt
        self.close()
