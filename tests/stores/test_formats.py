"""URLs, stored formats, and what is refused."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing
from pathlib import Path

import pytest

from stepguard import BudgetGuard, StoreError
from stepguard.stores import open_ledger, open_window, read_budgets
from stepguard.stores._address import parse
from stepguard.stores._amounts import MAX_AMOUNT
from stepguard.stores._steering import steer
from tests.support.redis_server import RedisServer, free_port

FIXTURES = Path(__file__).parents[1] / "fixtures"


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def version_1(path):
    sql(path, (FIXTURES / "store-v1.sql").read_text())


def load_version_1(client, name="store-v1.redis.json"):
    for key, content in json.loads((FIXTURES / name).read_text()).items():
        client.hset(key, mapping=content) if ":budget:" in key else client.zadd(key, content)


def test_version_1_is_read(shared, request, tmp_path):
    if shared.url.startswith("sqlite"):
        version_1(tmp_path / "budget.db")
    else:
        load_version_1(request.getfixturevalue("lasting_server").client)
    ledger = shared.ledger(key="team", period="day")
    assert ledger.totals() == (1200, 3, 2_500_000_000, 100, 1, 500_000_000)
    assert shared.window(key="team").take(1, 5, 5, (1, 9), "m", 0) == ("calls", 60 * 10**6)
    shared.clock.seconds += 900
    assert ledger.totals() == (1300, 4, 3_000_000_000, 0, 0, 0)
    assert read_budgets(shared.url)[0].limit["cost_usd"] == 20


def test_version_1_is_shown_without_being_changed(tmp_path):
    version_1(tmp_path / "b.db")
    (status,) = read_budgets(f"sqlite:///{tmp_path / 'b.db'}")
    assert (status.state, status.calls_waiting, status.limit["cost_usd"]) == ("running", 0, 20)
    with closing(sqlite3.connect(tmp_path / "b.db")) as db:
        assert not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'steering'").fetchall()


def test_version_2_is_read(shared, request, tmp_path):
    if shared.url.startswith("sqlite"):
        sql(tmp_path / "budget.db", (FIXTURES / "store-v2.sql").read_text())
    else:
        load_version_1(request.getfixturevalue("lasting_server").client, "store-v2.redis.json")
    ledger = shared.ledger(key="team", period="day")
    totals = (1200, 3, 2_500_000_000, 100, 1, 500_000_000)
    assert ledger.hold((0, 1, 0), (None, None, None)) == (None, totals)
    steer(shared.url, "team", "day", "running")
    # Of the $30 that were set, $3 are taken and $26 are claimed.
    assert not ledger.hold((0, 1, 10**9 + 1), (None, None, 1))[0]
    assert ledger.hold((0, 1, 10**9), (None, None, 1))[0]


def test_the_format_is_2_for_as_long_as_there_is_steering(shared, request, tmp_path):
    """That is what keeps out a release that would ignore the steering."""

    def version():
        if shared.url.startswith("redis"):
            return int(request.getfixturevalue("lasting_server").client.hget(BUDGET, "format"))
        with closing(sqlite3.connect(tmp_path / "budget.db")) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    orders = [
        ("running", None),
        ("paused", None),
        (None, 5),
        ("running", None),
        (None, MAX_AMOUNT),
        ("stopped", None),
    ]
    versions = []
    for state, calls in orders:
        steer(shared.url, "team", "day", state, (None, calls, None))
        steer(shared.url, "other", None, "running")
        shared.ledger(key="team", period="day").charge((1, 0, 0))
        versions.append(version())
    assert versions == [1, 2, 2, 2, 1, 2]


def overwrite_a_page(path):
    version_1(path)
    with path.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 4096)


BAD_FILES = {
    "one byte": (lambda path: path.write_bytes(b"\n"), "not a database"),
    "json": (lambda path: path.write_text(json.dumps({"cost_used": [1] * 999})), "not a database"),
    "noise": (lambda path: path.write_bytes(random.Random(1).randbytes(9000)), "not a database"),
    "foreign": (lambda path: sql(path, "CREATE TABLE budgets (id)"), "not a stepguard store"),
    "foreign and bare": (lambda path: sql(path, "PRAGMA application_id = 7"), "not a stepguard store"),
    "newer": (lambda path: (version_1(path), sql(path, "PRAGMA user_version = 3")), "format 3.*upgrade"),
    "cut short": (lambda path: (version_1(path), os.truncate(path, 6000)), "malformed|corrupt"),
    "overwritten": (overwrite_a_page, "malformed|corrupt"),
}


@pytest.mark.parametrize("fail_open", [False, True])
@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_refused_and_left_untouched(tmp_path, kind, fail_open):
    path, (make, reason) = tmp_path / "b.db", BAD_FILES[kind]
    make(path)
    before, url = path.read_bytes(), f"sqlite:///{path}"
    ledger = open_ledger(url, key="team", fail_open=fail_open)
    window = open_window(url, key="team", fail_open=fail_open)
    for operation in (ledger.totals, ledger.reset, lambda: window.add(1), lambda: read_budgets(url)):
        with pytest.raises(StoreError, match=reason):
            operation()
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("change", ["used = '1 -2 3'", "held = 'NaN'", "since_us = 'x'", "limits = x'ff'"])
def test_a_corrupt_row_is_refused(tmp_path, change):
    version_1(tmp_path / "b.db")
    sql(tmp_path / "b.db", f"UPDATE budgets SET {change}")
    with pytest.raises(StoreError, match="corrupt"):
        open_ledger(f"sqlite:///{tmp_path / 'b.db'}", key="team", period="day").totals()


def test_a_file_upgraded_while_open_is_refused(tmp_path):
    ledger = open_ledger(f"sqlite:///{tmp_path / 'b.db'}", key="k")
    ledger.totals()
    sql(tmp_path / "b.db", "PRAGMA user_version = 3")
    with pytest.raises(StoreError, match="format 3"):
        ledger.totals()


BUDGET, HOLDS, WRITERS = (f"stepguard:{part}:day:team" for part in ("budget", "holds", "writers"))


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (("HSET", BUDGET, "format", "3"), "format 3.*upgrade"),
        (("HSET", BUDGET, "state", "asleep"), "corrupt"),
        (("HSET", BUDGET, "set_limits", "1 2"), "corrupt"),
        (("HSET", BUDGET, "samples", "1"), "corrupt"),
        (("HSET", BUDGET, "used", "1 -2 3"), "corrupt"),
        (("HSET", BUDGET, "held", f"1 2 {2**64}"), "corrupt"),
        (("HDEL", BUDGET, "since_us"), "corrupt"),
        (("HDEL", BUDGET, "format"), "foreign"),
        (("SET", BUDGET, "mine"), "foreign"),
        (("SET", HOLDS, "mine"), "foreign"),
        (("SET", WRITERS, "mine"), "foreign"),
        (("ZADD", HOLDS, 1, "junk"), "corrupt"),
    ],
)
def test_bad_data_in_redis_is_refused_and_left_untouched(lasting_server, command, reason):
    client = lasting_server.client
    client.flushall()
    load_version_1(client)
    client.execute_command(*command)
    changes = client.info("persistence")["rdb_changes_since_last_save"]
    with pytest.raises(StoreError, match=reason):
        open_ledger(lasting_server.url, key="team", period="day", fail_open=True).charge((1, 1, 1))
    assert client.info("persistence")["rdb_changes_since_last_save"] == changes


@pytest.mark.parametrize(
    "url",
    [
        *("sqlite:///:memory:", "sqlite://:memory:", "sqlite://", "sqlite:///", "sqlite://b.db", "b.db", ""),
        *(
            "sqlite:///file:b?mode=memory",
            "sqlite:///file:b",
            "sqlite:///b.db?cache=shared",
            "ftp://127.0.0.1",
        ),
        *("sqlite:///b.db?timeout=0", "sqlite:///b.db?timeout=nan", "sqlite:///b.db?timeout=soon"),
        *("redis://", "redis://127.0.0.1/zero", "redis://127.0.0.1:port", "redis://127.0.0.1?colour=red"),
    ],
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(ValueError, match=r"(?i)sqlite|redis|timeout"):
        open_ledger(url, key="k")


@pytest.mark.parametrize(
    "options",
    [
        *({"key": key} for key in (None, "", " ", "a\nb", "\ud800", "k" * 513, 7)),
        {"period": "week"},
        *({"hold_seconds": seconds} for seconds in (0, -1, float("nan"), float("inf"))),
        {"store": None},
        {"store": Path("b.db")},
    ],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        BudgetGuard(max_calls=1, **{"store": "sqlite:///b.db", "key": "k", **options})


def test_a_relative_path_is_fixed_when_the_guard_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "ünï %41 #1.db"
    ledger = open_ledger(f"SQLite:///{name}?timeout=9", key="k")
    assert not list(tmp_path.iterdir())
    monkeypatch.chdir(tmp_path.parent)
    ledger.charge((1, 0, 0))
    assert ledger.identity == open_ledger(f"sqlite:///{tmp_path / name}", key="k").identity
    assert open_ledger(ledger.url, key="k").totals()[0] == 1
    with closing(sqlite3.connect(tmp_path / name)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    if os.name == "posix":
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3


def test_a_windows_path_keeps_its_drive(monkeypatch):
    import ntpath

    with monkeypatch.context() as patch:
        patch.setattr(os, "path", ntpath)
        names = {parse(url).name for url in (r"sqlite:///C:\data\b.db", "sqlite:///C:/data/b.db")}
    assert names == {r"sqlite:///C:\data\b.db"}


def test_a_missing_directory_is_no_outage(tmp_path):
    with pytest.raises(StoreError, match="directory must exist"):
        open_ledger(f"sqlite:///{tmp_path / 'absent' / 'b.db'}", key="k", fail_open=True).totals()


def test_reading_creates_no_file(tmp_path):
    with pytest.raises(StoreError, match="does not exist"):
        read_budgets(f"sqlite:///{tmp_path / 'b.db'}")
    assert not list(tmp_path.iterdir())


def test_passwords_are_never_shown(program, tmp_path):
    secret, wrong = "hunter" + "2", "swordfish"

    def shown(operation):
        with pytest.raises((StoreError, ValueError)) as caught:
            operation()
        return "".join(traceback.format_exception(caught.value))

    with RedisServer(program("redis-server"), tmp_path, password=secret) as server:
        bare = f"127.0.0.1:{server.port}"
        ledger, window = open_ledger(f"{server.url}?timeout=0.3", key="k"), open_window(server.url, key="k")
        assert ledger.charge((1, 0, 0))[0] == 1
        assert parse(f"redis://{bare}?password={secret}").name == f"redis://{bare}/0"
        texts = [repr(ledger), repr(window), ledger.identity, repr(ledger._link.address)]
        texts.append(shown(open_ledger(f"redis://:{wrong}@{bare}", key="k", fail_open=True).totals))
        assert "refused stepguard" in texts[-1]
        for mark in "/?#[":
            for password in (f"{wrong}{mark}x", f"1{mark}{wrong}"):
                url = f"redis://default:{password}@{bare}"
                texts.append(shown(lambda url=url: open_ledger(url, key="k")))
    texts.append(shown(ledger.totals))
    assert not [text for text in texts if secret in text or wrong in text]


def test_tls(program, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subprocess.run(
        [
            *(program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
        ],
        check=True,
        capture_output=True,
    )
    port = free_port()
    options = "--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key
    with RedisServer(program("redis-server"), tmp_path, *options, "--tls-auth-clients", "no"):
        url = f"rediss://127.0.0.1:{port}"
        assert open_ledger(f"{url}?ssl_ca_certs={certificate}", key="k").charge((1, 0, 0))[0] == 1
        with pytest.raises(StoreError, match="certificate"):
            open_ledger(url, key="k").totals()


def test_without_the_redis_package_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    for name in [name for name in sys.modules if name.startswith("stepguard.stores._redis")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match='pip install "redis>='):
        open_ledger("redis://127.0.0.1:1", key="k")
