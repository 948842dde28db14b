"""Turns a session's events into calls of its runs. Where the runs are kept is up to a subclass.

A prompt is one run, and each sub-agent has a run inside it. A stop in any of them ends the prompt.
"""

from __future__ import annotations

import os
import time

from stepguard._core import BudgetGuard, CostCeilingGuard
from stepguard.errors import GuardError
from stepguard.integrations.claude_code import _protocol as protocol
from stepguard.integrations.claude_code._transcript import Meter
from stepguard.run import lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard._core import Nudge, Run, TraceContext
    from stepguard.integrations.claude_code._protocol import Answer, Event, ToolCall
    from stepguard.integrations.claude_code._transcript import Spending

# Claude Code writes its transcript a moment after the fact, about ten times a second.
PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 0.01
_CALLS_KEPT = 256


class Agent:
    """The main agent or a sub-agent, during one prompt."""

    def __init__(self, run: Run, span: TraceContext | None = None) -> None:
        self.run = run
        self.span = span
        # Whose clock a wait for a budget or a rate limit follows.
        self.payer = run

    def check(self, call: ToolCall) -> None:
        self.run.check(call.tool, call.args)

    def step(self, call: ToolCall) -> Nudge | None:
        return self.run.step(call.tool, call.args, call.result, error=call.failed)

    def charge(self, spending: Spending, calls: int) -> None:
        self.run._charge(spending.usage.tokens, spending.cost_usd or 0.0, calls)


