"""Guards for pydantic-ai, as a capability."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from stepguard._deadline import cancelled_at_deadline
from stepguard._extras import needs_extra
from stepguard.integrations._base import Adapter, Invocation
from stepguard.integrations._call import Call, ToolCall

with needs_extra("pydantic-ai", "the pydantic-ai adapter"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        ModelResponse,
        TextPart,
        TextPartDelta,
        ToolCallPart,
        UserPromptPart,
    )
    from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings

__all__ = ["AgentGuardCapability"]

_innermost: ContextVar[AgentGuardCapability | None] = ContextVar("stepguard.pydantic_ai", default=None)


class AgentGuardCapability(Adapter, AbstractCapability[Any]):
    """Makes each run of an agent a guarded run: `Agent(model, capabilities=[capability])`."""

    # Set only on the copy that serves one run.
    _invocation: Invocation | None = None
    _run_id: str | None = None
    _nudge: str | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> AgentGuardCapability:
        return copy.copy(self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        other, outer = _innermost.get(), None
        if other is not None and other._run_id == ctx.run_id:
            # Of two capabilities on one run, the inner one does the work of both.
            outer, other._invocation = other._invocation, None
        name = getattr(ctx.agent, "name", None) or "pydantic_ai"
        invocation = Invocation.begin(f"agent.{name}", [self._settings], outer)
        self._invocation, self._run_id = invocation, ctx.run_id
        _innermost.set(self)
        try:
            with invocation.current():
                result = await handler()
            if stop := invocation.swallowed_stop():
                raise stop
        except BaseException as error:
            invocation.end(error)
            raise
        invocation.end()
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._nudge = self._invocation.nudge() if self._invocation else None
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        *earlier, last = request_context.messages
        if self._nudge and isinstance(last, ModelRequest):
            request_context.messages = [
                *earlier,
                replace(last, parts=[*last.parts, UserPromptPart(self._nudge)]),
            ]
        return request_context

    def get_wrapper_model(self, model: Model) -> Model | None:
        return _metered(model, self._invocation) if self._invocation else None

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if (invocation := self._invocation) is None:
            return await handler(args)
        step = invocation.step(call.tool_name, args, call.tool_call_id)
        await step.astart()
        try:
            with step:
                result = await cancelled_at_deadline(invocation.run, handler(args))
        except (ApprovalRequired, CallDeferred):
            await step.off_loop(step.pause)
            raise
        except BaseException as error:
            await step.off_loop(step.fail, error)
            raise
        await step.off_loop(step.finish, result)
        return result

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, error: Exception
    ) -> Any:
        if self._invocation is not None:
            step = self._invocation.step(call.tool_name, args, call.tool_call_id)
            await step.astart()
            await step.off_loop(step.fail, error)
        raise error


def _metered(model: Model, invocation: Invocation) -> Model:
    if not isinstance(model, FallbackModel):
        return _Metered(model, invocation)
    # Each of its models has a price of its own.
    fallback = copy.copy(model)
    fallback.models = [_metered(each, invocation) for each in model.models]
    return fallback


class _Metered(WrapperModel):
    """Reserves each attempt at a request, whichever model serves it."""

    def __init__(self, wrapped: Model, invocation: Invocation) -> None:
        super().__init__(wrapped)
        self._invocation = invocation

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        call, settings = await self._reserve(messages, model_settings, model_request_parameters)
        try:
            request = self.wrapped.request(messages, settings, model_request_parameters)
            response = await cancelled_at_deadline(call.run, request)
        except BaseException as error:
            await call.afail(error)
            raise
        await _settle(call, response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        call, settings = await self._reserve(messages, model_settings, model_request_parameters)
        try:
            async with AsyncExitStack() as stack:
                request = self.wrapped.request_stream(
                    messages, settings, model_request_parameters, run_context
                )
                stream = await cancelled_at_deadline(call.run, stack.enter_async_context(request))
                events = stream._get_event_iterator
                vars(stream)["_get_event_iterator"] = lambda: _watched(call, events(), stream)
                yield stream
        except BaseException as error:
            await call.afail(error)
            raise
        await call.off_loop(call.abandon)

    async def _reserve(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> tuple[Call, ModelSettings | None]:
        # Every request of a history repeats the instructions, but only the last one's are sent.
        prompt = (
            [message.parts for message in messages],
            getattr(messages[-1], "instructions", None) if messages else None,
            parameters.function_tools,
            parameters.output_tools,
            parameters.output_object,
        )
        asked = (settings or {}).get("max_tokens") or (self.wrapped.settings or {}).get("max_tokens")
        call = Call(self._invocation, self.model_name, prompt, self.system, asked, can_cap=True)
        await call.areserve()
        if call.output_cap is not None:
            settings = (settings or ModelSettings()) | ModelSettings(max_tokens=call.output_cap)
        return call, settings


async def _watched(call: Call, events: AsyncIterator[Any], stream: StreamedResponse) -> AsyncIterator[Any]:
    try:
        while (event := await cancelled_at_deadline(call.run, anext(events, None))) is not None:
            if isinstance(delta := getattr(event, "delta", None), TextPartDelta):
                call.feed(delta.content_delta)
            elif isinstance(part := getattr(event, "part", None), TextPart):
                call.feed(part.content)
            yield event
    finally:
        if close := getattr(events, "aclose", None):
            await close()
    await _settle(call, stream.get())


async def _settle(call: Call, response: ModelResponse) -> None:
    cut_short = response.finish_reason == "length"
    tool_calls = [ToolCall(part.tool_call_id, part.tool_name, part.args) for part in response.tool_calls]
    await call.off_loop(
        call.settle,
        response.usage,
        model=response.model_name,
        cut_short=cut_short,
        reply=response,
        tool_calls=tool_calls,
    )
