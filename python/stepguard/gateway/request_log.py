"""Counts a gateway's requests and refusals for its final summary. It imports no HTTP library."""

from __future__ import annotations


class RequestLog:
    def __init__(self) -> None:
        #: The number of POST requests, any of which may have been a model call.
        self.requests = 0
        #: The first message for each code among the refusals that did not come from a guard.
        self.refusals: dict[str, str] = {}
