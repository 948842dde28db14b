"""Turns a session's events into calls of its runs. Where the runs are kept is up to a subclass.

A prompt is one run, and each sub-agent has a run inside it. A stop in any of them ends the prompt.
"""

from __future__ import annotations

import os
import time

from stepguard._core import (
    BudgetGuard,
    CostCeilingGuard,
    Limits,
    Spent,
    fetch_nudge,
    is_recorded,
    open_turn,
    report_step,
    report_usage,
)
from stepguard.errors import GuardError
from stepguard.integrations.claude_code import _protocol as protocol
from stepguard.integrations.claude_code._transcript import TranscriptReader
from stepguard.run import lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard._core import Run, TraceContext
    from stepguard.integrations.claude_code._protocol import Answer, Event
    from stepguard.integrations.claude_code._transcript import Spending

# Claude Code writes its transcript a moment after the fact, about ten times a second.
PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 0.01
# The batch event (PostToolBatch) is normally installed along with the prompt event, but a user may leave it
# out. If it has not come after `_LARGEST_FIRST_BATCH` steps, we assume that it is missing. Otherwise all
# steps would count as one turn.
_EXPECTED = "expected"
_LARGEST_FIRST_BATCH = 32
# The tool name under which guards see a reply that calls no tool.
_RESPOND = "respond"


class Agent:
    """The main agent or a sub-agent, during one prompt."""

    def __init__(self, run: Run, span: TraceContext | None = None, turn: int = 1) -> None:
        self.run, self.span = run, span
        # The number of the reply whose calls are being made.
        self.turn = turn


