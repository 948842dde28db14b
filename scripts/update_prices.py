"""Rebuilds src/prices/snapshot.tsv from genai-prices, with maximum output sizes from litellm.

    python scripts/update_prices.py

It reads the installed genai-prices; pin the same version for the tests, which compare the two. litellm is
fetched with uv into a temporary directory, without its dependencies, and none of its code is run.

The snapshot is sorted lines, which the core searches in place:

    about     <tab> JSON
    model     <tab> provider <tab> id   <tab> JSON (see src/prices/model.rs)
    name      <tab> provider <tab> name <tab> the model's provider <tab> its id

genai-prices matches names by prefixes and substrings, which would give a new `-pro` model the price of the
model that its name begins with. So its rules are applied here, once, to names that are known to exist.
"""

from __future__ import annotations

import argparse
import calendar
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

from genai_prices import types
from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id

SNAPSHOT = Path(__file__).resolve().parent.parent / "src" / "prices" / "snapshot.tsv"
UNITS = {
    "input_mtok": "input",
    "input_audio_mtok": "input_audio",
    "cache_read_mtok": "cache_read",
    "cache_audio_read_mtok": "cache_read_audio",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_1h",
    "output_mtok": "output",
    "output_reasoning_mtok": "reasoning",
    "output_audio_mtok": "output_audio",
    "output_image_mtok": "output_image",
    "web_searches_kcount": "web_search",
    "requests_kcount": "request",
}
TIERS = {"flex", "priority", "fast", "ultrafast", "batch"}
# Who is asked, in order, for a name that comes without a provider and that genai-prices cannot place.
MAKERS = ["openai", "anthropic", "aws", "google", "mistral", "cohere", "x-ai", "perplexity"]
LITELLM_PROVIDERS = {"azure_ai": "azure", "fireworks_ai": "fireworks", "text-completion-openai": "openai"}
VERTEX = {"id": "vertex", "url": r"^https://[^/?#]*aiplatform\.[^/?#]*googleapis\.com", "alias": "vertex"}
BY_ID = {provider.id: provider for provider in providers}


def stems(clause: Any) -> Iterator[str]:
    """The literal names in a rule."""
    ((kind, value),) = vars(clause).items()
    if isinstance(value, list):
        for part in value:
            yield from stems(part)
    elif kind != "regex":
        yield value.lower()
    elif literal := re.fullmatch(r"\^((?:[\w/=-]|\\[.\[\]])+)\$", value):
        yield literal[1].replace("\\", "")


def pattern(clause: Any) -> str:
    """A rule for a provider's aliases, as a regular expression."""
    ((kind, value),) = vars(clause).items()
    if kind == "or_":
        return "|".join(map(pattern, value))
    if kind == "and_":
        first, second = map(pattern, value)
        return f"{first}.*{second}|{second}.*{first}"
    return {"contains": "{}", "starts_with": "^{}", "equals": "^{}$"}[kind].format(re.escape(value.lower()))


def rates(prices: types.ModelPrice) -> dict[str, list[tuple[int, float]]]:
    def steps(price: Any) -> list[tuple[int, float]]:
        if isinstance(price, types.TieredPrices):
            return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
        return [(0, float(price))]

    return {
        UNITS[key]: steps(price) for key, price in vars(prices).items() if key in UNITS and price is not None
    }


def sheet(priced: Any) -> dict[str, Any]:
    when = getattr(priced, "constraint", None)
    result: dict[str, Any] = {"rates": rates(priced.prices)}
    if isinstance(when, types.StartDateConstraint):
        result["when"] = {"since": calendar.timegm(when.start_date.timetuple())}
    elif when is not None:
        ends = [types._utc_timetz(end) for end in (when.start_time, when.end_time)]
        result["when"] = {"daily": [end.hour * 3600 + end.minute * 60 + end.second for end in ends]}
    return result


def record(model: types.ModelInfo, max_output: int | None) -> dict[str, Any] | None:
    """None for a model without a price for text, which is then unknown rather than free."""
    periods = [sheet(priced) for priced in (model.prices if isinstance(model.prices, list) else [model])]
    if not any("input" in period["rates"] or "request" in period["rates"] for period in periods):
        return None
    variants = [
        {**sheet(variant), "tier": tier}
        for variant in model.price_variants or []
        for key, tier in variant.when.items()
        if len(variant.when) == 1 and key in ("service_tier", "speed", "processing") and tier in TIERS
    ]
    fields = {
        "periods": periods,
        "variants": variants,
        "context_window": model.context_window,
        "max_output_tokens": max_output,
    }
    return {key: value for key, value in fields.items() if value}


def before_rerouting(model: dict[str, Any]) -> dict[str, Any]:
    """The Gemini API bills some old models as the new ones that now serve them. Vertex does not."""
    rerouted = model["periods"][1]["when"]["since"]
    variants = [each for each in model.get("variants", []) if each.get("when", {}).get("since", 0) < rerouted]
    return {**model, "periods": model["periods"][:1], "variants": variants}


