import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from stepguard.cli import budget as command
from stepguard.cli import main


@pytest.fixture
def budget(shared, capsys):
    ledger = shared.ledger(key="team", period="day", clock=None, limits=(None, 1000, 20 * 10**9))
    ledger.charge((12345, 3, 2_500_000_001))
    ledger.hold((0, 1, 10**9), (None, 1000, 20 * 10**9))

    def run(*words):
        status = main(["budget", *words, "--store", shared.url])
        return status, "".join(capsys.readouterr())

    return run


def test_show(budget):
    status, text = budget("show")
    title, *rows, activity = text.splitlines()
    assert status == 0 and title.startswith("team (per day, until ") and title.endswith(" 00:00 UTC)")
    assert [row.split()[:5] for row in rows] == [
        ["used", "held", "limit", "left", "per"],
        ["cost", "$2.500000001", "$1.00", "$20.00", "$16.499999999"],
        ["tokens", "12,345", "0", "-", "-"],
        ["calls", "3", "1", "1,000", "996"],
    ]
    assert activity.startswith(
        "1 call in flight, 0 waiting for this budget, 1 worker; at this rate the limit "
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which processes have ended")
def test_a_job_that_has_ended_is_no_worker_and_reaches_no_limit(tmp_path, capsys):
    store = f"sqlite:///{tmp_path / 'budget.db'}"
    job = f"""
import stepguard
budget = stepguard.BudgetGuard(max_cost_usd=1, store={store!r}, key="job")
for _ in range(3):
    budget.consume(cost_usd=0.1)
"""
    subprocess.run([sys.executable, "-c", job], check=True)
    assert main(["budget", "show", "--store", store]) == 0
    assert capsys.readouterr().out.endswith("0 waiting for this budget, 0 workers.\n")


def test_reset_zeroes_one_budget_and_says_what_it_was(budget, shared):
    shared.ledger(key="team").charge((0, 7, 0))
    status, text = budget("reset", "--key", "team")
    assert status == 2 and "--period (none, day)" in text
    status, text = budget("reset", "--key", "team", "--period", "Day")
    assert status == 0 and "$2.500000001" in text
    total, daily = json.loads(budget("show", "--json")[1])
    assert (total["used"]["calls"], daily["used"]["calls"], daily["left"]["cost_usd"]) == (7, 0, 19)


@pytest.mark.parametrize("action", ["show", "reset", "pause", "stop", "resume"])
def test_a_mistyped_key_is_an_error_and_makes_no_budget(budget, action):
    status, text = budget(action, "--key", "taem")
    assert status == 2 and "no budget with key 'taem'" in text
    assert len(json.loads(budget("show", "--json")[1])) == 1


def test_a_pause_reaches_every_period_of_a_key_and_a_limit_only_one(budget, shared):
    shared.ledger(key="team").charge((0, 7, 0))
    assert budget("pause", "--key", "team")[1].count("Paused: calls wait") == 2
    status, text = budget("set", "--key", "team", "--max-calls", "9")
    assert status == 2 and "--period (none, day)" in text
    text = budget("set", "--key", "team", "--period", "day", "--max-cost-usd", "30.1", "--max-calls", "9")[1]
    assert "$30.10" in text and "cost limit was set from outside" in text
    budget("set", "--key", "team", "--period", "day", "--max-calls", "clear")
    budget("resume", "--key", "team", "--period", "none")
    total, daily = json.loads(budget("show", "--json")[1])
    assert (total["state"], daily["state"]) == ("running", "paused")
    assert daily["set_limit"] == {"tokens": None, "calls": None, "cost_usd": 30.1}
    assert daily["limit"] == {"tokens": None, "calls": 1000, "cost_usd": 30.1}


def test_only_resume_lifts_a_stop(budget):
    budget("stop", "--key", "team")
    status, text = budget("pause", "--key", "team")
    assert status == 0 and "Stopped: calls are refused" in text and "stays so" in text
    assert "Stopped" in budget("set", "--key", "team", "--max-calls", "9")[1]
    assert "Stopped" not in budget("resume", "--key", "team")[1]
    text = budget("pause", "--key", "team")[1]
    assert "Paused" in text and "stays so" not in text
    assert "Stopped" in budget("stop", "--key", "team")[1]


def test_a_limit_that_is_used_up_is_set_with_a_warning_and_shown_as_reached(budget, shared, capsys):
    assert (
        main(["budget", "set", "--store", shared.url, "--key", "team", "--max-cost-usd", "2", "--json"]) == 0
    )
    text, errors = capsys.readouterr()
    assert json.loads(text)[0]["limit"]["cost_usd"] == 2
    assert "the cost limit of $2.00 is reached already, with $2.500000001 used" in errors
    text = budget("set", "--key", "team", "--max-calls", "4")[1]
    assert "1 worker; the cost limit is reached." in text and "already" not in text
    text = budget("set", "--key", "team", "--max-cost-usd", "2.500000002")[1]
    assert "1 worker; the limit is almost reached." in text and "already" not in text


def test_a_budget_can_be_steered_before_its_first_use(budget, shared):
    assert "needs --period" in budget("stop", "--key", "new", "--create")[1]
    assert budget("stop", "--key", "new", "--create", "--period", "hour")[0] == 0
    assert shared.ledger(key="new", period="hour").hold((0, 1, 0), (None, None, None))[0] is None


@pytest.mark.parametrize("value", ["-1", "nan", "inf", "1e30", "1.5", "lots", ""])
def test_a_bad_limit_is_refused(value, capsys):
    with pytest.raises(SystemExit):
        main(["budget", "set", "--store", "sqlite:///b.db", "--key", "k", f"--max-calls={value}"])
    assert "give a whole number" in capsys.readouterr().err


@pytest.mark.parametrize("output", ["pipe", "json", "terminal"])
def test_watch_follows_the_budget_until_ctrl_c(shared, output, monkeypatch, capsys):
    ledger, looks = shared.ledger(key="007", clock=None, limits=(None, 5, None)), iter(range(3))
    ledger.totals()

    def sleep(_):
        if (look := next(looks)) == 2:
            raise KeyboardInterrupt
        if look == 1:
            command.steer(shared.url, "007", None, "paused")

    monkeypatch.setattr(command.time, "sleep", sleep)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: output == "terminal")
    assert main(["budget", "show", "--watch", "--store", shared.url, *["--json"] * (output == "json")]) == 0
    text, errors = capsys.readouterr()
    assert not errors and ("\x1b" in text) == (output == "terminal")
    if output == "json":
        shown = [(it["key"], it["state"]) for (it,) in map(json.loads, text.splitlines())]
        assert shown == [("007", "running"), ("007", "paused")]
    elif output == "pipe":
        rest = "calls 0 of 5, 0 a minute; 0 calls in flight, 0 waiting for this budget, 0 workers"
        assert [line[9:] for line in text.splitlines()] == [f"007: running; {rest}", f"007: paused; {rest}"]
    else:
        assert ["Paused" in screen for screen in text.split("\x1b[H")[1:]] == [False, False, True]


def test_a_stored_key_cannot_steer_the_terminal(budget, shared, tmp_path, request):
    if shared.url.startswith("sqlite"):
        with closing(sqlite3.connect(tmp_path / "budget.db")) as db, db:
            db.execute("UPDATE budgets SET key = ?, lost_data = 1", ("\x1b[2Jteam",))
    else:
        client = request.getfixturevalue("lasting_server").client
        client.hset("stepguard:budget:day:team", "lost_data", 1)
        client.rename("stepguard:budget:day:team", "stepguard:budget:day:\x1b[2Jteam")
    text = budget("show")[1]
    assert "team" in text and "\x1b" not in text and "lost data" in text


def test_a_missing_store_is_one_line(tmp_path, capsys):
    assert main(["budget", "show", "--store", f"sqlite:///{tmp_path / 'absent.db'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "absent.db does not exist" in line
