"""Guards for the OpenAI Agents SDK, as run hooks.

The SDK runs each hook in a task of its own, whose context nothing else sees. It calls the hook in the task
that does the work, though, so the hooks that start something are plain methods that return a coroutine.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import sys
import threading
import weakref
from collections.abc import Coroutine, Iterator, Mapping
from typing import Any

from stepguard._core import Limits, Run
from stepguard._deadline import cancelled_at_deadline
from stepguard._extras import needs_extra
from stepguard.errors import GuardError
from stepguard.integrations._base import Adapter, Invocation
from stepguard.integrations._call import Call, ToolCall
from stepguard.integrations._errors import as_framework_error
from stepguard.tracing._step import Step

with needs_extra("openai-agents", "the OpenAI Agents adapter"):
    import agents
    from agents.models import get_default_model
    from agents.tool_context import ToolContext

__all__ = ["AgentGuardRunHooks"]

# These tools' hooks are not given the arguments, which are in the model's reply under this type.
_ITEM_TYPES = {
    agents.ApplyPatchTool: "apply_patch_call",
    agents.ComputerTool: "computer_call",
    agents.LocalShellTool: "local_shell_call",
    agents.ShellTool: "shell_call",
}


class _Run:
    """One call of `Runner.run`, and what it has in flight."""

    def __init__(self, invocation: Invocation, identity: object) -> None:
        self.invocation, self.identity = invocation, identity
        self.call: Call | None = None
        self.steps: dict[object, Step] = {}
        self.requested: list[Any] = []

    def end(self, error: BaseException | None) -> None:
        if error is not None:
            if self.call is not None:
                self.call.fail(error)
            for step in tuple(self.steps.values()):
                step.fail(error)
        self.invocation.end(error)


class AgentGuardRunHooks(Adapter, agents.RunHooks[Any]):
    """Makes each run a guarded run: `Runner.run(agent, task, hooks=hooks)`."""

    def _set_up(self) -> None:
        self._runs: dict[int, _Run] = {}

    def on_llm_start(
        self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> Coroutine[Any, Any, None]:
        run = self._run(context, agent)
        self._watch_turn(run)
        if nudge := run.invocation.nudge():
            input_items.append({"role": "user", "content": nudge})
        model, max_tokens = _request(agent, sys._getframe(1).f_locals)
        tools = [
            (getattr(t, "description", None), getattr(t, "params_json_schema", None)) for t in agent.tools
        ]
        call = run.call = Call(
            run.invocation, model, (system_prompt, input_items, tools), "openai", max_tokens
        )
        return _raising_as_sdk_error(call.areserve())

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        run = self._run(context, agent)
        run.requested = [
            item for item in response.output if getattr(item, "type", "") in _ITEM_TYPES.values()
        ]
        call, run.call = run.call, None
        if call is not None:
            asked = [item for item in response.output if getattr(item, "type", "") == "function_call"]
            tool_calls = [ToolCall(item.call_id, item.name, item.arguments) for item in asked]
            names = {_ITEM_TYPES[type(tool)]: tool.name for tool in agent.tools if type(tool) in _ITEM_TYPES}
            tool_calls += [ToolCall("", names.get(item.type, ""), _action(item)) for item in run.requested]
            await call.off_loop(call.settle, response.usage, reply=response.output, tool_calls=tool_calls)

    def on_tool_start(self, context: Any, agent: Any, tool: Any) -> Coroutine[Any, Any, None]:
        run = self._run(context, agent)
        step = run.invocation.step(
            tool.name, _arguments(run, context, tool), getattr(context, "tool_call_id", None)
        )
        if isinstance(tool, agents.FunctionTool):
            # Each such call has a task of its own, so there is nothing to undo.
            step.enter()

        async def start() -> None:
            await step.astart()
            run.steps[_key(context, tool)] = step

        return _raising_as_sdk_error(start())

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        run = self._runs.get(id(context._tool_invocations))
        if run is not None and (step := run.steps.pop(_key(context, tool), None)) is not None:
            with _as_sdk_error():
                await step.off_loop(step.finish, result, failed=_has_failed(context, result))

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        run = self._run(context, from_agent)
        step = run.invocation.step(agents.Handoff.default_tool_name(to_agent), {"from": from_agent.name})
        with _as_sdk_error():
            await step.astart()
            await step.off_loop(step.finish)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        if (run := self._runs.get(id(context._tool_invocations))) is not None:
            self._end(run, None)

    def _run(self, context: Any, agent: Any) -> _Run:
        # Each hook gets another context object. This record is all that those of one run share with no other.
        identity = context._tool_invocations
        if (run := self._runs.get(id(identity))) is None:
            run = _Run(Invocation.begin(f"agent.{agent.name}", [self._settings]), identity)
            self._runs[id(identity)] = run
            # No hook hears of a run that pauses for approval or runs out of turns.
            weakref.finalize(context.usage, _forget, self._runs, id(identity), weakref.ref(run))
        return run

    def _end(self, run: _Run, error: BaseException | None) -> None:
        _forget(self._runs, id(run.identity), weakref.ref(run))
        is_holding = run.call is not None and run.call.is_holding
        if error is not None and (is_holding or run.steps) and Limits(run.invocation.run).has_store:
            threading.Thread(target=run.end, args=(error,), name="stepguard-settle").start()
        else:
            run.end(error)

    def _watch_turn(self, run: _Run) -> None:
        """Arranges to end the run if this turn's request fails, since its hold would keep other runs waiting.

        No hook is called for a failed request. But the SDK always finishes the turn's span, even with tracing
        off, so we wrap that.
        """
        if (span := agents.get_current_span()) is None or "finish" in vars(span):
            return
        finish, handled_by_caller, alive = span.finish, sys.exc_info()[1], weakref.ref(run)
        deadline = _Deadline(run.invocation.run)

        def finished(*args: Any, **kwargs: Any) -> None:
            del vars(span)["finish"]
            error, run = sys.exc_info()[1], alive()
            stop = deadline.disarm(error)
            if run is not None and error is not None and error is not handled_by_caller:
                self._end(run, stop or error)
            finish(*args, **kwargs)
            if stop is not None:
                raise stop from None

        vars(span)["finish"] = finished


class _Deadline:
    """Cancels the current task when the run's time is up. A hook cannot await the work, as others do."""

    def __init__(self, run: Run) -> None:
        self._task = asyncio.current_task()
        self._stop: GuardError | None = None
        self._watch = None if run.remaining_seconds is None else asyncio.ensure_future(self._wait(run))

    async def _wait(self, run: Run) -> None:
        try:
            await cancelled_at_deadline(run, asyncio.get_running_loop().create_future())
        except GuardError as stop:
            if self._task is not None and self._task.cancel():
                self._stop = stop

    def disarm(self, error: BaseException | None) -> GuardError | None:
        """The stop to raise in place of `error`, if that is our own cancellation."""
        if self._watch is not None:
            self._watch.cancel()
        if self._stop is None:
            return None
        # Before Python 3.11 cancellations cannot be told apart.
        others = getattr(self._task, "uncancel", lambda: 0)()
        return self._stop if isinstance(error, asyncio.CancelledError) and not others else None


