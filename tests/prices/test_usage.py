"""Usage from each API, as JSON and as its SDK's own objects."""

from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard import estimate_cost
from stepguard._core import Model, Usage

CACHED = {"input_tokens": 1000, "output_tokens": 200, "cache_read_tokens": 600, "reasoning_tokens": 50}
WRITTEN = {**CACHED, "cache_write_tokens": 300, "cache_write_1h_tokens": 100}
CHAT = {
    "prompt_tokens": 1000,
    "completion_tokens": 200,
    "total_tokens": 1200,
    "prompt_tokens_details": {"cached_tokens": 600, "audio_tokens": None},
    "completion_tokens_details": {"reasoning_tokens": 50},
}
RESPONSES = {
    "input_tokens": 1000,
    "output_tokens": 200,
    "total_tokens": 1200,
    "input_tokens_details": {
        "cached_tokens": 600,
        "cache_write_tokens": 300,
        "cache_write_tokens_details": {"ttl_30m_tokens": 200, "ttl_12h_tokens": 100},
    },
    "output_tokens_details": {"reasoning_tokens": 50},
}
ANTHROPIC = {
    "input_tokens": 100,
    "output_tokens": 200,
    "cache_read_input_tokens": 600,
    "cache_creation_input_tokens": 300,
    "cache_creation": {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100},
    "output_tokens_details": {"thinking_tokens": 50},
    "service_tier": "standard",
}
GEMINI = {
    "promptTokenCount": 900,
    "toolUsePromptTokenCount": 100,
    "cachedContentTokenCount": 600,
    "candidatesTokenCount": 150,
    "thoughtsTokenCount": 50,
    "totalTokenCount": 1200,
    "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 820}, {"modality": "AUDIO", "tokenCount": 80}],
    "trafficType": "ON_DEMAND_FLEX",
}
INTERACTIONS = {
    "total_input_tokens": 900,
    "total_tool_use_tokens": 100,
    "total_cached_tokens": 600,
    "total_output_tokens": 150,
    "total_thought_tokens": 50,
    "grounding_tool_count": [{"type": "google_search", "count": 2}],
}


def counts(raw, *rest):
    return Usage.parse(raw, *rest).as_dict()


@pytest.mark.parametrize(
    ("module", "class_name", "raw", "expected"),
    [
        ("openai.types", "CompletionUsage", CHAT, CACHED),
        ("openai.types.responses", "ResponseUsage", RESPONSES, WRITTEN),
        (
            "openai.types.create_embedding_response",
            "Usage",
            {"prompt_tokens": 8, "total_tokens": 8},
            {"input_tokens": 8, "output_tokens": 0},
        ),
        ("anthropic.types", "Usage", ANTHROPIC, WRITTEN),
        (
            "anthropic.types.beta",
            "BetaUsage",
            {**ANTHROPIC, "speed": "fast"},
            {**WRITTEN, "service_tier": "fast"},
        ),
        (
            "google.genai.types",
            "GenerateContentResponseUsageMetadata",
            GEMINI,
            {**CACHED, "input_audio_tokens": 80, "service_tier": "flex"},
        ),
        ("google.genai._gaos.types.interactions.usage", "Usage", INTERACTIONS, {**CACHED, "web_searches": 2}),
    ],
)
def test_each_api_as_json_and_as_an_object(module, class_name, raw, expected):
    assert counts(raw) == counts(expected) == expected
    assert counts(getattr(pytest.importorskip(module), class_name).model_validate(raw)) == expected


def test_langchain_usage_metadata():
    base = pytest.importorskip("langchain_openai.chat_models.base")
    assert counts(base._create_usage_metadata(CHAT)) == CACHED
    assert counts(base._create_usage_metadata(CHAT, "priority")) == {**CACHED, "service_tier": "priority"}
    details = {"cache_read": 600, "cache_creation": 0, **ANTHROPIC["cache_creation"]}
    from_anthropic = {"input_tokens": 1000, "output_tokens": 200, "input_token_details": details}
    assert counts({**from_anthropic, "output_token_details": {"reasoning": 50}}) == WRITTEN


def test_pydantic_ai_usage():
    usage = pytest.importorskip("pydantic_ai.usage")
    fields = {key.replace("reasoning", "output_reasoning"): count for key, count in WRITTEN.items()}
    parsed = Usage.parse(usage.RequestUsage(**fields, cost=Decimal(9), details={"input_tokens": 1}))
    assert (parsed.as_dict(), parsed.reported_cost_usd) == (WRITTEN, None)
    assert Usage.parse(usage.RequestUsage(input_tokens=1, unmeasured_requests=1)) is None


@pytest.mark.parametrize(
    "raw",
    [
        {"usage": CHAT, "service_tier": "default", "choices": [{"usage": "not this"}]},
        SimpleNamespace(usage=SimpleNamespace(**CHAT)),
        {**CHAT, "cache_read_input_tokens": 600},  # LiteLLM gives both spellings.
        {**CHAT, "prompt_tokens_details": None, "prompt_cache_hit_tokens": 600},  # DeepSeek
        {**CHAT, "completion_tokens": 150},  # xAI counts reasoning only in the total.
        {**CHAT, "prompt_tokens": 1000.0},
        {"inputTokens": 400, "outputTokens": 200, "cacheReadInputTokens": 600, "reasoningTokens": 50},
    ],
)
def test_compatible_shapes(raw):
    assert counts(raw) == CACHED


