import subprocess
import sys
import textwrap

import pytest

from tests.support.collector import Collector


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def script(tmp_path):
    """Runs code in a new interpreter, in `tmp_path`."""

    def run(code, *arguments, status=0):
        (tmp_path / "script.py").write_text(textwrap.dedent(code))
        command = [sys.executable, "script.py", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    return run
