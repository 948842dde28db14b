"""Types of the native module: usage and prices.

Counts follow OpenTelemetry: `input_tokens` and `output_tokens` are totals, and the other counts are parts
of them. `cache_write_1h_tokens` is a part of `cache_write_tokens`.
"""

from datetime import datetime
from typing import final

from typing_extensions import Self

__all__ = ["Model", "Usage", "add_prices", "estimate_cost", "forget_prices", "price_snapshot"]

@final
class Usage:
    """What one model call used. Immutable, and held in disjoint buckets so that each is priced once."""

    def __new__(
        cls,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cache_write_1h_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        web_searches: int | None = None,
        service_tier: str | None = None,
    ) -> Self: ...
    @staticmethod
    def parse(
        usage: object, earlier: Usage | None = None, service_tier: object = None, web_searches: int = 0
    ) -> Usage | None:
        """Reads any API's usage, or a reply that holds it, as a dict or an object. Never raises on data.

        None if it is missing, malformed or all zeros. In a stream, pass the last result as `earlier`: the
        values given here replace its own. `service_tier` and `web_searches` are for APIs that report them
        outside the usage.
        """
    def cost(
        self, model: str | None, provider: str | None = None, base_url: str | None = None
    ) -> float | None:
        """The reported cost, else the model's price, else None with one warning for each model."""
    def as_dict(self) -> dict[str, int | str]:
        """`input_tokens`, `output_tokens`, and each other part that is not zero. `parse` reads it back."""
    @property
    def tokens(self) -> int: ...
    @property
    def input_tokens(self) -> int: ...
    @property
    def output_tokens(self) -> int: ...
    @property
    def reported_cost_usd(self) -> float | None: ...

@final
class Model:
    """A model with known prices. Lookups are cached; do not keep one, since prices can be registered."""

    @staticmethod
    def find(name: str, provider: str | None = None, base_url: str | None = None) -> Model | None:
        """A known `base_url` decides the provider. With any other, "" included, `provider` is a hint."""
    @staticmethod
    def require(name: str, provider: str | None = None, base_url: str | None = None) -> Model:
        """Like `find`, but raises an `UnknownModelError` that says how to give a price."""
    def cost(self, usage: Usage) -> float:
        """The reported cost, else the price."""
    def quote(
        self,
        input_tokens: int,
        service_tier: object = None,
        web_searches: int = 0,
        cache_write: bool = True,
        audio: bool = False,
    ) -> tuple[float, float]:
        """The worst case: dollars for the input, searches and fees, and dollars for each output token."""
    @property
    def id(self) -> str: ...
    @property
    def registered(self) -> bool: ...
    @property
    def provider(self) -> str | None: ...
    @property
    def max_output_tokens(self) -> int | None: ...
    @property
    def context_window(self) -> int | None: ...

def estimate_cost(
    model: str,
    input_tokens: int = 0,
    output_tokens: int = 0,
    provider: str | None = None,
    *,
    cache_read_tokens: int | None = None,
    cache_write_tokens: int | None = None,
    cache_write_1h_tokens: int | None = None,
    reasoning_tokens: int | None = None,
    web_searches: int | None = None,
    service_tier: str | None = None,
    usage: object = None,
    at: datetime | None = None,
) -> float:
    """The cost of one call in US dollars. Raises `UnknownModelError` if the model has no known price."""

def price_snapshot() -> tuple[str, str]:
    """The date of the bundled prices, as YYYY-MM-DD, and their source with its version."""

def add_prices(models: list[tuple[str, str | None, str]]) -> None:
    """Registers all of `(name, provider, JSON record)`, or none."""

def forget_prices() -> None:
    """Drops registered prices, and the memory of which models were warned about."""