def test_the_tier_can_be_outside_the_usage():
    assert counts({"usage": CHAT, "service_tier": "flex"})["service_tier"] == "flex"
    assert counts(CHAT, None, "priority", 3) == {**CACHED, "service_tier": "priority", "web_searches": 3}


def test_audio_and_images_have_their_own_prices():
    heard = {**CHAT, "prompt_tokens_details": {"audio_tokens": 1000}}
    assert estimate_cost("gpt-audio", usage=heard) > 5 * estimate_cost("gpt-audio", 1000, 200)
    drawn = {
        "promptTokenCount": 10,
        "candidatesTokenCount": 1290,
        "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1290}],
    }
    assert estimate_cost("gemini-2.5-flash-image", usage=drawn) == pytest.approx(10 * 0.3e-6 + 1290 * 30e-6)


def test_the_latest_value_of_a_stream_wins():
    usage = Usage.parse({**ANTHROPIC, "output_tokens": 1, "output_tokens_details": None})
    for so_far in (120, 120, 200):
        delta = {**ANTHROPIC, "output_tokens": so_far, "input_tokens": None}
        del delta["cache_creation"]
        usage = Usage.parse(delta, usage)
    assert usage.as_dict() == WRITTEN
    assert Usage.parse({"output_tokens": 260}, usage).output_tokens == 260
    assert Usage.parse({}, usage) is None

    usage = Usage.parse({"promptTokenCount": 900})
    assert (usage.input_tokens, usage.output_tokens) == (900, 0)
    assert Usage.parse(GEMINI, Usage.parse(GEMINI, usage)).tokens == 1200


def test_iterations_outside_the_top_level_counts_are_added_at_their_own_model():
    def turn(kind, model=None, output=100):
        return {"type": kind, "model": model, "input_tokens": 1000, "output_tokens": output}

    def cost(*iterations):
        raw = {"input_tokens": 1000, "output_tokens": 100, "iterations": list(iterations)}
        return Usage.parse(raw, Usage.parse(raw)).cost("claude-haiku-4-5")

    haiku, opus = (estimate_cost(name, 1000, 100) for name in ("claude-haiku-4-5", "claude-opus-4-5"))
    assert cost(turn("message")) == haiku
    assert cost(turn("compaction"), turn("message")) == pytest.approx(2 * haiku)
    assert cost(turn("message"), turn("advisor_message", "claude-opus-4-5")) == pytest.approx(haiku + opus)
    served = turn("fallback_message", "claude-haiku-4-5")
    assert cost(turn("message", "claude-opus-4-5"), served) == pytest.approx(haiku + opus)
    assert cost(turn("message", "claude-opus-4-5", output=0), served) == haiku


@pytest.mark.parametrize(
    "reported",
    [
        {"cost": 0.25},
        {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
        {"cost": {"total_cost": 0.25}},
        {"cost_in_usd_ticks": 2_500_000_000},
    ],
)
def test_a_reported_cost_wins_even_for_an_unknown_model(reported):
    types = pytest.importorskip("openai.types")
    usage = Usage.parse(types.CompletionUsage(**CHAT, **reported))
    assert usage.cost("house-model") == Model.require("gpt-4o").cost(usage) == 0.25
    assert estimate_cost("house-model", usage={**CHAT, **reported}) == 0.25


@pytest.mark.parametrize("cost", [-1, float("nan"), float("inf"), "free"])
def test_a_malformed_reported_cost_gives_way_to_the_price(cost):
    assert Usage.parse({**CHAT, "cost": cost}).cost("gpt-4o") == Usage.parse(CHAT).cost("gpt-4o") > 0


@pytest.mark.parametrize(
    "raw",
    [
        *(None, {}, [], "usage", 7, object(), MagicMock(), {"usage": None}, {"usage": "none"}),
        {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        {"prompt_tokens": 10},
        {"completion_tokens": 10},
        {"total_tokens": 10},
        {"input_tokens": 10, "output_tokens": None},
        *({**CHAT, "completion_tokens": bad} for bad in (-1, "200", 1.5, float("nan"), True, 10**30, [200])),
        {**CHAT, "prompt_tokens_details": {"cached_tokens": 1001}},
        {**CHAT, "prompt_tokens_details": "none"},
    ],
    ids=lambda raw: type(raw).__name__,
)
def test_missing_or_malformed_usage_is_not_zero(raw):
    assert Usage.parse(raw) is None


def test_usage_that_contains_itself_is_read_once():
    raw = dict(CHAT)
    raw["usage"], raw["iterations"] = raw, [raw]
    assert counts(raw) == CACHED


KEYS = st.sampled_from(
    sorted({*CHAT, *RESPONSES, *ANTHROPIC, *GEMINI, *WRITTEN, "cached_tokens", "iterations"})
)
DATA = st.recursive(
    st.none() | st.integers(0, 2**48) | st.integers(0, 50) | st.floats() | st.text(max_size=3),
    lambda inner: st.dictionaries(KEYS, inner, max_size=4) | st.lists(inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from([CHAT, RESPONSES, ANTHROPIC, GEMINI]), st.dictionaries(KEYS, DATA, max_size=2))
def test_damaged_usage_is_refused_or_has_a_cost(raw, damage):
    usage = Usage.parse({**raw, **damage})
    assert usage is None or (
        usage.cost("gpt-4o") > 0 and usage.tokens == usage.input_tokens + usage.output_tokens
    )
