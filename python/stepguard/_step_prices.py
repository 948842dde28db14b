"""Prices the tokens that the ReAct runner's steps report."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from stepguard._core import CostCeilingGuard, Limits, Model, Run, Spent, Usage
from stepguard.errors import UnknownModelError

_DEFAULT_RATES_PER_1K = (0.003, 0.015)


class Charge(NamedTuple):
    usage: Usage | None = None
    cost_usd: float = 0.0
    model: str | None = None
    # Set if the cost rests on the default rates although a model was named.
    unknown_price: UnknownModelError | None = None

    @property
    def tokens(self) -> int:
        return self.usage.tokens if self.usage else 0

    @property
    def spent(self) -> Spent | None:
        return self.usage and Spent(self.model, self.usage, self.cost_usd)


class StepPrices:
    """Prices tokens at the `CostCeilingGuard`'s rates, or else by model name, or else at default rates."""

    def __init__(self, guards: Iterable[object]) -> None:
        ceilings = (guard for guard in guards if isinstance(guard, CostCeilingGuard))
        ceiling = next(filter(_sets_prices, ceilings), CostCeilingGuard())
        self._rates = (ceiling.input_cost_per_1k, ceiling.output_cost_per_1k)
        self._model = ceiling.model
        self._warned = False

    def require_known(self, run: Run) -> None:
        """Refuses a step before it is taken, if the ceiling's own model has no price."""
        if self._model and None in self._rates and Limits(run).has_cost_cap:
            try:
                Model.require(self._model)
            except UnknownModelError as error:
                Limits(run).stop(error)

    def charge(self, model: str | None, input_tokens: int, output_tokens: int) -> Charge:
        counts = (input_tokens or 0, output_tokens or 0)
        usage = Usage(*counts)
        if not usage.tokens:
            return Charge()
        model = model or self._model
        cost = _at_rates(counts, self._rates)
        unrated = [count if rate is None else 0 for count, rate in zip(counts, self._rates, strict=True)]
        if not any(unrated):
            return Charge(usage, cost, model)
        unknown = None
        if model:
            try:
                return Charge(usage, cost + Model.require(model).cost(Usage(unrated[0], unrated[1])), model)
            except UnknownModelError as error:
                unknown = error
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{unknown or 'No model is named.'} Tokens are priced at $0.003 in and $0.015 out "
                "per thousand; set StepOutput(model=...) or the rates of CostCeilingGuard.",
                stacklevel=4,
            )
        return Charge(usage, cost + _at_rates(unrated, _DEFAULT_RATES_PER_1K), model, unknown)


def _sets_prices(ceiling: CostCeilingGuard) -> bool:
    return (ceiling.input_cost_per_1k, ceiling.output_cost_per_1k, ceiling.model) != (None, None, None)


def _at_rates(counts: Iterable[int], rates_per_1k: Iterable[float | None]) -> float:
    return sum(count * (rate or 0) / 1000 for count, rate in zip(counts, rates_per_1k, strict=True))
