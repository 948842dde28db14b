"""Replies as each provider's API words them: `whole` bodies and streamed `events`."""

import json
import re
from dataclasses import dataclass


@dataclass
class Answer:
    """What the model said, after the output cap. `calls` holds (id, name, arguments)."""

    id: str
    model: str
    text: str
    calls: list
    cut: bool
    input_tokens: int
    output_tokens: int
    choices: int
    usage: object
    extra: dict

    def pieces(self):
        return re.findall(r"\s*\S+\s*", self.text)

    def reported(self, key, honest):
        """The usage entry of a body: honest, replaced or left out."""
        if self.usage is None:
            return {}
        return {key: honest if self.usage is True else self.usage}


def halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


class Chat:
    named_events = False

    def frame(self, answer, kind, **fields):
        return {
            "id": answer.id,
            "object": kind,
            "created": 1,
            "model": answer.model,
            **fields,
            **answer.extra,
        }

    def usage(self, answer):
        used, made = answer.input_tokens, answer.output_tokens
        return answer.reported(
            "usage", {"prompt_tokens": used, "completion_tokens": made, "total_tokens": used + made}
        )

    def finish(self, answer):
        return "length" if answer.cut else "tool_calls" if answer.calls else "stop"

    def whole(self, answer, body):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for id, name, arguments in answer.calls
            ]
        choices = [
            {"index": index, "message": message, "finish_reason": self.finish(answer)}
            for index in range(answer.choices)
        ]
        return self.frame(answer, "chat.completion", choices=choices, **self.usage(answer))

    def events(self, answer, body):
        def chunk(delta, finish=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return self.frame(answer, "chat.completion.chunk", choices=choices)

        yield chunk({"role": "assistant", "content": ""})
        for piece in answer.pieces():
            yield chunk({"content": piece})
        for index, (id, name, arguments) in enumerate(answer.calls):
            first, rest = halves(arguments)
            call = {
                "index": index,
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": first},
            }
            yield chunk({"tool_calls": [call]})
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
        yield chunk({}, self.finish(answer))
        if (body.get("stream_options") or {}).get("include_usage") and answer.usage is not None:
            yield self.frame(answer, "chat.completion.chunk", choices=[], **self.usage(answer))
        yield "[DONE]"


class Completions(Chat):
    def whole(self, answer, body):
        choices = [{"index": 0, "text": answer.text, "finish_reason": self.finish(answer)}]
        return self.frame(answer, "text_completion", choices=choices, **self.usage(answer))

    def events(self, answer, body):
        for text, finish in [*((piece, None) for piece in answer.pieces()), ("", self.finish(answer))]:
            choices = [{"index": 0, "text": text, "finish_reason": finish}]
            yield self.frame(answer, "text_completion", choices=choices)
        if (body.get("stream_options") or {}).get("include_usage"):
            yield self.frame(answer, "text_completion", choices=[], **self.usage(answer))
        yield "[DONE]"


class Responses:
    named_events = True

    def whole(self, answer, body):
        output = [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "status": "completed"}
            | {"arguments": json.dumps(arguments)}
            for id, name, arguments in answer.calls
        ]
        if answer.text:
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            message = {"type": "message", "id": f"m_{answer.id}", "role": "assistant", "status": "completed"}
            output.insert(0, message | {"content": content})
        usage = {
            "input_tokens": answer.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": answer.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.input_tokens + answer.output_tokens,
        }
        return {
            "id": answer.id,
            "object": "response",
            "created_at": 1,
            "model": answer.model,
            "status": "incomplete" if answer.cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if answer.cut else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **answer.reported("usage", usage),
            **answer.extra,
        }

    def events(self, answer, body):
        for number, (kind, fields) in enumerate(self.unnumbered(answer, self.whole(answer, body))):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def unnumbered(self, answer, final):
        empty = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        yield "created", {"response": final | empty}
        for index, item in enumerate(final["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "message":
                yield "output_item.added", {"output_index": index, "item": item | {"content": []}}
                at["content_index"] = 0
                yield "content_part.added", at | {"part": item["content"][0] | {"text": ""}}
                for piece in answer.pieces():
                    yield "output_text.delta", at | {"delta": piece, "logprobs": []}
                yield "output_text.done", at | {"text": answer.text, "logprobs": []}
                yield "content_part.done", at | {"part": item["content"][0]}
            else:
                yield "output_item.added", {"output_index": index, "item": item | {"arguments": ""}}
                yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "output_item.done", {"output_index": index, "item": item}
        yield final["status"], {"response": final}


class Embeddings:
    def whole(self, answer, body):
        given = body["input"]
        count = len(given) if isinstance(given, list) and not isinstance(given[0], int) else 1
        data = [{"object": "embedding", "index": index, "embedding": [0.5, 0.25]} for index in range(count)]
        usage = {"prompt_tokens": answer.input_tokens, "total_tokens": answer.input_tokens}
        return {"object": "list", "model": answer.model, "data": data, **answer.reported("usage", usage)}


class Messages:
    named_events = True

    def whole(self, answer, body):
        content = [{"type": "text", "text": answer.text}] if answer.text else []
        content += [
            {"type": "tool_use", "id": id, "name": name, "input": arguments}
            for id, name, arguments in answer.calls
        ]
        usage = {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens}
        return {
            "id": answer.id,
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": content,
            "stop_reason": "max_tokens" if answer.cut else "tool_use" if answer.calls else "end_turn",
            "stop_sequence": None,
            **answer.reported("usage", usage),
            **answer.extra,
        }

    def events(self, answer, body):
        final = self.whole(answer, body)
        start, end = final | {"content": [], "stop_reason": None}, {}
        if isinstance(usage := final.get("usage"), dict):
            start["usage"] = usage | {"output_tokens": 1}
            end["usage"] = {key: value for key, value in usage.items() if key != "cache_creation"}
        yield {"type": "message_start", "message": start}
        for index, block in enumerate(final["content"]):
            if block["type"] == "text":
                empty = {"text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in answer.pieces()]
            else:
                empty = {"input": {}}
                deltas = [
                    {"type": "input_json_delta", "partial_json": half} for half in halves(block["input"])
                ]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": final["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, **end}
        yield {"type": "message_stop"}


class Generate:
    named_events = False

    def frame(self, answer, parts, made, finished):
        candidate = {"content": {"role": "model", "parts": parts}}
        if finished:
            candidate["finishReason"] = "MAX_TOKENS" if answer.cut else "STOP"
        usage = {
            "promptTokenCount": answer.input_tokens,
            "candidatesTokenCount": made,
            "totalTokenCount": answer.input_tokens + made,
        }
        return {
            "candidates": [candidate | {"index": index} for index in range(answer.choices)],
            "modelVersion": answer.model,
            "responseId": answer.id,
            **answer.reported("usageMetadata", usage),
            **answer.extra,
        }

    def calls(self, answer):
        return [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in answer.calls]

    def whole(self, answer, body):
        parts = [{"text": answer.text}] if answer.text else []
        return self.frame(answer, parts + self.calls(answer), answer.output_tokens, True)

    def events(self, answer, body):
        for made, piece in enumerate(answer.pieces(), 1):
            yield self.frame(answer, [{"text": piece}], min(made, answer.output_tokens), False)
        yield self.frame(answer, self.calls(answer) or [{"text": ""}], answer.output_tokens, True)


class EmbedContent:
    def whole(self, answer, body):
        return {"embeddings": [{"values": [0.5, 0.25]} for _ in body["requests"]]}


class Interactions:
    named_events = False

    def whole(self, answer, body):
        steps = [
            {"type": "function_call", "id": id, "name": name, "arguments": arguments}
            for id, name, arguments in answer.calls
        ]
        if answer.text:
            steps.insert(0, {"type": "model_output", "content": [{"type": "text", "text": answer.text}]})
        usage = {"total_input_tokens": answer.input_tokens, "total_output_tokens": answer.output_tokens}
        return {
            "id": answer.id,
            "model": answer.model,
            "status": "incomplete" if answer.cut else "requires_action" if answer.calls else "completed",
            "steps": steps,
            **answer.reported("usage", usage),
            **answer.extra,
        }

    def events(self, answer, body):
        final = self.whole(answer, body)
        yield {"event_type": "interaction.created", "interaction": {"id": answer.id, "status": "in_progress"}}
        for index, step in enumerate(final.pop("steps")):
            if step["type"] == "model_output":
                empty = {"content": []}
                deltas = [{"type": "text", "text": piece} for piece in answer.pieces()]
            else:
                empty = {"arguments": {}}
                deltas = [
                    {"type": "arguments_delta", "arguments": half} for half in halves(step["arguments"])
                ]
            yield {"event_type": "step.start", "index": index, "step": step | empty}
            for delta in deltas:
                yield {"event_type": "step.delta", "index": index, "delta": delta}
            yield {"event_type": "step.stop", "index": index}
        yield {"event_type": "interaction.completed", "interaction": final}
        yield "[DONE]"


# The end of a path, the API's name, and its wording.
ROUTES = [
    ("/chat/completions", "chat", Chat()),
    ("/completions", "completions", Completions()),
    ("/responses", "responses", Responses()),
    ("/embeddings", "embeddings", Embeddings()),
    ("/messages", "messages", Messages()),
    (":generateContent", "generate", Generate()),
    (":streamGenerateContent", "generate", Generate()),
    (":batchEmbedContents", "embed_content", EmbedContent()),
    ("/interactions", "interactions", Interactions()),
]
