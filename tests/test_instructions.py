"""A step must not get slower unnoticed. Instructions are counted, since its time is too noisy."""

import platform
import sys
from pathlib import Path

import pytest

from benches.instructions import instructions_per_step, made_up_runs

# By the way of reporting and the language, from `python -m benches.instructions`. After a change that is
# worth what it costs, or one that makes steps cheaper, write the new counts here.
COUNTS = {
    ("step_with_a_cost", None): 5315,
    ("check_and_step", None): 5933,
    ("span", None): 15003,
    ("step", "english"): 24789,
    ("step", "japanese"): 31736,
}


def is_like_ci():
    has_avx2 = platform.system() == "Linux" and "avx2" in Path("/proc/cpuinfo").read_text()
    return has_avx2 and sys.version_info[:2] == (3, 11)


@pytest.mark.skipif(not is_like_ci(), reason="the counts are for Python 3.11 on Linux, with AVX2")
@pytest.mark.parametrize(("way", "language"), COUNTS)
def test_a_step_is_within_a_tenth_of_its_recorded_instructions(program, way, language):
    """It needs a release build, as `make test` makes."""
    program("valgrind")
    count = instructions_per_step(made_up_runs(language), way)
    assert count == pytest.approx(COUNTS[way, language], rel=0.1)
