"""Moves a hard turn to a stronger model, if the budget can pay for it."""

from __future__ import annotations

import functools
import inspect
import logging
import math
import numbers
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stepguard._core import (
    BudgetGuard,
    Limits,
    Model,
    Nudge,
    Run,
    Usage,
    current_run,
    implicit_run,
    loop_nudges,
)
from stepguard.errors import EscalationRequired

__all__ = ["BudgetAwareEscalation", "EscalationSignal"]

_log = logging.getLogger("stepguard")
# The reply that must be affordable when the caller gives no `max_output_tokens`.
_USUAL_OUTPUT_TOKENS = 4096
_MEASURES = ("token_count", "confidence", "tool_call_depth", "input_tokens", "max_output_tokens")


@dataclass(frozen=True)
class EscalationSignal:
    """A condition under which the stronger model is used. Create one with a class method."""

    name: str
    threshold: float | None
    _rule: Callable[[dict[str, Any]], object]

    @classmethod
    def token_count(cls, threshold: int) -> EscalationSignal:
        """Fires when the turn's `token_count` is above `threshold`."""
        return cls._comparing("token_count", threshold, operator.gt)

    @classmethod
    def confidence_below(cls, threshold: float) -> EscalationSignal:
        """Fires when the turn's `confidence`, from 0 to 1, is below `threshold`."""
        return cls._comparing("confidence", threshold, operator.lt)

    @classmethod
    def tool_call_depth(cls, threshold: int) -> EscalationSignal:
        """Fires when the turn's `tool_call_depth` is above `threshold`."""
        return cls._comparing("tool_call_depth", threshold, operator.gt)

    @classmethod
    def custom(cls, rule: Callable[[dict[str, Any]], object], *, name: str = "custom") -> EscalationSignal:
        """Fires when `rule` returns true.

        It gets a dict of the keywords given to `select_model` or `check`.
        """
        if not callable(rule) or inspect.iscoroutinefunction(rule):
            raise TypeError("rule must be a plain function that takes a dict")
        return cls(name, None, rule)

    @classmethod
    def _comparing(
        cls, name: str, threshold: float, passes: Callable[[float, float], bool]
    ) -> EscalationSignal:
        _check_measure(name, threshold)
        return cls(name, threshold, functools.partial(_compare, name, passes, threshold))


def _compare(
    name: str, passes: Callable[[float, float], bool], threshold: float, turn: dict[str, Any]
) -> bool:
    return turn.get(name) is not None and passes(turn[name], threshold)


def _check_measure(name: str, value: Any) -> None:
    most, wanted = (1, "from 0 to 1") if name == "confidence" else (2**48, "of 0 or more")
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= most:
        raise ValueError(f"{name} must be a number {wanted}, not {value!r}")


