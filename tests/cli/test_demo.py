import re
import subprocess
import sys

import pytest

import stepguard
from stepguard.cli import COMMANDS, main


def test_the_demo_stops_four_agents_and_spares_the_fifth():
    done = subprocess.run(
        [sys.executable, "-m", "stepguard", "demo"], capture_output=True, text=True, check=True
    )
    assert re.findall(r"STOPPED by (\w+)|FINISHED", done.stdout) == [
        "StuckGuard",
        "StuckGuard",
        "RetryGuard",
        "CostCeilingGuard",
        "",
    ]
    assert done.stderr == ""


def test_overview_and_version(capsys):
    assert main([]) == 0
    overview = capsys.readouterr().out
    assert all(command in overview for command in COMMANDS)
    with pytest.raises(SystemExit):
        main(["--version"])
    assert stepguard.__version__ in capsys.readouterr().out
