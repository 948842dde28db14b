"""What stores do when replies, servers, files and data go missing."""

import gc
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from stepguard.errors import StoreError
from stepguard.stores import open_ledger, read_budgets
from stepguard.stores._outbox import MAX_BATCH
from stepguard.stores._protocol import Outage
from tests.support.redis_server import RedisServer

NONE = (None, None, None)
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, or to delete an open file")
redis_only = pytest.mark.parametrize("shared", ["redis"], indirect=True)


class Faulty:
    """Stands between one guard and its real store."""

    def __init__(self, side):
        self.real, side._link.backend = side._link.backend, self
        self.down, self.replies_to_lose, self.failure = False, 0, Outage("The line dropped.")

    def __getattr__(self, name):
        def call(*args):
            if self.down:
                raise self.failure
            reply = getattr(self.real, name)(*args)
            if self.replies_to_lose:
                self.replies_to_lose -= 1
                raise self.failure
            return reply

        return call


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_what_is_retried_after_a_lost_reply_counts_once(shared):
    ledger = shared.ledger()
    line = Faulty(ledger)
    line.replies_to_lose = 1
    assert ledger.charge((1, 1, 1)) == (1, 1, 1, 0, 0, 0)
    line.replies_to_lose = 2
    hold, totals = ledger.hold((0, 1, 9), (None, None, 10))
    assert totals == (1, 1, 1, 0, 1, 9)
    line.replies_to_lose = 2
    assert ledger.settle(hold, (0, 1, 4)) == (1, 2, 5, 0, 0, 0)


def test_a_call_retried_after_a_lost_reply_counts_once(shared):
    window = shared.window()
    Faulty(window).replies_to_lose = 1
    assert [isinstance(window.take(1, 5, 5, (2, 10), "", 0), str) for _ in range(3)] == [True, True, False]


def test_a_hold_whose_caller_was_interrupted_is_released(shared):
    ledger = shared.ledger()
    line = Faulty(ledger)
    line.replies_to_lose, line.failure = 1, KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        ledger.hold((0, 1, 9), NONE)
    assert ledger.totals() == (0,) * 6


def test_a_settle_during_an_outage_arrives_even_if_the_guard_is_gone(server):
    ledger = open_ledger(f"{server.url}?timeout=0.3", key="k")
    hold, _ = ledger.hold((0, 1, 9), NONE)
    server.kill()
    with pytest.warns(RuntimeWarning, match="will be recorded"):
        assert ledger.settle(hold, (0, 1, 4)) == (0, 1, 4, 0, 0, 0)
    with pytest.raises(StoreError, match=r"amount is kept.*fail_open=True"):
        ledger.charge((0, 0, 1))
    with pytest.raises(StoreError, match="unavailable"):
        ledger.hold((0, 1, 1), NONE)
    with pytest.raises(StoreError, match="may not have been reset"):
        ledger.reset()
    del ledger
    server.start()
    eventually(lambda: open_ledger(server.url, key="k").totals() == (0, 1, 5, 0, 0, 0))


@pytest.mark.parametrize("returns", [True, False])
@pytest.mark.parametrize(
    "start",
    ["main()", pytest.param("multiprocessing.get_context('fork').Process(target=main).start()", marks=posix)],
)
def test_a_backlog_is_delivered_or_reported_at_exit(tmp_path, returns, start):
    url = f"sqlite:///{tmp_path / 'b.db'}?timeout=0.05"
    program = f"""
import sqlite3
from stepguard.stores import _ledger as ledger, open_ledger
ledger.FIRST_RESEND_SECONDS = 1000
# Loaded later than the stores, `logging` would be the first to shut down, and close this file for good.
import logging, multiprocessing
logging.basicConfig(filename={str(tmp_path / "log")!r}, filemode="w")

def main():
    global other
    budget = open_ledger({url!r}, key="k")
    hold, _ = budget.hold((0, 0, 9), (None, None, None))
    other = sqlite3.connect({str(tmp_path / "b.db")!r})
    other.execute("BEGIN IMMEDIATE")
    budget.settle(hold, (0, 0, 4))
    if {returns}:
        other.rollback()

{start}
"""
    subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert ("not recorded" not in (tmp_path / "log").read_text()) == returns
    assert open_ledger(url, key="k").totals() == ((0, 0, 4, 0, 0, 0) if returns else (0, 0, 0, 0, 0, 9))


