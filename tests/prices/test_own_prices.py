"""`register_price` and the price file."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from stepguard import estimate_cost, load_prices, register_price
from stepguard._core import Model

FIXTURE = Path(__file__).parent.parent / "fixtures" / "prices-v1.json"
GOOD = {"model": "first", "input_per_mtok": 1, "output_per_mtok": 2}


def test_a_registered_price_covers_the_forms_of_its_name_only():
    assert Model.find("house-large") is None
    register_price("House-Large", 1, Decimal("2.5"))
    for name in ("house-large", "house-large-2027-01-01", "ollama/house-large"):
        assert estimate_cost(name, 1_000_000, 1_000_000, cache_read_tokens=10) == 3.5
    assert Model.find("house-large", "openai", "https://api.openai.com/v1")
    assert Model.find("house-large-pro") is None


def test_a_registered_price_replaces_the_bundled_one_in_every_thread_and_keeps_its_sizes():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(estimate_cost, "gpt-4o-2024-08-06", 1_000_000).result() == 2.5
        register_price("gpt-4o", 2, 8, provider="openai")
        assert pool.submit(estimate_cost, "gpt-4o-2024-08-06", 1_000_000).result() == 2
    assert Model.require("gpt-4o").max_output_tokens == 16_384
    assert estimate_cost("gpt-4o", 1_000_000, provider="azure") == 2.5
    assert estimate_cost("gpt-4o-mini", 1_000_000) == 0.15


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_version_1_file(tmp_path, encoding):
    path = tmp_path / "prices.json"
    path.write_bytes(FIXTURE.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_prices(path) == 2
    assert estimate_cost("llama3.3:70b", 1000, 1000, "ollama") == estimate_cost("ollama/llama3.3:70b", 5) == 0
    assert Model.find("llama3.3:70b", "groq") is None
    parts = {"cache_read_tokens": 1000, "cache_write_tokens": 3000, "cache_write_1h_tokens": 1000}
    assert estimate_cost("house-large", 5000, 1000, **parts, web_searches=1) == 0.0242
    assert estimate_cost("house-large", 100_000, 1000) == 0.208
    assert estimate_cost("house-large", 100_001, 1000) == 0.412004
    model = Model.require("house-large")
    assert (model.max_output_tokens, model.context_window) == (32_000, 400_000)


def with_second(**changes):
    return json.dumps({"version": 1, "models": [GOOD, {**GOOD, "model": "second", **changes}]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("// prices", "1:1: not JSON"),
        ("[]", "must have the form"),
        ('{"version": 2, "models": []}', "newer stepguard"),
        ('{"version": 1}', "must be a list"),
        ('{"version": 1, "version": 1}', "occurs twice"),
        ('{"version": 1, "models": [5]}', "model 1: expected an object"),
        ("[" * 200_000, "nested too deeply"),
        (" " * (9 << 20), "larger than the limit of 8 MiB"),
        (with_second(model="FIRST"), "model 2: 'FIRST' is listed twice"),
        (with_second(model=" "), "model must be a name"),
        (with_second(model="m" * 600), "at most 512 bytes"),
        (with_second(provider=5), "provider must be a name"),
        (with_second(input_per_token=1), "unknown key 'input_per_token'"),
        *(
            (with_second(output_per_mtok=bad), "output_per_mtok must")
            for bad in (None, -1, "2", True, 10**400)
        ),
        (with_second(input_per_mtok=float("nan")), "input_per_mtok must"),
        (with_second(max_output_tokens=0), "above zero"),
        (with_second(long_context={"input_per_mtok": 2}), "above_tokens must"),
        (
            with_second(long_context={"above_tokens": 5, "cache_read_per_mtok": 2}),
            "needs cache_read_per_mtok",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_a_faulty_file_is_named_and_registers_nothing(tmp_path, content, message):
    path = tmp_path / "prices.json"
    path.write_text(content)
    with pytest.raises(ValueError, match=rf"prices\.json.*{message}"):
        load_prices(path)
    assert Model.find("first") is None
