"""`stepguard gateway`, as a process with workers."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("aiohttp")
pytest.importorskip("zstandard")

from stepguard import BudgetGuard
from tests.support.byte_server import refusing_url
from tests.support.gateways import chat, environment, gateway, until
from tests.support.model_server import Reply
from tests.support.traces import stepguard

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are found in /proc")


def workers_of(client):
    pid = client.process.pid
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def ended(client, ending=signal.SIGTERM):
    """Its standard error, which ends only when no worker is left."""
    client.process.send_signal(ending)
    return client.process.communicate(timeout=60)[1]


def records(folder):
    return [json.loads(line) for line in (folder / "t.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("store", [(), ("--store", "sqlite:///b.db", "--key", "team", "--period", "month")])
def test_workers_share_one_exact_cap(server, tmp_path, store):
    server.default = Reply(output_tokens=900, delay=0.05)
    with gateway(server.url, tmp_path, "--budget", 0.3, "--workers", 3, *store) as client:
        with ThreadPoolExecutor(60) as pool:
            answers = list(pool.map(lambda n: client.ask(chat(f"Task {n}", max_tokens=1000)), range(60)))
        said = ended(client)
    assert {answer.status for answer in answers} == {200, 400}
    assert 0.24 <= server.bill <= 0.3
    spent = f"${float(server.bill):.4f} of $0.30"
    shared = f".\nstepguard: all who share the budget 'team' have spent {spent} this month.\n"
    assert said == f"stepguard: {len(server.requests)} model calls" + (
        shared if store else f"; {spent} spent.\n"
    )
    if store:
        kept = BudgetGuard(max_cost_usd=0.3, store=f"sqlite:///{tmp_path}/b.db", key="team", period="month")
        assert kept.state.cost_used == pytest.approx(float(server.bill))


def test_a_conversation_or_named_run_has_one_workers_detectors(server, tmp_path):
    server.default = Reply(tool_calls=[("search", {"q": "x"})])
    with gateway(server.url, tmp_path) as client:
        _, alone = client.loop("Find it")

    def stored_loop(number):
        body = {"model": "gpt-4o", "input": f"Look for {number}"}
        for turns in range(30):
            if (answer := client.ask(body, "/v1/responses")).status != 200:
                return answer, turns
            result = {"type": "function_call_output", "call_id": answer.json["output"][-1]["call_id"]}
            body |= {"previous_response_id": answer.json["id"], "input": [result | {"output": "nothing"}]}
        return answer, 30

    options = "--workers", 3, "--budget", 50, "--trace-file", "t.jsonl"
    with gateway(server.url, tmp_path, *options) as client, ThreadPoolExecutor(12) as pool:
        loops = [pool.submit(client.loop, f"Find {n}") for n in range(4)]
        loops += [pool.submit(stored_loop, n) for n in range(4)]
        loops += [pool.submit(client.loop, "Find it", {"x-stepguard-run": f"job {n}"}) for n in range(4)]
        assert [(each.result()[0].status, each.result()[1]) for each in loops] == [(400, alone)] * 12
        again = pool.map(lambda n: client.ask(chat(), headers={"x-stepguard-run": f"job {n % 4}"}), range(24))
        assert {answer.status for answer in again} == {400}
        ended(client)
    calls = [each for each in records(tmp_path) if each.get("model")]
    assert (len(calls), len({call["run_id"] for call in calls})) == (12 * alone, 12)


def test_a_dead_worker_is_replaced_and_none_outlives_the_parent(server, tmp_path):
    with gateway(server.url, tmp_path, "--budget", 5, "--workers", 2) as client:
        first = workers_of(client)
        os.kill(first[0], signal.SIGKILL)
        until(lambda: len(set(workers_of(client)) - {first[0]}) == 2)
        assert {client.ask(chat(), headers={"x-stepguard-run": name}).status for name in "abcdef"} == {200}
        assert ended(client, signal.SIGKILL) == "A worker ended with status -9, and is replaced.\n"


def test_the_call_of_a_killed_worker_fails_and_is_charged_its_hold(server, tmp_path):
    server.script(Reply(hang=True))
    with gateway(server.url, tmp_path, "--budget", 0.2, "--workers", 2) as client:
        with client.begin(chat()) as connection:
            until(lambda: server.requests)
            for worker in workers_of(client):
                os.kill(worker, signal.SIGKILL)
            with pytest.raises(ConnectionError):
                connection.getresponse()
        assert client.ask(chat("word " * 20_000)).code == "max_cost_usd"
        assert "; $0.16" in ended(client)


@pytest.mark.parametrize(("workers", "ending"), [(1, signal.SIGTERM), (2, signal.SIGINT)])
def test_a_signal_ends_it_with_the_calls_in_flight_charged_and_traced(server, tmp_path, workers, ending):
    server.script(Reply(hang=True), Reply(delay=1))
    options = "--budget", 5, "--workers", workers, "--trace-file", "t.jsonl", "--store", "sqlite:///b.db"
    oauth = {"authorization": "Bearer sk-ant-oat01-x"}
    with (
        gateway(server.url, tmp_path, *options) as client,
        client.begin(chat(max_tokens=1000), headers=oauth),
    ):
        until(lambda: server.requests)
        with client.begin(chat("Soon done")) as finishing:
            until(lambda: len(server.requests) == 2)
            os.killpg(client.process.pid, ending)
            assert finishing.getresponse().status == 200
        said = client.process.communicate(timeout=60)[1]
    costs = sorted(each["cost_usd"] for each in records(tmp_path) if each.get("model"))
    assert (client.process.returncode, len(costs), costs[1] > 0.01) == (0, 2, True)
    assert said.startswith("stepguard: 2 model calls.\n") and f"spent ${sum(costs):.4f} of $5.00.\n" in said
    assert "list prices" in said


def test_a_token_from_a_variable_or_a_file_and_an_upstream_of_ones_own(server, tmp_path):
    (tmp_path / "token").write_text("from-file\n")
    for options, token in ((), "from-variable"), (("--token-file", "token"), "from-file"):
        options += "--budget", 1, "--upstream", f"mine={server.url}/base"
        with gateway(server.url, tmp_path, *options, STEPGUARD_GATEWAY_TOKEN="from-variable") as client:
            assert client.ask(chat()).status == 401
            assert client.ask(chat(), f"/t/{token}/mine/chat/completions").status == 200
            assert ended(client).startswith("stepguard: 1 model call;")
    assert {request.path for request in server.requests} == {"/base/chat/completions"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--host 0.0.0.0", "needs a token"),
        ("--token=", "the token must be"),
        ("--token-file missing", "missing"),
        ("--workers 0", "--workers must be"),
        ("--port 70000", "--port must be"),
        ("--port {taken}", "cannot listen"),
        ("--store sqlite:///b.db", "give --budget too"),
        ("--budget 1 --store sqlite:///.", "sqlite:///"),
        ("--budget 1 --key k", "give --store too"),
        ("--budget 1 --period day", "give --store too"),
        ("--upstream openai", "NAME=URL"),
        ("--upstream t={url}", "is taken"),
        ("--upstream a=ftp://me:secret@localhost", "must be an http"),
        ("--port {free} --upstream openai=http://localhost:{free}/v1", "is this gateway itself"),
        (
            "--port {free} --host 0.0.0.0 --token x --upstream a=http://127.0.0.1:{free}",
            "is this gateway itself",
        ),
    ],
)
def test_bad_options_are_named(server, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", environment(server.url))
    with refusing_url() as url:
        free = url.rpartition(":")[2]
    options = options.format(url=server.url, taken=server.url.rpartition(":")[2], free=free)
    status, _, said = stepguard("gateway", "--port", 0, *options.split())
    assert (status, words in said, "secret" in said) == (2, True, False), said


def test_a_new_gateway_can_be_steered_and_its_summary_has_the_new_limit(server, tmp_path):
    store = "--store", f"sqlite:///{tmp_path}/b.db", "--key", "team"
    with gateway(server.url, tmp_path, "--budget", 5, *store) as client:
        assert stepguard("budget", "set", *store, "--max-cost-usd", 9)[0] == 0
        assert ended(client).endswith("have spent $0.0000 of $9.00.\n")
