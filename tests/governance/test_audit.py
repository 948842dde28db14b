import hashlib
import hmac
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard.cli import main
from stepguard.governance import AuditLog, ToolDenied, verify_audit_log

FIXTURE = Path(__file__).parents[1] / "fixtures" / "audit-v1.jsonl"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")
keys = st.sampled_from([None, b"k"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


def filled(log, count=4):
    return [log.append("note", {"n": number}) for number in range(count)]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.text(min_size=1), values), min_size=1, max_size=4), keys)
def test_records_chain_as_the_format_says(new_log, entries, key):
    log = new_log(key=key)
    hashes = [AuditLog(log.path, key=key).append(kind, data) for kind, data in entries]
    previous = "0" * 64
    for number, line in enumerate(log.path.read_text("utf-8").splitlines(), 1):
        record, covered = json.loads(line), line[: line.rindex(',"hash":')].encode()
        digest = hmac.new(key, covered, "sha256") if key else hashlib.sha256(covered)
        assert (record["v"], record["seq"], record["prev"]) == (1, number, previous)
        assert record["hash"] == digest.hexdigest() == hashes[number - 1]
        assert isinstance(record["data"], dict)
        previous = record["hash"]
    assert verify_audit_log(log.path, key=key).head == log.head == hashes[-1] == previous


@given(st.data(), keys)
def test_any_changed_byte_is_found_at_its_record(new_log, data, key):
    log = new_log(key=key)
    head = filled(log, 3)[-1]
    content = bytearray(log.path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= data.draw(st.integers(1, 255))
    log.path.write_bytes(content)
    report = verify_audit_log(log.path, key=key, head=head)
    assert report.problem.startswith(f"record {content[:at].count(10) + 1} ")


@settings(max_examples=50)
@given(st.lists(st.integers(0, 3), max_size=6))
def test_removed_repeated_and_moved_records_are_found(new_log, order):
    log = new_log()
    head = filled(log)[-1]
    lines = log.path.read_bytes().splitlines(keepends=True)
    log.path.write_bytes(b"".join(lines[index] for index in order))
    assert bool(verify_audit_log(log.path, head=head)) == (order == [0, 1, 2, 3])
    assert bool(verify_audit_log(log.path)) == (order == list(range(len(order))) != [])


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 12) | st.integers(0, 260)), max_size=6), keys)
def test_chain_continues_after_any_interrupted_write(new_log, writes, key):
    log = new_log(key=key)
    acknowledged = []
    for finishes, written in [*writes, (True, 0)]:
        before = log.path.read_bytes()
        digest = AuditLog(log.path, key=key).append("note", {"n": written})
        assert log.path.read_bytes().startswith(before)
        if finishes:
            acknowledged.append(digest)
        else:
            os.truncate(log.path, min(len(before) + written, log.path.stat().st_size))
        for head in acknowledged:
            assert verify_audit_log(log.path, key=key, head=head)


@settings(max_examples=30)
@given(st.text("abcdefXYZ0123456789", min_size=24, max_size=40).map("Q{}".format))
def test_secrets_never_reach_the_log(new_log, secret):
    log = new_log()
    log.append("note", {"api_key": secret, "error": f"bad sk-{secret}", "url": f"https://u:{secret}@host/"})
    assert secret not in log.path.read_text()
    assert log.records()[0]["data"]["error"].startswith("bad ")


@posix
@settings(max_examples=20)
@given(st.integers(0, 0o77))
def test_log_is_private_from_creation(new_log, umask):
    before = os.umask(umask)
    try:
        assert new_log().path.stat().st_mode & 0o777 == 0o600
    finally:
        os.umask(before)