class BudgetAwareEscalation:
    """Chooses between a cheap model and a strong one, turn by turn. One instance can serve many runs.

    Args:
        primary_model: The model for ordinary turns.
        escalate_model: The model for hard ones.
        escalate_on: One signal or several. Any one of them is enough to escalate.
        on_nudge: Whether to escalate also when a guard has just told the run that it is repeating itself.
        budget: A budget that must be able to pay, besides the limits of the current run.
        provider: The provider of `escalate_model`, for its price.
    """

    def __init__(
        self,
        primary_model: str,
        escalate_model: str,
        escalate_on: EscalationSignal | Iterable[EscalationSignal] = (),
        *,
        on_nudge: bool = True,
        budget: BudgetGuard | None = None,
        provider: str | None = None,
    ) -> None:
        for name, model in (("primary_model", primary_model), ("escalate_model", escalate_model)):
            if not isinstance(model, str) or not model.strip():
                raise ValueError(f"{name} must be a model's name, not {model!r}")
        signals = tuple(escalate_on) if isinstance(escalate_on, Iterable) else (escalate_on,)
        if not all(isinstance(signal, EscalationSignal) for signal in signals):
            raise TypeError(
                "escalate_on takes EscalationSignals; for a function, use EscalationSignal.custom"
            )
        if not signals and not on_nudge:
            raise ValueError("with no signal and on_nudge=False, nothing would ever escalate")
        if not isinstance(budget, BudgetGuard | None):
            raise TypeError(f"budget must be a BudgetGuard, not {type(budget).__name__}")
        self.primary_model = primary_model
        self.escalate_model = escalate_model
        self.escalate_on = signals
        self._on_nudge = on_nudge
        self._provider = provider
        self._budget = implicit_run([] if budget is None else [budget])
        # For each run: its number of loop nudges, and its step and call counts when we first saw that number.
        self._nudges: weakref.WeakKeyDictionary[Run, tuple[int, tuple[int, int]]] = (
            weakref.WeakKeyDictionary()
        )

    def select_model(self, **turn: Any) -> str:
        """Returns the model to use for the next call.

        The built-in signals read `token_count`, `confidence` and `tool_call_depth`, and custom ones can read
        any keyword. To decide whether the budget can pay, the call is priced at `input_tokens` (by default
        `token_count`) and `max_output_tokens` (by default 4,096). Pass `nudge` to use it in place of the
        current run's latest nudge.
        """
        return self.escalate_model if self._escalation(turn) else self.primary_model

    def check(self, **turn: Any) -> None:
        """Raises `EscalationRequired` where `select_model` would escalate. That does not stop the run."""
        if escalation := self._escalation(turn):
            raise escalation

    def _escalation(self, turn: dict[str, Any]) -> EscalationRequired | None:
        unknown = turn.keys() - {*_MEASURES, "nudge"}
        if unknown and all(signal.threshold is not None for signal in self.escalate_on):
            raise TypeError(
                f"no signal reads {min(unknown)!r}; the keywords are {', '.join(_MEASURES)} and nudge"
            )
        for name in _MEASURES:
            if turn.get(name) is not None:
                _check_measure(name, turn[name])
        run = current_run()
        nudged = self._on_nudge and self._is_nudged(run, turn.get("nudge"))
        signal = next((signal for signal in self.escalate_on if _fires(signal, turn)), None)
        if not (signal or nudged) or not self._can_pay(run or self._budget, turn):
            return None

        limit = observed = None
        if signal is None:
            reason = "The run is repeating itself (on_nudge)"
        elif signal.threshold is None:
            reason = f"The signal {signal.name!r} fired (escalate_on)"
        else:
            limit, observed = signal.threshold, turn[signal.name]
            reason = f"{signal.name} is {observed}, past its threshold of {limit} (escalate_on)"
        escalation = EscalationRequired(
            f"{reason}: use {self.escalate_model} in place of {self.primary_model}.",
            guard=type(self).__name__,
            limit=limit,
            observed=observed,
        )
        escalation.target_model = self.escalate_model
        return escalation

    def _is_nudged(self, run: Run | None, given: Nudge | None) -> bool:
        """A nudge counts until the run's next step or call, however often it is asked about."""
        if given is not None:
            # A nudge to wrap up means that a limit is near, so a more expensive model would only do harm.
            return given.kind == "repeating"
        if run is None or not (nudges := loop_nudges(run)):
            return False
        now = run.steps_taken, run.calls_used
        seen, then = self._nudges.get(run, (None, now))
        if seen != nudges:
            self._nudges[run] = nudges, now
        return seen != nudges or then == now

    def _can_pay(self, run: Run, turn: Mapping[str, Any]) -> bool:
        left = Limits(run, self._budget).cost_left()
        if left is None:
            return True
        model = Model.find(self.escalate_model, self._provider)
        if model is None:
            Usage().cost(self.escalate_model, self._provider)  # Warns, once, of the missing price.
            return False
        fixed, per_token = model.quote(math.ceil(turn.get("input_tokens") or turn.get("token_count") or 0))
        usual = min(_USUAL_OUTPUT_TOKENS, model.max_output_tokens or _USUAL_OUTPUT_TOKENS)
        output_tokens: float = turn.get("max_output_tokens") or usual
        return fixed + per_token * output_tokens <= left


def _fires(signal: EscalationSignal, turn: dict[str, Any]) -> bool:
    try:
        return bool(signal._rule(turn))
    except Exception:
        _log.exception("The escalation signal %r failed, and was skipped for this turn", signal.name)
        return False
