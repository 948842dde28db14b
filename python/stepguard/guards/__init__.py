"""The built-in guards, and what a custom one needs."""

from __future__ import annotations

from stepguard._core import (
    BudgetGuard,
    CostCeilingGuard,
    FuzzyLoopGuard,
    LoopDetectionGuard,
    LoopGuard,
    MaxStepsGuard,
    ProgressGuard,
    RateLimitGuard,
    RetryGuard,
    StreamGuard,
    StuckGuard,
    TimeoutGuard,
    ToolPolicy,
    default_guards,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard.guards._custom import AgentState, BaseGuard
else:

    def __getattr__(name):
        # These two need `dataclasses` and `logging`, which take far longer to import than the guards do.
        if name in __all__:
            return getattr(__import__("stepguard.guards._custom", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AgentState",
    "BaseGuard",
    "BudgetGuard",
    "CostCeilingGuard",
    "FuzzyLoopGuard",
    "LoopDetectionGuard",
    "LoopGuard",
    "MaxStepsGuard",
    "ProgressGuard",
    "RateLimitGuard",
    "RetryGuard",
    "StreamGuard",
    "StuckGuard",
    "TimeoutGuard",
    "ToolPolicy",
    "default_guards",
]
