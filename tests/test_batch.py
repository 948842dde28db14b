import asyncio
import contextvars
import itertools
import signal
import subprocess
import sys
import threading
import weakref

import pytest

from stepguard import (
    BudgetExceeded,
    BudgetGuard,
    GuardedReActAgent,
    GuardError,
    MaxStepsGuard,
    Run,
    StepOutput,
    StoreError,
    Tracer,
    UnknownModelError,
    current_run,
)
from stepguard.batch._job import REFUSALS_IN_A_ROW
from stepguard.governance import AuditLog
from tests.support.front_ends import reserve

DONE = StepOutput("finish", "", is_done=True)


def finish(task, state):
    return DONE


def paying(budget=None):
    """An agent function whose task is the price of its one call."""

    def pay(task, state):
        (budget.reserve(cost_usd=task) if budget else reserve(current_run(), cost_usd=task)).settle()
        return DONE

    return pay


@pytest.fixture(params=["threads", "asyncio"])
def drain(request):
    """Reads a batch to its end, and gives the batch and its results."""

    def run(agent, tasks, **options):
        if request.param == "threads":
            batch = agent.run_many(tasks, **options)
            return batch, list(batch)

        async def read():
            batch = agent.arun_many(tasks, **options)
            return batch, [outcome async for outcome in batch]

        return asyncio.run(read())

    return run


def test_stops_and_exceptions_are_isolated(drain):
    def act(task, state):
        if isinstance(task, BaseException):
            raise task
        return StepOutput(f"step {state.steps_taken}", "ok", is_done=task == "easy", final_answer=42)

    tasks = [KeyError("k"), "endless", SystemExit(3), asyncio.CancelledError(), "easy"]
    batch, outcomes = drain(GuardedReActAgent(act, [MaxStepsGuard(3)]), tasks, concurrency=2)
    outcomes.sort(key=lambda outcome: outcome.index)
    assert [outcome.task for outcome in outcomes] == tasks
    assert [outcome.status for outcome in outcomes] == ["failed", "stopped", "failed", "failed", "done"]
    assert outcomes[0].error is tasks[0] and outcomes[0].result is None
    assert (outcomes[1].result.stopped_by, outcomes[4].result.final_answer) == ("MaxStepsGuard", 42)
    assert batch.stopped is None and list(batch.never_ran) == []


def test_an_empty_batch(drain):
    assert drain(GuardedReActAgent(finish), [])[1] == []


@pytest.mark.parametrize("stored", [False, True])
def test_a_spent_budget_ends_an_endless_batch_and_loses_no_task(drain, tmp_path, stored, caplog):
    where = {"store": f"sqlite:///{tmp_path / 'b.db'}", "key": "k"} if stored else {}
    agent = GuardedReActAgent(finish, [BudgetGuard(max_calls=20, **where)])
    batch, outcomes = drain(agent, itertools.count(), concurrency=4)
    assert sum(outcome.status == "done" for outcome in outcomes) == 20
    assert isinstance(batch.stopped, BudgetExceeded) and "never_ran" in caplog.text
    rest = list(itertools.islice(batch.never_ran, 50 - len(outcomes)))
    assert sorted([outcome.task for outcome in outcomes] + rest) == list(range(50))


@pytest.mark.parametrize(("count", "rest"), [(3, "Every task had been started."), (7, "has the other 4.")])
def test_the_warning_counts_the_tasks_that_never_ran(drain, caplog, count, rest):
    batch, _ = drain(GuardedReActAgent(paying(), [BudgetGuard(max_cost_usd=5)]), [2] * count, concurrency=1)
    (message,) = caplog.messages
    assert "2 of its tasks done, 1 stopped and 0 failed." in message and rest in message
    assert len(batch.never_ran) == count - 3


@pytest.mark.filterwarnings("ignore:The tracer only observes")
@pytest.mark.parametrize("on_tracer", [False, True])
def test_a_budget_that_is_only_observed_does_not_end_the_batch(drain, on_tracer):
    budget = BudgetGuard(max_calls=2)
    tracer = Tracer(guards=[budget] if on_tracer else None, mode="observe")
    agent = GuardedReActAgent(finish, [] if on_tracer else [budget], tracer=tracer)
    batch, outcomes = drain(agent, range(5), concurrency=1)
    assert ([outcome.status for outcome in outcomes], batch.stopped) == (["done"] * 5, None)
    with Run([BudgetGuard(max_calls=2)]):
        assert len(drain(agent, range(5), concurrency=1)[1]) == 2


