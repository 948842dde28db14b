"""The registry through which every call of an agent's tools passes."""

from __future__ import annotations

import contextvars
import copy
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from stepguard._waiting import offload
from stepguard.governance._approval import ApprovalPolicy
from stepguard.governance._asking import ask, ask_async
from stepguard.governance._audit import AuditLog
from stepguard.governance._audit_writer import AuditWriter
from stepguard.governance._call import Call
from stepguard.governance._grants import Grant
from stepguard.governance._tool import Declaration, Tool
from stepguard.run import current_run
from stepguard.tracing import Tracer

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MAX_TOOL_THREADS = 64
# Tools get their own threads. A few slow ones would fill the loop's default pool and block stores and the
# audit log.
_tool_threads: WeakKeyDictionary[object, ThreadPoolExecutor] = WeakKeyDictionary()


class ToolRegistry:
    """Holds an agent's tools, and runs each call under an approval policy, an audit log and guards.

    Each call is a step of the current run. If no run is open and you gave `guards` or a `tracer`, each thread
    or task gets a run of its own.

    Args:
        policy: Which calls are allowed. By default only reads are.
        audit: A log that records every call, approval decision, denial and guard stop.
        guards: Guards for every call. A run's own guard of the same class takes the place of one.
        tracer: A tracer that records the calls and supplies the guards, in place of `guards`.
    """

    def __init__(
        self,
        policy: ApprovalPolicy | None = None,
        *,
        audit: AuditLog | None = None,
        guards: Iterable[object] | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        if policy is not None and not isinstance(policy, ApprovalPolicy):
            raise TypeError(f"policy must be an ApprovalPolicy, not {policy!r}")
        if audit is not None and not isinstance(audit, AuditLog):
            raise TypeError(f"audit must be an AuditLog, not {audit!r}")
        if tracer is not None and not isinstance(tracer, Tracer):
            raise TypeError(f"tracer must be a Tracer, not {tracer!r}")
        if guards is not None and tracer is not None:
            raise ValueError("give guards or a tracer, not both; a tracer takes guards of its own")
        self._policy = policy or ApprovalPolicy("read-only")
        self._remembered: list[Grant] = []
        self._audit = AuditWriter(audit)
        self._tracer = tracer if guards is None else Tracer(guards=guards)
        self._tools: dict[str, Tool] = {}

    def register(
        self,
        function: Callable[..., Any],
        *,
        permission: Declaration,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        """Adds a sync or async function as a tool. Its annotations say which arguments are valid.

        Args:
            permission: `read`, `write` or `destructive`, or a function from the arguments to one of them.
            name: The tool's name. By default it is the function's name.
            description: What the model is told about the tool. By default it is the function's docstring.
        """
        tool = Tool(function, permission, name, description)
        if self._tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"a tool named {tool.name} is already registered; pass another name=")

    def tool(
        self, *, permission: Declaration, name: str | None = None, description: str | None = None
    ) -> Callable[[_Function], _Function]:
        """The decorator form of `register`. Calling the decorated function goes through the registry."""

        def decorate(function: _Function) -> Any:
            self.register(function, permission=permission, name=name, description=description)
            return self._governed(self._tools[function.__name__ if name is None else name], False)

        return decorate

    def call(self, name: str, args: Mapping[str, Any] | str | None = None) -> Any:
        """Calls a tool and returns its result, if its arguments are valid and the guards and policy allow it.

        Args:
            args: The tool's arguments, as a mapping or as the text of a JSON object.

        Raises:
            ToolDenied: The call may not run. The run goes on, so the model can be told and try otherwise.
            GuardError: A guard has stopped the run.
        """
        call, tool = self._prepare(name)
        if tool is not None and tool.is_async:
            raise TypeError(f"tool {name} is async; use `await registry.acall(...)`")
        decision = call.admit(args)
        asked = decision is None
        if decision is None:
            assert self._policy.approver is not None
            try:
                decision = ask(self._policy.approver, call.request, call.seconds_to_answer)
            except BaseException:
                call.abandon()
                raise
        call.authorize(decision, asked)
        return call.perform()

    async def acall(self, name: str, args: Mapping[str, Any] | str | None = None) -> Any:
        """The async form of `call`. Writes to the audit log, and tools that are not async, run in threads."""
        import asyncio

        call, tool = self._prepare(name)
        blocks = call.blocks
        judging_blocks = tool is not None and tool.has_permission_function
        decision = await offload(blocks or judging_blocks, call.admit, args)
        asked = decision is None
        if decision is None:
            assert self._policy.approver is not None
            try:
                decision = await ask_async(self._policy.approver, call.request, call.seconds_to_answer)
            except asyncio.CancelledError:
                await offload(blocks, call.abandon)
                raise
        await offload(blocks, call.authorize, decision, asked)
        if tool is not None and tool.is_async:
            return await call.perform_async()
        loop = asyncio.get_running_loop()
        if loop not in _tool_threads:
            _tool_threads[loop] = ThreadPoolExecutor(_MAX_TOOL_THREADS, "stepguard-tool")
        # A thread cannot be cancelled, so it audits its own outcome.
        return await loop.run_in_executor(_tool_threads[loop], contextvars.copy_context().run, call.perform)

    def callables(self, *, asynchronous: bool = False) -> list[Callable[..., Any]]:
        """Returns each tool as a plain function, with its name, signature and docstring, for any framework.

        The function of an async tool is async. If `asynchronous` is true, all the functions are.
        """
        return [self._governed(tool, asynchronous) for tool in self._tools.values()]

    def schemas(self) -> list[dict[str, Any]]:
        """Returns each tool's `name`, `description` and `parameters`, the last as a JSON Schema."""
        return [
            {
                "name": name,
                "description": tool.description,
                "parameters": copy.deepcopy(tool.parameters.schema),
            }
            for name, tool in self._tools.items()
        ]

    def _prepare(self, name: object) -> tuple[Call, Tool | None]:
        tool = self._tools.get(name) if isinstance(name, str) else None
        label = tool.name if tool is not None else str(name)[:128].encode(errors="replace").decode()
        run = current_run() if self._tracer is None else self._tracer._recorder.run()
        return Call(label, tool, self._policy, self._remembered, self._audit, run, self._tracer), tool

    def _governed(self, tool: Tool, asynchronous: bool) -> Callable[..., Any]:
        def governed(*positional: Any, **keywords: Any) -> Any:
            return self.call(tool.name, tool.by_name(positional, keywords))

        async def governed_async(*positional: Any, **keywords: Any) -> Any:
            return await self.acall(tool.name, tool.by_name(positional, keywords))

        return tool.copy_signature_to(governed_async if asynchronous or tool.is_async else governed)
