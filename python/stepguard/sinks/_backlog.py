"""A bounded queue of records, and the thread that sends them on."""

from __future__ import annotations

import collections
import contextlib
import math
import sys
import threading
import time
from typing import Generic, TypeVar

from stepguard._core import TraceFile
from stepguard.sinks import _lifecycle
from stepguard.sinks._losses import Losses

_OVERFLOW_BULK = 256
# A guard's stop is sent early, but waits this long so that nearby stops and records can share its batch.
_URGENT_DELAY_SECONDS = 0.05
# For this long after a stop, other records are sent early too. They include its step and its run's end.
_AFTER_STOP_SECONDS = 1.0

Line = TypeVar("Line", bound=str | bytes)


class Backlog(Generic[Line]):
    """Gives batches to `_deliver` in a thread. When full, it drops the oldest records and counts them."""

    _OVERFLOWED = "too many were waiting to be sent"
    _ABANDONED = "they had not been sent when the sink was closed"

    def __init__(
        self,
        losses: Losses,
        batch_size: int,
        flush_interval: float,
        *,
        max_records: float = math.inf,
        max_length: float = math.inf,
    ) -> None:
        self._losses = losses
        self._batch_size, self._flush_interval = batch_size, flush_interval
        self._max_records, self._max_length = max_records, max_length
        self._start_empty()
        _lifecycle.watch(self)

    def _deliver(self, batch: list[Line]) -> str | None:
        """Sends a batch.

        Returns None on success, or else the reason that it was dropped. It must not raise.
        """
        raise NotImplementedError

    def _joins_batch(self, batch_length: int, record: Line) -> bool:
        return True

    @property
    def dropped(self) -> int:
        """How many of this process's records were dropped."""
        self._count_overflow()
        return self._losses.count

    def flush(self, timeout: float = 5.0) -> bool:
        """Waits until the records so far are sent or given up. False if `timeout` seconds were too few."""
        with self._lock:
            self._awaited = awaited = self._emitted
            self._changed.notify_all()
            if self._queue and self._worker is None:
                self._start_worker()
            if self._worker is None or sys.is_finalizing():
                timeout = 0
            return self._changed.wait_for(lambda: self._is_done(awaited), min(timeout, threading.TIMEOUT_MAX))

    def close(self, timeout: float = 5.0) -> None:
        """Flushes for at most `timeout` seconds, and counts what is left as dropped."""
        self.flush(timeout)
        self._abandon()
        self._losses.report()

    def _start_empty(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queue: collections.deque[Line] = collections.deque()
        self._length = self._sent = 0
        # Records that are in flight, and ones that a full queue has pushed out; neither are counted yet.
        self._in_flight = self._overflow = 0
        self._worker: threading.Thread | None = None
        # Records are numbered as they come. A flush waits for those up to `_awaited`.
        self._emitted = self._awaited = self._last_urgent = 0
        self._before_batch: int | None = None
        self._urgent_until = -math.inf
        self._exit_deadline: float | None = None

    def _after_fork(self) -> None:
        """Whatever a parent process has queued is the parent's to send."""
        self._start_empty()
        self._losses.restart()

    def _near_exit(self) -> None:
        Backlog.flush(self, 0)

    def _before_exit(self, deadline: float) -> None:
        self._exit_deadline = deadline
        self._finish(deadline)
        self._losses.report()

    def _finish(self, deadline: float) -> None:
        self.flush(max(0.0, deadline - time.monotonic()))
        self._abandon()

    def _abandon(self) -> None:
        with self._lock:
            self._count_overflow()
            if left := len(self._queue) + self._in_flight:
                self._losses.count_only(left, self._ABANDONED)
            self._queue.clear()
            self._length, self._in_flight, self._before_batch, self._worker = 0, 0, None, None
            self._changed.notify_all()

    def _is_near_stop(self, line: str) -> bool:
        now = time.monotonic()
        if TraceFile.reports_stop(line):
            self._urgent_until = now + _AFTER_STOP_SECONDS
        return now < self._urgent_until

    def _put(self, record: Line, urgent: bool = False) -> None:
        with self._lock:
            queue = self._queue
            self._emitted += 1
            self._length += len(record)
            queue.append(record)
            if self._worker is None:
                self._start_worker()
            elif len(queue) == self._batch_size or (urgent and self._last_urgent <= self._taken()):
                self._changed.notify_all()
            if urgent:
                self._last_urgent = self._emitted
            while queue and (len(queue) > self._max_records or self._length > self._max_length):
                self._length -= len(queue.popleft())
                self._overflow += 1
        if self._exit_deadline is not None:
            # The record comes from an exit handler that runs after ours, so nothing else will flush or count
            # it.
            self._finish(self._exit_deadline)
            self._losses.report_if_due()
        elif self._overflow and (self._overflow >= _OVERFLOW_BULK or not self._losses.count):
            # After the first loss, losses are counted in bulk, so that a dead collector does not slow the
            # agent.
            self._count_overflow()
            self._losses.report_if_due()

    def _taken(self) -> int:
        """How many records have left the queue."""
        return self._emitted - len(self._queue)

    def _is_done(self, number: int) -> bool:
        """Whether the records up to this one are sent or given up."""
        return (self._taken() if self._before_batch is None else self._before_batch) >= number

    def _count_overflow(self) -> None:
        with self._lock:
            if self._overflow:
                self._losses.count_only(self._overflow, self._OVERFLOWED)
                self._overflow = 0

    def _start_worker(self) -> None:
        # If no thread can be started, as during shutdown, the records wait for the next attempt.
        if not sys.is_finalizing():
            worker = threading.Thread(target=self._work, name="stepguard-sink", daemon=True)
            with contextlib.suppress(RuntimeError):
                worker.start()
                self._worker = worker

    def _worker_should_exit(self) -> bool:
        return self._worker is not threading.current_thread()

    def _pause(self, seconds: float) -> bool:
        """Sleeps between retries in `_deliver`. Returns False if the sink was closed meanwhile."""
        with self._lock:
            return not self._changed.wait_for(self._worker_should_exit, max(0.0, seconds))

    def _work(self) -> None:
        while batch := self._next_batch():
            failure = self._deliver(batch)
            with self._lock:
                if self._worker_should_exit():
                    return
                if failure:
                    self._losses.count_only(len(batch), failure)
                else:
                    self._sent += len(batch)
                self._in_flight = 0
                self._count_overflow()
            # Report now, before `_next_batch` lets a flush return, since the process may exit right after
            # that.
            self._losses.report_if_due()

    def _next_batch(self) -> list[Line]:
        """Waits for a batch. An empty one ends the idle worker, so that an unused sink can be collected."""
        queue = self._queue

        def ready() -> bool:
            return (
                self._taken() < self._awaited or len(queue) >= self._batch_size or self._worker_should_exit()
            )

        batch: list[Line] = []
        with self._lock:
            if not self._worker_should_exit():
                self._before_batch = None
                self._changed.notify_all()
                if self._changed.wait_for(
                    lambda: ready() or self._taken() < self._last_urgent, self._flush_interval
                ):
                    self._changed.wait_for(ready, min(_URGENT_DELAY_SECONDS, self._flush_interval))
            if self._worker_should_exit():
                return batch
            before, length = self._taken(), 0
            while (
                queue and len(batch) < self._batch_size and (not batch or self._joins_batch(length, queue[0]))
            ):
                batch.append(queue.popleft())
                length += len(batch[-1])
            self._length -= length
            if batch:
                self._before_batch, self._in_flight = before, len(batch)
            else:
                self._worker = None
        return batch
