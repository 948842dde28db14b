"""A batch in a pool of threads."""

from __future__ import annotations

import asyncio
import queue
import sys
import threading
from collections.abc import Generator, Iterable
from typing import Any, Generic, TypeVar

from stepguard.batch._job import Job, TaskResult
from stepguard.errors import GuardError

T = TypeVar("T")

# Windows delivers Ctrl-C only between waits.
WAIT_SECONDS = 0.2


def _work(job: Job, index: int, task: T) -> TaskResult[T] | None:
    if index in job.journaled:
        return job.journaled.pop(index)
    if not job.may_start():
        job.skipped[index] = task
        return None
    try:
        result = job.agent.run(task)
        outcome = TaskResult(index, task, result, result.error)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        outcome = TaskResult(index, task, None, error)
    job.record(outcome)
    job.stop_if_exhausted(outcome)
    return outcome


class _Pool:
    """A pool of daemon threads.

    `concurrent.futures` joins its threads at exit, so they would go on spending after a Ctrl-C.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._threads: list[threading.Thread] = []
        self._waiting: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self.finished: queue.SimpleQueue[TaskResult[Any] | BaseException | None] = queue.SimpleQueue()
        self.running = 0

    def start(self, taken: tuple[int, Any]) -> None:
        self._waiting.put(taken)
        self.running += 1
        if self.running > len(self._threads):
            thread = threading.Thread(target=self._serve, name="stepguard-batch", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _serve(self) -> None:
        while taken := self._waiting.get():
            try:
                self.finished.put(self._job.context.copy().run(_work, self._job, *taken))
            except BaseException as interrupt:
                self.finished.put(interrupt)
        self._waiting.put(None)

    def close(self, wait: bool) -> None:
        self._waiting.put(None)
        # The garbage collector may close an abandoned batch from any thread, including one of this pool.
        if wait and not sys.is_finalizing() and threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()


def _results(job: Job) -> Generator[TaskResult[Any], None, None]:
    pool, job.phase = _Pool(job), "running"
    try:
        while True:
            while job.has_room(pool.running) and (taken := job.take(job.source.__next__)):
                pool.start(taken)
                if not pool.finished.empty():  # A slow source must not hold up results.
                    break
            if not pool.running:
                break
            if pool.finished.empty():
                job.progress.draw()
            try:
                outcome = pool.finished.get(timeout=WAIT_SECONDS)
            except queue.Empty:
                continue
            pool.running -= 1
            if isinstance(outcome, BaseException):
                raise outcome
            if outcome is not None:
                yield job.deliver(outcome)
        job.conclude()
    except KeyboardInterrupt:
        job.waits_on_close = False
        raise
    finally:
        if pool.running:
            job.cancel()
        job.progress.finish()
        try:
            pool.close(job.waits_on_close)
        finally:
            job.end()


class Batch(Generic[T]):
    """A running batch of tasks. Iterate over it to get each `TaskResult` as its task finishes.

    Closing or dropping the batch stops the running tasks at their next step. It waits for them to stop,
    except after Ctrl-C.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._results = job, _results(job)

    @property
    def stopped(self) -> GuardError | None:
        """The error that kept further tasks from starting, or None.

        The cause may be a spent budget, a stop of the enclosing run, a failure of a store, the audit log or
        the journal, or first tasks that all failed alike.
        """
        return self._job.stopped

    @property
    def never_ran(self) -> Iterable[T]:
        """Once the batch is over, the tasks that were not started.

        It is a list if the input has a length, and otherwise an iterator as lazy as the input.
        """
        return self._job.never_ran()

    def __iter__(self) -> Batch[T]:
        return self

    def __next__(self) -> TaskResult[T]:
        return next(self._results)

    def close(self) -> None:
        self._results.close()
        self._job.end()

    def __enter__(self) -> Batch[T]:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._job.waits_on_close = kind is not KeyboardInterrupt
        self.close()
