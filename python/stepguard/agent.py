"""Runs a ReAct-style agent loop under guards."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
import warnings
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from stepguard import batch
from stepguard._core import (
    GuardSet,
    Limits,
    MaxStepsGuard,
    Run,
    default_guards,
    fetch_nudge,
    open_turn,
    report_step,
)
from stepguard._deadline import cancelled_at_deadline
from stepguard._step_prices import Charge, StepPrices
from stepguard._waiting import admitted_async, offload
from stepguard.errors import GuardError, ToolDenied
from stepguard.guards._custom import AgentState, agent_states

if TYPE_CHECKING:
    from stepguard._core import Admission, Turn
    from stepguard.tracing import TraceContext, Tracer

__all__ = ["AgentResult", "GuardedReActAgent", "StepOutput"]

T = TypeVar("T")

_LEADING_IDENTIFIER = re.compile(r"\s*(\w+(?:[.-]\w+)*)")
_DEEPEST_WRAPPING = 8


@dataclass
class StepOutput:
    """What the agent did in one iteration. Your `agent_fn` returns one for each step.

    `action` and `observation` are what the guards compare to find loops. Set `is_done` on the last step, and
    `error` on one that failed. The token counts and `model` are used to price the step. If `tool` is left
    out, it is the identifier that `action` starts with.
    """

    action: str
    observation: str
    is_done: bool = False
    final_answer: Any = None
    input_tokens: int = 0
    output_tokens: int = 0
    progress_score: float | None = None
    model: str | None = None
    tool: str | None = None
    error: bool = False


@dataclass
class AgentResult:
    """How a run ended.

    `stopped_by` is `"agent_done"` if the agent finished. Otherwise it is the class name of the guard that
    stopped the run, and `error` is the exception that the guard raised.
    """

    stopped_by: str
    reason: str
    steps_taken: int
    total_cost_usd: float
    final_answer: Any = None
    step_history: list[StepOutput] = field(default_factory=list, repr=False)
    elapsed_seconds: float = 0.0
    error: GuardError | None = field(default=None, repr=False)


class _Audit(Protocol):
    def append(self, kind: str, data: Any) -> object: ...


class GuardedReActAgent:
    """Calls `agent_fn(task, state)` repeatedly, until it is done or a guard stops it.

    A stop is returned as an `AgentResult`, not raised, and is also passed to `on_stop`. Every run starts with
    fresh guard state, so one agent can serve many threads and tasks.
    """

    # The batch package builds results from its journal, and cannot import this module without a cycle.
    _result_class = AgentResult

    def __init__(
        self,
        agent_fn: Callable[[Any, AgentState], StepOutput | Awaitable[StepOutput]],
        guards: Iterable[object] | None = None,
        on_stop: Callable[[AgentResult], object] | None = None,
        tracer: Tracer | None = None,
        *,
        audit: _Audit | None = None,
    ) -> None:
        if not callable(agent_fn):
            raise TypeError("agent_fn must be a function of (task, state) that returns a StepOutput")
        if on_stop is not None and not callable(on_stop):
            raise TypeError("on_stop must be a function of the AgentResult")
        if audit is not None and not callable(getattr(audit, "append", None)):
            raise TypeError(f"audit must be an AuditLog, not {type(audit).__name__}")
        if tracer is not None and not hasattr(tracer, "_root"):
            raise TypeError(f"tracer must be a Tracer, not {type(tracer).__name__}")
        self._agent_fn = agent_fn
        self._guard_set = GuardSet([*default_guards(), MaxStepsGuard()] if guards is None else guards)
        self._on_stop = on_stop
        if tracer is not None and tracer.mode == "observe" and self.guards:
            warnings.warn(
                "The tracer only observes, so this agent's guards will stop nothing. "
                "Put the budgets and deadlines that must hold on a Run around it.",
                stacklevel=2,
            )
        self._tracer = tracer
        self._audit = audit
        self._prices = StepPrices((*self.guards, *(tracer.guards if tracer else ())))

    @property
    def guards(self) -> tuple[object, ...]:
        return self._guard_set.guards

    def run(self, task: Any) -> AgentResult:
        """Runs one task. A step that hangs past a deadline is noticed only when it returns."""
        task_run = _TaskRun(self, task)
        with task_run.scope:
            with task_run.catching_stops():
                while not task_run.done:
                    task_run.admission().wait().release()
                    output = self._agent_fn(task, task_run.begin_step())
                    task_run.end_step(_not_awaitable(output, "agent_fn"))
            result = task_run.finish()
        if result.error and self._on_stop:
            _not_awaitable(self._on_stop(result), "on_stop")
        return result

    async def arun(self, task: Any) -> AgentResult:
        """Runs one task. A step that is still awaiting something at the deadline is cancelled."""
        task_run = _TaskRun(self, task)
        run = task_run.run
        async with task_run.scope:
            has_store = Limits(run).has_store
            may_block = has_store or self._audit is not None
            with task_run.catching_stops():
                while not task_run.done:
                    await offload(has_store, (await admitted_async(task_run.admission())).release)
                    output = self._agent_fn(task, task_run.begin_step())
                    if inspect.isawaitable(output):
                        output = await cancelled_at_deadline(run, output)
                    await offload(may_block, task_run.end_step, output)
            result = await offload(may_block, task_run.finish)
        if result.error and self._on_stop and inspect.isawaitable(pending := self._on_stop(result)):
            await pending
        return result

    def run_many(
        self,
        tasks: Iterable[T],
        *,
        concurrency: int = batch.DEFAULT_CONCURRENCY,
        progress: bool | None = None,
        journal: str | os.PathLike[str] | None = None,
    ) -> batch.Batch[T]:
        """Runs many tasks in threads. Iterate over the returned batch to get each result as it finishes.

        If you give the path of a `journal` file, a batch that is started again skips the tasks that it has
        finished. Progress is shown by default if standard error is a terminal.
        """
        return batch.run_many(self, tasks, concurrency=concurrency, progress=progress, journal=journal)

    def arun_many(
        self,
        tasks: Iterable[T] | AsyncIterable[T],
        *,
        concurrency: int = batch.DEFAULT_CONCURRENCY,
        progress: bool | None = None,
        journal: str | os.PathLike[str] | None = None,
    ) -> batch.AsyncBatch[T]:
        """Works like `run_many`, but runs the tasks with asyncio. Iterate over the batch with `async for`."""
        return batch.arun_many(self, tasks, concurrency=concurrency, progress=progress, journal=journal)


def _not_awaitable(value: Any, name: str) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError(f"{name} is async, so use `await agent.arun(task)`")
    return value


class _TaskRun:
    """One run of one task: all that `run` and `arun` have in common."""

    def __init__(self, agent: GuardedReActAgent, task: Any) -> None:
        self._agent = agent
        self._span: TraceContext | None = None
        if agent._tracer:
            self._span = agent._tracer._root("agent.run", {"task": task}, guards=agent.guards)
        self.run = self._span.run if self._span else Run(agent._guard_set)
        self.scope = self._span or self.run
        self.done = False
        self._state = AgentState()
        self._stop: GuardError | None = None
        self._turn: Turn | None = None
        agent_states[self.run] = self._state

    def admission(self) -> Admission:
        """Counts the iteration as one call. A metered model request inside it is not counted again."""
        self._turn = open_turn(self.run, "runner")
        return self._turn.admit()

    def begin_step(self) -> AgentState:
        self._agent._prices.require_known(self.run)
        self._state.nudge = fetch_nudge(self.run)
        return self._state

    def end_step(self, output: StepOutput) -> None:
        run, state, turn = self.run, self._state, self._turn
        assert turn is not None
        if not isinstance(output, StepOutput):
            raise TypeError(f"agent_fn must return a StepOutput, not {type(output).__name__}")
        tokens = output.input_tokens or 0, output.output_tokens or 0
        charge = (
            Charge() if turn.is_metered(sum(tokens)) else self._agent._prices.charge(output.model, *tokens)
        )
        state.steps_taken += 1
        state.last_action, state.last_observation = output.action, output.observation
        state.total_input_tokens += output.input_tokens or 0
        state.total_output_tokens += output.output_tokens or 0
        state.total_tokens = run.tokens_used + charge.tokens
        state.total_cost_usd = round(run.cost_used + charge.cost_usd, 9)
        state.progress_score = output.progress_score
        state.step_history.append(output)
        self.done = bool(output.is_done)

        tool = output.tool or _tool_of(output.action)
        try:
            report_step(
                run,
                tool,
                output.action,
                output.observation,
                "runner",
                error=output.error,
                progress_score=output.progress_score,
                spent=charge.spent,
                paid_for=turn,
                is_final=self.done,
            )
            if charge.unknown_price and Limits(run).has_cost_cap:
                Limits(run).stop(charge.unknown_price)
        finally:
            turn.close()
            if self._agent._audit is not None:
                self._agent._audit.append(
                    "iteration", {"step": state.steps_taken, **vars(output), "tool": tool}
                )

    @contextlib.contextmanager
    def catching_stops(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._stop = _guard_error_in(error, self.run.stopped)
            if self._stop is None:
                raise
        finally:
            if self._turn is not None:
                self._turn.close()

    def finish(self) -> AgentResult:
        # If the agent finished on the step that tripped a guard, it counts as done, unless the audit log
        # failed.
        unaudited = self._stop is not None and self._stop.code == "audit_failed"
        result = self._result(None if self.done and not unaudited else self._stop)
        if (audit := self._agent._audit) is None:
            return result
        try:
            if stop := result.error:
                details = {"guard": result.stopped_by, "code": stop.code, "message": result.reason}
                audit.append("guard_stop", details)
            shown = ("stopped_by", "steps_taken", "total_cost_usd", "final_answer")
            audit.append("result", {name: getattr(result, name) for name in shown})
        except ToolDenied as failure:
            return self._result(failure)
        return result

    def _result(self, stop: GuardError | None) -> AgentResult:
        history = self._state.step_history
        return AgentResult(
            stopped_by=(stop.guard or type(stop).__name__) if stop else "agent_done",
            reason=str(stop) if stop else "The agent finished.",
            steps_taken=len(history),
            total_cost_usd=self.run.cost_used,
            final_answer=history[-1].final_answer if history else None,
            step_history=history,
            elapsed_seconds=self.run.elapsed_seconds,
            error=stop,
        )


def _guard_error_in(error: BaseException, run_stop: GuardError | None) -> GuardError | None:
    """The `GuardError` that `error` is or wraps. Returns None if the agent failed for another reason."""
    if isinstance(error, GuardError):
        return error
    # A task group gathers what its tasks raised. Python 3.10 has such groups only from a backport.
    if isinstance(members := getattr(error, "exceptions", None), tuple) and members:
        stops = [_guard_error_in(member, run_stop) for member in members]
        return stops[0] if all(stops) else None
    # Frameworks wrap what a hook raises in errors of their own.
    cause: BaseException | None = error
    for _ in range(_DEEPEST_WRAPPING):
        if (cause := cause and (cause.__cause__ or cause.__context__)) is run_stop:
            return run_stop
    return None


def _tool_of(action: object) -> str:
    found = _LEADING_IDENTIFIER.match(action[:200]) if isinstance(action, str) else None
    return found[1] if found else "action"
