"""Traces on standard output."""

from __future__ import annotations

import json
import sys

from stepguard.sinks.base import LineSink

__all__ = ["StdoutSink"]


class StdoutSink(LineSink):
    """Prints each record as a line of JSON."""

    def _write(self, line: str) -> None:
        # ASCII suits a console of any encoding, and one write keeps threads' lines apart.
        sys.stdout.write(line if line.isascii() else json.dumps(json.loads(line)) + "\n")
        sys.stdout.flush()

    def __repr__(self) -> str:
        return "StdoutSink()"
