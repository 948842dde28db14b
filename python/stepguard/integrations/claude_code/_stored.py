"""A session whose every event comes to a new process, so that its runs are rebuilt from files."""

from __future__ import annotations

import os
import time

from stepguard._core import BudgetGuard, CostCeilingGuard, RateLimitGuard, Run
from stepguard.errors import GuardError, StoreError
from stepguard.integrations.claude_code._files import Folder, file_name
from stepguard.integrations.claude_code._journal import Journal, condensed
from stepguard.integrations.claude_code._session import Agent, Session
from stepguard.integrations.claude_code._transcript import Meter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from stepguard._core import Nudge, TraceContext
    from stepguard.integrations.claude_code._protocol import Answer, Event, ToolCall
    from stepguard.integrations.claude_code._transcript import Spending

    # Gives the span of an agent's run, from the run, its prompt's identity and the agent's id.
    Spans = Callable[[Run, str, str], TraceContext]

_SESSION = "session.json"
_JOURNAL = "agent-"


def answer(event: Event, guards: list[Any], spans: Spans | None = None) -> Answer:
    with Folder(event.session) as folder:
        session = StoredSession(folder, guards, spans)
        verdict = session.handle(event)
        session.save()
    return verdict


class StoredAgent(Agent):
    def __init__(self, journal: Journal, payer: Run, totals: dict[str, Any]) -> None:
        self._seconds = time.time() - totals["began"]
        super().__init__(_inside(payer, journal.replay(self._seconds)))
        self.payer = payer
        self.journal = journal
        self.has_changed = False
        self._totals = totals

    def check(self, call: ToolCall) -> None:
        self.run.check(call.tool, condensed(call.args))

    def step(self, call: ToolCall) -> Nudge | None:
        args, result = condensed(call.args), condensed(call.result)
        self.journal.add(self._seconds, call.tool, args, result, call.failed)
        self.has_changed = True
        nudge = self.run.step(call.tool, args, result, error=call.failed)
        if nudge and nudge.guard in ("BudgetGuard", "CostCeilingGuard"):
            # Replay does not tell a budget that it has asked for its wrap-up.
            if self.journal.state["wrapping_up"]:
                return None
            self.journal.state["wrapping_up"] = True
        return nudge

    def charge(self, spending: Spending, calls: int) -> None:
        cost_usd = spending.cost_usd or 0.0
        self._totals["cost_usd"] += cost_usd
        self._totals["dearest_usd"] = max(self._totals["dearest_usd"], cost_usd)
        try:
            super().charge(spending, calls)
        except StoreError as outage:
            # The store's own queue dies with this process. Unsaved, the reply is charged by a later one.
            raise OSError(str(outage)) from None


class StoredSession(Session):
    """Its runs nest: the session's budgets, those in stores, the prompt's ceilings, an agent's guards.

    Each is brought up to date before it is put inside the others, so that no amount is charged twice.
    """

    def __init__(self, folder: Folder, guards: list[Any], spans: Spans | None) -> None:
        super().__init__()
        self._folder, self._spans = folder, spans
        self._agents: dict[str, StoredAgent] = {}
        self._ceilings: list[Any] = []
        self._others: list[Any] = []
        own: list[Any] = []
        shared: list[Any] = []
        for guard in guards:
            if isinstance(guard, BudgetGuard) and not guard.store and not guard.period:
                own.append(guard)
            elif isinstance(guard, BudgetGuard | RateLimitGuard):
                shared.append(guard if guard.store else self._with_store(guard, len(shared)))
            else:
                (self._ceilings if isinstance(guard, CostCeilingGuard) else self._others).append(guard)

        blank: dict[str, Any] = dict.fromkeys(("prompt", "stop", "meter", "waiting"))
        blank.update(recorded=[], prepaid=0, warned=[], spent=[0, 0.0, 0], run={})
        state = folder.load(_SESSION, blank)
        self.waiting = state["waiting"]
        self.prompt, self.recorded, self.prepaid = state["prompt"], state["recorded"], state["prepaid"]
        self.stop = state["stop"] and GuardError(state["stop"])
        self.meter = state["meter"] and Meter(state["meter"])
        self._warned: list[str] = state["warned"]
        self._totals: dict[str, Any] = state["run"]
        self._has_begun = False

        self._own = Run(own)
        self._own._subscribe(self._hear)
        _restore(self._own, *state["spent"])
        self._shared = _inside(self._own, Run(shared))

    def begin(self) -> None:
        self._totals = {"began": time.time(), "cost_usd": 0.0, "dearest_usd": 0.0}
        self._agents, self._has_begun = {}, True

    def agent(self, name: str) -> Agent:
        if name not in self._agents:
            began = self._totals["began"]
            blank = {"began": began, "steps": [], "earlier": {}, "wrapping_up": False}
            state = self._folder.load(_journal_name(name), blank)
            journal = Journal(state if state["began"] == began else blank, self._others)
            agent = self._agents[name] = StoredAgent(journal, self._prompt_run(), self._totals)
            agent.run._subscribe(self._hear)
            agent.span = self._spans(agent.run, repr(began), name) if self._spans else None
        return self._agents[name]

    def inherit(self, spending: Spending) -> None:
        _restore(self._own, spending.usage.tokens, spending.cost_usd or 0.0, 1)

    def save(self) -> None:
        """The stop goes first: if the process is killed between two files, only a step is lost."""
        state = {
            "prompt": self.prompt,
            "stop": self.stop and str(self.stop),
            "meter": self.meter and self.meter.state,
            "recorded": self.recorded,
            "prepaid": self.prepaid,
            "waiting": self.waiting,
            "warned": self._warned,
            "spent": [self._own.tokens_used, self._own.cost_used, self._own.calls_used],
            "run": self._totals,
        }
        self._folder.save(_SESSION, state)
        if self._has_begun:
            self._folder.remove(_JOURNAL)
        for name, agent in self._agents.items():
            if agent.has_changed:
                self._folder.save(_journal_name(name), agent.journal.state)

    def _prompt_run(self) -> Run:
        run = Run(self._ceilings)
        if self._ceilings:
            # A ceiling expects the next call to cost as much as the dearest that came without a hold.
            dearest_usd = self._totals["dearest_usd"]
            run._admit(calls=0).wait().settle(cost_usd=max(0.0, self._totals["cost_usd"] - dearest_usd))
            _restore(run, 0, dearest_usd, 0)
        return _inside(self._shared, run)

    def _with_store(self, guard: BudgetGuard | RateLimitGuard, position: int) -> object:
        """A limit that follows the clock needs more than totals, so it gets a store of the session's own."""
        store = "sqlite:///" + os.path.join(self._folder.path, "limits.db")
        return type(guard)(**{**guard.settings, "store": store, "key": f"limit-{position}"})

    def _hear(self, kind: str, text: object) -> None:
        """Every process finds a budget's warning due anew, but the person should hear it once."""
        if kind == "warning" and (limit := str(text).partition(" of ")[2]) not in self._warned:
            self._warned.append(limit)
            self.notices.append(str(text))


def _journal_name(agent: str) -> str:
    return f"{_JOURNAL}{file_name(agent)}.json"


def _restore(run: Run, tokens: int, cost_usd: float, calls: int) -> None:
    try:
        run._charge(tokens, cost_usd, calls)
    except GuardError:  # It is latched, and the next check raises it.
        return


def _inside(outer: Run, inner: Run) -> Run:
    with outer, inner:
        return inner
