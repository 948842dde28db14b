"""Rebuilds src/prices/snapshot.tsv from genai-prices, with what that lacks from litellm.

    python scripts/update_prices.py

It needs stepguard and genai-prices installed; pin the same genai-prices for the tests, which compare the two.
litellm is fetched with uv into a temporary directory, without its dependencies, and none of its code is run.
It gives maximum output sizes, tiers, regional prices, and the big providers' models that genai-prices lacks.

The snapshot is sorted lines, which the core searches in place:

    about     <tab> JSON
    model     <tab> provider <tab> id   <tab> JSON (see src/prices/model.rs)
    name      <tab> provider <tab> name <tab> the model's provider <tab> its id

genai-prices matches names by prefixes and substrings, which would give a new `-pro` model the price of the
model that its name begins with. So its rules are applied here, once, to names that are known to exist.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id

from stepguard._genai_prices import MAKERS, REQUIRED_UNITS, literal_names, record

SNAPSHOT = Path(__file__).resolve().parent.parent / "src" / "prices" / "snapshot.tsv"
# For each provider and name, litellm's entries. Google can have two: the Gemini API's and Vertex's.
Entries = dict[str, dict[str, list[dict[str, Any]]]]
TOKEN_COSTS = {
    "input": "input_cost_per_token",
    "input_audio": "input_cost_per_audio_token",
    "input_image": "input_cost_per_image_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": r"cache_creation_input_token_cost_above_\d+hr",
    "output": "output_cost_per_token",
    "reasoning": "output_cost_per_reasoning_token",
    "output_audio": "output_cost_per_audio_token",
    "output_image": "output_cost_per_image_token",
}
TEXT_MODES = ("chat", "responses", "completion", "embedding")
# By the entry's mode, for a model without a price for tokens. Of several resolutions, the dearest counts.
OTHER_COSTS = {
    "image_generation": {"image": r"(in|out)put_cost_per_image(_[\d.]+K?)?"},
    "chat": {"request": "output_cost_per_image"},  # A clip of music is listed as an image.
    "image_edit": {"image": "output_cost_per_image"},
    "video_generation": {"second": r"output_cost_per(_video_per)?_second(_\d+[pk])?"},
    "audio_speech": {"character": "input_cost_per_character", "request": "output_cost_per_image"},
    "audio_transcription": {"second": "input_cost_per_second"},
    "ocr": {"page": "(ocr|annotation)_cost_per_page"},
    "rerank": {"request": "input_cost_per_query"},
}
TIER_SUFFIXES = {"flex": "flex", "priority": "priority", "ultrafast": "ultrafast", "batch": "batches"}
LITELLM_PROVIDERS = {"azure_ai": "azure", "fireworks_ai": "fireworks", "text-completion-openai": "openai"}
VERTEX = {"id": "vertex", "url": r"^https://[^/?#]*aiplatform\.[^/?#]*googleapis\.com", "alias": "vertex"}
BY_ID = {provider.id: provider for provider in providers}


def pattern(clause: Any) -> str:
    """A rule for a provider's aliases, as a regular expression."""
    ((kind, value),) = vars(clause).items()
    if kind == "or_":
        return "|".join(map(pattern, value))
    if kind == "and_":
        first, second = map(pattern, value)
        return f"{first}.*{second}|{second}.*{first}"
    return {"contains": "{}", "starts_with": "^{}", "equals": "^{}$"}[kind].format(re.escape(value.lower()))


def litellm_rates(entries: list[dict[str, Any]], costs: dict[str, str]) -> dict[str, list[tuple[int, float]]]:
    rates = {}
    for unit, field in costs.items():
        steps: dict[int, float] = {}
        for key, cost in (item for entry in entries for item in entry.items()):
            if cost and (match := re.fullmatch(rf"{field}(_above_(?P<size>\d+)k_tokens)?", key)):
                above = 1000 * int(match["size"] or 0)
                scale = 1e6 if unit in TOKEN_COSTS or unit == "character" else 1e3
                steps[above] = max(steps.get(above, 0), round(cost * scale, 9))
        if 0 in steps:
            rates[unit] = sorted(steps.items())
    return rates