def test_a_budget_too_low_for_one_more_call_is_spent(drain):
    agent = GuardedReActAgent(paying(), [BudgetGuard(max_cost_usd=1)])
    batch, outcomes = drain(agent, [0.3] * 10, concurrency=1)
    assert [outcome.status for outcome in outcomes] == ["done"] * 3 + ["stopped"]
    assert len(list(batch.never_ran)) == 6


def test_one_task_too_dear_for_the_budget_does_not_end_the_batch(drain):
    agent = GuardedReActAgent(paying(), [BudgetGuard(max_cost_usd=1)])
    batch, outcomes = drain(agent, [0.1, 5, 0.1], concurrency=1)
    assert [outcome.status for outcome in outcomes] == ["done", "stopped", "done"]
    assert batch.stopped is None


def test_a_tasks_own_budget_does_not_end_the_batch(drain):
    def overspend(task, state):
        BudgetGuard(max_cost_usd=1).consume(cost_usd=2 * state.steps_taken)
        return StepOutput("think", "...")

    batch, outcomes = drain(GuardedReActAgent(overspend), range(30))
    assert [outcome.status for outcome in outcomes] == ["stopped"] * 30 and batch.stopped is None


def test_a_budget_that_the_batch_cannot_see_still_ends_it(drain):
    agent = GuardedReActAgent(paying(BudgetGuard(max_cost_usd=1)))
    batch, outcomes = drain(agent, itertools.repeat(0.5), concurrency=1)
    assert len(outcomes) == 2 + REFUSALS_IN_A_ROW and isinstance(batch.stopped, BudgetExceeded)


@pytest.mark.parametrize("listed", [True, False])
def test_a_failed_store_ends_the_batch(drain, tmp_path, listed):
    budget = BudgetGuard(max_cost_usd=1, store=f"sqlite:///{tmp_path / 'absent' / 'b.db'}", key="k")
    agent = GuardedReActAgent(paying(budget), [budget] if listed else [])
    batch, outcomes = drain(agent, [0.1] * 5, concurrency=1)
    assert isinstance(batch.stopped, StoreError)
    assert (len(outcomes), len(list(batch.never_ran))) == ((0, 5) if listed else (1, 4))


def test_a_failed_audit_log_ends_the_batch(drain, tmp_path):
    log = AuditLog(tmp_path / "audit.jsonl")
    log.path.unlink()
    batch, outcomes = drain(GuardedReActAgent(finish, audit=log), range(5), concurrency=1)
    assert (len(outcomes), batch.stopped.code, batch.never_ran) == (1, "audit_failed", [1, 2, 3, 4])


def test_tasks_have_the_callers_run_and_their_own_copy_of_its_context(drain):
    tenant, seen = contextvars.ContextVar("tenant"), []

    def act(task, state):
        seen.append(tenant.get())
        tenant.set("changed")
        return paying()(task, state)

    tenant.set("acme")
    with Run([BudgetGuard(max_cost_usd=1)]) as run:
        batch, _ = drain(GuardedReActAgent(act), [0.25] * 9, concurrency=1)
        assert current_run() is run
    assert (seen, run.cost_used, len(list(batch.never_ran))) == (["acme"] * 4, 1, 5)


def test_an_observing_callers_budget_ends_nothing(drain):
    with Run([BudgetGuard(max_cost_usd=1)], mode="observe"):
        assert len(drain(GuardedReActAgent(paying()), [0.5] * 9)[1]) == 9


def test_a_stopped_caller_starts_nothing(drain):
    with Run([MaxStepsGuard(1)]) as run:
        with pytest.raises(GuardError):
            run.step("tool")
        batch, outcomes = drain(GuardedReActAgent(finish), ["a", "b", "c"])
    assert (outcomes, list(batch.never_ran), batch.stopped.guard) == ([], ["a", "b", "c"], "MaxStepsGuard")


def test_results_come_before_the_error_of_a_failing_source():
    def source():
        yield from range(3)
        raise OSError("disk")

    outcomes = []
    with pytest.raises(OSError, match="disk"):
        outcomes.extend(GuardedReActAgent(finish).run_many(source()))
    assert len(outcomes) == 3


@pytest.mark.parametrize(
    ("tasks", "concurrency", "message"),
    [([], 0, "concurrency"), ([], 2.5, "concurrency"), ("task", 1, "single"), (7, 1, "iterable")],
)
def test_bad_arguments_are_refused_at_once(tasks, concurrency, message):
    agent = GuardedReActAgent(finish)
    for start in (agent.run_many, agent.arun_many):
        with pytest.raises((ValueError, TypeError), match=message):
            start(tasks, concurrency=concurrency)


