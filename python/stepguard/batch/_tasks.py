"""A batch of asyncio tasks."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

from stepguard._waiting import offload
from stepguard.batch._job import Job, TaskResult
from stepguard.errors import BudgetExceeded, GuardError

T = TypeVar("T")


async def _work(job: Job, index: int, task: T) -> TaskResult[T] | None:
    if index in job.journaled:
        del job.skipped[index]
        return job.journaled.pop(index)
    if not await offload(job.has_store, job.may_start):
        return None
    del job.skipped[index]
    try:
        result = await job.agent.arun(task)
        outcome = TaskResult(index, task, result, result.error)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # If the batch itself cancelled the task, nobody reads this outcome.
        outcome = TaskResult(index, task, None, error)
    # This is not offloaded to a thread, which could write after a cancelled batch has closed its journal.
    job.record(outcome)
    await offload(job.has_store and isinstance(outcome.error, BudgetExceeded), job.stop_if_exhausted, outcome)
    return outcome


async def _results(job: Job) -> AsyncGenerator[TaskResult[Any], None]:
    finished: asyncio.Queue[asyncio.Future[Any]] = asyncio.Queue()
    running: set[asyncio.Future[Any]] = set()

    def start(taken: tuple[int, Any] | None) -> None:
        if taken:
            # It counts as skipped until it begins, since a task that is cancelled before then runs no code.
            job.skipped[taken[0]] = taken[1]
            future = job.context.run(asyncio.ensure_future, _work(job, *taken))
            future.add_done_callback(finished.put_nowait)
            running.add(future)

    job.phase = "running"
    try:
        while True:
            while job.has_room(len(running)) and job.pending_read is None:
                if isinstance(job.source, AsyncIterator):
                    # Awaited beside the tasks, so that a slow source does not hold up results.
                    job.pending_read = asyncio.ensure_future(anext(job.source))
                    job.pending_read.add_done_callback(finished.put_nowait)
                else:
                    start(job.take(job.source.__next__))
            if not running and not job.has_room(0):
                break
            if finished.empty():
                job.progress.draw()
            future = await finished.get()
            if future is job.pending_read:
                job.pending_read = None
                start(job.take(future.result))
                continue
            running.remove(future)
            if (outcome := future.result()) is not None:
                yield job.deliver(outcome)
        job.conclude()
    except BaseException:
        # Only here is a pending read cancelled. That ends the source, so `never_ran` could not go on with it.
        if job.pending_read is not None and not job.pending_read.done():
            running.add(job.pending_read)
            job.pending_read = None
        job.cancel()
        for future in running:
            future.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        raise
    finally:
        job.end()
        job.progress.finish()


async def _rest(job: Job) -> AsyncGenerator[Any, None]:
    for task in job.skipped_in_order():
        yield task
    if job.pending_read is not None:
        pending_read, job.pending_read = job.pending_read, None
        with suppress(StopAsyncIteration):
            yield await pending_read
    async for task in job.source:
        yield task


class AsyncBatch(Generic[T]):
    """A running batch of asyncio tasks. Use `async for` to get each `TaskResult` as its task finishes.

    Closing the batch, or cancelling the task that reads it, cancels the tasks that are running.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._results = job, _results(job)

    @property
    def stopped(self) -> GuardError | None:
        """The error that kept further tasks from starting, such as a spent budget, or None."""
        return self._job.stopped

    @property
    def never_ran(self) -> Any:
        """The tasks that were not started, as for `Batch`. It is an async iterator if the input was one."""
        job = self._job
        job.require_over()
        return _rest(job) if isinstance(job.source, AsyncIterator) else job.never_ran()

    def __aiter__(self) -> AsyncBatch[T]:
        return self

    async def __anext__(self) -> TaskResult[T]:
        return await anext(self._results)

    async def aclose(self) -> None:
        await self._results.aclose()
        self._job.end()

    async def __aenter__(self) -> AsyncBatch[T]:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