def litellm_record(entries: list[dict[str, Any]]) -> dict[str, Any] | None:
    """A price of zero often stands for an unknown one there, so it is believed only of moderation."""
    mode = entries[0].get("mode", "")
    rates = litellm_rates(entries, TOKEN_COSTS)
    if "input" not in rates:
        rates = litellm_rates(entries, OTHER_COSTS.get(mode, {}))
    elif "output" not in rates and "output_image" in rates:
        rates["output"] = rates["output_image"]
    if mode == "moderation" and not rates and entries[0].get("input_cost_per_token") == 0:
        rates = {"request": [(0, 0.0)]}
    if not REQUIRED_UNITS & rates.keys() or any("tiered_pricing" in entry for entry in entries):
        return None
    searches = [cost for entry in entries for cost in entry.get("search_context_cost_per_query", {}).values()]
    if any(searches):
        rates["web_search"] = [(0, round(1000 * max(searches), 9))]
    window = largest(entries, "max_input_tokens")
    return {"periods": [{"rates": rates}], **({"context_window": window} if window else {})}


def largest(entries: list[dict[str, Any]], size: str) -> int:
    return max((entry[size] for entry in entries if isinstance(entry.get(size), int)), default=0)


def add_long_cache_writes(model: dict[str, Any], entries: list[dict[str, Any]]) -> None:
    """genai-prices lacks some prices of caches that are kept for hours, such as OpenAI's."""
    rates = litellm_rates(entries, TOKEN_COSTS)
    sheets = [sheet["rates"] for sheet in (*model["periods"], *model.get("variants", []))]
    if {"cache_write", "cache_write_1h"} <= rates.keys() and not any(
        "cache_write_1h" in each for each in sheets
    ):
        multiple = rates["cache_write_1h"][0][1] / rates["cache_write"][0][1]
        for each in sheets:
            if steps := each.get("cache_write"):
                each["cache_write_1h"] = [(above, round(price * multiple, 9)) for above, price in steps]


def add_multiples(provider: str, model: dict[str, Any], entries: list[dict[str, Any]]) -> None:
    """Adds the tiers and the regional price that `model` lacks, as multiples, which outlast new prices."""
    found: dict[str, list[float]] = defaultdict(list)
    for entry in entries:
        for tier, suffix in TIER_SUFFIXES.items():
            for key in ("input_cost_per_token", "output_cost_per_token"):
                if entry.get(key) and entry.get(f"{key}_{suffix}"):
                    found[tier].append(round(entry[f"{key}_{suffix}"] / entry[key], 3))
        found["regional"] += [cost for key, cost in entry.items() if re.match("regional_.*_multiplier", key)]
        if provider == "anthropic":
            for key, kind in [("us", "regional"), ("fast", "fast")]:
                found[kind] += filter(None, [entry.get("provider_specific_entry", {}).get(key)])
    if provider == "openai":  # It reports a fast call as a priority one.
        found["fast"] = found["priority"]
    listed = {variant["tier"] for variant in model.get("variants", [])}
    multiples = {kind: max(each) for kind, each in sorted(found.items()) if each and kind not in listed}
    if "regional" in multiples:
        model.setdefault("regional", multiples.pop("regional"))
    if multiples:
        model["tiers"] = multiples


def before_rerouting(model: dict[str, Any]) -> dict[str, Any]:
    """The Gemini API bills some old models as the new ones that now serve them. Vertex does not."""
    rerouted = model["periods"][1]["when"]["since"]
    variants = [each for each in model.get("variants", []) if each.get("when", {}).get("since", 0) < rerouted]
    return {**model, "periods": model["periods"][:1], "variants": variants}


