import json
import sqlite3
from contextlib import closing

import pytest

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
    title, *rows = text.splitlines()
    assert status == 0 and title.startswith("team (per day, until ") and title.endswith(" 00:00 UTC)")
    assert [row.split() for row in rows] == [
        ["used", "held", "limit", "left"],
        ["cost", "$2.500000001", "$1.00", "$20.00", "$16.499999999"],
        ["tokens", "12,345", "0", "-", "-"],
        ["calls", "3", "1", "1,000", "996"],
    ]


def test_reset_zeroes_one_budget_and_says_what_it_was(budget, shared):
    shared.ledger(key="team").charge((0, 7, 0))
    status, text = budget("reset", "--key", "team")
    assert status == 2 and "--period (none, day)" in text
    status, text = budget("reset", "--key", "team", "--period", "Day")
    assert status == 0 and "$2.500000001" in text
    total, daily = json.loads(budget("show", "--json")[1])
    assert (total["used"]["calls"], daily["used"]["calls"], daily["left"]["cost_usd"]) == (7, 0, 19)


@pytest.mark.parametrize("action", ["show", "reset"])
def test_a_mistyped_key_is_an_error_and_makes_no_budget(budget, action):
    status, text = budget(action, "--key", "taem")
    assert status == 2 and "no budget with key 'taem'" in text
    assert len(json.loads(budget("show", "--json")[1])) == 1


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
