"""Maps a trace record to the span name and attributes of OpenTelemetry's GenAI conventions."""

from __future__ import annotations

import json
import re
from typing import Any

Record = dict[str, Any]

_USAGE_COUNTS = {
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cache_read_tokens",
    "gen_ai.usage.cache_write.input_tokens": "cache_write_tokens",
    # The conventions renamed this to the one above, but their Python package still has only this name.
    "gen_ai.usage.cache_creation.input_tokens": "cache_write_tokens",
    "gen_ai.usage.reasoning.output_tokens": "reasoning_tokens",
    "stepguard.usage.total_tokens": "total_tokens",
}
# The conventions' name for a provider, and how SDKs and frameworks spell it, in lower-case letters alone.
_PROVIDERS = {
    "aws.bedrock": "aws|amazon|.*bedrock.*",
    "gcp.vertex_ai": ".*vertex.*",
    "gcp.gen_ai": "gcpgenai",
    "gcp.gemini": "(gcp|google)?gemini|google(genai|gla|generativeai)?",
    "azure.ai.inference": "azureai(inference)?",
    "azure.ai.openai": "azure((ai)?openai)?",
    "ibm.watsonx.ai": "ibm|(ibm)?watsonx(ai)?",
    "mistral_ai": "mistral(ai)?",
    "x_ai": "xai",
    "cohere": "cohere(chat)?",
    "openai": "openai(chat|responses)?",
    **{name: name for name in ("anthropic", "deepseek", "groq", "perplexity")},
}
# By the `api` in a model call's data. Any other is a chat.
_OPERATIONS = {
    "completions": "text_completion",
    "embeddings": "embeddings",
    "generate_content": "generate_content",
}


def span_identity(record: Record) -> tuple[str, dict[str, Any]]:
    """A span's name, and the attributes that say what it is."""
    name, is_span = record["name"], record["kind"] == "span"
    attributes = {
        f"stepguard.{key}": record.get(key) for key in ("service", "name", "trace_id", "run_id", "span_id")
    }
    attributes["gen_ai.conversation.id"] = record.get("session_id")
    attributes |= _flattened("stepguard.metadata", record.get("metadata"))
    if name.startswith("tool.") and (is_span or "step" in record):
        operation, key, subject = "execute_tool", "gen_ai.tool.name", name.removeprefix("tool.")
        if record["phase"] == "end" and "step" not in record:
            # Another span is this call's step, and back ends count each `execute_tool` as a call.
            operation = "wrap_tool"
    elif name.startswith("llm.") or record.get("model"):
        data = record.get("data") or {}
        operation = _OPERATIONS.get(str(data.get("api")), "chat")
        key, subject = "gen_ai.request.model", str(data.get("model") or record.get("model") or "")
    elif is_span and record.get("run_id") == record["span_id"]:
        operation, key, subject = "invoke_agent", "gen_ai.agent.name", name.removeprefix("agent.")
    else:
        return name, _present(attributes)
    attributes |= {"gen_ai.operation.name": operation, key: subject or None}
    return f"{operation} {subject}".strip(), _present(attributes)


def span_attributes(record: Record) -> dict[str, Any]:
    """What happened in a span or an event."""
    usage = record.get("usage") or {}
    attributes = {
        "gen_ai.response.model": record.get("model"),
        "gen_ai.provider.name": _provider_name(record),
        "error.type": (record.get("error") or {}).get("type"),
    }
    attributes |= {attribute: usage.get(count) for attribute, count in _USAGE_COUNTS.items()}
    plain = ("cost_usd", "estimated", "step", "of_step", "turn", "tool", "progress_score")
    attributes |= {f"stepguard.{key}": record.get(key) for key in plain}
    attributes |= _flattened("stepguard.run", record.get("run"))
    if "step" in record:
        attributes["gen_ai.tool.call.arguments"] = _scalar(record.get("data") or None)
    else:
        attributes |= _flattened("stepguard.data", record.get("data"))
    attributes["gen_ai.tool.call.result"] = _scalar(record.get("result"))
    return _present(attributes)


def _provider_name(record: Record) -> str | None:
    given: str | None = record.get("provider")
    # A call that failed has no `provider`, but its span is named after one.
    spelling = given or (record["name"][4:] if record["name"].startswith("llm.") else None)
    if not spelling:
        return None
    letters = re.sub("[^a-z]", "", spelling.lower())
    return next((name for name, pattern in _PROVIDERS.items() if re.fullmatch(pattern, letters)), given)


def _flattened(prefix: str, members: Record | None) -> dict[str, Any]:
    # The SDK keeps 128 attributes by default and drops the oldest, which are the ones that matter most.
    if members and len(members) > 32:
        return {prefix: _scalar(members)}
    return {f"{prefix}.{key}": _scalar(value) for key, value in (members or {}).items()}


def _scalar(value: object) -> object:
    too_wide = isinstance(value, int) and value >= 1 << 63
    return json.dumps(value, ensure_ascii=False) if too_wide or isinstance(value, dict | list) else value


def _present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value is not None}
