"""OpenAI's APIs, and those of the many providers that copy them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stepguard._core import Usage
from stepguard.providers._attempt import Attempt, Json, count
from stepguard.providers._estimate import (
    SERVER_TOOL_TOKENS,
    SERVER_TOOL_USES,
    TOOL_PREAMBLE_TOKENS,
    UNSEEN_TOKENS,
    with_server_tools,
)
from stepguard.providers._steps import ToolCall, ToolResult

_CAPS = "max_completion_tokens", "max_tokens"
# OpenAI's reasoning models reject `max_tokens`, and many other providers know no other name.
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)")
_CLIENT_TOOLS = frozenset(
    {"function", "custom", "namespace", "local_shell", "apply_patch", "computer", "computer_use_preview"}
)


class Chat(Attempt):
    _api = "chat"
    _hides_usage = False

    def _read_request(self, body: Json) -> None:
        self._asked_output = count(body.get("max_tokens"))
        if "max_completion_tokens" in body:
            caps = [cap for name in _CAPS if (cap := count(body.get(name))) is not None]
            self._asked_output = max(caps, default=None)
        if "n" in body:
            self._choices = count(body["n"]) or 1
        self._tier = body.get("service_tier")
        if "audio" in body:
            self._audio = bool(body["audio"])
        if isinstance(body.get("web_search_options"), dict):
            self._searches = 1
            self._input_tokens += SERVER_TOOL_TOKENS

    def _tool_results(self, body: Json) -> Sequence[ToolResult]:
        results = []
        for message in reversed(body.get("messages", ())):
            role = message["role"]
            if role == "assistant":
                break
            if role == "tool":
                results.append(ToolResult(str(message["tool_call_id"]), message.get("content")))
            elif role == "function":
                results.append(ToolResult(str(message["name"]), message.get("content")))
        results.reverse()
        return results

    def _capped(self, body: Json, cap: int) -> Json:
        if given := {name: min(own, cap) for name in _CAPS if (own := count(body.get(name))) is not None}:
            return given
        is_openai = _OPENAI_MODEL.match(self.model or "") or ".openai." in self._base_url
        return {"max_completion_tokens" if is_openai else "max_tokens": cap}

    def changes(self) -> Json | None:
        changes = None if self.output_cap is None else super().changes()
        if not self._stream:
            return changes
        options = self._body.get("stream_options")
        options = options if isinstance(options, dict) else {}
        if options.get("include_usage"):
            return changes
        self._hides_usage = True
        return {**(changes or {}), "stream_options": {**options, "include_usage": True}}

    def _read_reply(self, reply: Json) -> None:
        if self._searches:
            self._usage = Usage.parse(reply, None, None, self._searches)
        for choice in reply["choices"]:
            if choice.get("finish_reason") == "length":
                self._cut_short = True
            message = choice.get("message") or {}
            if calls := message.get("tool_calls"):
                self._tool_calls = [*self._tool_calls, *map(_chat_call, calls)]
            elif call := message.get("function_call"):
                self._tool_calls = [ToolCall(str(call["name"]), call["name"], call.get("arguments"))]

    def _read_event(self, event: Json) -> bool:
        choices = event.get("choices")
        for choice in choices or ():
            self._read_delta(choice)
        if event.get("usage") is None:
            return True
        self._served_model = event.get("model")
        self._stopped = self._stopped or not choices
        self._report(event["usage"], event.get("service_tier"), self._searches)
        return bool(choices) or not self._hides_usage

    def _read_delta(self, choice: Json) -> None:
        delta, index = choice.get("delta") or {}, choice.get("index")
        for text in delta.get("reasoning_content"), delta.get("content"), choice.get("text"):
            if text and isinstance(text, str):
                # Several choices arrive interleaved, which would read as one text that repeats itself.
                self._see(text, prose=not index)
        for call in delta.get("tool_calls") or ():
            function, position = call.get("function") or {}, (index, call.get("index"))
            if function.get("name"):
                self._streamed_calls.start(position, str(call.get("id")), function["name"])
            if isinstance(piece := function.get("arguments"), str):
                self._streamed_calls.extend(position, piece)
                self._see(piece, prose=False)
        if reason := choice.get("finish_reason"):
            self._stopped = True
            self._cut_short |= reason == "length"
            self._tool_calls = self._streamed_calls.whole()


def _chat_call(call: Json) -> ToolCall:
    inner = call.get("function") or call["custom"]
    return ToolCall(str(call["id"]), inner["name"], inner.get("arguments", inner.get("input")))


class Completions(Chat):
    _api = "completions"

    def _read_request(self, body: Json) -> None:
        super()._read_request(body)
        prompt = body.get("prompt")
        prompts = len(prompt) if isinstance(prompt, list) and not isinstance(prompt[0], int) else 1
        self._choices = prompts * max(self._choices, count(body.get("best_of")) or 1)

    def _capped(self, body: Json, cap: int) -> Json:
        return {"max_tokens": cap}


class Responses(Attempt):
    _api = "responses"

    def _read_request(self, body: Json) -> None:
        self._asked_output = count(body.get("max_output_tokens"))
        self._tier = body.get("service_tier")
        conversation = body.get("conversation")
        self._history_key = conversation.get("id") if isinstance(conversation, dict) else conversation
        self._add_history(self._history_key or body.get("previous_response_id"))
        if body.get("prompt"):
            self._input_tokens += UNSEEN_TOKENS
        kinds = {tool["type"] for tool in body.get("tools") or ()}
        self._input_tokens += TOOL_PREAMBLE_TOKENS * len(kinds - {"function"})
        if hosted := kinds - _CLIENT_TOOLS:
            uses = count(body.get("max_tool_calls")) or SERVER_TOOL_USES
            self._input_tokens = with_server_tools(self._input_tokens, uses)
            self._searches = uses if any(kind.startswith("web_search") for kind in hosted) else 0

    def _tool_results(self, body: Json) -> Sequence[ToolResult]:
        results: list[ToolResult] = []
        items: list[Json] = given if isinstance(given := body.get("input"), list) else []
        for item in reversed(items):
            if item.get("role") == "assistant":
                break
            # Results may alternate with their calls, so the search goes on past a call.
            if str(item.get("type")).endswith("_call_output"):
                key = str(item.get("call_id") or item.get("id"))
                results.append(ToolResult(key, item.get("output"), item.get("status") == "failed"))
        results.reverse()
        return results

    def _capped(self, body: Json, cap: int) -> Json:
        return {"max_output_tokens": cap}

    def _read_reply(self, reply: Json) -> None:
        self._reply_id = reply.get("id")
        self._cut_short = (reply.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
        output = reply.get("output") or ()
        if searches := sum(item["type"] == "web_search_call" for item in output):
            self._usage = Usage.parse(reply, None, None, searches)
        self._tool_calls = [
            _response_call(item) for item in output if item["type"].endswith("_call") and "call_id" in item
        ]

    def _read_event(self, event: Json) -> bool:
        kind = event["type"]
        if kind.endswith(".delta"):
            if isinstance(event["delta"], str) and "audio" not in kind:
                self._see(event["delta"], prose="text" in kind)
        elif kind == "response.output_item.done":
            if "call_id" in event["item"]:
                self._tool_calls = [*self._tool_calls, _response_call(event["item"])]
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.ended = self._stopped = True
            reply = event["response"]
            self._served_model = reply.get("model")
            self._report(reply)
            self._read_reply(reply)
        return True


def _response_call(item: Json) -> ToolCall:
    tool = item.get("name") or item["type"].removesuffix("_call")
    names = "arguments", "input", "action", "actions", "operation"
    return ToolCall(str(item["call_id"]), tool, next((item[name] for name in names if name in item), None))


class Compaction(Responses):
    """It takes no output cap, so its worst case cannot be lowered."""

    def _read_request(self, body: Json) -> None:
        self._may_lower = False
        super()._read_request(body)


class Embeddings(Attempt):
    _api = "embeddings"
