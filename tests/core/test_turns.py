"""Turns, ids, and which reports are of one call, without a model."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import BaseGuard, LoopDetected, LoopGuard, MaxStepsGuard, Run, Tracer, trace_tool
from stepguard._core import fetch_nudge, open_turn
from stepguard.testing import CapturingSink
from tests.support.pace import NUDGED_AT


@pytest.fixture
def sink():
    return CapturingSink()


@given(st.lists(st.none() | st.integers(0, 6), max_size=16))
def test_steps_share_a_turn_only_if_they_were_given_the_same(given_turns):
    sink = CapturingSink()
    run = Run([], sink=sink)
    for turn in given_turns:
        run.step("a", turn=turn)
    pairs = list(enumerate(zip(given_turns, [step["turn"] for step in sink.steps], strict=True)))
    for first, (given_one, one) in pairs:
        for second, (given_other, other) in pairs:
            assert (one == other) == (first == second or (given_one is not None and given_one == given_other))


def test_rising_turn_numbers_are_recorded_as_given(sink):
    run = Run([], sink=sink)
    for turn in (0, 0, 1, 7, 7, None):
        run.step("a", turn=turn)
    assert [step["turn"] for step in sink.steps] == [0, 0, 1, 7, 7, 8]


@pytest.mark.parametrize(
    ("wrong", "error"), [({"turn": -1}, ValueError), ({"turn": "1"}, TypeError), ({"call_id": 7}, TypeError)]
)
def test_a_wrong_turn_or_id_is_named_and_takes_no_step(wrong, error):
    run = Run([])
    with pytest.raises(error) as refusal:
        run.step("a", **wrong)
    assert next(iter(wrong)) in str(refusal.value) + "".join(getattr(refusal.value, "__notes__", ()))
    assert run.steps_taken == 0


@pytest.mark.parametrize("turn", [None, 1])
def test_two_calls_of_step_are_two_steps_whatever_their_ids(turn):
    run = Run([LoopGuard()])
    with pytest.raises(LoopDetected):
        for _ in range(3):
            run.step("search", "same", call_id="call_0", turn=turn)
    assert run.steps_taken == 3


def test_a_step_inside_its_tools_span_is_that_step_once(sink):
    with Tracer(sink).trace("run") as root, root.span("tool.search", {"q": 1}):
        root.run.step("search", {"q": 1}, "first")
        root.run.step("search", {"q": 1}, "second")
    assert [step["result"] for step in sink.steps] == ["first", "second"]


def test_recursion_is_a_new_step_each_time(sink):
    tracer = Tracer(sink)

    @trace_tool(tracer)
    def walk(depth):
        return depth and walk(depth - 1)

    with tracer.trace("run") as root, root.span("tool.walk", {"depth": 2}):
        walk(2)
    assert [step["data"]["depth"] for step in sink.steps] == [0, 1, 2]


def test_a_function_that_joins_a_step_takes_its_arguments(sink):
    """A framework may pass a function more than the model gave, and something new each time."""
    tracer = Tracer(sink, guards=[LoopGuard()])
    search = trace_tool(tracer, "search")(lambda context, q: "nothing")
    with pytest.raises(LoopDetected), tracer.trace("run") as root:
        for number in range(9):
            with root.span("tool.search", {"q": "x"}):
                search(number, "x")
    assert [step["data"] for step in sink.steps] == [{"q": "x"}] * 2


def test_a_custom_guard_sees_a_call_once_however_often_it_is_checked():
    seen = []

    class Watching(BaseGuard):
        def auto_check(self, event_name, event_data=None):
            seen.append(event_data["value"])

    run = Run([Watching()])
    for args in "aabb":
        run.check("search", args)
    for args in "abac":
        run.step("search", args)
    assert seen == ["a", "b", "a", "c"]


def test_a_requested_call_is_matched_after_a_restore_even_if_the_hash_has_changed():
    run = Run()
    open_turn(run, "adapter").replied([["call_1", "web_search", '{"q": "cats"}']])
    saved = json.loads(run.snapshot())
    del saved["checksum"]
    (slot,) = saved["turns"]["slots"]
    slot["args"] ^= 1
    with Run.restore(json.dumps(saved).encode()) as restored:
        restored.step("search_function", {"q": "cats"}, "found")
    assert [slot["stage"] for slot in json.loads(restored.snapshot())["turns"]["slots"]] == ["recorded"]


def test_ids_and_calls_that_are_never_answered_do_not_pile_up():
    run = Run([])

    def snapshot_size_after(count):
        for number in range(count):
            open_turn(run, "wire").replied([(f"asked{number}", "extract", "{}")])
            run.step("read", number, call_id=f"made{number}")
        return len(run.snapshot())

    assert snapshot_size_after(1200) * 1.1 > snapshot_size_after(1200)


def test_a_nudge_waits_until_a_step_can_return_it():
    tracer = Tracer(guards=[MaxStepsGuard(10, wrap_up_at_pct=0.1)])
    with tracer.trace("run") as root:
        trace_tool(tracer, "a")(lambda: None)()
        assert [nudge and nudge.kind for nudge in (root.run.step("b"), root.run.step("c"))] == [
            "wrap_up",
            None,
        ]


def test_a_nudge_that_was_read_from_its_span_is_not_given_again():
    with Tracer(guards=[MaxStepsGuard(10, wrap_up_at_pct=0.1)]).trace("run") as root:
        with root.span("tool.a") as step:
            pass
        assert (step.nudge.kind, root.run.step("b")) == ("wrap_up", None)


def test_a_front_end_that_prompts_the_model_gets_the_nudge_whoever_else_has_seen_it():
    run = Run([MaxStepsGuard(10, wrap_up_at_pct=0.1)])
    assert fetch_nudge(run) is None
    assert run.step("a").text == fetch_nudge(run).text
    assert fetch_nudge(run) is None


def test_a_wrap_up_is_not_lost_to_a_nudge_on_the_same_step():
    def kinds(run):
        return [
            nudge and nudge.kind
            for nudge in (run.step("search", "x", "No results at all.") for _ in range(NUDGED_AT))
        ]

    nudged = [*[None] * (NUDGED_AT - 1), "repeating"]
    assert kinds(Run()) == nudged
    run = Run([*Run().guards, MaxStepsGuard(4 * NUDGED_AT, wrap_up_at_pct=0.25)])
    assert [*kinds(run), run.step("read", "y", "Something new").kind] == [*nudged, "wrap_up"]