def test_torn_lines_are_part_of_the_chain(log):
    filled(log, 1)
    with log.path.open("ab") as file:
        file.write(b'{"v":1,"seq":2,"ts":17')
    log.append("note")
    with log.path.open("ab") as file:
        file.write(bytes(5000))  # As a power cut may leave it.
    log.append("note")
    report = verify_audit_log(log.path)
    assert (report.records, report.torn_lines, report.problem) == (3, 2, None)
    log.path.write_bytes(log.path.read_bytes().replace(b"17 <torn>", b"18 <torn>"))
    assert "record 2 (line 3) does not follow" in verify_audit_log(log.path).problem


def test_large_data_is_cut_and_the_chain_goes_on(log):
    log.append("note", {"text": "x " * 5_000_000, "after": 1})
    log.append("note")
    assert log.records()[0]["data"]["after"] == 1
    assert log.path.stat().st_size < 1_100_000
    assert verify_audit_log(log.path).records == 2


@pytest.mark.parametrize(
    ("written", "given_key", "message"),
    [("a", "b", "key is wrong"), ("a", None, "no key was given"), (None, "a", "not keyed")],
)
def test_the_key_must_match(new_log, written, given_key, message):
    log = new_log(key=written)
    filled(log, 1)
    assert message in verify_audit_log(log.path, key=given_key).problem
    with pytest.raises(ValueError, match=message):
        AuditLog(log.path, key=given_key)


@pytest.mark.parametrize("content", [b"my notes", b"my notes\n", b'{"v":1,"kind":"span"}\n'])
def test_another_kind_of_file_is_left_alone(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match="not an audit record"):
        AuditLog(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 0)])
def test_a_log_that_is_deleted_or_cut_takes_no_more_records(log, damage):
    filled(log)
    damage(log.path)
    with pytest.raises(ToolDenied, match=r"audit\.jsonl") as denied:
        log.append("note")
    assert denied.value.code == "audit_failed"


def test_bad_settings(log, tmp_path):
    assert log.head is None
    with pytest.raises(ValueError, match="empty"):
        AuditLog(log.path, key="")
    with pytest.raises(ValueError, match="max_data_bytes"):
        AuditLog(log.path, max_data_bytes=0)
    with pytest.raises(TypeError, match="kind"):
        log.append(None)
    with pytest.raises(OSError, match=tmp_path.name):
        AuditLog(tmp_path)


def test_threads_share_a_log(log):
    with ThreadPoolExecutor(8) as pool:
        hashes = list(pool.map(lambda number: log.append("note", number), range(200)))
    assert {record["hash"] for record in log.records()} == set(hashes)
    assert verify_audit_log(log.path).records == 200


WRITER = """
import sys
from stepguard.governance import AuditLog
log = AuditLog(sys.argv[1], key="k")
while True:
    print(log.append("note", "x " * int(sys.argv[2])), flush=True)
"""


def test_killed_and_concurrent_writers_lose_no_acknowledged_record(new_log):
    log, acknowledged = new_log(key="k"), []
    for _ in range(3):
        writers = [
            subprocess.Popen([sys.executable, "-c", WRITER, log.path, str(size)], stdout=subprocess.PIPE)
            for size in (1, 100, 20_000)
        ]
        try:
            for writer in writers:
                acknowledged += [writer.stdout.readline() for _ in range(10)]
        finally:
            for writer in writers:
                writer.kill()
        for writer in writers:
            acknowledged += writer.communicate()[0].split()
    assert verify_audit_log(log.path, key="k", head=log.append("end"))
    stored = set(re.findall(rb'"hash":"(\w{64})"}\n', log.path.read_bytes()))
    assert len(acknowledged) >= 90
    assert {digest.strip() for digest in acknowledged} <= stored


FULL_DISK = """
import resource, sys
from stepguard.governance import AuditLog, ToolDenied
log = AuditLog(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (600, -1))
try:
    while True:
        print(log.append("note"))
except ToolDenied as denied:
    print(denied.code)
"""


