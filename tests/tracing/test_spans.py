"""Spans, events and the records that they leave."""

import asyncio
import gc
import pickle
import re
import sys
import threading
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import stepguard
from stepguard import (
    JsonlFileSink,
    LoopDetected,
    LoopGuard,
    MaxStepsGuard,
    Run,
    Tracer,
    carry_run,
    current_run,
)
from stepguard._core import end_span, open_span, start_span
from stepguard.testing import CapturingSink
from stepguard.tracing import current_span
from stepguard.tracing._span import SpanScope

FIELDS = "v service kind phase trace_id run_id span_id parent_id name ts duration_ms data error cost_usd"


def test_records_have_the_documented_fields(sink):
    tracer = Tracer(sink, service="shop", session_id="s1", metadata={"env": "test"})
    with tracer.trace("agent.run", {"task": "t"}) as root:
        root.event("reasoning", data={"thought": "look it up"})
        with root.span("plan") as child:
            pass
    assert [(e["kind"], e["phase"], e["name"]) for e in sink.events] == [
        ("span", "start", "agent.run"),
        ("event", "emit", "reasoning"),
        ("span", "start", "plan"),
        ("span", "end", "plan"),
        ("span", "end", "agent.run"),
    ]
    for event in sink.events:
        assert set(FIELDS.split()) <= set(event)
        assert (event["v"], event["service"], event["session_id"]) == (1, "shop", "s1")
        assert event["metadata"] == {"env": "test"}
        assert (event["trace_id"], event["run_id"]) == (root.trace_id, root.span_id)
        assert (event["duration_ms"] is not None) == (event["phase"] == "end")
    assert re.fullmatch("[0-9a-f]{32}", root.trace_id)
    assert re.fullmatch("[0-9a-f]{16}", child.span_id)
    assert (root.parent_id, child.parent_id, child.run_id) == (None, root.span_id, root.span_id)
    assert sink.events[-1]["run"] == {"steps": 0, "tokens": 0, "calls": 0, "cost_usd": 0, "stopped_by": None}
    assert "run" not in sink.events[-2]
    assert "agent.run" in repr(root)


@pytest.mark.parametrize(
    ("data", "written"),
    [(None, {}), ("text", {"value": "text"}), ([1], {"value": [1]}), ({"a": 1}, {"a": 1})],
)
def test_data_is_always_an_object(sink, data, written):
    with Tracer(sink).trace("run") as span:
        span.event("note", data)
    assert sink.named("note")[0]["data"] == written


def test_an_error_is_recorded_and_propagates(sink):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    tracer = Tracer(sink)
    with pytest.raises(KeyError), tracer.trace("run"):
        raise KeyError("gone")
    assert sink.events[-1]["error"] == {"type": "KeyError", "message": "'gone'"}
    with pytest.raises(Mute), tracer.trace("run"):
        raise Mute
    assert sink.events[-1]["error"] == {"type": "Mute", "message": ""}
    assert current_span() is None
    assert current_run() is None


def test_a_nested_trace_is_a_sub_agent(sink):
    tracer = Tracer(sink)
    with tracer.trace("outer") as outer:
        with tracer.trace("inner") as inner:
            assert (current_span(), current_run()) == (inner, inner.run)
        assert (current_span(), current_run()) == (outer, outer.run)
    assert inner.run.parent is outer.run
    assert (inner.trace_id, inner.parent_id, inner.run_id) == (outer.trace_id, outer.span_id, inner.span_id)


def test_a_span_is_entered_once():
    with Tracer().trace("run") as span:
        pass
    with pytest.raises(RuntimeError, match="entered once"), span:
        pass


def test_a_span_brings_its_run_into_another_thread():
    def work(root):
        with root.span("work"):
            return current_run()

    with ThreadPoolExecutor(1) as pool:
        # On a free-threaded build, a thread that started inside the run would inherit it.
        pool.submit(int).result()
        with Tracer().trace("run") as root:
            assert pool.submit(work, root).result() is root.run
            assert pool.submit(current_run).result() is None
            assert pool.submit(carry_run(current_span)).result() is root