def read_litellm(requirement: str) -> tuple[str, Entries]:
    """litellm's version and its entries."""
    with tempfile.TemporaryDirectory() as target:
        install = ["uv", "pip", "install", "-q", "--no-deps", "--only-binary=:all:", "--target", target]
        subprocess.run([*install, requirement], check=True)
        (metadata,) = Path(target).glob("litellm-*.dist-info")
        table = json.loads(Path(target, "litellm/model_prices_and_context_window_backup.json").read_bytes())
    entries: Entries = defaultdict(dict)
    for key, entry in table.items():
        seller = entry.get("litellm_provider") or ""
        known_as = "google" if seller.startswith("vertex_ai") else LITELLM_PROVIDERS.get(seller, seller)
        provider = find_provider_by_id(providers, known_as)
        if provider is None or entry.get("mode") not in (*TEXT_MODES, *OTHER_COSTS, "moderation"):
            continue
        prefix, _, rest = key.lower().partition("/")
        name = rest if rest and seller.startswith(prefix) else key.lower()
        if "/" not in name or provider.id not in (*MAKERS, "azure"):  # Those are regions, plans and sizes.
            entries[provider.id].setdefault(name, []).append(entry)
    return metadata.stem.removeprefix("litellm-"), entries


def resolve_names(
    entries: Entries, litellm_only: dict[tuple[str, str], Any]
) -> dict[str, dict[str, tuple[str, str]]]:
    """For each provider, and for "*", which stands for none: each name's model."""
    owner = {id(model): provider.id for provider in providers for model in provider.models}
    listed = {
        provider.id: [
            *(name for name, each in entries[provider.id].items() if each[0]["mode"] in TEXT_MODES),
            *(name for model in provider.models for name in (model.id.lower(), *literal_names(model.match))),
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
        for source in sources:
            for seller, name in litellm_only:
                if seller == source.id and (source is provider or name not in table):
                    table[name] = seller, name

    names["*"] = {}
    for name in {name for table in names.values() for name in table}:
        matching = [each.id for each in providers if each.model_match and each.model_match.is_match(name)]
        if seller := next((each for each in [*matching[:1], *MAKERS] if name in names[each]), None):
            names["*"][name] = names[seller][name]
    return names


def litellm_only_models(entries: Entries) -> dict[tuple[str, str], dict[str, Any]]:
    """The makers' models that only litellm prices.

    genai-prices knows a name that it spells out. It may catch another by a prefix, and is then believed
    only of a text model, and if litellm's price is not well above all of its own.
    """
    models = {}
    for seller in MAKERS:
        for name, each in entries[seller].items():
            if (own := litellm_record(each)) is None:
                continue
            found = BY_ID[seller].find_model(name, all_providers=providers)
            if found and (known := record(seller, found)):
                is_spelled = name in (found.id.lower(), *literal_names(found.match))
                is_text = each[0]["mode"] in TEXT_MODES
                if is_spelled or (is_text and output_price(own) <= 1.5 * output_price(known)):
                    continue
            models[seller, name] = own
    return models


def output_price(model: dict[str, Any]) -> float:
    return max(float(period["rates"].get("output", [(0, 0)])[0][1]) for period in model["periods"])


def build(litellm: str, day: str) -> list[str]:
    litellm_version, entries = read_litellm(litellm)
    models = litellm_only_models(entries)
    names = resolve_names(entries, models)

    own: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    by_bare_name: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for seller, table in entries.items():
        for name, each in table.items():
            by_bare_name[name.rpartition("/")[2]] += each
            if (target := names[seller].get(name)) and target[0] == seller:
                own[target] += each

    rerouted = []
    for provider in providers:
        for model in provider.models:
            if priced := record(provider.id, model):
                models[provider.id, model.id] = priced
                if provider.id == "google" and "Vertex AI pricing is separate" in (
                    model.price_comments or ""
                ):
                    rerouted.append(model.id)
    for (seller, name), priced in models.items():
        add_long_cache_writes(priced, own[seller, name])
        add_multiples(seller, priced, own[seller, name])
        # The largest size that anyone lists for a model, since a reservation must not fall short.
        sources = own[seller, name], by_bare_name[name.lower().rpartition("/")[2]]
        if size := next(filter(None, (largest(each, "max_output_tokens") for each in sources)), None):
            priced["max_output_tokens"] = size
    models.update({("vertex", name): before_rerouting(models["google", name]) for name in rerouted})
    names["vertex"] = {
        name: ("vertex", model) if ("vertex", model) in models else (seller, model)
        for name, (seller, model) in names["google"].items()
    }

    about = {
        "date": day,
        "source": f"genai-prices {version('genai-prices')}",
        "further": f"litellm {litellm_version}",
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
