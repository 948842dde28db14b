import os
import subprocess
import sys

import pytest

from stepguard import summarize_trace
from tests.support.model_server import ModelServer, Reply
from tests.support.traces import stepguard


def run_starter(folder, *arguments, env=()):
    (folder / "agent.py").write_text(stepguard("quickstart", *arguments).out, encoding="utf-8")
    out = subprocess.check_output(
        [sys.executable, "agent.py"], cwd=folder, env=os.environ | dict(env), text=True
    )
    return out, summarize_trace(folder / "traces.jsonl")


def test_the_default_starter_stops_its_loop_offline(tmp_path):
    out, summary = run_starter(tmp_path)
    assert out.startswith("Stopped: ") and summary["stops"][0]["name"] == "StuckGuard"
    assert "opening hours" in stepguard("incident", tmp_path / "traces.jsonl").out


@pytest.mark.parametrize("framework", ["openai", "anthropic", "gemini"])
def test_an_sdk_starter_meters_its_call(tmp_path, framework):
    with ModelServer(Reply(text="Three uses.")) as server:
        out, summary = run_starter(tmp_path, "--framework", framework, env=server.env)
    assert (out, summary["llm_calls"]) == ("Three uses.\n", 1)
    assert summary["cost_usd"] == pytest.approx(float(server.bill)) != 0


def test_names_of_frameworks():
    assert "patch_openai" in stepguard("quickstart", "--framework", "OpenAI", "--json").json["source"]
    status, _, err = stepguard("quickstart", "--framework", "../doctor")
    assert status == 2 and "anthropic" in err
