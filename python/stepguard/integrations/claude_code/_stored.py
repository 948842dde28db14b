"""A session whose every event comes to a new process, so that its runs are kept as snapshots in files."""

from __future__ import annotations

import os
import time

from stepguard._core import BudgetGuard, RateLimitGuard, Run, advance_run, listen
from stepguard.errors import GuardError, StoreError
from stepguard.integrations.claude_code._files import SESSION_FILE, Folder, agent_file
from stepguard.integrations.claude_code._session import Agent, Session
from stepguard.integrations.claude_code._transcript import TranscriptReader
from stepguard.run import entered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stepguard.integrations.claude_code._protocol import Answer, Event
    from stepguard.integrations.claude_code._transcript import Spending
    from stepguard.tracing import Tracer

_KEYS = ("prompt", "stop", "meter", "has_batches", "began", "own", "shared", "main")


def answer(event: Event, guards: list[Any], tracer: Tracer | None = None) -> Answer:
    with Folder(event.session) as folder:
        session = StoredSession(folder, guards, tracer)
        verdict = session.handle(event)
        session.save()
    return verdict


class StoredSession(Session):
    """A session whose runs nest in this order: its own budgets, stored limits, the main agent, sub-agents."""

    def __init__(self, folder: Folder, guards: list[Any], tracer: Tracer | None) -> None:
        super().__init__()
        self._folder, self._tracer = folder, tracer
        self._agent_guards: list[Any] = []
        own: list[Any] = []
        shared: list[Any] = []
        for guard in guards:
            if isinstance(guard, BudgetGuard) and not guard.store and not guard.period:
                own.append(guard)
            elif isinstance(guard, BudgetGuard | RateLimitGuard):
                shared.append(guard if guard.store else self._with_store(guard, len(shared)))
            else:
                self._agent_guards.append(guard)

        state: dict[str, Any] = folder.load(SESSION_FILE) or dict.fromkeys(_KEYS)
        if state.get("version") == 1:
            from stepguard.integrations.claude_code._migration import migrate

            state = migrate(folder, state, own, shared, self._agent_guards)
        if not all(key in state for key in _KEYS):
            raise folder.damaged(SESSION_FILE)
        self.prompt, self.has_batches = state["prompt"], state["has_batches"]
        self.stop = state["stop"] and GuardError(state["stop"])
        self.reader = state["meter"] and TranscriptReader(state["meter"])
        self._began, self._main, self._has_begun = state["began"], state["main"], False
        self._own = self._restore(SESSION_FILE, state["own"], own)
        with entered(self._own):
            self._shared = self._restore(SESSION_FILE, state["shared"], shared)

    def explain(self, stop: GuardError) -> str:
        from stepguard._advice import without_python_advice

        return without_python_advice(str(stop))

    def begin(self) -> None:
        self._began, self._main, self._has_begun = time.time(), None, True

    def start(self, name: str, main: Agent | None) -> Agent:
        file = agent_file(name) if main else SESSION_FILE
        saved = (self._folder.load(file) if main else self._main) or {}
        try:
            snapshot, turn = (
                (saved["run"], saved["turn"]) if saved and saved["began"] == self._began else (None, 1)
            )
        except (LookupError, TypeError):
            raise self._folder.damaged(file) from None
        with entered(main.run if main else self._shared):
            run = self._restore(file, snapshot, self._agent_guards)
        advance_run(run, max(0.0, time.time() - self._began))
        if self._tracer is None:
            return Agent(run, None, turn)
        # The span only gives the run its tracer. It is never started, since no event is sure to end it.
        return Agent(
            run, self._tracer._root("claude_code", run=run, parent=main.span if main else None), turn
        )

    def charge(self, run: Run, spending: Spending) -> None:
        try:
            super().charge(run, spending)
        except StoreError as outage:
            # The store's retry queue would die with this process. Failing before the state is saved makes a
            # later hook charge the reply.
            raise OSError(str(outage)) from None

    def inherit(self, spending: Spending) -> None:
        try:
            self.charge(self._own, spending)
        except GuardError:  # The run stays stopped, so the next check raises it.
            return

    def save(self) -> None:
        """Saves the session before its agents, so that a kill between two files loses only a step."""
        agents = {
            name: {"began": self._began, "turn": agent.turn, "run": agent.run.snapshot().decode()}
            for name, agent in self.agents.items()
        }
        state = {
            "prompt": self.prompt,
            "stop": self.stop and str(self.stop),
            "meter": self.reader and self.reader.state,
            "has_batches": self.has_batches,
            "began": self._began,
            "own": self._own.snapshot().decode(),
            "shared": self._shared.snapshot().decode(),
            "main": agents.pop("", self._main),
        }
        self._folder.save(SESSION_FILE, state)
        if self._has_begun:
            self._folder.remove(*self._folder.agent_files())
        for name, saved in agents.items():
            self._folder.save(agent_file(name), saved)

    def _restore(self, file: str, snapshot: str | None, guards: list[Any]) -> Run:
        try:
            run = Run(guards) if snapshot is None else Run.restore(str(snapshot).encode(), guards)
        except ValueError as flaw:
            if snapshot is None:
                raise
            raise ValueError(f"{self._folder.damaged(file)} Its run cannot be restored: {flaw}") from None
        if run.stopped:
            # A limit may have been raised since. The session keeps the stop that ended a prompt.
            run.resume()
        listen(run, self._on_run_event)
        return run

    def _with_store(self, guard: BudgetGuard | RateLimitGuard, position: int) -> object:
        """Gives a periodic budget or a rate limit its own store, since a snapshot keeps only totals."""
        store = "sqlite:///" + os.path.join(self._folder.path, "limits.db")
        return type(guard)(**{**guard.settings, "store": store, "key": f"limit-{position}"})

    def _on_run_event(self, kind: str, subject: object) -> None:
        if kind == "budget_warning":
            self.notices.append(str(subject))
