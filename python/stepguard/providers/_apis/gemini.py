"""Gemini's APIs: generateContent, embeddings and interactions."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from stepguard._core import Usage
from stepguard.providers._attempt import Attempt, Json, count
from stepguard.providers._estimate import SERVER_TOOL_USES, with_server_tools
from stepguard.providers._steps import ToolCall, ToolResult

_CLIENT_TOOLS = frozenset(
    {"functionDeclarations", "function_declarations", "function", "computerUse", "computer_use"}
)


class _Gemini(Attempt):
    def _allow_for_tools(self, kinds: set[str]) -> None:
        if hosted := kinds - _CLIENT_TOOLS:
            self._input_tokens = with_server_tools(self._input_tokens, SERVER_TOOL_USES)
            self._searches = SERVER_TOOL_USES if any("search" in kind.lower() for kind in hosted) else 0


class Generate(_Gemini):
    _api = "generate_content"
    _queries = 0

    def _read_request(self, body: Json) -> None:
        config = body.get("generationConfig") or {}
        self._asked_output = count(config.get("maxOutputTokens", config.get("max_output_tokens")))
        self._choices = count(config.get("candidateCount")) or 1
        self._audio = "AUDIO" in (config.get("responseModalities") or ())
        self._tier = body.get("serviceTier")
        self._history_key = body.get("cachedContent")
        self._add_history(self._history_key)
        self._allow_for_tools({kind for tool in body.get("tools") or () for kind in tool})

    def _tool_results(self, body: Json) -> Sequence[ToolResult]:
        answers: list[Json] = []
        for content in reversed(body["contents"]):
            if content.get("role") == "model":
                break
            answers[:0] = [
                part["functionResponse"] for part in content["parts"] if "functionResponse" in part
            ]
        return [
            ToolResult(key, answer.get("response"), bool((answer.get("response") or {}).get("error")))
            for key, answer in _keyed(answers)
        ]

    def _capped(self, body: Json, cap: int) -> Json:
        config = {**(body.get("generationConfig") or {}), "maxOutputTokens": cap}
        config.pop("max_output_tokens", None)
        return {"generationConfig": config}

    def _read_reply(self, reply: Json) -> None:
        self._read_candidates(reply)
        if self._queries:
            self._usage = Usage.parse(reply, None, None, self._queries)

    def _read_event(self, event: Json) -> bool:
        try:
            self._read_candidates(event)
        finally:
            self._report(event, None, self._queries)
        return True

    def _read_candidates(self, reply: Json) -> None:
        self._served_model = reply.get("modelVersion")
        self._stopped |= bool((reply.get("promptFeedback") or {}).get("blockReason"))
        for candidate in reply.get("candidates") or ():
            reason = candidate.get("finishReason")
            self._stopped |= reason is not None
            self._cut_short |= reason == "MAX_TOKENS"
            queries = (candidate.get("groundingMetadata") or {}).get("webSearchQueries") or ()
            self._queries = max(self._queries, len(queries))
            for part in (candidate.get("content") or {}).get("parts") or ():
                if "functionCall" in part:
                    self._read_call(part["functionCall"])
                elif self._stream and isinstance(part.get("text"), str):
                    self._see(part["text"], prose=not candidate.get("index"))

    def _read_call(self, call: Json) -> None:
        if self._stream:
            self._see(json.dumps(call), prose=False)
        self._function_calls.append(call)
        self._tool_calls = [
            ToolCall(key, call["name"], call.get("args")) for key, call in _keyed(self._function_calls)
        ]

    @cached_property
    def _function_calls(self) -> list[Json]:
        return []


def _keyed(parts: list[Json]) -> Iterator[tuple[str, Json]]:
    """Calls and their results need have no ids, so they are matched by name and order."""
    seen = Counter[str]()
    for part in parts:
        seen[part["name"]] += 1
        yield f"{part['name']}#{seen[part['name']]}", part


class Embed(Attempt):
    _api = "embeddings"

    def _read_reply(self, reply: Json) -> None:
        if predictions := reply.get("predictions"):
            tokens = sum(item["embeddings"]["statistics"]["token_count"] for item in predictions)
            self._usage = Usage.parse({"input_tokens": int(tokens), "output_tokens": 0})


class Interactions(_Gemini):
    _api = "interactions"

    def _read_request(self, body: Json) -> None:
        self._asked_output = count((body.get("generation_config") or {}).get("max_output_tokens"))
        self._may_lower &= "agent" not in body
        self._tier = body.get("service_tier")
        self._add_history(body.get("previous_interaction_id"))
        self._allow_for_tools({tool["type"] for tool in body.get("tools") or ()})

    def _tool_results(self, body: Json) -> Sequence[ToolResult]:
        results = []
        given = body.get("input")
        for step in reversed(
            given if isinstance(given, list) else [given] if isinstance(given, dict) else ()
        ):
            if step.get("type") == "model_output":
                break
            if step.get("type") == "function_result":
                results.append(
                    ToolResult(str(step["call_id"]), step.get("result"), bool(step.get("is_error")))
                )
        results.reverse()
        return results

    def _capped(self, body: Json, cap: int) -> Json:
        return {"generation_config": {**(body.get("generation_config") or {}), "max_output_tokens": cap}}

    def _read_reply(self, reply: Json) -> None:
        self._reply_id = reply.get("id")
        self._cut_short = reply.get("status") == "incomplete"
        self._tool_calls = [
            ToolCall(str(step["id"]), step["name"], step.get("arguments"))
            for step in reply.get("steps") or ()
            if step["type"] == "function_call"
        ]

    def _read_event(self, event: Json) -> bool:
        kind = event["event_type"]
        if kind == "step.delta":
            delta = event["delta"]
            if isinstance(delta.get("text"), str):
                self._see(delta["text"])
            elif isinstance(delta.get("arguments"), str):
                self._streamed_calls.extend(event["index"], delta["arguments"])
                self._see(delta["arguments"], prose=False)
        elif kind == "step.start":
            step = event["step"]
            if step["type"] == "function_call":
                self._streamed_calls.start(
                    event["index"], str(step["id"]), step["name"], step.get("arguments")
                )
        elif kind == "interaction.completed":
            self.ended = self._stopped = True
            self._report(event["interaction"])
            self._read_reply(event["interaction"])
            self._tool_calls = self._tool_calls or self._streamed_calls.whole()
        return True
