"""Healthy and stuck work pull against each other, so both are tested at the default setting."""

import pytest

from stepguard import LoopDetected, Run, ToolPolicy, default_guards
from stepguard.testing import ManualClock
from tests.detection import field_cases

SEEDS = range(40)


def play(steps, guards=None):
    """The steps at which nudges came, the step of the stop, and the stop."""
    clock, nudges = ManualClock(), []
    run = Run(guards, clock=clock)
    for number, (tool, args, result, error, seconds) in enumerate(steps, 1):
        clock.advance(seconds)
        run.check(tool, args)
        try:
            if run.step(tool, args, result, error=error):
                nudges.append(number)
        except LoopDetected as stop:
            return nudges, number, stop
    return nudges, None, None


@pytest.mark.parametrize("name", field_cases.HEALTHY)
def test_healthy_work_is_left_alone(name):
    for seed in SEEDS:
        nudges, _, stop = play(field_cases.healthy(name, seed))
        assert stop is None, f"seed {seed}"
        assert not nudges or name in field_cases.MAY_BE_NUDGED, f"seed {seed}"


@pytest.mark.parametrize("name", field_cases.STUCK)
def test_stuck_work_is_nudged_and_then_stopped_in_time(name):
    for seed in SEEDS:
        nudges, stopped_at, stop = play(field_cases.stuck(name, seed))
        assert stop is not None, f"seed {seed}"
        assert len(nudges) == 1 and nudges[0] < stopped_at
        cited = [step for step, _ in stop.evidence]
        assert len(cited) >= 3 and cited == sorted(set(cited)) and cited[-1] == stopped_at


def test_a_declared_poll_may_be_quick():
    polls = [field_cases.Step("job_status", {"job": 7}, "pending", seconds=1)] * 200
    assert play(polls)[2] is not None
    assert play(polls, [*default_guards(), ToolPolicy("job_status", poll=True)]) == ([], None, None)


@pytest.mark.parametrize(("seconds", "stopped"), [(59.9, True), (60, False)])
def test_only_a_minute_reads_as_polling(seconds, stopped):
    polls = [field_cases.Step("job_status", {"job": 7}, "pending", seconds=seconds)] * 50
    assert (play(polls)[2] is not None) == stopped
