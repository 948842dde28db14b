import asyncio
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from stepguard import BudgetGuard
from stepguard.analysis._mcp import MOST_PAGE_CHARS, server
from stepguard.analysis._traces import Traces
from tests.support.traces import NOON, Recording, stepguard, write


@pytest.fixture
def trace(tmp_path):
    runs = []
    for number in range(1, 26):
        run = Recording(number, f"Task {number}", "odd" if number % 2 else "even", NOON + 60 * number)
        run.call(f"model-{number % 3}", number).step()
        runs.append((run.stop() if number % 5 == 0 else run).end())
    return write(tmp_path / "t.jsonl", *runs)


@pytest.fixture
def store(tmp_path):
    url = f"sqlite:///{tmp_path / 'budget.db'}"
    for key in ("team", "other"):
        BudgetGuard(max_cost_usd=5, store=url, key=key).consume(cost_usd=2)
    return url


def ask(app, tool, **arguments):
    async def call():
        async with Client(app) as client:
            return await client.call_tool(tool, arguments)

    reply = asyncio.run(call())
    return reply.content[0].text if reply.is_error else reply.structured_content


def pages(app, tool, **arguments):
    yield (page := ask(app, tool, **arguments))
    while page["next_cursor"]:
        yield (page := ask(app, tool, **arguments, cursor=page["next_cursor"]))


def test_the_real_client_over_stdio(trace, store):
    arguments = ["-m", "stepguard", "mcp", str(trace), "--store", store]
    before = trace.read_bytes()

    async def session():
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:
            tools, replies = (await client.list_tools()).tools, {}
            for tool in tools:
                given = {"trace_id": Recording(1).id} if tool.name == "get_trace" else {}
                replies[tool.name] = (await client.call_tool(tool.name, given)).structured_content
            return tools, replies

    tools, replies = asyncio.run(session())
    assert all(tool.annotations.read_only_hint and tool.description for tool in tools)
    assert replies.pop("get_usage")["cost_usd"] == 325
    assert replies["check_budget"]["budgets"][1]["left"]["cost_usd"] == 3
    totals = {name: reply["total"] for name, reply in replies.items()}
    assert totals == {"query_traces": 25, "get_trace": 6, "get_alerts": 5, "get_costs": 3, "check_budget": 2}
    assert trace.read_bytes() == before
    assert BudgetGuard(max_cost_usd=5, store=store, key="team").state.cost_used == 2


def test_pages_miss_and_repeat_nothing_while_the_trace_grows(trace):
    app, costs = server(Traces(trace), None), []
    for page in pages(app, "query_traces", limit=7):
        costs += [run["cost_usd"] for run in page["runs"]]
        with open(trace, "a") as file:
            late = Recording(100 + len(costs), at=NOON + 9999).stop().end()
            file.writelines(json.dumps(record) + "\n" for record in late.records)
    assert costs == list(range(25, 0, -1))
    alerts = [alert["run_id"] for page in pages(app, "get_alerts", limit=2) for alert in page["alerts"]]
    assert alerts == [Recording(number).id for number in (125, 121, 114, 107, 25, 20, 15, 10, 5)]
    groups = [row["name"] for page in pages(app, "get_costs", limit=2) for row in page["groups"]]
    assert groups == ["model-1", "model-0", "model-2"]


def test_filters(trace):
    app = server(Traces(trace), None)

    def costs(**filters):
        return [run["cost_usd"] for run in ask(app, "query_traces", order="dearest", **filters)["runs"]]

    assert costs(status="stopped", service="even") == [20, 10]
    assert costs(guard="loopguard", min_cost_usd=20) == [25, 20]
    assert costs(name="task 2", until="2026-09-21T12:21:00") == [20, 2]
    assert costs(since="2026-09-21T14:24:00+02:00") == [25, 24]
    assert costs(session_id="none") == []
    assert ask(app, "get_usage", service="even", since="2026-09-21T12:22:00Z")["cost_usd"] == 46
    assert ask(app, "get_alerts", service="odd")["total"] == 3
    assert ask(app, "get_costs", group_by="guard")["groups"][0]["cost_usd"] == 75
    assert [row["cost_usd"] for row in ask(app, "get_costs", group_by="time", limit=3)["groups"]] == [1, 2, 3]


def test_replies_are_bounded_whatever_the_trace_holds(tmp_path):
    run = Recording(1, "n" * 10**5)
    for number in range(30):
        run.step(
            args={"text": "é" * 10**4}, result=float("nan"), **{f"k{key}": "v" * 900 for key in range(number)}
        )
    app = server(Traces(write(tmp_path / "t", run.end(), *["torn"] * 200)), None)
    replies = list(pages(app, "get_trace", trace_id=run.id * 2, limit=100))
    assert [record["step"] for page in replies for record in page["records"] if "step" in record] == [
        *range(1, 31)
    ]
    for reply in (*replies, ask(app, "query_traces")):
        assert len(json.dumps(reply, ensure_ascii=False, allow_nan=False)) < MOST_PAGE_CHARS + 2000
        assert reply["damaged"]["count"] == 200


def test_mistakes_are_explained(trace, store):
    app = server(Traces(trace), None)
    assert "query_traces lists" in ask(app, "get_trace", trace_id="../etc")
    assert "--store" in ask(app, "check_budget")
    assert "not from this tool" in ask(app, "query_traces", cursor="7")
    assert "limit" in ask(app, "query_traces", limit=101)
    assert "since" in ask(app, "get_usage", since="yesterday")
    trace.unlink()
    assert "t.jsonl" in ask(app, "get_usage")
    assert "no recordings" in ask(server(None, store), "get_usage")
    assert "no budget with the key" in ask(server(None, store), "check_budget", key="taem")


def test_it_refuses_to_start_on_what_it_cannot_read(trace, tmp_path, monkeypatch):
    for arguments in ([], ["-"], [tmp_path / "missing"], ["--store", f"sqlite:///{tmp_path / 'none.db'}"]):
        assert stepguard("mcp", *arguments).status == 2
    assert not (tmp_path / "none.db").exists()
    monkeypatch.delitem(sys.modules, "stepguard.analysis._mcp")
    monkeypatch.setitem(sys.modules, "mcp.server", None)
    assert 'pip install "mcp>=' in stepguard("mcp", trace).err