def litellm_sizes(requirement: str) -> tuple[str, dict[str, dict[str, int]]]:
    """litellm's version, and for each provider its names with their maximum output, or 0."""
    with tempfile.TemporaryDirectory() as target:
        install = ["uv", "pip", "install", "-q", "--no-deps", "--only-binary=:all:", "--target", target]
        subprocess.run([*install, requirement], check=True)
        (metadata,) = Path(target).glob("litellm-*.dist-info")
        table = json.loads(Path(target, "litellm/model_prices_and_context_window_backup.json").read_bytes())
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for key, entry in table.items():
        seller = entry.get("litellm_provider") or ""
        provider = find_provider_by_id(providers, LITELLM_PROVIDERS.get(seller, seller))
        if provider is None or entry.get("mode") not in ("chat", "responses", "completion", "embedding"):
            continue
        prefix, _, rest = key.lower().partition("/")
        name = rest if rest and seller.startswith(prefix) else key.lower()
        if "/" not in name or provider.id not in ("aws", "azure", "google"):  # Those are regions and plans.
            size = entry.get("max_output_tokens")
            sizes[provider.id][name] = size if isinstance(size, int) else 0
    return metadata.stem.removeprefix("litellm-"), sizes


def resolve_names(sizes: dict[str, dict[str, int]]) -> dict[str, dict[str, tuple[str, str]]]:
    """For each provider, and for "*", which stands for none: each name's model."""
    owner = {id(model): provider.id for provider in providers for model in provider.models}
    listed = {
        provider.id: [
            *sizes[provider.id],
            *(name for model in provider.models for name in (model.id.lower(), *stems(model.match))),
        ]
        for provider in providers
    }
    bare = [name for each in listed.values() for name in each if "/" not in name]
    names: dict[str, dict[str, tuple[str, str]]] = {}
    for provider in providers:
        table = names[provider.id] = {}
        sources = [provider, *(BY_ID[other] for other in provider.fallback_model_providers or [])]
        models = [model for source in sources for model in source.models]
        # A reseller may list a name that its maker covers only by a prefix.
        resold = [name for name in bare if provider.model_match and provider.model_match.is_match(name)]
        for name in [*(name for source in sources for name in listed[source.id]), *resold]:
            if found := provider.find_model(name, all_providers=providers):
                table[name] = owner[id(found)], found.id
        # The core takes dates off a name, so `ft:gpt-4o-2024-` has to be found as `ft:gpt-4o`.
        for name, target in list(table.items()):
            table.setdefault(re.sub(r"(-20\d\d)?[-@]?$", "", name), target)
        for model in models:
            table.setdefault(model.id.lower(), (owner[id(model)], model.id))

    names["*"] = {}
    for name in {name for table in names.values() for name in table}:
        claimants = [each.id for each in providers if each.model_match and each.model_match.is_match(name)]
        if seller := next((each for each in [*claimants[:1], *MAKERS] if name in names[each]), None):
            names["*"][name] = names[seller][name]
    return names


def build(litellm: str, day: str) -> list[str]:
    litellm_version, sizes = litellm_sizes(litellm)
    names = resolve_names(sizes)

    # The largest size that anyone lists for a model, since a reservation must not fall short.
    own_size: dict[tuple[str, str], int] = defaultdict(int)
    any_size: dict[str, int] = defaultdict(int)
    for seller, table in sizes.items():
        for name, size in table.items():
            any_size[name.rpartition("/")[2]] = max(any_size[name.rpartition("/")[2]], size)
            if (target := names[seller].get(name)) and target[0] == seller:
                own_size[target] = max(own_size[target], size)

    models = {}
    for provider in providers:
        for model in provider.models:
            size = own_size[provider.id, model.id] or any_size[model.id.lower().rpartition("/")[2]]
            if priced := record(model, size):
                models[provider.id, model.id] = priced
                if provider.id == "google" and "Vertex AI pricing is separate" in (
                    model.price_comments or ""
                ):
                    models["vertex", model.id] = before_rerouting(priced)
    names["vertex"] = {
        name: ("vertex", model) if ("vertex", model) in models else (seller, model)
        for name, (seller, model) in names["google"].items()
    }

    about = {
        "date": day,
        "source": f"genai-prices {version('genai-prices')}",
        "sizes": f"litellm {litellm_version}",
        # The first match wins, which does the work of the one look-ahead; Rust's regex has none.
        "providers": [VERTEX]
        + [
            {
                "id": provider.id,
                "url": "^(?:{})".format(re.sub(r"\(\?!claude.*?\$\)\)", "", provider.api_pattern)),
                "alias": pattern(provider.provider_match) if provider.provider_match else f"^{provider.id}$",
            }
            for provider in providers
        ],
    }
    compact = json.JSONEncoder(separators=(",", ":")).encode
    rows = [
        ("about", compact(about)),
        *(("model", *key, compact(model)) for key, model in models.items()),
        *(
            ("name", seller, name, *target)
            for seller, table in names.items()
            for name, target in table.items()
        ),
    ]
    return sorted("\t".join(row) + "\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuilds the bundled prices.")
    parser.add_argument("--litellm", default="litellm", help="a requirement, such as litellm==1.114.2")
    parser.add_argument("--date", type=date.fromisoformat, default=date.today(), help="the snapshot's date")
    args = parser.parse_args()
    lines = build(args.litellm, args.date.isoformat())
    SNAPSHOT.write_bytes("".join(lines).encode())
    print(f"{SNAPSHOT.name}: {sum(line.startswith('model') for line in lines)} models, {len(lines)} lines")


if __name__ == "__main__":
    main()
