"""Each framework's starter and example runs: in this process, as importing a framework takes seconds."""

import importlib
import itertools
import runpy
import sys
from pathlib import Path

import pytest

from stepguard import cli, summarize_trace
from tests.support.model_server import Reply

EXAMPLES = Path(__file__).parents[2] / "examples"


def crew(*values):
    return pytest.param(*values, marks=pytest.mark.crewai)


@pytest.fixture
def server(default_server):
    return default_server


@pytest.fixture(autouse=True)
def _looping_model(server, monkeypatch, tmp_path):
    server.default = Reply(tool_calls=[("search", {"query": "1998 audit"})])
    monkeypatch.chdir(tmp_path)
    yield
    if adapter := sys.modules.get("stepguard.integrations.crewai"):
        adapter._everywhere.clear()


@pytest.mark.parametrize("name", ["langchain", "langgraph", "openai-agents", "pydantic-ai", crew("crewai")])
def test_starter(name, capsys, server):
    if name == "crewai":
        # CrewAI ends a row of five identical calls by itself.
        queries = itertools.cycle(["1998 audit", "1998 Audit"])
        server.default = lambda request: Reply(tool_calls=[("search", {"query": next(queries)})])
    assert cli.main(["quickstart", "--framework", name]) == 0
    Path("starter.py").write_text(capsys.readouterr().out, "utf-8")
    runpy.run_path("starter.py")
    assert "Stopped: Stuck" in capsys.readouterr().out
    assert summarize_trace("traces.jsonl")["cost_usd"] == pytest.approx(float(server.bill))


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("langchain_agent", "Stopped: Stuck"),
        ("langgraph_review", "Stopped: "),
        ("openai_agents_retries", "max_retries"),
        ("pydantic_ai_agent", "The archive does not have it."),
        crew("crewai_crew", "LoopGuard"),
    ],
)
def test_example(name, says, capsys, caplog):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert says in capsys.readouterr().out
    assert "Error in" not in caplog.text


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("langchain", "langchain.agents.middleware", "langchain"),
        ("langgraph", "langgraph.prebuilt", "langgraph"),
        ("crewai", "crewai.events.stream_context", "crewai"),
        ("openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
    ],
)
def test_a_missing_extra_names_its_install_command(module, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"stepguard.integrations.{module}", raising=False)
    with pytest.raises(ImportError, match=f'pip install "{extra}[^"]*>='):
        importlib.import_module(f"stepguard.integrations.{module}")
