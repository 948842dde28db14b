"""The exceptions that guards raise to stop a run."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would take longer than importing all of stepguard.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

__all__ = [
    "AgentGuardError",
    "BudgetExceeded",
    "BudgetWarning",
    "EscalationRequired",
    "GuardError",
    "LoopDetected",
    "NoProgress",
    "RateLimitExceeded",
    "RetryLimitExceeded",
    "StepLimitExceeded",
    "StoreError",
    "TimeoutExceeded",
    "ToolDenied",
    "UnknownModelError",
]


class GuardError(RuntimeError):
    """A guard stopped a run, or refused a call.

    Attributes:
        guard: The guard's class name.
        code: A stable name for what happened, to match on in place of the message.
        limit: The limit that was exceeded, if the guard has a numeric one.
        observed: The value that exceeded the limit.
        evidence: `(step, similarity)` for each step that led to the stop. Steps count from 1.
    """

    code = "stopped"

    def __init__(
        self,
        message: str = "",
        *,
        guard: str | None = None,
        code: str | None = None,
        limit: float | None = None,
        observed: float | None = None,
        evidence: Iterable[tuple[int, float]] = (),
    ) -> None:
        super().__init__(message)
        self.guard = guard
        self.code = code or self.code
        self.limit = limit
        self.observed = observed
        self.evidence = tuple(evidence)

    def __reduce__(self) -> tuple[Any, ...]:
        # This bypasses `__init__`, whose parameters a user's subclass may have changed.
        return RuntimeError.__new__, (type(self), *self.args), dict(self.__dict__)


AgentGuardError = GuardError


class LoopDetected(GuardError):
    """The agent is repeating itself."""

    code = "loop"


class NoProgress(GuardError):
    """The agent's results have stopped changing."""

    code = "no_progress"


class BudgetExceeded(GuardError):
    """A budget or a cost ceiling is spent, or cannot pay for the next call.

    Attributes:
        reply: The provider's reply, if it was cut short to stay within the budget.
    """

    code = "budget"
    reply: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        make, arguments, state = super().__reduce__()
        try:
            pickle.dumps(self.reply)
        except Exception:  # A raw response holds a socket; the stop matters more than the reply.
            del state["reply"]
        return make, arguments, state


class RateLimitExceeded(BudgetExceeded):
    """One more call would exceed a rate limit.

    Attributes:
        retry_after: Seconds until a call would be admitted.
    """

    code = "rate_limit"
    retry_after: float = 0.0


class StepLimitExceeded(GuardError):
    """The run has taken all its steps."""

    code = "max_steps"


class TimeoutExceeded(GuardError):
    """The run has used all its time."""

    code = "timeout"


class RetryLimitExceeded(GuardError):
    """One tool keeps failing."""

    code = "max_retries"


class UnknownModelError(GuardError):
    """A model has no known price, so a dollar limit cannot be enforced. It is never taken to be free."""

    code = "unknown_model"


class StoreError(GuardError):
    """A shared store cannot be reached or read, so its limit cannot be enforced."""

    code = "store"


class EscalationRequired(GuardError):
    """The next call should go to a stronger model.

    Attributes:
        target_model: The model to use.
    """

    code = "escalation"
    target_model: str | None = None


class ToolDenied(GuardError):
    """A tool call was refused, because the policy does not allow it or could not be checked."""

    code = "tool_denied"


class BudgetWarning(UserWarning):
    """A budget has reached its `warn_at_pct`."""