def test_failing_open_warns_once_limits_locally_and_accounts_afterwards(shared):
    ledger, limits = shared.ledger(fail_open=True), (None, None, 2000)
    ledger.charge((0, 0, 500))
    line = Faulty(ledger)
    line.down = True
    with pytest.warns(RuntimeWarning, match="fail_open=True") as caught:
        while hold := ledger.hold((0, 1, 2), limits)[0]:
            ledger.settle(hold, (0, 1, 1))
    assert len(caught) == 1
    assert ledger.totals() == (0, 1499, 1999, 0, 0, 0)
    assert len(ledger._outbox.entries) <= MAX_BATCH + 2
    line.down = False
    eventually(lambda: shared.ledger().totals() == (0, 1499, 1999, 0, 0, 0))


def test_failing_open_begins_a_new_period_without_the_store(shared):
    ledger = shared.ledger(fail_open=True, period="hour")
    ledger.charge((0, 0, 5))
    Faulty(ledger).down = True
    with pytest.warns(RuntimeWarning):
        assert ledger.charge((0, 0, 5))[2] == 10
    shared.clock.seconds += 3600
    assert ledger.charge((0, 0, 1))[2] == 1
    shared.clock.seconds += 3600
    hold, _ = ledger.hold((0, 0, 10), (None, None, 10))
    assert ledger.settle(hold, (0, 0, 3))[2] == 3


@posix
def test_a_frozen_server_times_out_and_what_it_then_applies_counts_once(server):
    open_ledger(server.url, key="k").totals()
    ledger = open_ledger(f"{server.url}?timeout=0.3", key="k")
    ledger.totals()
    server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreError, match="Timeout"):
        ledger.charge((0, 0, 3))
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: not ledger._outbox.entries)
    assert ledger.totals() == (0, 0, 3, 0, 0, 0)


