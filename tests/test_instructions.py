"""A step must not get slower unnoticed. Instructions are counted, since its time is too noisy."""

import platform
from pathlib import Path

import pytest

from benches.instructions import instructions_per_step, made_up_runs

# From `python -m benches.instructions`, less its row for the empty loop. After a change that is worth what it
# costs, or one that makes steps cheaper, write the new counts here.
COUNTS = {"step_with_a_cost": 4904, "check_and_step": 5496, "span": 14469}
ALLOWED_RISE = 0.1


def has_avx2():
    return platform.system() == "Linux" and "avx2" in Path("/proc/cpuinfo").read_text()


pytestmark = pytest.mark.skipif(not has_avx2(), reason="the counts are for Linux on x86-64 with AVX2")


@pytest.fixture(scope="module")
def count(program):
    program("valgrind")
    runs = made_up_runs()
    loop = instructions_per_step(runs, "empty_loop")
    return lambda way: instructions_per_step(runs, way) - loop


def test_no_way_of_reporting_a_step_takes_a_tenth_more_instructions(count):
    counts = {way: round(count(way)) for way in COUNTS}
    assert all(0 < counts[way] < COUNTS[way] * (1 + ALLOWED_RISE) for way in COUNTS), (
        f"{counts} instructions, against {COUNTS}. Is this a release build, as `make test` makes?"
    )
