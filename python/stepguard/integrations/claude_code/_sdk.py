"""The Claude Agent SDK's callbacks, which keep their runs in memory."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import OrderedDict
from typing import Any, cast

from stepguard._core import GuardSet, Run, end_span, start_span
from stepguard._extras import needs_extra
from stepguard.errors import GuardError
from stepguard.integrations._base import NO_TRACER, Adapter, Settings
from stepguard.integrations.claude_code import _protocol as protocol
from stepguard.integrations.claude_code._session import Agent, Session
from stepguard.run import entered

with needs_extra("claude-agent-sdk", "ClaudeAgentHooks"):
    import anyio.to_thread
    from claude_agent_sdk import HookMatcher, ResultMessage

_log = logging.getLogger("stepguard")

_SESSIONS_KEPT = 4096


class ClaudeAgentHooks(Adapter):
    """Guards Claude Agent SDK queries: `ClaudeAgentOptions(hooks=ClaudeAgentHooks().hooks)`.

    Each prompt is one run, so one object serves any number of queries at once.
    """

    def _set_up(self) -> None:
        self._sessions: OrderedDict[str, _LiveSession] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def hooks(self) -> dict[Any, list[HookMatcher]]:
        """Returns a new dict for `ClaudeAgentOptions(hooks=...)`.

        You can append your own matchers to its lists.
        """
        callback = cast("Any", self._callback)
        return {
            event: [HookMatcher(hooks=[callback], timeout=protocol.TIMEOUT_SECONDS, on_failure=on_failure)]
            for event in protocol.EVENTS
            for on_failure in [cast("Any", "block" if event in protocol.GATES else None)]
        }

    def stopped(self, result: ResultMessage | str) -> GuardError | None:
        """Returns the error that stopped a session's latest prompt, or None.

        Pass its result or its session id.
        """
        with self._lock:
            session = self._sessions.get(result if isinstance(result, str) else result.session_id)
        return session.stop if session else None

    def raise_if_stopped(self, result: ResultMessage | str) -> None:
        """Raises the error that `stopped` returns, if any.

        The SDK itself reports a stopped query as a success.
        """
        if stop := self.stopped(result):
            raise stop

    async def _callback(self, payload: object, tool_use_id: object, context: object) -> dict[str, Any]:
        # In a thread, since it reads files, and may wait for them or for a store.
        answer = await anyio.to_thread.run_sync(self._answer, payload)
        return {"continue_" if key == "continue" else key: value for key, value in answer.items()}

    def _answer(self, payload: object) -> dict[str, Any]:
        try:
            event = protocol.Event(payload)
        except ValueError as flaw:
            return protocol.stopping(protocol.name_of(payload), str(flaw))
        if event.name not in protocol.EVENTS:
            return protocol.unused(event.name)
        with self._lock:
            session = self._sessions.pop(event.session, None) or _LiveSession(self._settings)
            self._sessions[event.session] = session
            if len(self._sessions) > _SESSIONS_KEPT:
                self._sessions.popitem(last=False)
        return session.answer(event)


class _LiveSession(Session):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._guards = GuardSet(settings.guards)
        self._tracer = None if settings.tracer is NO_TRACER else settings.tracer
        self._lock = threading.Lock()
        self._id = ""

    def answer(self, event: protocol.Event) -> dict[str, Any]:
        with self._lock:
            if self.prompt is None and event.name in protocol.ENDINGS:
                return {}
            self._id = event.session
            try:
                answer = self.handle(event)
            except Exception as failure:
                # Left to the SDK, a failure would deny one call and let the agent go on unguarded.
                _log.exception("The guards of a Claude Code session failed")
                self.stop = GuardError(f"The guards could not run: {failure}", code="hook_failed")
                self.stop.__cause__ = failure
                answer = protocol.stopping(event.name, str(self.stop))
            if self.stop or (event.name in protocol.ENDINGS and not event.agent):
                self._end_spans()
            return answer

    def begin(self) -> None:
        self._end_spans()

    def start(self, name: str, main: Agent | None) -> Agent:
        if self._tracer:
            title, data = ("subagent", {"agent_id": name}) if main else ("prompt", {"session_id": self._id})
            above = main.span if main else None
            span = self._tracer._root(f"claude_code.{title}", data, guards=self._guards.guards, parent=above)
            return Agent(span.run, start_span(span))
        with entered(main.run) if main else contextlib.nullcontext():
            return Agent(Run(self._guards))

    def _end_spans(self) -> None:
        for agent in reversed(self.agents.values()):
            if agent.span:
                end_span(agent.span, self.stop if agent.run.stopped is self.stop else None)
