"""The scripts that only a release runs still fit the package."""

from scripts.wheels import train, verdicts
from stepguard import summarize_trace
from tests.detection import made_up


def test_the_profiled_work_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "SEEDS", range(1))
    train.train(tmp_path)
    assert summarize_trace(tmp_path / "trace.jsonl")["runs"] == len(list(made_up.typical_runs(range(1))))


def test_the_verdicts_are_the_same_each_time(monkeypatch):
    monkeypatch.setattr(verdicts, "SEEDS", range(1))
    first = list(verdicts.lines())
    assert first == list(verdicts.lines()) and "stuck_repeating" in str(first)
