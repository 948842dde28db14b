"""The scripts that only a release runs still fit the package."""

from scripts.wheels import verdicts


def test_the_verdicts_are_the_same_each_time(monkeypatch):
    monkeypatch.setattr(verdicts, "SEEDS", range(1))
    first = list(verdicts.lines())
    assert first == list(verdicts.lines()) and "stuck_repeating" in str(first)
