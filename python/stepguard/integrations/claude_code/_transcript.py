"""Reads what a session has spent from the new lines of its transcripts."""

from __future__ import annotations

import json
import os

from stepguard._core import Model, Usage, value_hash

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from io import BufferedReader
    from typing import Any

# A reply has a line for each of its blocks, and a forked sub-agent's file repeats its parent's latest.
_REPLIES_KEPT = 512
_TOOL_CALLS_KEPT = 256
_ANCHOR_BYTES = 256
_LONGEST_LINE = 64 << 20
# The second holds Claude Code's own requests, such as the summary that compacts a conversation.
_SUFFIXES = (".jsonl", ".jsonl.record")


class Spending:
    """What one reply adds to the totals. If part of it was counted before, it is not a new call."""

    def __init__(self, model: str, usage: Usage, cost_usd: float | None, counted: list[Any] | None) -> None:
        tokens, dollars = counted or (0, 0.0)
        self.model = model
        self.usage = usage if counted is None else Usage(0, max(0, usage.tokens - tokens))
        self.cost_usd = None if cost_usd is None else max(0.0, cost_usd - dollars)
        self.is_new = counted is None


class TranscriptReader:
    """Reads transcripts incrementally. `state` is plain JSON that records how far it has read."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self.state = state or {"files": {}, "replies": {}, "tool_calls": [], "answered": False}
        self.notices: list[str] = []

    def read(self, transcript: str, need_prices: bool) -> list[Spending]:
        """The new replies of a session and its sub-agents. If it raises, nothing was consumed."""
        cursors, tool_calls = {}, []
        replies: dict[str, tuple[str, Usage]] = {}
        answered = self.state["answered"]
        for name, path, size in _files(transcript):
            cursor = self.state["files"].get(name, {"offset": 0, "anchor": 0, "time": "", "model": ""})
            if size == cursor["offset"]:
                continue
            cursor = cursors[name] = dict(cursor)
            for key, reply in self._replies(path, cursor):
                called = [block.get("id") for block in _blocks(reply) if block.get("type") == "tool_use"]
                tool_calls += called
                if not name:
                    answered = not called and reply.get("stop_reason") != "tool_use"
                usage = Usage.parse(reply.get("usage"))
                if usage is None:
                    # Claude Code writes its own error messages as replies of this model.
                    if reply["model"] != "<synthetic>":
                        self.notices.append(f"a reply in {path} reports no usage, so it is not counted")
                elif key not in replies or usage.tokens > replies[key][1].tokens:
                    replies[key] = reply["model"], usage
                    cursor["next"] = _next_call(reply["model"], usage)

        costs = {key: _cost(model, usage, need_prices) for key, (model, usage) in replies.items()}
        counted, spent = self.state["replies"], []
        for key, (model, usage) in replies.items():
            if key not in counted or usage.tokens > counted[key][0]:
                spent.append(Spending(model, usage, costs[key], counted.get(key)))
                counted[key] = [usage.tokens, costs[key] or 0.0]
        self.state["files"].update(cursors)
        self.state.update(
            replies=dict(list(counted.items())[-_REPLIES_KEPT:]),
            tool_calls=(self.state["tool_calls"] + tool_calls)[-_TOOL_CALLS_KEPT:],
            answered=answered,
        )
        return spent

    def has_seen(self, tool_call: str) -> bool:
        return tool_call in self.state["tool_calls"]

    def next_call(self, agent: str) -> tuple[int, float]:
        """The tokens and dollars that an agent's next request is expected to take."""
        tokens, dollars = self.state["files"].get(agent and f"agent-{agent}.jsonl", {}).get("next", (0, 0.0))
        return tokens, dollars

    def _replies(self, path: str, cursor: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        with open(path, "rb") as file:
            counted_until = ""
            if cursor["offset"] and _anchor(file, cursor["offset"]) != cursor["anchor"]:
                # The file was rewritten, so only the times tell which lines are new.
                cursor["offset"], counted_until = 0, cursor["time"]
            for line in _finished_lines(file, cursor["offset"]):
                cursor["offset"] += len(line)
                if b'"usage"' not in line and b'"model_call"' not in line and b'"assistant"' not in line:
                    continue
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    self.notices.append(f"a line of {path} is not JSON, so what it spent is not counted")
                    continue
                if isinstance(record, dict) and (reply := _reply(record, cursor)):
                    time = str(record.get("timestamp") or "")
                    if not counted_until or time > counted_until:
                        cursor["time"] = max(cursor["time"], time)
                        key = reply.get("id") or record.get("uuid") or [path, cursor["offset"]]
                        yield f"{value_hash([key, record.get('requestId')]):x}", reply
            cursor["anchor"] = _anchor(file, cursor["offset"])


def _files(transcript: str) -> Iterator[tuple[str, str, int]]:
    """The name, path and size of each transcript. The main one's name is empty."""
    if os.path.isfile(transcript):
        yield "", transcript, os.path.getsize(transcript)
    folders = [os.path.join(transcript.removesuffix(".jsonl"), "subagents")] if transcript else []
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except (FileNotFoundError, NotADirectoryError):
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif entry.name.endswith(_SUFFIXES):
                # An agent's id is unique, wherever its file lies. Other names need not be.
                name = entry.name if entry.name.startswith("agent-") else entry.path
                yield name, entry.path, os.path.getsize(entry.path)


def _finished_lines(file: BufferedReader, offset: int) -> Iterator[bytes]:
    """Leaves out a last line that is still being written. One that is too long comes in pieces."""
    file.seek(offset)
    while chunk := file.readline(_LONGEST_LINE):
        for line in chunk.splitlines(keepends=True):
            if not line.endswith((b"\n", b"\r")) and len(line) < _LONGEST_LINE:
                return
            yield line


def _anchor(file: BufferedReader, offset: int) -> int:
    """A hash of the bytes before `offset`, which changes if the file is rewritten."""
    start = file.seek(max(0, offset - _ANCHOR_BYTES))
    return value_hash(file.read(offset - start))


def _reply(record: dict[str, Any], cursor: dict[str, Any]) -> dict[str, Any] | None:
    message, note = record.get("message"), record.get("attachment")
    if isinstance(message, dict) and (record.get("type") == "assistant" or "usage" in message):
        return {**message, "model": str(message.get("model") or "")}
    if isinstance(note, dict) and note.get("type") == "model_call":
        if isinstance(note.get("sent"), dict):
            cursor["model"] = str(note["sent"].get("model") or "")
        if isinstance(note.get("came"), dict) and note["came"].get("usage"):
            return {"model": cursor["model"], "usage": note["came"]["usage"]}
    return None


def _blocks(reply: dict[str, Any]) -> list[dict[str, Any]]:
    content = reply.get("content")
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def _cost(model: str, usage: Usage, required: bool) -> float | None:
    # The empty URL makes the provider a hint, since the model may be served by Bedrock, Vertex or a gateway.
    found = (Model.require if required else Model.find)(model, "anthropic", "")
    return found.cost(usage) if found else None


def _next_call(model: str, usage: Usage) -> tuple[int, float]:
    """Predicts the next call from the last: the same usage, with the cache writes now read from the cache."""
    parts = usage.as_dict()
    cached = int(parts.get("cache_read_tokens", 0)) + int(parts.get("cache_write_tokens", 0))
    again = Usage(usage.input_tokens, usage.output_tokens, cache_read_tokens=cached)
    return again.tokens, _cost(model, again, required=False) or 0.0
