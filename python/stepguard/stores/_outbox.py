"""Spending that a store has not confirmed yet, and the holds that are open. Callers hold `STATE_LOCK`."""

from __future__ import annotations

import itertools
import os

from stepguard.stores import _process
from stepguard.stores._amounts import Amount, plus, total
from stepguard.stores._protocol import Entry

# Bounds the time for which one exchange keeps a store busy.
MAX_BATCH = 256

# The id of the hold that was settled, or "" for a charge, and what was spent.
Report = tuple[str, Amount]

# One sequence for the process, so that a name's numbers keep rising from one outbox to the next.
_numbers = itertools.count(1)


class Outbox:
    """Numbers each amount that is spent, so that the store counts it once however often it is sent."""

    writer = ""

    def __init__(self, reports: list[Report]) -> None:
        """`reports` is where spending arrives. Anything may append to it at any time, without the lock."""
        self._free_writers = _process.free_writers
        self.writer = (
            self._free_writers.pop() if self._free_writers else f"{_process.name}-{os.urandom(6).hex()}"
        )
        self._reports = reports
        # The entries, and the last report that went into them. One assignment changes both, so a report
        # counts once even if an interrupt keeps it in `reports`.
        self._state: tuple[tuple[Entry, ...], Report | None] = (), None
        self._sent = 0
        # The amount and end of each hold that the store has. One that it only may have has no end.
        self.holds: dict[str, tuple[Amount, int]] = {}
        # Holds that were granted without the store.
        self.local_holds: dict[str, Amount] = {}

    def __del__(self) -> None:
        if self.writer:
            self._free_writers.append(self.writer)

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self._state[0]

    def is_empty(self) -> bool:
        return not self._reports and not self._state[0]

    def new_id(self) -> str:
        return f"{self.writer}.{next(_numbers)}"

    def take_reports(self) -> None:
        for report in self._reports[:]:
            entries, taken = self._state
            if report is not taken:
                self._state = self._with(entries, *report), report
            self.holds.pop(report[0], None)
            self.local_holds.pop(report[0], None)
            del self._reports[0]

    def _with(self, entries: tuple[Entry, ...], hold_id: str, spent: Amount) -> tuple[Entry, ...]:
        if hold := self.holds.get(hold_id):
            return *entries, Entry(next(_numbers), spent, hold_id, *hold)
        if hold_id and hold_id not in self.local_holds:
            return entries
        # An entry that may have arrived must not change. Merging the others bounds a long outage's backlog.
        if entries and not (last := entries[-1]).hold_id and last.number > self._sent:
            return *entries[:-1], last._replace(spent=plus(last.spent, spent))
        return *entries, Entry(next(_numbers), spent)

    def batch(self) -> tuple[Entry, ...]:
        """The oldest entries. Threads may send the same ones at once, since each counts only once."""
        batch = self._state[0][:MAX_BATCH]
        if batch:
            self._sent = max(self._sent, batch[-1].number)
        return batch

    def confirm(self, number: int) -> None:
        entries, taken = self._state
        while entries and entries[0].number <= number:
            entries = entries[1:]
        self._state = entries, taken

    def spent(self) -> Amount:
        """The sum of the entries."""
        return total([entry.spent for entry in self.entries])

    def reported(self) -> Amount:
        """The sum of the reports that are not entries yet."""
        return total([report[1] for report in self._reports[:] if report is not self._state[1]])

    def released(self) -> Amount:
        """What the store still holds for calls that are settled."""
        return total([entry.held for entry in self.entries if entry.due_us])
