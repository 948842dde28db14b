"""What all commands have in common."""

import sys

import pytest

from stepguard.cli import main
from tests.support.traces import stepguard


@pytest.mark.parametrize(
    "arguments", [["--vers"], ["quickstart", "--frame", "raw"], ["audit", "verify", "log", "--hea", "0"]]
)
def test_no_flag_can_be_abbreviated(arguments):
    status, _, err = stepguard(*arguments)
    assert status == 2 and "unrecognized arguments" in err


def test_a_name_in_an_error_cannot_steer_the_terminal():
    status, _, err = stepguard("mcp", "\x1b[2J\n.jsonl")
    assert status == 2 and "\\x1b[2J\\n.jsonl" in err and err.rstrip().isprintable()


def test_a_command_needs_no_standard_output(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["quickstart"]) == 0
