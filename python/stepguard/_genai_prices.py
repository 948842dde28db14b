"""Turns the models of genai-prices into the core's records (see src/prices/model.rs).

The bundled snapshot is built with this, and the core calls `installed_price` for a model that the snapshot
lacks. The package is optional and may be of any version, so its objects are read by their attributes alone.
"""

from __future__ import annotations

import calendar
import json
import logging
import re
from datetime import date, datetime
from functools import cache
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Our unit for each of their prices, and what the price is multiplied by. Of two for one unit, the later wins.
_UNITS = {
    "input_mtok": ("input", 1),
    "input_audio_mtok": ("input_audio", 1),
    "input_image_mtok": ("input_image", 1),
    "cache_read_mtok": ("cache_read", 1),
    "cache_audio_read_mtok": ("cache_read_audio", 1),
    "cache_write_mtok": ("cache_write", 1),
    "cache_write_1h_mtok": ("cache_write_1h", 1),
    "output_mtok": ("output", 1),
    "output_reasoning_mtok": ("reasoning", 1),
    "output_audio_mtok": ("output_audio", 1),
    "output_image_mtok": ("output_image", 1),
    "web_searches_kcount": ("web_search", 1),
    "requests_kcount": ("request", 1),
    "audio_hours": ("second", 1000 / 3600),
    "input_audio_hours": ("second", 1000 / 3600),
    "input_mchars": ("character", 1),
    "input_document_kpages": ("page", 1),
    "input_annotated_document_kpages": ("page", 1),
}
_TIERS = ("flex", "priority", "fast", "ultrafast", "batch")
# A model needs a price for one of these. Otherwise it is unknown rather than free.
REQUIRED_UNITS = {"input", "request", "image", "second", "character", "page"}
# The providers to try, in order, for a model name that has no provider and that genai-prices cannot place.
MAKERS = ["openai", "anthropic", "aws", "google", "mistral", "cohere", "x-ai", "perplexity"]
# The first Claude version that costs 10% more when pinned to a region. Bedrock has separate model names for
# those calls.
_CLAUDE_REGIONAL_SINCE = {"anthropic": (4, 6), "google": (4, 5)}


def installed_price(name: str, provider: str | None) -> tuple[str, str, str] | None:
    """The id, provider and record of the model that has exactly this name in the installed genai-prices.

    Its own rules match by prefix, which would give a new `-pro` model the price of a cheaper one.
    """
    try:
        for candidate in _providers_to_try(name, provider):
            for model in candidate.models:
                is_named = model.id.lower() == name or name in literal_names(model.match)
                if is_named and (priced := record(candidate.id, model)):
                    return model.id, candidate.id, json.dumps(priced)
    except Exception as problem:  # A broken package must only leave the price unknown.
        _warn_once(repr(problem))
    return None


@cache
def _package() -> Any:
    try:
        return import_module("genai_prices.data_snapshot")
    except Exception as problem:
        if getattr(problem, "name", None) not in ("genai_prices", "genai_prices.data_snapshot"):
            _warn_once(repr(problem))
        return None


@cache
def _warn_once(problem: str) -> None:
    logging.getLogger("stepguard").warning(
        "The installed genai-prices cannot be read, so its prices are not used: %s", problem
    )


def _providers_to_try(name: str, provider: str | None) -> list[Any]:
    providers = _package().get_snapshot().providers if _package() else []
    by_id = {each.id: each for each in providers}
    if provider is None:
        matching = [each.id for each in providers if each.model_match and each.model_match.is_match(name)]
        ids = [*matching[:1], *MAKERS]
    else:
        provider = "google" if provider == "vertex" else provider
        ids = [provider, *(getattr(by_id.get(provider), "fallback_model_providers", None) or [])]
    return [by_id[each] for each in dict.fromkeys(ids) if each in by_id]


def literal_names(clause: Any) -> Iterator[str]:
    """The model names that one of genai-prices' matching rules spells out literally."""
    ((kind, value),) = vars(clause).items()
    if isinstance(value, list):
        for part in value:
            yield from literal_names(part)
    elif kind != "regex":
        yield value.lower()
    elif literal := re.fullmatch(r"\^((?:[\w/=-]|\\[.\[\]])+)\$", value):
        yield literal[1].replace("\\", "")


def record(provider: str, model: Any) -> dict[str, Any] | None:
    """Converts a model to the core's record. Returns None if it has no price that the core can apply."""
    periods = [
        _price_sheet(priced) for priced in (model.prices if isinstance(model.prices, list) else [model])
    ]
    if not any(REQUIRED_UNITS & period["rates"].keys() for period in periods):
        return None
    variants = [
        {**_price_sheet(variant), "tier": tier}
        for variant in getattr(model, "price_variants", None) or []
        for key, tier in variant.when.items()
        if len(variant.when) == 1 and key in ("service_tier", "speed", "processing") and tier in _TIERS
    ]
    fields = {
        "periods": periods,
        "variants": variants,
        "context_window": model.context_window,
        "regional": _regional(provider, model.id),
    }
    return {key: value for key, value in fields.items() if value}


def _regional(provider: str, name: str) -> float | None:
    since = _CLAUDE_REGIONAL_SINCE.get(provider)
    version = re.match(r"claude-[a-z]+-(\d+)(?:-(\d\d?)\b)?", name)
    return 1.1 if since and version and (int(version[1]), int(version[2] or 0)) >= since else None


def _price_sheet(priced: Any) -> dict[str, Any]:
    rates = {}
    for key, (unit, scale) in _UNITS.items():
        if (price := vars(priced.prices).get(key)) is not None:
            steps = [(0, getattr(price, "base", price))]
            steps += [(tier.start, tier.price) for tier in getattr(price, "tiers", [])]
            rates[unit] = [(above, round(float(each) * scale, 15)) for above, each in steps]
    sheet: dict[str, Any] = {"rates": rates}
    when: Any = getattr(priced, "constraint", None)
    if hasattr(when, "start_date"):
        sheet["when"] = {"since": calendar.timegm(when.start_date.timetuple())}
    elif when is not None:
        ends = [datetime.combine(date(2000, 1, 2), end) for end in (when.start_time, when.end_time)]
        sheet["when"] = {"daily": [calendar.timegm(end.utctimetuple()) % 86_400 for end in ends]}
    return sheet