def test_a_locked_file_times_out(tmp_path):
    ledger = open_ledger(f"sqlite:///{tmp_path / 'b.db'}?timeout=0.05", key="k")
    ledger.totals()
    with closing(sqlite3.connect(tmp_path / "b.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            ledger.hold((0, 0, 1), NONE)
    assert ledger.hold((0, 0, 1), NONE)[1] == (0, 0, 0, 0, 0, 1)


def test_a_full_disk_is_an_outage(tmp_path):
    ledger = open_ledger(f"sqlite:///{tmp_path / 'b.db'}?timeout=0.05", key="k")
    ledger.totals()
    ledger._link.backend._db.execute("PRAGMA max_page_count = 1")
    holds = []
    with pytest.raises(StoreError, match=r"disk is full.*fail_open"):
        while True:
            holds.append(ledger.hold((0, 1, 0), NONE))
    assert ledger.totals()[4] == len(holds)


@pytest.mark.parametrize("setting", [("maxmemory", 1), ("min-replicas-to-write", 1)])
def test_a_server_that_cannot_write_is_an_outage(server, setting):
    ledger = open_ledger(f"{server.url}?timeout=0.3", key="k")
    ledger.charge((0, 0, 1))
    server.client.config_set(*setting)
    with pytest.raises(StoreError, match="unavailable"):
        ledger.charge((0, 0, 1))
    server.client.config_set(setting[0], 0)
    assert ledger.totals()[2] == 2


def test_a_restart_from_the_append_only_file_goes_unnoticed(durable_server):
    ledger = open_ledger(durable_server.url, key="k")
    ledger.charge((0, 0, 5))
    hold, _ = ledger.hold((0, 0, 4), NONE)
    durable_server.restart()
    assert ledger.settle(hold, (0, 0, 3)) == ledger.totals() == (0, 0, 8, 0, 0, 0)


def assert_refused_until_reset(url, witness):
    with pytest.raises(StoreError, match=r"lost data.*last saw \$7.00.*budget reset"):
        witness.hold((0, 0, 1), NONE)
    newcomer = open_ledger(url, key="k")
    with pytest.raises(StoreError, match="lost data"):
        newcomer.hold((0, 0, 1), NONE)
    assert read_budgets(url)[0].lost_data
    with pytest.warns(RuntimeWarning, match="lost data"):
        assert open_ledger(url, key="k", fail_open=True).hold((0, 0, 1), NONE)[0]
    newcomer.reset()
    assert witness.charge((0, 0, 2)) == witness.totals() == (0, 0, 2, 0, 0, 1)


@pytest.mark.parametrize("witness_wrote", [True, False])
def test_an_emptied_server_is_noticed(server, witness_wrote):
    witness = open_ledger(server.url, key="k")
    (witness if witness_wrote else open_ledger(server.url, key="k")).charge((0, 0, 7 * 10**9))
    witness.totals()
    server.client.flushall()
    open_ledger(server.url, key="k").charge((0, 0, 1))
    assert_refused_until_reset(server.url, witness)


def test_a_lost_tail_of_the_append_only_file_is_noticed(server, tmp_path):
    witness, other = open_ledger(server.url, key="k"), open_ledger(server.url, key="k")
    other.totals()
    witness.charge((0, 0, 3 * 10**9))
    log = next(path for path in tmp_path.rglob("*.aof"))
    size = log.stat().st_size
    witness.charge((0, 0, 4 * 10**9))
    server.kill()
    os.truncate(log, size)
    server.start()
    for _ in range(5):
        other.charge((1, 0, 0))
    assert_refused_until_reset(server.url, witness)


def test_an_evicted_budget_is_noticed_even_by_a_newcomer(server):
    open_ledger(server.url, key="k").hold((0, 0, 1), NONE)
    server.client.delete("stepguard:budget:total:k")
    with pytest.raises(StoreError, match="lost data"):
        open_ledger(server.url, key="k").totals()


@posix
def test_a_deleted_file_is_noticed(tmp_path):
    url = f"sqlite:///{tmp_path / 'b.db'}"
    witness = open_ledger(url, key="k")
    witness.charge((0, 0, 7 * 10**9))
    for path in tmp_path.iterdir():
        path.unlink()
    assert_refused_until_reset(url, witness)


def test_a_file_put_back_to_a_backup_is_noticed(tmp_path):
    url = f"sqlite:///{tmp_path / 'b.db'}"
    witness = open_ledger(url, key="k")
    witness.charge((0, 0, 3 * 10**9))
    with closing(sqlite3.connect(tmp_path / "b.db")) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        witness.charge((0, 0, 4 * 10**9))
        backup.backup(live)
    assert_refused_until_reset(url, witness)


@redis_only
def test_a_loss_ends_with_its_period(shared, request):
    ledger, late = shared.ledger(period="hour"), shared.ledger(period="hour")
    ledger.charge((0, 0, 1))
    late.charge((0, 0, 1))
    request.getfixturevalue("lasting_server").client.flushall()
    with pytest.raises(StoreError, match="lost data"):
        ledger.totals()
    shared.clock.seconds += 3600
    assert ledger.totals() == late.totals() == (0,) * 6


def test_a_server_that_is_set_up_to_forget_is_reported_once(program, tmp_path, caplog):
    options = "--appendonly", "no", "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"
    with RedisServer(program("redis-server"), tmp_path, *options) as server:
        for _ in range(2):
            open_ledger(server.url, key="k").totals()
    first, second = caplog.messages
    assert "appendonly yes" in first and "noeviction" in second


def test_a_server_may_withhold_info(program, tmp_path):
    with RedisServer(program("redis-server"), tmp_path, "--rename-command", "INFO", "") as server:
        assert open_ledger(server.url, key="k").charge((1, 0, 0))[0] == 1


def test_reserving_and_settling_take_one_round_trip_each(server):
    ledger = open_ledger(server.url, key="k")
    ledger.totals()
    reads = server.client.info("stats")["total_reads_processed"]
    for _ in range(20):
        ledger.settle(ledger.hold((0, 1, 9), NONE)[0], (0, 1, 4))
    assert server.client.info("stats")["total_reads_processed"] - reads == 40 + 1


def test_holds_and_writers_leave_nothing_behind(shared, request, tmp_path):
    gc.collect()  # Or ledgers of earlier tests would hand in their writers' names in the middle of this one.
    for _ in range(3):
        shared.clock.seconds += 2 * 86400
        for _ in range(100):
            ledger = shared.ledger(hold_seconds=1)
            ledger.settle(ledger.hold((0, 1, 9), NONE)[0], (0, 1, 4))
            ledger.hold((0, 1, 1), NONE)
    shared.clock.seconds += 1
    assert ledger.totals() == (0, 600, 1500, 0, 0, 0)
    if shared.url.startswith("sqlite"):
        with closing(sqlite3.connect(tmp_path / "budget.db")) as db:
            holds, writers = (len(db.execute(f"SELECT * FROM {t}").fetchall()) for t in ("holds", "writers"))
    else:
        client = request.getfixturevalue("lasting_server").client
        holds, writers = (client.zcard(f"stepguard:{t}:total:{shared.key}") for t in ("holds", "writers"))
        assert client.hlen(f"stepguard:budget:total:{shared.key}") == 8 + writers
    assert holds == 0 and writers <= 2
