"""The gateway's error responses, in the format that each API's clients can read."""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from stepguard._advice import with_advice
from stepguard.errors import GuardError, RateLimitExceeded
from stepguard.gateway.request_log import RequestLog

# Clients do not retry this status, and routers do not mark the gateway as unhealthy for it.
REFUSED = 400
_RATE_LIMITED = 429
# What Anthropic, Google and AWS call a status.
_NAMES = {
    REFUSED: ("invalid_request_error", "INVALID_ARGUMENT", "ValidationException"),
    401: ("authentication_error", "UNAUTHENTICATED", "AccessDeniedException"),
    403: ("permission_error", "PERMISSION_DENIED", "AccessDeniedException"),
    404: ("not_found_error", "NOT_FOUND", "ResourceNotFoundException"),
    _RATE_LIMITED: ("rate_limit_error", "RESOURCE_EXHAUSTED", "ThrottlingException"),
    500: ("api_error", "UNAVAILABLE", "ServiceUnavailableException"),
}
AWS_FRAMES = "application/vnd.amazon.eventstream"
EVENTS = "text/event-stream"
LINES = "application/x-ndjson"


class Refusal(Exception):
    """An error to send in place of the provider's response.

    It never quotes the request, which has secrets.
    """

    def __init__(self, status: int, code: str, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.retry_after = status, code, message, retry_after

    @staticmethod
    def of(stop: GuardError) -> Refusal:
        if isinstance(stop, RateLimitExceeded):
            return GuardRefusal(_RATE_LIMITED, stop.code, with_advice(stop), stop.retry_after)
        return GuardRefusal(REFUSED, stop.code, with_advice(stop))

    def add_to(self, request_log: RequestLog) -> None:
        """Notes the refusal for the final summary, unless the client will retry or the trace records it."""
        if (
            self.status < 500
            and self.status not in (426, _RATE_LIMITED)
            and not isinstance(self, GuardRefusal)
        ):
            request_log.refusals.setdefault(self.code, self.message)


class GuardRefusal(Refusal):
    """A refusal that comes from a guard, and not from the gateway itself."""


def _names(status: int) -> tuple[str, str, str]:
    return _NAMES.get(min(status, 500), _NAMES[REFUSED])


def _is_googles(path: str) -> bool:
    return "/v1beta/" in path or ":" in path.rpartition("/")[2]


def _body(refusal: Refusal, path: str) -> dict[str, Any]:
    message, (kind, googles, _) = f"stepguard: {refusal.message}", _names(refusal.status)
    if _is_googles(path):
        return {"error": {"code": refusal.status, "message": message, "status": googles}}
    if path.endswith(("/api/chat", "/api/generate", "/api/embed")):
        return {"error": message}
    return {
        "type": "error",
        "error": {"type": kind, "code": refusal.code, "message": message},
        "message": message,
    }


def error_response(refusal: Refusal, path: str, asked_with: Mapping[str, str]) -> web.Response:
    # Claude Code answers a 400 by asking again without some of its features, which passes for a new request.
    is_claude_code = asked_with.get("user-agent", "").startswith("claude-cli/")
    status = 402 if refusal.status == REFUSED and is_claude_code else refusal.status
    headers = {"x-stepguard-error": refusal.code, "x-amzn-errortype": _names(refusal.status)[2]}
    if refusal.status == _RATE_LIMITED:
        headers["retry-after"] = str(max(1, math.ceil(refusal.retry_after)))
    elif refusal.status < 500:
        headers["x-should-retry"] = "false"
    return web.json_response(_body(refusal, path), status=status, headers=headers)


def stream_error_event(refusal: Refusal, path: str, content_type: str) -> bytes | None:
    """The bytes that end a stream with an error event, or None if its format has no such event."""
    body = _body(refusal, path)
    if content_type == AWS_FRAMES:
        return _aws_exception(json.dumps(body).encode())
    if content_type == LINES:
        return json.dumps(body).encode() + b"\n"
    if content_type != EVENTS:
        return None
    if path.endswith("/interactions"):
        body["event_type"] = "error"
    elif _is_googles(path):
        # Google's own servers send the bare object, and its SDK for Node notices nothing else.
        return f"data: {json.dumps(body)}\n\n{json.dumps(body)}\n".encode()
    elif "/responses" in path:
        # Codex reads only this event, and takes this code as final.
        error = {"code": "invalid_prompt", "message": body["message"]}
        body |= {"type": "response.failed", "response": {"status": "failed", "output": [], "error": error}}
    name = "" if path.endswith("/completions") else f"event: {body.get('type', 'error')}\n"
    return f"{name}data: {json.dumps(body)}\n\n".encode()


def _aws_exception(payload: bytes) -> bytes:
    named = {b":message-type": b"exception", b":exception-type": b"validationException"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(text)) + text for name, text in named.items()
    )
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
