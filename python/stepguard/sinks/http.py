"""Traces sent to a collector."""

from __future__ import annotations

import collections
import contextlib
import functools
import gzip
import math
import random
import threading
import time
import uuid

from stepguard import _checks
from stepguard._core import __version__
from stepguard.sinks import _lifecycle
from stepguard.sinks._endpoint import Endpoint, Refused
from stepguard.sinks.base import LineSink, Losses

__all__ = ["HttpSink"]

_MAX_BATCH_CHARACTERS = 1 << 20
_OVERFLOW_BULK = 256
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0
_MAX_RETRY_AFTER_SECONDS = 3600.0
# Jitter must not draw from the application's seeded generator.
_jitter = random.SystemRandom()


class HttpSink(LineSink):
    """Posts batches of records as JSON Lines from a background thread. `emit` never waits for the network.

    Args:
        url: The collector. Private, loopback and link-local addresses need `allow_private=True`.
        api_key: Sent as a bearer token; over plain HTTP only to a loopback address.
        batch_size: The most records in one request.
        flush_interval: The most seconds that a record waits for its batch to fill.
        compress: Whether to gzip each request.
        max_retries: How often to send a batch again after a network error or a status of 408, 429 or 5xx.
        max_buffer_size: The most records that wait. Beyond that the oldest are dropped, and counted.
    """

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        batch_size: int = 500,
        flush_interval: float = 2.0,
        compress: bool = True,
        max_retries: int = 3,
        max_buffer_size: int = 10_000,
        *,
        allow_private: bool = False,
    ) -> None:
        self._arguments = (url, api_key, batch_size, flush_interval, compress, max_retries, max_buffer_size)
        self._allow_private = _checks.flag("allow_private", allow_private)
        self._max_buffer_size = _checks.count("max_buffer_size", max_buffer_size)
        self._batch_size = min(_checks.count("batch_size", batch_size), max_buffer_size)
        self._flush_interval = _checks.seconds("flush_interval", flush_interval)
        self._compress = compress
        self._max_retries = _checks.count("max_retries", max_retries, least=0)
        self._endpoint = Endpoint(url, api_key, allow_private)
        self._losses = Losses(repr(self))
        self._after_fork()
        _lifecycle.watch(self)

    def _after_fork(self) -> None:
        """Starts empty: whatever a parent process has queued is the parent's to send."""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queue: collections.deque[str] = collections.deque(maxlen=self._max_buffer_size)
        # Records that are in flight, and ones that a full queue has pushed out; neither are counted yet.
        self._in_flight = self._overflow = 0
        self._worker: threading.Thread | None = None
        # Records are numbered as they come. Those up to `_urgent` are awaited by a flush.
        self._emitted = self._urgent = 0
        self._before_batch: int | None = None
        self._not_before = -math.inf
        self._sent = 0
        self._losses.restart()

    @property
    def sent(self) -> int:
        """How many records the collector has accepted from this process."""
        return self._sent

    @property
    def dropped(self) -> int:
        """How many records of this process were given up."""
        self._count_overflow()
        return self._losses.count

    def flush(self, timeout: float = 5.0) -> bool:
        """Waits until the records so far are sent or given up. False if `timeout` seconds were too few."""
        with self._changed:
            self._urgent = awaited = self._emitted
            self._changed.notify_all()

            def done() -> bool:
                taken = self._emitted - len(self._queue)
                return (taken if self._before_batch is None else self._before_batch) >= awaited

            return self._changed.wait_for(done, min(timeout, threading.TIMEOUT_MAX))

    def close(self, timeout: float = 5.0) -> None:
        """Flushes for at most `timeout` seconds, and counts what is left as dropped."""
        self.flush(timeout)
        with self._changed:
            self._count_overflow()
            if left := len(self._queue) + self._in_flight:
                self._losses.count_only(left, "the collector had not accepted them when the sink was closed")
            self._queue.clear()
            self._in_flight, self._before_batch, self._worker = 0, None, None
            self._changed.notify_all()
        self._losses.report()

    def _near_exit(self) -> None:
        self.flush(0)

    def _before_exit(self, seconds_left: float) -> None:
        self.close(seconds_left)

    def _write(self, line: str) -> None:
        with self._lock:
            waiting = len(self._queue)
            self._queue.append(line)
            self._emitted += 1
            if self._worker is None:
                self._start_worker()
            elif waiting + 1 == self._batch_size:
                self._changed.notify_all()
            if waiting < self._max_buffer_size:
                return
            # Counted in bulk after the first, so that a dead collector does not slow the agent.
            self._overflow += 1
            if self._overflow < _OVERFLOW_BULK and self._losses.count:
                return
            self._count_overflow()
        self._losses.report_if_due()

    def _count_overflow(self) -> None:
        with self._lock:
            if self._overflow:
                self._losses.count_only(self._overflow, "more than max_buffer_size were waiting to be sent")
                self._overflow = 0

    def _start_worker(self) -> None:
        worker = threading.Thread(target=self._work, name="stepguard-http-sink", daemon=True)
        # With no thread to be had, as during shutdown, records wait for the next attempt.
        with contextlib.suppress(RuntimeError):
            worker.start()
            self._worker = worker

    def _dismissed(self) -> bool:
        return self._worker is not threading.current_thread()

    def _work(self) -> None:
        while batch := self._next_batch():
            failure = self._deliver(batch)
            with self._changed:
                if self._dismissed():
                    return
                if failure:
                    self._losses.count_only(len(batch), failure)
                else:
                    self._sent += len(batch)
                self._in_flight = 0
                self._count_overflow()
            # Before `_next_batch` lets a flush return, since the process may end right after.
            self._losses.report_if_due()

    def _next_batch(self) -> list[str]:
        """Empty when the worker should end. It ends when idle, so that an unused sink can be collected."""

        def ready() -> bool:
            awaited = self._emitted - len(self._queue) < self._urgent
            return awaited or len(self._queue) >= self._batch_size or self._dismissed()

        batch: list[str] = []
        with self._changed:
            if not self._dismissed():
                self._before_batch = None
                self._changed.notify_all()
                self._changed.wait_for(ready, self._flush_interval)
            if self._dismissed():
                return batch
            before, characters = self._emitted - len(self._queue), 0
            while self._queue and len(batch) < self._batch_size and characters < _MAX_BATCH_CHARACTERS:
                batch.append(self._queue.popleft())
                characters += len(batch[-1])
            if batch:
                self._before_batch, self._in_flight = before, len(batch)
            else:
                self._worker = None
        return batch

    def _deliver(self, batch: list[str]) -> str | None:
        """Why the batch was given up, or None if it was accepted."""
        body = "".join(batch).encode()
        headers = {
            "Content-Type": "application/x-ndjson",
            "User-Agent": f"stepguard/{__version__}",
            "Idempotency-Key": uuid.uuid4().hex,
        }
        if self._compress:
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=3), "gzip"
        failure, backoff = "the sink was closed", _FIRST_BACKOFF_SECONDS
        for _ in range(self._max_retries + 1):
            if not self._pause(self._not_before - time.monotonic()):
                break
            try:
                status, retry_after = self._endpoint.post(body, headers)
            except Refused as refusal:
                return str(refusal)
            except Exception as error:  # Whatever it is, the worker must live to count the loss.
                failure, retry_after = f"{type(error).__name__}: {error}", 0.0
            else:
                if 200 <= status < 300:
                    return None
                failure = f"the collector answered {status}"
                if status < 500 and status not in (408, 429):
                    return failure + (", and redirects are not followed" if 300 <= status < 400 else "")
            # The wait also holds for the next batch, if this one has had its last attempt.
            wait = max(min(retry_after, _MAX_RETRY_AFTER_SECONDS), backoff * _jitter.uniform(0.5, 1))
            self._not_before = time.monotonic() + wait
            backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)
        return failure

    def _pause(self, seconds: float) -> bool:
        """False if the sink was closed meanwhile."""
        with self._changed:
            return not self._changed.wait_for(self._dismissed, max(0.0, seconds))

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return functools.partial(type(self), allow_private=self._allow_private), self._arguments

    def __repr__(self) -> str:
        return f"HttpSink({self._endpoint.origin!r})"
