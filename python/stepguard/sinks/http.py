"""Traces sent to a collector."""

from __future__ import annotations

import functools
import gzip
import math
import random
import time
import uuid

from stepguard import _checks
from stepguard._core import __version__
from stepguard.sinks._backlog import Backlog
from stepguard.sinks._endpoint import Endpoint, Refused
from stepguard.sinks._losses import Losses
from stepguard.sinks.base import LineSink

__all__ = ["HttpSink"]

_MAX_BATCH_CHARACTERS = 1 << 20
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0
_MAX_RETRY_AFTER_SECONDS = 3600.0
# Jitter must not draw from the application's seeded generator.
_jitter = random.SystemRandom()


class HttpSink(Backlog[str], LineSink):
    """Posts batches of records as JSON Lines from a background thread. `emit` never waits for the network.

    Args:
        url: The collector. Private, loopback and link-local addresses need `allow_private=True`.
        api_key: Sent as a bearer token; over plain HTTP only to a loopback address.
        batch_size: The most records in one request.
        flush_interval: The most seconds that a record waits for its batch to fill. A stop is sent sooner.
        compress: Whether to gzip each request.
        max_retries: How often to send a batch again after a network error or a status of 408, 429 or 5xx.
        max_buffer_size: The most records that wait. Beyond that the oldest are dropped, and counted.
    """

    _OVERFLOWED = "more than max_buffer_size were waiting to be sent"
    _ABANDONED = "the collector had not accepted them when the sink was closed"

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
        _checks.count("max_buffer_size", max_buffer_size)
        batch_size = min(_checks.count("batch_size", batch_size), max_buffer_size)
        flush_interval = _checks.seconds("flush_interval", flush_interval)
        self._compress = compress
        self._max_retries = _checks.count("max_retries", max_retries, least=0)
        self._endpoint = Endpoint(url, api_key, allow_private)
        super().__init__(Losses(repr(self)), batch_size, flush_interval, max_records=max_buffer_size)

    def _start_empty(self) -> None:
        super()._start_empty()
        self._not_before = -math.inf

    @property
    def sent(self) -> int:
        """How many records the collector has accepted from this process."""
        return self._sent

    def _write(self, line: str) -> None:
        self._put(line, urgent=self._is_near_stop(line))

    def _joins_batch(self, batch_length: int, record: str) -> bool:
        return batch_length < _MAX_BATCH_CHARACTERS

    def _deliver(self, batch: list[str]) -> str | None:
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

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return functools.partial(type(self), allow_private=self._allow_private), self._arguments

    def __repr__(self) -> str:
        return f"HttpSink({self._endpoint.origin!r})"
