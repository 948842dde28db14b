"""Guards for LangChain: a callback handler for any runnable, and a middleware for `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from stepguard._deadline import cancelled_at_deadline
from stepguard._extras import needs_extra
from stepguard.integrations._base import Adapter, Invocation, Settings
from stepguard.integrations._call import Call

with needs_extra("langchain", "the LangChain adapter"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
    from langchain_core.messages import HumanMessage

    from stepguard.integrations._langchain.listener import Listener
    from stepguard.integrations._langchain.runs import guarding, invocation_of_graph
    from stepguard.integrations._langchain.steps import arun_step, outcome, run_step

__all__ = ["AgentGuardCallbackHandler", "AgentGuardMiddleware"]

# What chat models call their output limit.
_CAP_FIELDS = ("max_tokens", "max_output_tokens")


class AgentGuardCallbackHandler(Adapter, Listener):
    """Makes each invocation a guarded run: `runnable.invoke(x, {"callbacks": [handler]})`.

    A callback cannot change a request, so this sends no nudges and lowers no output cap.
    """

    _settings: Settings


class AgentGuardMiddleware(Adapter, AgentMiddleware[Any, Any, Any]):
    """Makes each invocation a guarded run: `create_agent(model, tools, middleware=[middleware])`.

    It also delivers nudges and wrap-ups, lowers the output cap to what the budget pays for, and cancels
    async work at the deadline. List it first.
    """

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        invocation = self._invocation()
        request, call = _prepared(invocation, request)
        call.reserve()
        with invocation.current(), guarding(invocation):
            try:
                response = handler(_capped(request, call))
            finally:
                call.release()
        return _unless_swallowed(invocation, response)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        invocation = self._invocation()
        request, call = _prepared(invocation, request)
        await call.areserve()
        with invocation.current(), guarding(invocation):
            try:
                response = await cancelled_at_deadline(invocation.run, handler(_capped(request, call)))
            finally:
                await call.off_loop(call.release)
        return _unless_swallowed(invocation, response)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        tool, args = request.tool_call["name"], request.tool_call["args"]
        return run_step(
            self._invocation(), tool, args, lambda: handler(request), outcome, request.tool_call.get("id")
        )

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        tool, args = request.tool_call["name"], request.tool_call["args"]
        return await arun_step(
            self._invocation(), tool, args, lambda: handler(request), outcome, request.tool_call.get("id")
        )

    def _invocation(self) -> Invocation:
        return invocation_of_graph(self._settings, "agent.langchain")


def _prepared(invocation: Invocation, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], Call]:
    if nudge := invocation.nudge():
        request = request.override(messages=[*request.messages, HumanMessage(nudge)])
    describe = getattr(request.model, "_get_ls_params", dict)
    about = describe(**request.model_settings)
    tools = [
        tool if isinstance(tool, dict) else (tool.name, tool.description, tool.args) for tool in request.tools
    ]
    field = _cap_field(request)
    call = Call(
        invocation,
        about.get("ls_model_name") or request.model.get_name(),
        (request.system_message, request.messages, tools),
        about.get("ls_provider"),
        request.model_settings.get(field or "") or about.get("ls_max_tokens"),
        can_cap=field is not None,
        is_forecast=True,
    )
    return request, call


def _cap_field(request: ModelRequest[Any]) -> str | None:
    fields = getattr(type(request.model), "model_fields", ())
    return next((name for name in _CAP_FIELDS if name in fields), None)


def _capped(request: ModelRequest[Any], call: Call) -> ModelRequest[Any]:
    if call.output_cap is None or (field := _cap_field(request)) is None:
        return request
    return request.override(model_settings={**request.model_settings, field: call.output_cap})


def _unless_swallowed(invocation: Invocation, response: Any) -> Any:
    # A retrying middleware further in turns any exception into a message.
    if stop := invocation.swallowed_stop():
        raise stop
    return response
