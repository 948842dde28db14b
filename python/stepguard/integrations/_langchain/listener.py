"""Turns LangChain's callbacks into model calls and steps."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult

from stepguard._waiting import offload
from stepguard.integrations._base import Invocation, Settings
from stepguard.integrations._call import Call, ToolCall
from stepguard.integrations._langchain import runs
from stepguard.integrations._langchain.steps import outcome
from stepguard.tracing._step import Step

_LENGTH_KEYS = ("finish_reason", "stop_reason", "stopReason")


class SyncOrAsync:
    """A callback that is a coroutine to LangChain's async manager, and a plain method to anyone else.

    LangChain swallows what a coroutine raises in a sync run. In an async run it calls a plain method either
    on the loop, which a wait for a budget would block, or in a pool, which such waits would exhaust.
    """

    def __init__(self, plain: Callable[..., None], coroutine: Callable[..., Awaitable[None]] | None = None):
        async def off_loop(listener: Listener, *args: Any, run_id: UUID, **kwargs: Any) -> None:
            await offload(runs.has_store(run_id), plain, listener, *args, run_id=run_id, **kwargs)

        self._plain, self._coroutine = plain, coroutine or off_loop

    def __get__(self, listener: object, owner: type) -> Any:
        caller = sys._getframe(1)
        is_manager = caller.f_globals.get("__name__") == "langchain_core.callbacks.manager"
        awaited = is_manager and caller.f_code.co_flags & inspect.CO_COROUTINE
        return (self._coroutine if awaited else self._plain).__get__(listener, owner)


class Listener(BaseCallbackHandler):
    """Meters model calls and makes steps of tool calls, once however many listeners hear of them."""

    raise_error = True
    run_inline = True
    _settings: Settings | None = None

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in map(str, details.get("tags") or ()))
        if not is_node and self._is_idle(parent_run_id):
            return
        name = f"agent.{details.get('name') or 'langchain'}"
        if is_node and parent_run_id is not None:
            runs.open_entry(parent_run_id, None)
        entry = runs.open_entry(run_id, parent_run_id, name)
        if is_node:
            runs.enter_node(entry)
        if self._settings is not None and not self._covers(entry):
            entry.begin(name, [self._settings])

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        runs.close(run_id)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        if (entry := runs.entries.get(run_id)) and entry.call and entry.reader is self:
            entry.call.feed(token if isinstance(token, str) else getattr(details.get("chunk"), "text", ""))

    def _is_idle(self, parent_id: UUID | None) -> bool:
        if self._settings is not None or runs.guarded_invocation() is not None:
            return False
        parent = runs.entries.get(parent_id) if parent_id else None
        return parent is None or parent.invocation is None

    def _covers(self, entry: runs.Entry) -> bool:
        return entry.invocation is not None and self._settings in entry.invocation.adapters

    def _join(
        self, run_id: UUID, details: dict[str, Any], otherwise: Invocation | None = None
    ) -> tuple[runs.Entry, Invocation] | None:
        """A model or tool call's entry and invocation, if it is guarded."""
        if self._is_idle(parent_id := details.get("parent_run_id")) and otherwise is None:
            return None
        entry = runs.open_entry(run_id, parent_id)
        if self._settings is not None and not self._covers(entry):
            # The handler was given to the model or the tool itself, and has heard of no chain.
            if entry.invocation is None:
                entry.invocation = runs.invocation_of_graph(self._settings, "agent.langchain")
            else:
                entry.begin("agent.langchain", [self._settings])
        entry.invocation = entry.invocation or otherwise
        return (entry, entry.invocation) if entry.invocation else None

    def _new_call(
        self, serialized: Any, prompt: object, run_id: UUID, details: dict[str, Any]
    ) -> Call | None:
        """Returns the call to reserve, or None if it is unguarded or another listener has reserved it."""
        if (joined := self._join(run_id, details)) is None:
            return None
        entry, invocation = joined
        if self._settings is not None and (graph := runs.open_graph()) and invocation in graph.began:
            graph.of_model = invocation
        about, params = details.get("metadata") or {}, details.get("invocation_params") or {}
        model = about.get("ls_model_name") or params.get("model") or params.get("model_name")
        # Fall back to the class's name, so that the user has a name to register a price under.
        model = model or (serialized or {}).get("name")
        entry.reader = entry.reader or self
        if entry.call is not None and entry.call.invocation is invocation:
            return None
        entry.call = Call(
            invocation,
            model,
            (prompt, params.get("tools"), params.get("response_format")),
            about.get("ls_provider"),
            about.get("ls_max_tokens") or params.get("max_tokens") or params.get("max_completion_tokens"),
            call_id=str(run_id),
        )
        return entry.call

    def _model_start(self, serialized: Any, prompt: Any, *, run_id: UUID, **details: Any) -> None:
        with runs.closed_on_error(run_id):
            if call := self._new_call(serialized, prompt, run_id, details):
                call.reserve()

    async def _amodel_start(self, serialized: Any, prompt: Any, *, run_id: UUID, **details: Any) -> None:
        with runs.closed_on_error(run_id):
            if call := self._new_call(serialized, prompt, run_id, details):
                await call.areserve()

    def _model_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        with runs.closed_on_error(run_id):
            if (entry := runs.entries.get(run_id)) and entry.call:
                _settle(entry.call, response)
        runs.close(run_id)

    def _error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        runs.close(run_id, error)

    def _new_step(self, serialized: Any, text: str, run_id: UUID, details: dict[str, Any]) -> Step | None:
        graph = runs.open_graph()
        joined = self._join(run_id, details, graph.of_model if graph else None)
        if joined is None or joined[0].is_tool:
            return None
        entry, invocation = joined
        entry.is_tool = True
        tool = (serialized or {}).get("name") or details.get("name") or "tool"
        inputs = details.get("inputs")
        entry.step = invocation.step(
            tool, text if inputs is None else inputs, details.get("tool_call_id"), "callback"
        )
        return entry.step

    def _tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any) -> None:
        with runs.closed_on_error(run_id):
            if step := self._new_step(serialized, input_str, run_id, details):
                step.start()
                step.enter()

    async def _atool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any) -> None:
        with runs.closed_on_error(run_id):
            if step := self._new_step(serialized, input_str, run_id, details):
                await step.astart()
                step.enter()

    def _tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        with runs.closed_on_error(run_id):
            if step := _leave_step(run_id):
                result, failed = outcome(output)
                step.finish(result, failed=failed)
        runs.close(run_id)

    async def _atool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        _leave_step(run_id)
        await offload(runs.has_store(run_id), self._tool_end, output, run_id=run_id)

    def _tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        _leave_step(run_id)
        runs.close(run_id, error)

    async def _atool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        _leave_step(run_id)
        await offload(runs.has_store(run_id), runs.close, run_id, error)

    on_chain_error = on_llm_error = SyncOrAsync(_error)
    on_chat_model_start = on_llm_start = SyncOrAsync(_model_start, _amodel_start)
    on_llm_end = SyncOrAsync(_model_end)
    on_tool_start = SyncOrAsync(_tool_start, _atool_start)
    on_tool_end = SyncOrAsync(_tool_end, _atool_end)
    on_tool_error = SyncOrAsync(_tool_error, _atool_error)


def _leave_step(run_id: UUID) -> Step | None:
    entry = runs.entries.get(run_id)
    if (step := entry.step if entry else None) is not None:
        step.leave()
    return step


def _settle(call: Call, response: LLMResult) -> None:
    first = next((each for choices in response.generations for each in choices), None)
    message, extra = getattr(first, "message", None), response.llm_output or {}
    about = getattr(message, "response_metadata", None) or {}
    usage = getattr(message, "usage_metadata", None) or extra.get("token_usage") or extra.get("usage")
    # This is how LangChain marks a reply from its cache.
    if isinstance(usage, dict) and usage.get("total_cost") == 0:
        return call.release()
    reasons = {str(about.get(key)).lower() for key in _LENGTH_KEYS}
    return call.settle(
        usage,
        model=about.get("model_name") or about.get("model") or extra.get("model_name"),
        cut_short=bool(reasons & {"length", "max_tokens"}) or about.get("status") == "incomplete",
        reply=message or getattr(first, "text", None),
        tool_calls=[
            ToolCall(each.get("id") or "", each["name"], each["args"])
            for each in getattr(message, "tool_calls", ())
        ],
    )