class Session:
    """Answers one event at a time."""

    def __init__(self) -> None:
        self.prompt: str | None = None
        self.stop: GuardError | None = None
        self.meter: Meter | None = None
        # The latest calls that are steps already, since two events report each.
        self.recorded: list[str] = []
        # Requests that were counted before they were sent, and have yet to show in the transcript.
        self.prepaid = 0
        # Each agent's nudges, until its batch is complete. None if the batch's event may not be installed.
        self.waiting: dict[str, list[str]] | None = None
        self.notices: list[str] = []

    def begin(self) -> None:
        """Starts the run of a new prompt."""
        raise NotImplementedError

    def agent(self, name: str) -> Agent:
        raise NotImplementedError

    def inherit(self, spending: Spending) -> None:
        """Takes note of what the session spent before it was guarded here."""

    def handle(self, event: Event) -> Answer:
        self.notices = []
        if self.waiting is None and event.name in (protocol.PROMPT, protocol.BATCH):
            self.waiting = {}
        if event.is_wake_up and self.prompt is not None:
            self.prompt = event.prompt
        elif self._is_new_prompt(event):
            if self.prompt is not None:
                self._settle(event, wait=False)
            self.prompt, self.stop, self.recorded, self.prepaid = event.prompt, None, [], 0
            if self.waiting:
                self.waiting.clear()
            self.begin()
        context: list[str] = []
        if event.name in protocol.ENDINGS:
            self._settle(event, wait=event.name == protocol.ANSWERED)
            return protocol.passing(event.name, context, self.notices)
        if self.stop is None:
            agent = self.agent(event.agent)
            try:
                context = self._guard(event, agent)
            except GuardError as stop:
                self.stop = stop
                _latch(agent.run, stop)
                # There may be no later event at which to charge the reply that led here.
                self._settle(event, wait=event.name not in (protocol.PROMPT, protocol.BATCH))
        if self.stop is None:
            return protocol.passing(event.name, context, self.notices)
        return protocol.stopping(event.name, str(self.stop))

    def _is_new_prompt(self, event: Event) -> bool:
        if self.prompt is None or event.name == protocol.PROMPT:
            return True
        # A background sub-agent may speak of an earlier prompt, and a session's end has an id of its own.
        return event.name in protocol.GATES and not event.agent and event.prompt not in ("", self.prompt)

    def _guard(self, event: Event, agent: Agent) -> list[str]:
        asks_model = event.name in (protocol.PROMPT, protocol.BATCH)
        self._catch_up(event, agent, wait=event.name == protocol.BATCH)
        nudges = []
        for call in event.calls:
            if event.name == protocol.BEFORE_TOOL:
                agent.check(call)
            elif not call.id or call.id not in self.recorded:
                self.recorded = [*self.recorded[1 - _CALLS_KEPT :], call.id]
                nudges.append(self._step(agent, call))
        if asks_model:
            self._admit(event, agent)
        return self._due(event, [nudge.text for nudge in nudges if nudge])

    def _due(self, event: Event, nudges: list[str]) -> list[str]:
        """Given at once, a nudge would come between the results of calls that were made together."""
        if self.waiting is None:
            return nudges
        nudges = list(dict.fromkeys(self.waiting.pop(event.agent, []) + nudges))
        if nudges and event.name != protocol.BATCH:
            self.waiting[event.agent] = nudges
            return []
        return nudges

    def _step(self, agent: Agent, call: ToolCall) -> Nudge | None:
        before = agent.run.steps_taken
        try:
            return agent.step(call)
        finally:
            if agent.span and agent.run.steps_taken > before:
                error = (call.result or True) if call.failed else None
                agent.span._note_step(call.tool, call.args, call.result, error=error)

    def _admit(self, event: Event, agent: Agent) -> None:
        """Refuses a request that is not expected to fit. No hold is kept, as no event is sure to follow."""
        agent.run._gate()
        if self.meter:
            if event.name == protocol.PROMPT:
                self.meter.state["answered"] = False
            elif _has_budget(agent.run) and not os.path.isfile(event.transcript):
                agent.run._stop(_no_transcript(event.transcript))
        tokens, cost_usd = self.meter.next_call(event.agent) if self.meter else (0, 0.0)
        agent.payer._admit(tokens=tokens, cost_usd=cost_usd).wait().release()
        self.prepaid += 1

    def _settle(self, event: Event, wait: bool) -> None:
        """Charges what is left when there is nothing to stop. A spent budget refuses the next prompt."""
        try:
            self._catch_up(event, self.agent(event.agent), wait)
        except GuardError as problem:
            if problem.code in ("store", "unknown_model"):
                self.notices.append(str(problem))

    def _catch_up(self, event: Event, agent: Agent, wait: bool) -> None:
        has_budget = _has_budget(agent.run)
        if not has_budget and not agent.span:
            return
        # This asks the stores, so that one that is down fails before anything has been consumed.
        capped = agent.run._cost_left() is not None
        meter = self.meter or Meter()
        is_history = self.meter is None and event.name == protocol.PROMPT
        spent = meter.read(event.transcript, capped)
        self.meter = meter
        deadline = time.monotonic() + PATIENCE_SECONDS * (wait and (has_budget or not event.calls))
        try:
            while not _has_arrived(event, meter) and time.monotonic() < deadline:
                time.sleep(_PAUSE_SECONDS)
                spent += meter.read(event.transcript, capped)
            # A prompt can end on a tool's result, so its end lacks a reply only if none was ever read.
            expects_reply = event.calls or not meter.state["replies"]
            if wait and has_budget and expects_reply and not _has_arrived(event, meter):
                meter.notices.append(
                    f"{event.transcript} does not show the latest reply, so the budget has not counted it. "
                    "If this goes on, the file is not a transcript that this stepguard can read"
                )
        finally:
            self.notices += dict.fromkeys(meter.notices)
            meter.notices = []
            if is_history:
                for spending in spent:
                    self.inherit(spending)
            else:
                self._charge(agent, spent)

    def _charge(self, agent: Agent, spent: list[Spending]) -> None:
        stops = []
        for spending in spent:
            is_prepaid = spending.is_new and self.prepaid > 0
            self.prepaid -= is_prepaid
            if agent.span:
                span = agent.span.span("llm.anthropic", {"model": spending.model})._start()
                span._set_usage(spending.model, usage=spending.usage, cost_usd=spending.cost_usd)
                span._end()
            try:
                agent.charge(spending, int(spending.is_new and not is_prepaid))
            except GuardError as stop:  # The other replies have been paid for too.
                stops.append(stop)
        if stops:
            raise stops[0]


def _has_arrived(event: Event, meter: Meter) -> bool:
    """Whether the reply that led to this event has been read."""
    if event.name == protocol.ANSWERED:
        return bool(meter.state["answered"])
    return all(meter.has_seen(call.id) for call in event.calls[-1:] if call.id)


def _has_budget(run: Run) -> bool:
    guards = (guard for each in lineage(run) for guard in each.guards)
    return any(isinstance(guard, BudgetGuard | CostCeilingGuard) for guard in guards)


def _latch(run: Run, stop: GuardError) -> None:
    """So that the run's trace shows the stop, whatever raised it."""
    try:
        run._stop(stop)
    except GuardError:
        return


def _no_transcript(path: str) -> GuardError:
    return GuardError(
        f"The budget cannot be enforced, because there is no transcript at {path!r} to read spending from. "
        "Let Claude Code save the session (no --no-session-persistence), or remove the budget.",
        guard="BudgetGuard",
        code="no_transcript",
    )
