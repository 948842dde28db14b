"""Healthy and stuck work pull against each other, so both are tested at the default setting.

The weights are fitted on other seeds.
"""

import pytest

from tests.detection import made_up
from tests.detection.playing import play

SEEDS = range(40)
# How many of the seeds the guard misjudges. Most are forms that look just like their opposite, or that
# only the meaning of their words gives away.
MISJUDGED = {
    "dead_click": 3,
    "edit_revert": 2,
    "endless_wait": 2,
    "growing_argument": 22,
    "invalid_calls": 8,
    "no_op_commands": 5,
    "poll_after_end": 9,
    "repeat_with_reads_between": 5,
    "repeat_with_talk_between": 1,
    "repeated_batch": 2,
    "shuffled_rereads": 1,
    "sleep_on_broken_check": 6,
    "slow_model_repeat": 1,
    "subagent_recursion": 9,
    "template_loop": 3,
}


@pytest.mark.parametrize("name", made_up.HEALTHY)
def test_healthy_work_goes_on(name):
    stopped = [seed for seed in SEEDS if play(made_up.healthy_run(name, seed)).stop]
    assert len(stopped) <= MISJUDGED.get(name, 0), stopped


@pytest.mark.parametrize("name", made_up.STUCK)
def test_stuck_work_is_nudged_and_then_stopped_in_time(name):
    missed = []
    for seed in SEEDS:
        steps = made_up.stuck_run(name, seed)
        nudges, stopped_at, stop = play(steps)
        if stop is None:
            missed.append(seed)
            continue
        turns = [number if step.turn is None else step.turn for number, step in enumerate(steps)]
        assert turns[stopped_at - 1] - turns[min(nudges) - 1] >= 2
        cited = [step for step, _ in stop.evidence]
        assert len(cited) >= 3 and cited == sorted(set(cited)) and cited[-1] == stopped_at
    assert len(missed) <= MISJUDGED.get(name, 0), missed