def test_a_span_does_not_hide_a_run_opened_inside_its_own():
    with Tracer().trace("run") as root, Run([]) as inner, root.span("work"):
        assert current_run() is inner


def test_a_span_left_open_by_a_generator_does_not_outlast_its_parent():
    def chunks(root):
        with root.span("stream"):
            yield

    with Tracer().trace("run") as root:
        stream = chunks(root)
        next(stream)
    assert current_span() is None
    stream.close()
    assert current_span() is None


def test_outcome_may_come_after_the_run(sink):
    with Tracer(sink, capture_content=False).trace("run") as span:
        pass
    span.set_outcome("success")
    assert (sink.events[-1]["name"], sink.events[-1]["data"]) == ("run.outcome", {"outcome": "success"})
    assert sink.events[-1]["run_id"] == span.run_id
    with pytest.raises(ValueError, match="'success', 'failure' or 'exhausted'"):
        span.set_outcome("great")


def test_sampling_keeps_or_drops_whole_traces(sink):
    tracer = Tracer(sink, sampling_rate=0.25)
    for _ in range(2000):
        with tracer.trace("run") as span, tracer.trace("sub"):
            span.event("note")
    kept = len({event["trace_id"] for event in sink.events})
    assert 350 < kept < 650  # Over seven standard deviations each way.
    assert len(sink.events) == 5 * kept


def test_guards_work_in_a_trace_that_is_sampled_out(sink):
    with Tracer(sink, guards=[LoopGuard()], sampling_rate=0).trace("run") as span:
        span.event("tool.ls")
        span.event("tool.ls")
        with pytest.raises(LoopDetected):
            span.event("tool.ls")
        span.set_outcome("failure")
    assert sink.events == []


def test_without_a_sink_no_record_is_built():
    # Values are read without running their code, but a UUID is shown by a method that is written in Python.
    for sink, expected in [(None, 0), (CapturingSink(), 3)]:
        frames = []
        sys.setprofile(lambda frame, event, _, note=frames.append: event == "call" and note(frame.f_code))
        with Tracer(sink).trace("run", uuid.UUID(int=1)) as span:
            span.event("note", uuid.UUID(int=1))
        sys.setprofile(None)
        assert frames.count(uuid.UUID.__repr__.__code__) == expected


def test_spans_and_events_reach_a_file_without_a_python_frame(tmp_path):
    frames = []
    with Tracer(JsonlFileSink(tmp_path / "t.jsonl"), guards=[LoopGuard()]).trace("run") as span:
        gc.collect()
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
        span.event("note", {"a": 1})
        with span.span("tool.search", {"q": "x"}) as step:
            step.result = "found"
        sys.setprofile(None)
    assert frames == []


def test_ten_loopers_among_a_thousand_agents_are_the_only_ones_stopped(sink):
    tracer = Tracer(sink, guards=[LoopGuard()])

    async def agent(number):
        async with tracer.trace(f"agent.{number}") as span:
            for _ in range(5 if number % 100 == 7 else 1):
                async with span.span("tool.search", {"q": "same"}) as step:
                    await asyncio.sleep(0)
                    assert current_span() is step
                    step.result = "same"

    async def fleet():
        return await asyncio.gather(*map(agent, range(1000)), return_exceptions=True)

    failed = {number: error for number, error in enumerate(asyncio.run(fleet())) if error}
    assert list(failed) == list(range(7, 1000, 100))
    assert {type(error) for error in failed.values()} == {LoopDetected}
    assert len(sink.named("guard.stop")) == 10
    assert len({event["trace_id"] for event in sink.events}) == 1000