@posix
def test_a_full_disk_denies_and_the_log_recovers(log):
    *_, head, code = subprocess.check_output([sys.executable, "-c", FULL_DISK, log.path], text=True).split()
    assert code == "audit_failed"
    log.append("note")
    report = verify_audit_log(log.path, head=head)
    assert (report.records, report.torn_lines, report.problem) == (3, 1, None)


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_beside_a_writing_thread_shares_the_chain(log):
    thread = threading.Thread(target=filled, args=[log, 100])
    thread.start()
    if (child := os.fork()) == 0:
        try:
            filled(log, 20)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    thread.join()
    assert verify_audit_log(log.path).records == 120


@posix
def test_the_wait_for_the_lock_lets_threads_and_signals_run(log):
    import fcntl

    class Interrupted(Exception):
        pass

    def interrupt(*_):
        if not done.is_set():
            done.set()
            raise Interrupted

    def keep_signalling():
        while not done.wait(0.05):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    done, thread = threading.Event(), threading.Thread(target=keep_signalling)
    before = signal.signal(signal.SIGUSR1, interrupt)
    with log.path.open() as holder, pytest.raises(Interrupted):
        fcntl.flock(holder, fcntl.LOCK_EX)
        thread.start()
        log.append("note")
    thread.join()
    signal.signal(signal.SIGUSR1, before)
    assert log.records() == []


def test_a_version_1_log_verifies_and_continues(tmp_path):
    path = shutil.copy(FIXTURE, tmp_path)
    report = verify_audit_log(path, key="fixture", head=AuditLog(path, key="fixture").append("note"))
    assert (report.records, report.torn_lines, report.problem) == (4, 1, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(b'"n":2', b'"n":9'), "record 3 (line 3) does not match its hash"),
        (lambda text: text.replace(b'{"v":1', b'{"v":2'), "upgrade stepguard"),
        (lambda text: text.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda text: text.replace(b"\n", b"\r"), "ends in CR"),
        (lambda text: text.replace(b"\n", b" \n"), "ends in a space"),
        (lambda text: b"\xef\xbb\xbf" + text, "byte order mark"),
        (lambda text: text + b"\n", "record 5 (line 5) is a blank line"),
        (lambda text: text + b"garbage", "record 5 (line 5) is not an audit record"),
        (lambda text: text + b"x" * (17 << 20), "16 MiB"),
        (lambda text: b"", "holds no records"),
    ],
)
def test_command_names_the_first_bad_record(log, capsys, change, message):
    filled(log)
    log.path.write_bytes(change(log.path.read_bytes()))
    assert main(["audit", "verify", str(log.path)]) == 1
    assert message in capsys.readouterr().out


def test_command_takes_a_key_and_a_head(new_log, tmp_path, capsys, monkeypatch):
    log = new_log(key="secret")
    *_, earlier, last = filled(log)
    (tmp_path / "key").write_text("secret")
    monkeypatch.setenv("AUDIT_KEY", "secret")
    verify = ["audit", "verify", str(log.path)]
    assert main([*verify, "--key-file", str(tmp_path / "key"), "--head", earlier.upper()]) == 0
    assert capsys.readouterr().out == f"OK: 4 records, head {last}\n"
    os.truncate(log.path, log.path.stat().st_size - 10)
    assert main([*verify, "--key-env", "AUDIT_KEY"]) == 0
    assert "Torn lines" in capsys.readouterr().out
    assert main([*verify, "--key-env", "AUDIT_KEY", "--head", last]) == 1
    assert "record 4 is missing" in capsys.readouterr().out
    for bad in ([*verify, "--head", ""], [*verify, "--key-env", "NOT_SET"], ["audit", "verify", "absent"]):
        assert main(bad) == 2


def test_a_pickled_log_continues_the_keyed_chain(tmp_path):
    log = AuditLog(tmp_path / "audit.jsonl", key="secret")
    log.append("parent")
    head = pickle.loads(pickle.dumps(log)).append("worker")
    assert verify_audit_log(log.path, key="secret", head=head).records == 2
