"""`trace_agent` and `trace_tool` on every kind of function."""

import asyncio
import functools
import inspect

import pytest

from stepguard import (
    LoopDetected,
    LoopGuard,
    TimeoutExceeded,
    TimeoutGuard,
    Tracer,
    current_run,
    trace_agent,
    trace_tool,
)
from stepguard.tracing import current_span


@pytest.fixture
def tracer(sink):
    return Tracer(sink, guards=[LoopGuard()])


def test_each_call_of_an_agent_is_a_fresh_run(tracer, sink):
    @trace_tool(tracer)
    def search(query, limit=5):
        """Looks."""
        return [query] * limit

    @trace_agent(tracer)
    def research():
        return search("x", 1) + search(limit=1, query="x")

    assert research() == research() == ["x", "x"]
    assert (search.__name__, search.__doc__) == ("search", "Looks.")
    assert [(step["name"], step["step"]) for step in sink.steps] == [
        ("tool.search", 1),
        ("tool.search", 2),
    ] * 2
    assert len({step["args_hash"] for step in sink.steps}) == 1
    assert (sink.steps[0]["data"], sink.steps[0]["result"]) == ({"query": "x", "limit": 1}, ["x"])
    assert sink.steps[0]["parent_id"] == sink.named("agent.research")[0]["span_id"]


def test_arguments_of_any_signature(tracer, sink):
    class Shell:
        calls = 0

        @trace_tool(tracer, "tool.sh")
        def run(self, program, /, *words, **options):
            self.calls += 1

        @trace_tool(tracer)
        @staticmethod
        def version(short):
            return 1

    shell = Shell()
    assert shell.version(True) == trace_tool(tracer)(functools.partial(max, 0))(1) == 1
    with pytest.raises(LoopDetected):
        for _ in range(3):
            shell.run("ls", "-l", "/", cwd="/tmp")
    assert shell.calls == 2
    assert [(step["name"], step["data"]) for step in sink.steps[:3]] == [
        ("tool.version", {"short": True}),
        ("tool.max", {"args": [1]}),
        ("tool.sh", {"program": "ls", "words": ["-l", "/"], "cwd": "/tmp"}),
    ]


def test_wrappers_keep_their_functions_kind(tracer):
    async def coroutine(): ...
    def generator():
        yield

    async def stream():
        yield

    class Client:
        async def __call__(self): ...

    for decorator in (trace_tool(tracer), trace_agent(tracer)):
        assert inspect.iscoroutinefunction(decorator(coroutine))
        assert inspect.iscoroutinefunction(decorator(Client()))
        assert inspect.isgeneratorfunction(decorator(generator))
        assert inspect.isasyncgenfunction(decorator(stream))


def test_failures_are_failed_steps(tracer, sink):
    async def fail():
        raise OSError("down")

    async def stream():
        yield await fail()

    async def drain():
        return [item async for item in trace_tool(tracer, "d")(stream)()]

    for attempt in [
        trace_tool(tracer, "a")(lambda: asyncio.run(fail())),
        lambda: asyncio.run(trace_tool(tracer, "b")(fail)()),
        lambda: asyncio.run(trace_tool(tracer, "c")(lambda: fail())()),
        lambda: asyncio.run(drain()),
    ]:
        with pytest.raises(OSError, match="down"):
            attempt()
    assert [step["error"] for step in sink.steps] == [{"type": "OSError", "message": "down"}] * 4


def test_a_coroutine_behind_a_plain_function_runs_inside_its_span(tracer, sink):
    async def where():
        return current_span().name, current_run() is not None

    assert asyncio.run(trace_agent(tracer, "hidden")(lambda: where())()) == ("hidden", True)
    assert current_span() is None
    assert [event["phase"] for event in sink.events] == ["start", "end"]


def test_a_generator_keeps_its_protocol(tracer, sink):
    @trace_tool(tracer)
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "done"

    talk = echo()
    assert [next(talk), talk.send("hello"), talk.throw(KeyError())] == ["ready", "hello", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(talk)
    assert sink.steps[0]["result"] == [["ready", "hello", "caught"], "done"]


def test_a_generators_context_stays_inside_it(tracer):
    @trace_agent(tracer)
    def agent():
        root = current_span()
        with tracer.trace("sub") as sub:
            yield
            assert (current_span(), current_run()) == (sub, sub.run)
        yield
        assert (current_span(), current_run()) == (root, root.run)

    rounds = 0
    for _ in zip(agent(), agent(), strict=True):
        assert (current_span(), current_run()) == (None, None)
        rounds += 1
    assert rounds == 2


def test_an_abandoned_generator_is_cleaned_up_and_is_no_failure(tracer, sink):
    cleaned = []

    @trace_tool(tracer)
    def pages():
        try:
            yield from range(9)
        finally:
            cleaned.append(current_span().name)

    stream = pages()
    next(stream)
    stream.close()
    assert cleaned == ["tool.pages"]
    assert (sink.steps[0]["error"], sink.steps[0]["result"]) == (None, [0])


def test_a_long_stream_is_summed_up_without_losing_a_difference(sink):
    @trace_tool(Tracer(sink))
    def rows(odd_one):
        yield from ("odd" if n == odd_one else "row" for n in range(5000))

    for odd_one in (2000, 2001, 2000):
        assert len(list(rows(odd_one))) == 5000
    first, second, third = sink.steps
    assert len(first["result"]) == 33
    assert first["result_hash"] == third["result_hash"] != second["result_hash"]


def test_a_stream_that_moves_between_tasks_spends_in_its_own_run(tracer, sink):
    @trace_agent(tracer)
    async def agent():
        while True:
            current_span().event("note", cost_usd=(yield current_run()))

    async def main():
        stream = agent()
        run = await asyncio.ensure_future(stream.asend(None))
        assert await asyncio.ensure_future(stream.asend(2)) is await stream.asend(3) is run
        assert current_run() is None
        await stream.aclose()

    asyncio.run(main())
    assert (sink.events[-1]["run"]["cost_usd"], sink.events[-1]["error"]) == (5, None)


def test_a_cancelled_tool_ends_its_span(tracer, sink):
    async def main():
        task = asyncio.create_task(trace_tool(tracer)(asyncio.sleep)(99))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert sink.steps[0]["error"]["type"] == "CancelledError"


@pytest.mark.parametrize("hung", ["agent", "tool", "stream"])
def test_work_that_hangs_past_the_deadline_is_cancelled(sink, hung):
    tracer = Tracer(sink, guards=[TimeoutGuard(0.05)])

    async def hang():
        await asyncio.Event().wait()

    @trace_tool(tracer)
    async def stream():
        yield await hang()

    async def main():
        if hung == "agent":
            return await trace_agent(tracer)(trace_tool(tracer)(hang))()
        async with tracer.trace("run"):
            return await (anext(stream()) if hung == "stream" else trace_tool(tracer)(hang)())

    with pytest.raises(TimeoutExceeded):
        asyncio.run(main())
    assert sink.events[-1]["run"]["stopped_by"] == "TimeoutGuard"


def test_misuse_is_explained(tracer):
    with pytest.raises(TypeError, match=r"@trace_tool\(tracer\)"):
        trace_tool(print)
    with pytest.raises(TypeError, match="name must be text"):
        trace_agent(tracer, print)
    with pytest.raises(TypeError, match="only a function"):
        trace_tool(tracer)(3)