def test_progress_is_shown_only_on_a_terminal(drain, capsys, monkeypatch):
    agent = GuardedReActAgent(paying(), [BudgetGuard(max_cost_usd=9)])
    drain(agent, [0.5])
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    drain(agent, [0.5, 99, "free", 0.75])
    shown = capsys.readouterr().err
    assert shown.split("\r")[-1].startswith("4/4 tasks, 1 stopped, 1 failed, $1.25, ")
    assert shown.count("\n") == 1
    drain(agent, [0.5], progress=False)
    assert capsys.readouterr().err == ""


def test_threads_run_at_once_and_results_come_as_they_finish():
    together, first_may_end = threading.Barrier(3), threading.Event()

    def act(task, state):
        together.wait(60)
        assert task or first_may_end.wait(60)
        return DONE

    batch = GuardedReActAgent(act).run_many(range(3), concurrency=3)
    assert {next(batch).task, next(batch).task} == {1, 2}
    first_may_end.set()
    assert [(outcome.task, outcome.status) for outcome in batch] == [(0, "done")]


def test_only_as_many_tasks_are_alive_as_run_at_once():
    class Task:
        pass

    alive = weakref.WeakSet()

    def source():
        while True:
            alive.add(task := Task())
            yield task

    with GuardedReActAgent(finish).run_many(source(), concurrency=4) as batch:
        # Beside those that run: what each idle thread, the source and the reader last touched.
        assert max(len(alive) for _ in itertools.islice(batch, 500)) <= 4 + 4 + 3


def endless_but_for_the_first(stops):
    """Task 0 ends once two others are under way, which go on until they are stopped."""
    under_way = threading.Barrier(3)

    def act(task, state):
        if not state.steps_taken:
            under_way.wait(60)
        threading.Event().wait(0.001)
        return StepOutput("work", "", is_done=task == 0)

    return GuardedReActAgent(act, [], on_stop=lambda result: stops.append(result.error.code))


def batch_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("stepguard-batch")]


def test_leaving_the_loop_stops_the_tasks_under_way_but_not_the_caller():
    stops = []
    with Run([]) as run:
        for _ in endless_but_for_the_first(stops).run_many(range(9), concurrency=3):
            break
    assert (stops, batch_threads(), run.stopped) == (["cancelled"] * 2, [], None)


