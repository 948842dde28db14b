"""Budgets and rate limits that processes and machines share.

`read_budgets` and `BudgetStatus` are public. The native module calls `open_ledger` and `open_window`.

The Claude Code hook opens a store for every tool call, so the SQLite path avoids importing `dataclasses`,
`logging` and `urllib`. Together they took longer than all the hook's work.
"""

from __future__ import annotations

from stepguard.stores._open import open_ledger as open_ledger
from stepguard.stores._open import open_window as open_window

__all__ = ["BudgetStatus", "read_budgets"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard.stores._status import BudgetStatus, read_budgets
else:

    def __getattr__(name):
        if name in __all__:
            return getattr(__import__(f"{__name__}._status", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
