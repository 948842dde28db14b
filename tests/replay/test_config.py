import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stepguard
from stepguard import BudgetExceeded, LoopDetected, Run, default_guards, load_guards
from stepguard.config import ARGUMENTS, read_config
from tests.support.recordings import write_config

FIXTURE = Path(__file__).parents[1] / "fixtures" / "config-v1.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stepguard.json"


def names(guards):
    return [type(guard).__name__ for guard in guards]


def test_version_1_stays_readable(path):
    shutil.copy(FIXTURE, path)
    config, (budget, *guards) = read_config(path), load_guards(path)
    assert (config.service, budget.max_cost_usd) == ("support-bot", 20)
    assert Path(config.trace_file) == path.parent / "traces" / "agent.jsonl"
    assert len(set(names(guards))) == 13
    for guard, entry in zip(guards, json.loads(FIXTURE.read_text())["guards"], strict=True):
        plain = {key: entry[key] for key in entry.keys() - {"type", "store", "ignore", "guards"}}
        assert plain.items() <= guard.settings.items()
    assert (guards[-1].ignore, guards[-1].guards[0].max_steps) == (("request_id",), 20)
    assert [each.name for each in path.parent.iterdir()] == ["stepguard.json"]


def test_every_guard_and_every_argument_that_json_can_hold_is_known():
    assert set(ARGUMENTS) == {n for n in stepguard.__all__ if n.endswith(("Guard", "Policy"))} - {"BaseGuard"}
    for name, arguments in ARGUMENTS.items():
        parameters = set(inspect.signature(getattr(stepguard, name)).parameters)
        assert set(arguments) == parameters - {"clock", "on_warning"}, name


def test_loaded_guards_work(path, monkeypatch):
    write_config(path, {"type": "LoopGuard", "max_repeats": 2.0, "window": None})
    monkeypatch.chdir(path.parent)
    run = Run(load_guards())
    run.step("a")
    with pytest.raises(LoopDetected):
        run.step("a")


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({}, names(default_guards())),
        ({"guards": []}, []),
        ({"budget_usd": 1}, ["BudgetGuard", *names(default_guards())]),
        (
            {"profile": "coding-agent", "guards": [{"type": "RetryGuard"}, {"type": "StuckGuard"}]},
            ["LoopGuard", "StreamGuard", "RetryGuard", "StuckGuard"],
        ),
    ],
)
def test_which_guards_a_file_sets(path, document, expected):
    path.write_text(json.dumps(document))
    assert names(load_guards(path)) == expected


def test_a_store_lies_beside_the_config_wherever_the_process_is(path, tmp_path_factory, monkeypatch):
    write_config(path, {"type": "BudgetGuard", "max_calls": 1, "store": "sqlite:///b.db", "key": "k"})
    load_guards(path)[0].consume(calls=1)
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    with pytest.raises(BudgetExceeded):
        load_guards(path)[0].consume(calls=1)
    assert (path.parent / "b.db").exists()


def test_a_bom_and_crlf_change_nothing(path):
    path.write_bytes(b"\xef\xbb\xbf" + FIXTURE.read_bytes().replace(b"\n", b"\r\n"))
    assert read_config(path).document == read_config(FIXTURE).document


def guard(type_, **arguments):
    return {"guards": [{"type": "StuckGuard"}, {"type": type_, **arguments}]}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"gaurds": []}, 'unknown key "gaurds"; the nearest is "guards"'),
        ({"Budget_USD": 1}, 'unknown key "Budget_USD"; the nearest is "budget_usd"'),
        ({"\x1b[2J": 1}, 'unknown key "\\u001b[2J"'),
        (
            guard("LoopGuard", max_repeat=3),
            'guards[1]: unknown key "max_repeat"; the nearest is "max_repeats"',
        ),
        (guard("loopguard"), 'guards[1].type: unknown guard "loopguard"; the nearest is "LoopGuard"'),
        (guard("LoopGuard", max_repeats=1), "guards[1] (LoopGuard): max_repeats must be at least 2, not 1"),
        (guard("LoopGuard", window="6"), 'guards[1].window: must be a whole number, not "6"'),
        (guard("LoopGuard", window=6.5), "guards[1].window: must be a whole number, not 6.5"),
        (guard("MaxStepsGuard", max_steps=True), "max_steps: must be a whole number, not true"),
        (guard("MaxStepsGuard", max_steps=1e30), "is too large"),
        (guard("StuckGuard", sensitivity="hihg"), "sensitivity must be 'low', 'medium', 'high'"),
        (guard("TimeoutGuard"), 'TimeoutGuard needs "max_seconds"'),
        (guard("BudgetGuard", max_cost_usd=float("nan")), "max_cost_usd must be a finite amount"),
        (guard("BudgetGuard", max_calls=1, period="week"), "period must be"),
        (guard("BudgetGuard", max_calls=1, store="b.db", key="k"), "guards[1] (BudgetGuard): store must be"),
        (guard("ToolPolicy", tool="a", ignore=[1]), "guards[1].ignore: must be a list of names"),
        (guard("ToolPolicy", tool="a", guards=[{"type": "RetryGuard", "n": 1}]), "guards[1].guards[0]: unkn"),
        (guard("ToolPolicy", tool="a", guards=[{"type": "ToolPolicy"}]), "cannot hold another"),
        ({"guards": [{"type": "ToolPolicy", "tool": "a", "poll": True}] * 2}, "has a ToolPolicy already"),
        ({"guards": ["LoopGuard"]}, 'guards[0]: a guard is an object with a "type"'),
        ({"guards": {}}, "guards: must be a list of guards, not an object"),
        ({"budget_usd": -1}, "budget_usd: must be a finite amount of 0 or more"),
        ({"profile": "coding"}, 'the nearest is "coding-agent"'),
        ({"version": 2, "new": 1}, "2 is newer than 1; upgrade stepguard"),
        (rb'{"trace_file": "C:\temp\new.jsonl"}', "trace_file: has a control character"),
        (guard("BudgetGuard", max_calls=1, store="sqlite:///D:\budget.db"), "store: has a control character"),
        ({"version": 0}, "version: must be 1"),
        ([], "a config is a JSON object"),
        (b"", "it is empty"),
        (b'{\n"guards": [],\n,}', ":3:1: not JSON"),
        (b'{"service": "a", "service": "b"}', '"service" occurs twice'),
        (b'{"service": "caf\xe9"}', "not UTF-8"),
        pytest.param(b"[" * 500_000, "nested too deeply", id="deep"),
        pytest.param(b" " * (2 << 20), "limit of 1 MiB", id="large"),
    ],
)
def test_a_mistake_names_its_file_and_itself(path, document, message):
    path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
    with pytest.raises(ValueError) as caught:
        load_guards(path)
    assert str(caught.value).startswith(str(path))
    assert message in str(caught.value)


def test_loading_imports_nothing_heavy(path):
    write_config(path, {"type": "StuckGuard"})
    code = "import sys; old = set(sys.modules); import stepguard; stepguard.load_guards(sys.argv[1]); "
    code += "print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert "stepguard.config" in loaded.stdout.split()
    assert not {"typing", "dataclasses", "difflib", "logging", "pathlib"} & set(loaded.stdout.split())
