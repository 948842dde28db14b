"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Sequence

from stepguard.providers._attempt import Attempt, Json, count
from stepguard.providers._call import LEAST_OUTPUT_TOKENS
from stepguard.providers._estimate import SERVER_TOOL_USES, TOOL_PREAMBLE_TOKENS, with_server_tools
from stepguard.providers._steps import ToolCall, ToolResult

_SERVER_TOOLS = "web_search", "web_fetch", "code_execution", "tool_search", "mcp_toolset", "advisor"


class Messages(Attempt):
    _api = "messages"

    def _read_request(self, body: Json) -> None:
        self._asked_output = count(body.get("max_tokens"))
        self._tier = "fast" if body.get("speed") == "fast" else body.get("service_tier")
        self._writes_cache = self._asks_to_cache or "thread" in body
        if thinking := body.get("thinking"):
            # The API rejects a cap that does not exceed the thinking budget.
            self._least_output = LEAST_OUTPUT_TOKENS + (count(thinking.get("budget_tokens")) or 0)
        if thread := body.get("thread"):
            self._add_history(thread.get("previous_message_id"))
        if tools := body.get("tools"):
            self._allow_for_tools(tools)

    def _allow_for_tools(self, tools: list[Json]) -> None:
        built_in = [tool for tool in tools if tool.get("type") not in (None, "custom")]
        self._input_tokens += TOOL_PREAMBLE_TOKENS * (1 + len(built_in))
        all_uses = 0
        for tool in built_in:
            if tool["type"].startswith(_SERVER_TOOLS):
                uses = count(tool.get("max_uses")) or SERVER_TOOL_USES
                all_uses += uses
                self._searches += uses if tool["type"].startswith("web_search") else 0
        self._input_tokens = with_server_tools(self._input_tokens, all_uses)

    def _tool_results(self, body: Json) -> Sequence[ToolResult]:
        results: list[ToolResult] = []
        for message in reversed(body["messages"]):
            if message["role"] == "assistant":
                # A last turn of the assistant's is a prefill, and the results come before it.
                if message is not body["messages"][-1]:
                    break
            elif not isinstance(message["content"], str):
                results[:0] = [
                    ToolResult(
                        str(block["tool_use_id"]), block.get("content", ""), bool(block.get("is_error"))
                    )
                    for block in message["content"]
                    if block["type"] == "tool_result"
                ]
        return results

    def _capped(self, body: Json, cap: int) -> Json:
        return {"max_tokens": cap}

    def _read_reply(self, reply: Json) -> None:
        self._reply_id = reply.get("id")
        self._cut_short = reply.get("stop_reason") == "max_tokens"
        self._tool_calls = [
            ToolCall(str(block["id"]), block["name"], block.get("input"))
            for block in reply["content"]
            if block["type"] == "tool_use"
        ]

    def _read_event(self, event: Json) -> bool:
        kind = event["type"]
        if kind == "content_block_delta":
            delta = event["delta"]
            if isinstance(text := delta.get("text") or delta.get("thinking"), str):
                self._see(text)
            elif isinstance(piece := delta.get("partial_json"), str):
                self._streamed_calls.extend(event["index"], piece)
                self._see(piece, prose=False)
        elif kind == "content_block_start":
            block = event["content_block"]
            if block["type"] == "tool_use":
                self._streamed_calls.start(
                    event["index"], str(block["id"]), block["name"], block.get("input")
                )
        elif kind == "message_start":
            message = event["message"]
            self._reply_id, self._served_model = message.get("id"), message.get("model")
            self._report(message.get("usage"))
            self._usage_is_current = False
        elif kind == "message_delta":
            reason = event["delta"].get("stop_reason")
            self._stopped, self._cut_short = reason is not None, reason == "max_tokens"
            self._tool_calls = self._streamed_calls.whole()
            self._report(event.get("usage"))
        elif kind == "message_stop":
            self.ended = True
        return True
