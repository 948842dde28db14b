"""What a gateway has been asked and has refused, for a summary. It imports no HTTP library."""

from __future__ import annotations


class Journal:
    def __init__(self) -> None:
        #: The POST requests, which may have been for a model.
        self.requests = 0
        #: The first message with each code, of the final refusals that were no guard's.
        self.refusals: dict[str, str] = {}
