"""LiteLLM. Most of its calls pass httpx, but it sends some from Rust, where no Python client sees them."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

from stepguard._core import ModelCall
from stepguard.transports._driver import Head, aclose, asend, meter_for, send
from stepguard.transports._failures import cost_nothing
from stepguard.transports._hooks import Hook, Method
from stepguard.transports._patches import HTTP
from stepguard.transports._retrying_libraries import without_retries, without_retries_async
from stepguard.transports._sdk_calls import current_sdk_call

#: The routes that LiteLLM can serve from Python too.
_PYTHON_ROUTES = frozenset({"chat_completions", "embeddings", "messages", "responses"})
_JSON = {"content-type": "application/json"}

#: Takes a method's arguments. Gives the URL and the body of a request that costs what its call does.
Describe = Callable[..., tuple[str, dict[str, Any]] | None]


def _python_only(catalog: Any) -> Hook:
    python_only = catalog.Rollout.PYTHON_ONLY

    def wrap(original: Method) -> Method:
        def rollout(context: Any, *arguments: Any, **named: Any) -> Any:
            if HTTP.meter is not None and context.route.value in _PYTHON_ROUTES:
                return python_only
            return original(context, *arguments, **named)

        return rollout

    return Hook(catalog, "rollout", wrap)


def _ocr(dispatch: Any, arguments: Any, named: Any, **_: Any) -> tuple[str, dict[str, Any]] | None:
    if dispatch.route.value != "ocr":
        return None
    fields = dispatch.request(arguments, named).resolved
    model, pages = str(fields["model"]).split("/", 1)[-1], fields.get("pages")
    return "https://api.mistral.ai/v1/ocr", {"model": model, "document": {}, "pages": pages}


def _transcription(_: Any, *, model: str, **__: Any) -> tuple[str, dict[str, Any]]:
    return "https://bedrock-runtime.us-east-1.amazonaws.com/v1/audio/transcriptions", {"model": model}


class _RustCall:
    """A call that only Rust can make. The meter is shown a description of it, which is sent nowhere."""

    result: Any = None
    body = b""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def open(self, description: tuple[str, dict[str, Any]] | None) -> ModelCall | None:
        if description is None or (meter := meter_for("POST", description[0])) is None:
            return None
        self.body = json.dumps(description[1], default=str).encode()
        return meter.request("POST", description[0], _JSON.get, self.body, False)

    def _feed(self, call: ModelCall) -> None:
        call.feed(self.result.model_dump_json(include={"usage", "usage_info"}, exclude_none=True).encode())
        call.feed(None)

    def was_sent(self, error: BaseException) -> bool:
        return not cost_nothing(error)


class _SyncRustCall(_RustCall):
    def send(self, body: bytes, seconds_left: float | None) -> Head:
        self.result = self._make()
        return 200, _JSON.get

    def read(self) -> bytes:
        return b""

    def tap(self, call: ModelCall) -> None:
        self._feed(call)
        call.close()


class _AsyncRustCall(_RustCall):
    async def send(self, body: bytes, seconds_left: float | None) -> Head:
        self.result = await self._make()
        return 200, _JSON.get

    async def read(self) -> bytes:
        return b""

    async def tap(self, call: ModelCall) -> None:
        self._feed(call)
        await aclose(call)


def _hooks_for_rust_calls(owner: object, name: str, async_name: str, describe: Describe) -> list[Hook]:
    def wrap(original: Method) -> Method:
        def method(*arguments: Any, **named: Any) -> Any:
            exchange = _SyncRustCall(make := functools.partial(original, *arguments, **named))
            if (call := exchange.open(describe(*arguments, **named))) is None:
                return make()
            send(call, exchange.body, exchange)
            return exchange.result

        return without_retries(method)

    def wrap_async(original: Method) -> Method:
        async def method(*arguments: Any, **named: Any) -> Any:
            exchange = _AsyncRustCall(make := functools.partial(original, *arguments, **named))
            if (call := exchange.open(describe(*arguments, **named))) is None:
                return await make()
            await asend(call, exchange.body, exchange)
            return exchange.result

        return without_retries_async(method)

    return [Hook(owner, name, wrap), Hook(owner, async_name, wrap_async)]


def _keep_signer(original: Method) -> Method:
    """LiteLLM signs a request to Bedrock before httpx sees it. With its signer, an edit can be signed too."""

    def add_auth(signer: Any, request: Any) -> None:
        call = current_sdk_call()
        if call is not None and call.is_in_retrying_library and signer._service_name.startswith("bedrock"):
            names = list(request.headers)

            def sign(edited: Any) -> None:
                headers = {name: edited.headers[name] for name in names if name in edited.headers}
                again = type(request)(request.method, request.url, headers, edited.content)
                original(signer, again)
                edited.headers.update(dict(again.headers))

            call.sign = sign
        original(signer, request)

    return add_auth


def _hooks_without_retries(owner: object, name: str, async_name: str) -> list[Hook]:
    """Calls are metered without these, so a version that lacks one gets no warning."""
    found = Hook(owner, name, without_retries), Hook(owner, async_name, without_retries_async)
    return [hook for hook in found if hook.name in getattr(owner, "__dict__", ())]


def hooks(module: Any) -> list[Hook]:
    match module.__name__:
        case "botocore.auth":
            return [Hook(module.SigV4Auth, "add_auth", _keep_signer)]
        case "litellm.rust_bridge.catalog":
            return [_python_only(module)]
        case "litellm.rust_bridge.dispatch":
            # Chat, embeddings, Messages and Responses come this way too, around their retries.
            return _hooks_for_rust_calls(module.PublicDispatch, "run", "arun", _ocr)
        case "litellm.llms.bedrock.audio_transcription":
            owner = getattr(module, "BedrockAudioTranscriptionRustDispatch", None)
            names = "audio_transcriptions", "async_audio_transcriptions"
            return _hooks_for_rust_calls(owner, *names, _transcription) if owner else []
        case "litellm.router":
            # Of versions whose Router has no Rust core.
            names = "function_with_fallbacks", "async_function_with_fallbacks"
            return _hooks_without_retries(getattr(module, "Router", None), *names)
        case "litellm.router_rust.core":
            return _hooks_without_retries(getattr(module, "RustCore", None), "_call_sync", "_drive")
        case _:
            # A stream of Gemini's is requested when it is first read.
            return _hooks_without_retries(
                getattr(module, "CustomStreamWrapper", None), "__next__", "__anext__"
            )