class Session:
    """Answers one event at a time."""

    def __init__(self) -> None:
        self.prompt: str | None = None
        # The error that ended this prompt for every agent. A final reply that uses up the budget does not set
        # it.
        self.stop: GuardError | None = None
        self.reader: TranscriptReader | None = None
        # Whether the batch event is installed: None at first, then _EXPECTED, and finally a bool.
        self.has_batches: bool | str | None = None
        # The main agent's name is empty.
        self.agents: dict[str, Agent] = {}
        self.notices: list[str] = []

    def begin(self) -> None:
        """Lets go of the agents of the last prompt."""
        raise NotImplementedError

    def start(self, name: str, main: Agent | None) -> Agent:
        """Makes the main agent's run, or a sub-agent's inside it."""
        raise NotImplementedError

    def inherit(self, spending: Spending) -> None:
        """Takes note of what the session spent before it was guarded here."""

    def explain(self, stop: GuardError) -> str:
        """What the user is told about a stop."""
        return str(stop)

    def charge(self, run: Run, spending: Spending) -> None:
        spent = Spent(spending.model, spending.usage, spending.cost_usd, provider="anthropic")
        report_usage(run, spent, "wire", calls=int(spending.is_new))

    def agent(self, name: str) -> Agent:
        if name not in self.agents:
            self.agents[name] = self.start(name, self.agent("") if name else None)
        return self.agents[name]

    def handle(self, event: Event) -> Answer:
        self.notices = []
        if event.name == protocol.BATCH:
            self.has_batches = True
        elif event.name == protocol.PROMPT and self.has_batches is None:
            self.has_batches = _EXPECTED
        if event.is_wake_up and self.prompt is not None:
            self.prompt = event.prompt
        elif self._is_new_prompt(event):
            if self.prompt is not None:
                self._settle(event, wait=False)
            self.prompt, self.stop = event.prompt, None
            self.begin()
            self.agents = {}
        context: list[str] = []
        if event.name in protocol.ENDINGS and not event.is_sent_back:
            if event.name != protocol.SUB_AGENT_ANSWERED:
                self._settle(event, wait=event.name == protocol.ANSWERED)
            return protocol.passing(event.name, context, self.notices)
        if self.stop is None:
            agent = self.agent(event.agent)
            try:
                context = (self._guard_reply if event.is_sent_back else self._guard)(event, agent)
            except GuardError as stop:
                self.stop = stop
                _mark_stopped(agent.run, stop)
                # There may be no later event at which to charge the reply that led here.
                self._settle(event, wait=bool(event.calls) and event.name != protocol.BATCH)
        if self.stop is None:
            return protocol.passing(event.name, context, self.notices)
        return protocol.stopping(event.name, self.explain(self.stop), event.is_sent_back)

    def _is_new_prompt(self, event: Event) -> bool:
        if self.prompt is None or event.name == protocol.PROMPT:
            return True
        # A background sub-agent's events may carry an earlier prompt's id, and SessionEnd has an id of its
        # own.
        return event.name in protocol.GATES and not event.agent and event.prompt not in ("", self.prompt)

    def _guard(self, event: Event, agent: Agent) -> list[str]:
        """Runs the guards for one event, and returns the nudges to add to the agent's context."""
        self._catch_up(event, agent.run, wait=event.name == protocol.BATCH)
        if self.has_batches == _EXPECTED and agent.run.steps_taken >= _LARGEST_FIRST_BATCH:
            self.has_batches = False
        turn = agent.turn if self.has_batches else None
        for call in event.calls:
            if event.name == protocol.BEFORE_TOOL:
                agent.run.check(call.tool, call.args, call_id=call.id)
            else:
                error = (call.result or True) if call.failed else None
                report_step(
                    agent.run,
                    call.tool,
                    call.args,
                    call.result,
                    "hook",
                    error=error,
                    call_id=call.id,
                    turn=turn,
                )
        if event.name in (protocol.PROMPT, protocol.BATCH):
            self._admit(event, agent.run)
        if self.has_batches and event.name != protocol.BATCH:
            # Given now, a nudge would come between the results of calls that were made together.
            return []
        agent.turn += 1
        return [nudge.text for nudge in iter(lambda: fetch_nudge(agent.run), None)]

    def _guard_reply(self, event: Event, agent: Agent) -> list[str]:
        """Checks a reply after which another Stop hook made the agent continue.

        It sends no nudge, which would make the agent continue too.
        """
        self._catch_up(event, agent.run, wait=True)
        turn = agent.turn if self.has_batches else None
        agent.turn += 1
        report_step(agent.run, _RESPOND, event.reply, "A Stop hook sent the agent back.", "hook", turn=turn)
        self._admit(event, agent.run)
        return []

    def _admit(self, event: Event, run: Run) -> None:
        """Refuses a request that is not expected to fit.

        It reserves nothing, since no later event may come.
        """
        Limits(run).check()
        if self.reader:
            if event.name == protocol.PROMPT:
                self.reader.state["answered"] = False
            elif _has_budget(run) and not os.path.isfile(event.transcript):
                Limits(run).stop(_no_transcript(event.transcript))
        tokens, cost_usd = self.reader.next_call(event.agent) if self.reader else (0, 0.0)
        # The call stays open in the main agent's run, since any agent's event may read its reply.
        open_turn(self.agent("").run, "forecast").admit(tokens=tokens, cost_usd=cost_usd).wait().release()

    def _settle(self, event: Event, wait: bool) -> None:
        """Charges the unread replies without stopping anything.

        A spent budget then refuses the next prompt.
        """
        try:
            self._catch_up(event, self.agent(event.agent).run, wait)
        except GuardError as problem:
            if problem.code in ("store", "unknown_model"):
                self.notices.append(str(problem))

    def _catch_up(self, event: Event, run: Run, wait: bool) -> None:
        """Charges the replies that are new in the transcript.

        With `wait`, it first waits for the latest one.
        """
        has_budget = _has_budget(run)
        if not has_budget and not is_recorded(run):
            return
        # This asks the stores, so that one that is down fails before anything has been consumed.
        capped = Limits(run).cost_left() is not None
        reader = self.reader or TranscriptReader()
        is_history = self.reader is None and event.name == protocol.PROMPT
        spent = reader.read(event.transcript, capped)
        self.reader = reader
        deadline = time.monotonic() + PATIENCE_SECONDS * (wait and (has_budget or not event.calls))
        try:
            while not _has_arrived(event, reader) and time.monotonic() < deadline:
                time.sleep(_PAUSE_SECONDS)
                spent += reader.read(event.transcript, capped)
            # A prompt can end on a tool's result, so its end lacks a reply only if none was ever read.
            expects_reply = event.calls or not reader.state["replies"]
            if wait and has_budget and expects_reply and not _has_arrived(event, reader):
                reader.notices.append(
                    f"{event.transcript} does not show the latest reply, so the budget has not counted it. "
                    "If this goes on, the file is not a transcript that this stepguard can read"
                )
        finally:
            self.notices += dict.fromkeys(reader.notices)
            reader.notices = []
            if event.name == protocol.ANSWERED:
                reader.state["answered"] = False  # If it is sent back, the next Stop awaits a new reply.
            if is_history:
                for spending in spent:
                    self.inherit(spending)
            else:
                self._charge(run, spent)

    def _charge(self, run: Run, spent: list[Spending]) -> None:
        stops = []
        for spending in spent:
            try:
                self.charge(run, spending)
            except GuardError as stop:  # The other replies have been paid for too.
                stops.append(stop)
        if stops:
            raise stops[0]


def _has_arrived(event: Event, reader: TranscriptReader) -> bool:
    """Whether the reply that led to this event has been read."""
    if event.name == protocol.ANSWERED:
        return bool(reader.state["answered"])
    return all(reader.has_seen(call.id) for call in event.calls[-1:] if call.id)


def _has_budget(run: Run) -> bool:
    guards = (guard for each in lineage(run) for guard in each.guards)
    return any(isinstance(guard, BudgetGuard | CostCeilingGuard) for guard in guards)


def _mark_stopped(run: Run, stop: GuardError) -> None:
    """Marks the run as stopped, so that its trace shows the stop whatever raised it."""
    try:
        Limits(run).stop(stop)
    except GuardError:
        return


def _no_transcript(path: str) -> GuardError:
    return GuardError(
        f"The budget cannot be enforced, because there is no transcript at {path!r} to read spending from. "
        "Let Claude Code save the session (no --no-session-persistence), or remove the budget.",
        guard="BudgetGuard",
        code="no_transcript",
    )
