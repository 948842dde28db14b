"""What threaded and async batches share: deciding when to start a task, and recording its result."""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
import traceback
import warnings
from collections.abc import AsyncIterable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from stepguard._checks import count
from stepguard._core import CURRENT_RUN, Limits, redact
from stepguard.batch._journal import Journal
from stepguard.batch._progress import Progress
from stepguard.batch._records import STOPS, result_of
from stepguard.errors import BudgetExceeded, GuardError, StoreError, UnknownModelError
from stepguard.guards import BudgetGuard, CostCeilingGuard
from stepguard.run import Run, lineage
from stepguard.tracing._outputs import report_untraced_stop

if TYPE_CHECKING:
    from stepguard.agent import AgentResult, GuardedReActAgent

T = TypeVar("T")

log = logging.getLogger("stepguard.batch")

# If a budget refuses this many tasks in a row at their first step, we take it to be shared and spent. The
# batch cannot see every budget: one may belong to a patch, for example.
REFUSALS_IN_A_ROW = 10
# If a batch begins with this many failures of one kind, we take the fault to be the program's.
FAILURES_AT_START = 10
_MOST_KINDS_LOGGED = 20
_MOST_CHARACTERS_LOGGED = 1000
# The codes of errors that every later task would run into too.
_ENDS_BATCH = "audit_failed", "budget_stopped"
_TOTAL_OF = {"max_cost_usd": "cost_used", "max_tokens": "tokens_used", "max_calls": "calls_used"}


@dataclass(frozen=True)
class TaskResult(Generic[T]):
    """The outcome of one task of a batch.

    Attributes:
        index: The task's place in the input, from 0.
        result: What `agent.run` returned, or None if it raised.
        error: The guard's error or the exception that ended the task, or None if the agent finished.
        from_journal: Whether an earlier batch ran the task.
    """

    index: int
    task: T
    result: AgentResult | None
    error: BaseException | None
    from_journal: bool = False

    @property
    def status(self) -> Literal["done", "stopped", "failed"]:
        if self.error is None:
            return "done"
        return "stopped" if isinstance(self.error, GuardError) else "failed"