@contextlib.contextmanager
def _as_sdk_error() -> Iterator[None]:
    """The SDK wraps any exception of a tool's hook in a `UserError`, except its own."""
    try:
        yield
    except GuardError as stop:
        converted = as_framework_error(stop, agents.AgentsException)
        vars(converted).setdefault("run_data", None)
        raise converted from None


async def _raising_as_sdk_error(work: Coroutine[Any, Any, object]) -> None:
    with _as_sdk_error():
        await work


def _forget(runs: dict[int, _Run], key: int, run: weakref.ref[_Run]) -> None:
    if runs.get(key) is run():
        runs.pop(key, None)


def _request(agent: Any, caller: Mapping[str, Any]) -> tuple[object, object]:
    """The model's name and output limit. A `RunConfig` may override the agent's, and no hook is given it."""
    model = caller.get("model") if isinstance(caller.get("model"), agents.Model) else agent.model
    settings = caller.get("model_settings")
    settings = settings if isinstance(settings, agents.ModelSettings) else agent.model_settings
    return getattr(model, "model", model) or get_default_model(), settings.max_tokens


def _key(context: Any, tool: Any) -> object:
    return id(tool) if type(tool) in _ITEM_TYPES else getattr(context, "tool_call_id", id(tool))


def _arguments(run: _Run, context: Any, tool: Any) -> object:
    if (kind := _ITEM_TYPES.get(type(tool))) is None and isinstance(context, ToolContext):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(context.tool_arguments)
        return context.tool_arguments
    for item in run.requested:
        if item.type == kind:
            run.requested.remove(item)
            return _action(item)
    # Unknown arguments must not look like the same arguments.
    return {"step": run.invocation.run.steps_taken}


def _action(item: object) -> list[object]:
    return [getattr(item, name, None) for name in ("action", "actions", "operation")]


def _has_failed(context: Any, result: object) -> bool:
    """The SDK has already turned a tool's exception into a text for the model."""
    if getattr(agents.get_current_span(), "error", None):
        return True
    return isinstance(result, str) and result.startswith(
        agents.default_tool_error_function(context, Exception())
    )
