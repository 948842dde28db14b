"""What model calls cost, and prices for models that the bundled snapshot lacks."""

from __future__ import annotations

import json
import math
import os

from stepguard._core import add_prices, estimate_cost
from stepguard._json import read_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

__all__ = ["estimate_cost", "load_prices", "register_price"]

_FILE_VERSION = 1
_LARGEST_FILE_BYTES = 8 << 20
_LARGEST_NUMBER = 10**12
_TOKEN_PRICES = (
    "input_per_mtok",
    "output_per_mtok",
    "cache_read_per_mtok",
    "cache_write_per_mtok",
    "cache_write_1h_per_mtok",
)
_SIZES = ("max_output_tokens", "context_window")
_KEYS = ("model", "provider", *_TOKEN_PRICES, "per_call", "web_search_per_thousand", "long_context", *_SIZES)


class RegisteredPrices:
    """Remembers the prices that this process has registered, so that its children can do the same."""

    # More would not fit in an environment variable. So many prices belong in a price file.
    MOST_MODELS = 500

    def __init__(self) -> None:
        self.on_change: Callable[[], None] | None = None
        # A file's path, or a model's record.
        self._calls: dict[object, str | tuple[str, str | None, str]] = {}

    def note(self, call: str | tuple[str, str | None, str]) -> None:
        key = call if isinstance(call, str) else call[:2]
        if self._calls.pop(key, None) or isinstance(call, str) or len(self._calls) < self.MOST_MODELS:
            self._calls[key] = call
            if self.on_change:
                self.on_change()

    def calls(self, *, files_only: bool = False) -> list[Any]:
        return [call for call in list(self._calls.values()) if isinstance(call, str) or not files_only]

    def repeat(self, calls: list[Any]) -> list[str]:
        """Registers a parent's prices, and then this process's own on top.

        Returns the errors that occurred.
        """
        problems = []
        for call in [*calls, *self.calls()] if calls else ():
            try:
                load_prices(call) if isinstance(call, str) else _register(call)
            except (OSError, ValueError) as problem:
                problems.append(str(problem))
        return problems


registered = RegisteredPrices()


def register_price(
    model: str,
    input_per_mtok: float | None = None,
    output_per_mtok: float | None = None,
    *,
    per_call: float | None = None,
    provider: str | None = None,
    cache_read_per_mtok: float | None = None,
    cache_write_per_mtok: float | None = None,
    cache_write_1h_per_mtok: float | None = None,
    web_search_per_thousand: float | None = None,
    long_context: Mapping[str, float] | None = None,
    max_output_tokens: int | None = None,
    context_window: int | None = None,
) -> None:
    """Sets a model's price for this process, in US dollars per million tokens. It overrides a bundled price.

    The price also applies to the model's name with a date or a prefix added, and to every provider unless you
    give one. Cached tokens cost as much as input tokens unless you price them. `long_context` is a dict with
    `above_tokens` and the `*_per_mtok` prices for calls with more input than that. `per_call` is a price in
    dollars for each call, on top of its tokens. If you give it, you can leave out the token prices.
    """
    _register(_record(locals()))


def _register(record: tuple[str, str | None, str]) -> None:
    add_prices([record])
    registered.note(record)


def load_prices(path: str | os.PathLike[str]) -> int:
    """Registers every model in a price file, and returns their number. If any is invalid, none is registered.

    The file is JSON: `{"version": 1, "models": [...]}`, each model being the arguments of `register_price`.
    """
    path = os.fspath(path)
    document = read_json(path, _LARGEST_FILE_BYTES)
    try:
        records = _records(document)
        add_prices(records)
    except ValueError as problem:
        raise ValueError(f"{path} is not a valid price file: {problem}") from None
    registered.note(os.path.abspath(path))
    return len(records)


def _records(document: object) -> list[tuple[str, str | None, str]]:
    if not isinstance(document, dict) or type(document.get("version")) not in (int, float):
        raise ValueError('it must have the form {"version": 1, "models": [...]}, with no quotes around the 1')
    if document["version"] != _FILE_VERSION:
        raise ValueError(
            f"it has version {document['version']}, and this stepguard reads version {_FILE_VERSION}; "
            "a newer file needs a newer stepguard"
        )
    _check_keys(document, ("version", "models"))
    if not isinstance(document.get("models"), list):
        raise ValueError('"models" must be a list')
    records = {}
    for number, entry in enumerate(document["models"], 1):
        try:
            name, provider, _ = record = _record(entry)
            key = name.strip().lower(), provider and provider.strip().lower()
            if key in records:
                raise ValueError(f"{name!r} is listed twice")
        except ValueError as problem:
            raise ValueError(f"model {number}: {problem}") from None
        records[key] = record
    return list(records.values())


def _record(entry: Any) -> tuple[str, str | None, str]:
    """Checks one model's settings, and lays them out as the snapshot's models are."""
    _check_keys(entry, _KEYS)
    for key in ("model", "provider"):
        name = entry.get(key)
        if not (isinstance(name, str) and name.strip()) and (key == "model" or name is not None):
            raise ValueError(f"{key} must be a name, not {name!r:.60}")

    given = [key for key in _TOKEN_PRICES if entry.get(key) is not None]
    if given or entry.get("per_call") is None:
        given = [*_TOKEN_PRICES[:2], *given]
    rates = {key: [(0, _price(entry, key))] for key in given}
    if (long_context := entry.get("long_context")) is not None:
        _check_keys(long_context, ("above_tokens", *_TOKEN_PRICES))
        above = _size(long_context, "above_tokens")
        for key in _TOKEN_PRICES:
            if long_context.get(key) is not None:
                if key not in rates:
                    raise ValueError(f"long_context has {key}, so the model needs {key} too")
                rates[key].append((above, _price(long_context, key)))
    units = {key.removesuffix("_per_mtok"): steps for key, steps in rates.items()}
    if entry.get("per_call") is not None:
        units["request"] = [(0, 1000 * _price(entry, "per_call"))]
    if entry.get("web_search_per_thousand") is not None:
        units["web_search"] = [(0, _price(entry, "web_search_per_thousand"))]
    sizes = {key: _size(entry, key) for key in _SIZES if entry.get(key) is not None}
    return entry["model"], entry.get("provider"), json.dumps({"periods": [{"rates": units}], **sizes})


def _check_keys(entry: Any, known: tuple[str, ...]) -> None:
    if not hasattr(entry, "keys"):
        raise ValueError(f"expected an object with the keys {', '.join(known)}, not {entry!r:.60}")
    for key in entry:
        if key not in known:
            raise ValueError(f"unknown key {key!r:.60}; the keys are {', '.join(known)}")


def _price(entry: Mapping[str, Any], key: str) -> float:
    price: Any = entry.get(key)
    is_number = hasattr(price, "__float__") and not isinstance(price, bool)
    try:
        dollars = float(price) if is_number else math.nan
    except OverflowError:
        dollars = math.inf
    if not 0 <= dollars <= _LARGEST_NUMBER:
        raise ValueError(f"{key} must be a number of dollars, zero or more, not {price!r:.60}")
    return dollars


def _size(entry: Mapping[str, Any], key: str) -> int:
    size: Any = entry.get(key)
    if type(size) not in (int, float) or not 0 < size <= _LARGEST_NUMBER or size % 1:
        raise ValueError(f"{key} must be a whole number above zero, not {size!r:.60}")
    return int(size)