class Job:
    """The state of a batch, apart from its scheduling.

    It has no reference to its batch, so a batch that is dropped, as by `break`, is closed at once.
    """

    def __init__(
        self,
        agent: GuardedReActAgent,
        tasks: Any,
        concurrency: int,
        progress: bool | None,
        journal: str | os.PathLike[str] | None,
    ) -> None:
        if isinstance(tasks, str | bytes):
            raise TypeError("tasks must be an iterable of tasks; for a single one, use run(task) or [task]")
        self.agent, self.concurrency = agent, count("concurrency", concurrency)
        # The parent of every task's run. It sums their spending, and stopping it stops them.
        self.run = Run(())
        self._total = len(tasks) if isinstance(tasks, Sized) else None
        self.progress = Progress(progress, self._total, self.run)
        self.source: Any = aiter(tasks) if isinstance(tasks, AsyncIterable) else iter(tasks)
        self.pending_read: asyncio.Future[Any] | None = None
        self.context: Context = copy_context()
        self.context.run(CURRENT_RUN.set, self.run)
        self.budgets = _shared_budgets(agent, self.run)
        self.has_store = Limits(self.run).has_store or any(budget.store for budget in self.budgets)
        self.stopped: GuardError | None = None
        # Tasks that were taken from the source but not begun, by index.
        self.skipped: dict[int, Any] = {}
        # An exception from the input or the journal. It is raised once the running tasks have finished.
        self.failure: Exception | None = None
        self.taken = 0
        self.exhausted = False
        self.waits_on_close = True
        self._never_ran: Iterable[Any] | None = None
        self._refusals = 0
        self._kinds_of_failure: set[type] = set()
        self._failures = 0
        # Results from the journal, for tasks that have been taken, by index.
        self.journaled: dict[int, TaskResult[Any]] = {}
        self._journal = None if journal is None else Journal(journal)
        # A restart begins with the tasks that failed before, which must not keep it from the others.
        self._is_resumed = self._journal is not None and self._journal.has_more
        if self._journal and isinstance(tasks, Sequence):
            try:
                self._journal.check_all(tasks)
            except BaseException:
                self._journal.close()
                raise
        self.phase: Literal["unread", "running", "over"] = "unread"

    def __del__(self) -> None:
        if getattr(self, "phase", None) == "unread":
            self.end()
            message = "A batch was never read, so none of its tasks ran. Iterate over it for their results."
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def has_room(self, running: int) -> bool:
        # A batch that can start nothing still gives the results that its journal has.
        wants_tasks = self.stopped is None or (self._journal is not None and self._journal.has_more)
        return running < self.concurrency and not self.exhausted and wants_tasks

    def take(self, get: Any) -> tuple[int, Any] | None:
        """The next task and its index, or None if there are no more."""
        try:
            task = get()
        except (StopIteration, StopAsyncIteration):
            pass
        except Exception as error:
            self.failure = error
        else:
            index, self.taken = self.taken, self.taken + 1
            try:
                if self._journal and (record := self._journal.look_up(index, task)):
                    result = result_of(record, self.agent._result_class)
                    self.journaled[index] = TaskResult(index, task, result, result.error, from_journal=True)
                return index, task
            except Exception as error:
                self.skipped[index], self.failure = task, error
        self.exhausted = True
        return None

    def may_start(self) -> bool:
        """Whether the shared limits let another task start. It may block on a store."""
        if self.stopped is None:
            try:
                Limits(self.run).check()
                for budget in self.budgets:
                    budget._raise_if_spent()
            except GuardError as stop:
                self.stopped = self.stopped or stop
        return self.stopped is None

    def record(self, outcome: TaskResult[Any]) -> None:
        """Puts a finished task in the journal at once, whether or not anyone reads its result."""
        if self._journal is None:
            return
        if outcome.result is None or not self._is_final(outcome.result.error):
            self._journal.forget(outcome.index)
            return
        try:
            self._journal.record(outcome.index, outcome.result)
        except OSError as error:
            self.failure = self.failure or error
            self.stopped = self.stopped or StoreError(str(error), code="journal_failed")

    def _is_final(self, stop: GuardError | None) -> bool:
        """Whether a task ended because of what it did itself, so that a restart would change nothing."""
        if stop is None:
            return True
        callers = list(lineage(self.run))
        if not isinstance(stop, STOPS) or any(str(run.stopped) == str(stop) for run in callers):
            return False
        if not isinstance(stop, BudgetExceeded):
            return True
        ceilings = [guard for run in callers for guard in run.guards if isinstance(guard, CostCeilingGuard)]
        is_shared = any(ceiling.settings["max_cost_usd"] == stop.limit for ceiling in ceilings)
        return stop.guard == "CostCeilingGuard" and not is_shared

    def stop_if_exhausted(self, outcome: TaskResult[Any]) -> None:
        """Stops new tasks from starting if this task's error would hit them too. It may block on a store."""
        stop, result = outcome.error, outcome.result
        if isinstance(stop, StoreError) or (isinstance(stop, GuardError) and stop.code in _ENDS_BATCH):
            self.stopped = self.stopped or stop
        elif isinstance(stop, BudgetExceeded) and stop.guard == "BudgetGuard" and stop.code in _TOTAL_OF:
            self._refusals = 0 if result and result.steps_taken else self._refusals + 1
            if self._refusals >= REFUSALS_IN_A_ROW or self._is_mostly_spent(stop):
                self.stopped = self.stopped or stop
        else:
            self._refusals = 0

    def _is_mostly_spent(self, stop: BudgetExceeded) -> bool:
        """Whether half the budget is used.

        If not, the refusal only shows that this task's call was too large.
        """
        with suppress(StoreError):  # `may_start` will raise it for the next task.
            for budget in self.budgets:
                used, limit = getattr(budget.state, _TOTAL_OF[stop.code]), budget._limit(stop.code)
                if limit is not None and limit == stop.limit and used * 2 >= limit:
                    return True
        return False

    def deliver(self, outcome: TaskResult[T]) -> TaskResult[T]:
        self.progress.erase()
        self.progress.counts[outcome.status] += 1
        # A model without a price is refused by a guard, but it is a mistake in the program all the same.
        error = outcome.error
        if isinstance(error, UnknownModelError) or (error is not None and outcome.status == "failed"):
            self._note_failure(outcome.index, error)
        return outcome

    def _note_failure(self, index: int, error: BaseException) -> None:
        """Logs the first failure of each class, and ends a batch in which nothing else has happened."""
        kind, kinds = type(error), self._kinds_of_failure
        self._failures += 1
        if kind not in kinds and len(kinds) < _MOST_KINDS_LOGGED:
            kinds.add(kind)
            # Unlike `str`, this survives an exception that cannot describe itself.
            text = redact("".join(traceback.format_exception_only(error)).strip())[:_MOST_CHARACTERS_LOGGED]
            log.warning("Task %d failed, and later failures of this class are not logged. %s", index, text)
        is_all_alike = len(kinds) == 1 and self._failures == self.progress.counts.total()
        if is_all_alike and self._failures == FAILURES_AT_START and not self._is_resumed and not self.stopped:
            message = f"Its first {FAILURES_AT_START} tasks all failed with {kind.__name__}."
            self.stopped = GuardError(message, code="tasks_failed")
            self.stopped.__cause__ = error

    def cancel(self) -> None:
        """Stops the tasks under way at their next step, even those that no cancellation reaches."""
        with suppress(GuardError):
            Limits(self.run).stop(
                GuardError("The batch was closed before this task was done.", code="cancelled")
            )

    def conclude(self) -> None:
        if self.failure is not None:
            raise self.failure
        if isinstance(self.stopped, BudgetExceeded | StoreError) and self._has_rest():
            report_untraced_stop(self.stopped)
        if self.stopped is not None:
            self.progress.erase()
            counts = self.progress.counts
            log.warning(
                "The batch ended early, with %d of its tasks done, %d stopped and %d failed. %s %s",
                counts["done"],
                counts["stopped"],
                counts["failed"],
                self._describe_rest(),
                self.stopped,
            )

    def _has_rest(self) -> bool:
        return bool(self.skipped) or not (self.exhausted or self.taken == self._total)

    def _describe_rest(self) -> str:
        rest = len(self.skipped)
        if not self.exhausted:
            if self._total is None:
                return "The rest of its input is in `never_ran`."
            rest += max(self._total - self.taken, 0)
        return f"Its `never_ran` has the other {rest}." if rest else "Every task had been started."

    def end(self) -> None:
        self.phase = "over"
        if self._journal:
            self._journal.close()

    def require_over(self) -> None:
        """Raises while the batch is running, since reading the input then would take tasks away from it."""
        if self.phase != "over":
            raise RuntimeError("never_ran is known only once the batch has been read to its end, or closed")

    def never_ran(self) -> Iterable[Any]:
        self.require_over()
        if self._never_ran is None:
            rest = itertools.chain(self.skipped_in_order(), self.source)
            self._never_ran = rest if self._total is None else list(rest)
        return self._never_ran

    def skipped_in_order(self) -> Iterator[Any]:
        for index in sorted(self.skipped):
            yield self.skipped.pop(index)


def _shared_budgets(agent: GuardedReActAgent, run: Run) -> list[BudgetGuard]:
    """The budgets that are enforced for the agent's runs. Under an observing tracer, its own are not."""
    guards = [guard for each in lineage(run) if each.mode == "enforce" for guard in each.guards]
    if (tracer := agent._tracer) is None or tracer.mode == "enforce":
        guards += [*agent.guards, *(tracer.guards if tracer else ())]
    return list({id(guard): guard for guard in guards if isinstance(guard, BudgetGuard)}.values())
