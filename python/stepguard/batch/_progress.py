"""How far a batch has come."""

from __future__ import annotations

import sys
import time
from collections import Counter
from contextlib import suppress

from stepguard.run import Run


class Progress:
    """A progress line on standard error. It is erased before each result, so the program can print freely."""

    def __init__(self, shown: bool | None, total: int | None, run: Run) -> None:
        self._shown = bool(sys.stderr and sys.stderr.isatty()) if shown is None else shown
        self._total, self._start, self._line = total, time.monotonic(), ""
        self.counts: Counter[str] = Counter()
        self._run = run

    def _text(self) -> str:
        text = f"{self.counts.total():,}" + ("" if self._total is None else f"/{self._total:,}") + " tasks"
        text += "".join(
            f", {self.counts[kind]:,} {kind}" for kind in ("stopped", "failed") if self.counts[kind]
        )
        return f"{text}, ${self._run.cost_used:,.2f}, {time.monotonic() - self._start:.0f} s"

    def draw(self) -> None:
        if self._shown and (text := self._text()) != self._line:
            self._write(f"\r{text.ljust(len(self._line))}", text)

    def erase(self) -> None:
        if self._line:
            self._write(f"\r{' ' * len(self._line)}\r", "")

    def finish(self) -> None:
        self.erase()
        if self._shown:
            self._write(f"{self._text()}\n", "")

    def _write(self, output: str, line: str) -> None:
        self._line = line
        with suppress(OSError, ValueError):  # A closed terminal must not end the work.
            print(output, end="", file=sys.stderr, flush=True)