@pytest.mark.parametrize("where", ["reader", "batch"])
def test_ctrl_c_does_not_wait_for_a_step_that_hangs(where):
    hanging, release, stops = threading.Event(), threading.Event(), []

    def act(task, state):
        if task == "hangs":
            hanging.set()
            release.wait(60)
        return StepOutput("work", "", is_done=task != "hangs")

    def source():
        yield "hangs"
        hanging.wait(60)
        if where == "batch":
            raise KeyboardInterrupt
        yield "quick"

    agent = GuardedReActAgent(act, [], on_stop=stops.append)
    with pytest.raises(KeyboardInterrupt), agent.run_many(source()) as batch:
        next(batch)
        raise KeyboardInterrupt
    assert stops == []
    release.set()
    for thread in batch_threads():
        thread.join()
    assert [result.error.code for result in stops] == ["cancelled"]


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT to send")
@pytest.mark.parametrize("busy", ["pass", "while True: time.sleep(0.01)"])
def test_ctrl_c_ends_the_program_though_the_batch_is_never_closed(busy):
    # Python does not act on a signal that comes just before a sleep until that sleep is over.
    program = f"""
import signal, time
from stepguard import GuardedReActAgent, StepOutput

def act(task, state):
    time.sleep(task)
    return StepOutput("work", "", is_done=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
batch = GuardedReActAgent(act).run_many([1000, 0])
for outcome in batch:
    print(flush=True)
    {busy}
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")
        finally:
            child.kill()


@pytest.mark.parametrize("how", ["close", "cancel", "break"])
def test_ending_an_async_batch_cancels_its_tasks_and_its_source(how):
    async def main():
        ended, first = asyncio.Queue(), asyncio.Event()

        async def hang(name):
            try:
                await asyncio.Event().wait()
            finally:
                ended.put_nowait(name)

        async def act(task, state):
            await (hang(task) if task else asyncio.sleep(0.01))
            return DONE

        async def source():
            for task in (2, 1, 0):
                yield task
            await hang(3)

        async def read():
            if how == "close":
                async with agent.arun_many(source()) as batch:
                    assert (await anext(batch)).task == 0
                assert ended.qsize() == 3
            else:
                async for _ in agent.arun_many(source()):
                    first.set()
                    if how == "break":
                        break

        agent = GuardedReActAgent(act)
        reader = asyncio.ensure_future(read())
        if how == "cancel":
            await first.wait()
            reader.cancel()
            await asyncio.wait([reader])
        else:
            await reader
        assert {await ended.get() for _ in range(3)} == {1, 2, 3}

    asyncio.run(asyncio.wait_for(main(), 60))


def test_an_async_source_is_read_no_faster_than_it_is_run_and_none_of_it_is_lost():
    async def main():
        running = most = 0

        async def act(task, state):
            nonlocal running, most
            running += 1
            most = max(most, running)
            for _ in range(50):
                await asyncio.sleep(0)
            running -= 1
            return DONE

        async def source():
            for task in range(30):
                await asyncio.sleep(0.01 if task == 11 else 0)
                yield task

        agent = GuardedReActAgent(act, [BudgetGuard(max_calls=10)])
        with pytest.raises(TypeError, match="arun_many"):
            agent.run_many(source())
        batch = agent.arun_many(source(), concurrency=3)
        assert sorted([outcome.task async for outcome in batch]) == list(range(10))
        assert [task async for task in batch.never_ran] == list(range(10, 30))
        assert most == 3 and batch.stopped.code == "max_calls"

    asyncio.run(main())


def test_an_async_batch_never_asks_a_store_on_the_loop(tmp_path, monkeypatch):
    from stepguard.stores._sqlite import SqliteBackend

    threads, exchange = set(), SqliteBackend.exchange
    monkeypatch.setattr(
        SqliteBackend, "exchange", lambda *args: threads.add(threading.current_thread()) or exchange(*args)
    )

    async def act(task, state):
        return StepOutput("think", str(state.steps_taken), input_tokens=1000, model="gpt-4o")

    async def main():
        budget = BudgetGuard(max_cost_usd=0.02, store=f"sqlite:///{tmp_path / 'b.db'}", key="k")
        return [outcome async for outcome in GuardedReActAgent(act, [budget]).arun_many(range(50))]

    assert 0 < len(asyncio.run(main())) < 50
    assert threads and threading.current_thread() not in threads


def test_the_tasks_that_never_ran_are_a_list_if_the_input_has_a_length(drain):
    batch, _ = drain(GuardedReActAgent(finish, [BudgetGuard(max_calls=2)]), range(5), concurrency=1)
    assert batch.never_ran == [2, 3, 4]
    assert list(batch.never_ran) == [2, 3, 4]


def test_asking_too_early_what_never_ran_takes_no_task_from_the_batch():
    batch = GuardedReActAgent(finish).run_many(iter(range(4)), concurrency=1)
    for task in range(2):
        with pytest.raises(RuntimeError, match="read to its end"):
            list(batch.never_ran)
        assert next(batch).task == task
    batch.close()
    assert list(batch.never_ran) == [2, 3]


@pytest.mark.parametrize("method", ["run_many", "arun_many"])
def test_a_batch_that_nobody_reads_says_that_nothing_ran(method):
    with pytest.warns(RuntimeWarning, match="never read"):
        getattr(GuardedReActAgent(finish), method)([1])


def test_threads_refuse_an_async_agent_before_any_task_is_spent_on_it():
    async def act(task, state):
        return DONE

    with pytest.raises(TypeError, match="arun_many"):
        GuardedReActAgent(act).run_many([1])


def raising(errors):
    """An agent that raises `errors(task)`, or finishes if that is None."""

    def step(task, state):
        if error := errors(task):
            raise error
        return DONE

    return GuardedReActAgent(step)


@pytest.mark.parametrize("kind", [KeyError, UnknownModelError])
def test_a_batch_whose_first_tasks_all_fail_alike_ends(drain, caplog, kind):
    batch, outcomes = drain(raising(kind), range(300), concurrency=1)
    assert (len(outcomes), batch.stopped.code, len(batch.never_ran)) == (10, "tasks_failed", 290)
    assert isinstance(batch.stopped.__cause__, kind)
    first, ending = caplog.messages
    assert first.startswith("Task 0 failed") and f"{kind.__name__}: 0" in first
    assert f"first 10 tasks all failed with {kind.__name__}" in ending


@pytest.mark.parametrize(("other", "logged"), [(None, 1), (OSError(), 2)])
def test_a_success_or_another_failure_keeps_a_batch_going(drain, caplog, other, logged):
    batch, outcomes = drain(
        raising(lambda task: other if task == 5 else KeyError()), range(30), concurrency=1
    )
    assert (len(outcomes), batch.stopped, len(caplog.messages)) == (30, None, logged)


def test_the_failures_that_a_restart_begins_with_do_not_end_it(drain, tmp_path):
    options = {"concurrency": 1, "journal": tmp_path / "journal"}
    drain(raising(lambda task: task < 15 and (KeyError, OSError)[task % 2]()), range(20), **options)
    batch, outcomes = drain(raising(lambda task: task < 15 and KeyError()), range(30), **options)
    assert (len(outcomes), batch.stopped) == (30, None)