def test_a_span_by_hand_may_end_in_another_thread(sink):
    tracer = Tracer(sink, guards=[LoopGuard()])
    limit = MaxStepsGuard(9)
    root = start_span(tracer._root("chain", guards=[limit, *tracer.guards]))
    sub = start_span(tracer._root("sub", parent=root))
    step = start_span(sub.span("tool.search", "x"))
    assert (current_span(), current_run()) == (None, None)
    assert root.run.guards == (*tracer.guards, limit)
    assert sub.run.parent is root.run
    with SpanScope(step):
        assert (current_span(), current_run(), tracer._recorder.run()) == (step, sub.run, sub.run)
    thread = threading.Thread(target=end_span, args=[step, "timed out"])
    thread.start()
    thread.join()
    end_span(step)
    (record,) = sink.steps
    assert (record["error"]["message"], record["parent_id"]) == ("timed out", sub.span_id)


def test_a_front_end_can_trace_a_run_of_its_own(sink):
    run = Run([])
    with Tracer(sink)._root("agent", run=run):
        assert current_run() is run
        run.step("search", "x", "found", tokens=7, cost_usd=0.5, progress_score=0.5)
    (step,) = sink.steps
    assert (step["step"], step["result"], step["progress_score"], step["error"]) == (1, "found", 0.5, None)
    assert (step["usage"]["total_tokens"], step["cost_usd"], run.cost_used) == (7, 0.5, 0.5)


def test_a_second_tracer_joins_the_current_trace_and_run(sink):
    other = CapturingSink()
    with Tracer(sink).trace("run") as root, open_span(Tracer(other)._recorder, "tool.ls", None) as step:
        pass
    assert (step.run, step.trace_id, step.run_id) == (root.run, root.trace_id, root.run_id)
    assert (len(sink.steps), len(other.steps)) == (1, 1)


def test_a_finished_run_is_freed_without_the_collector(sink):
    tracer = Tracer(sink, guards=[LoopGuard()])
    gc.disable()
    try:
        with tracer.trace("run") as span:
            span.event("tool.ls")
        run = weakref.ref(span.run)
        del span
        assert run() is None
    finally:
        gc.enable()


def test_cycles_through_spans_and_sinks_are_collected():
    sink = CapturingSink()
    sink.tracer = Tracer(sink)
    with sink.tracer.trace("run") as sink.root, sink.root.span("tool.ls") as step:
        step.result = step
    survivors = weakref.ref(sink), weakref.ref(step)
    del sink, step
    gc.collect()
    assert [survivor() for survivor in survivors] == [None, None]


def test_a_tracer_pickles_by_its_settings(tmp_path):
    sink = JsonlFileSink(tmp_path / "t.jsonl", buffered=True)
    copy = pickle.loads(pickle.dumps(Tracer(sink, service="shop", guards=[LoopGuard(4)], mode="observe")))
    assert (copy.service, copy.mode, copy.guards[0].max_repeats) == ("shop", "observe", 4)
    assert (copy.sinks[0].path, copy.sinks[0]._buffered) == (sink.path, True)
    assert "shop" in repr(copy)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sampling_rate": 1.5}, ValueError, "from 0 to 1"),
        ({"sampling_rate": float("nan")}, ValueError, "from 0 to 1"),
        ({"max_value_bytes": 3}, ValueError, "max_value_bytes"),
        ({"mode": "strict"}, ValueError, "'enforce' or 'observe'"),
        ({"service": 3}, TypeError, "service"),
        ({"metadata": "x"}, TypeError, "metadata"),
        ({"sink": "trace.jsonl"}, TypeError, "JsonlFileSink"),
        ({"sink": CapturingSink}, TypeError, "the class CapturingSink"),
        ({"guards": LoopGuard()}, TypeError, "list of guards"),
    ],
)
def test_impossible_settings_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        Tracer(**options)


def test_any_number_of_spans_that_were_never_left_are_freed():
    with Tracer().trace("agent.run") as root:
        outermost = weakref.ref(root.span("forgotten").__enter__())
        for _ in range(200_000):
            root.span("forgotten").__enter__()
    assert outermost() is None


def test_async_names_are_aliases():
    assert stepguard.AsyncTracer is Tracer
    assert stepguard.AsyncTraceContext is stepguard.TraceContext
    assert stepguard.async_trace_tool is stepguard.trace_tool
    assert stepguard.async_trace_agent is stepguard.trace_agent
