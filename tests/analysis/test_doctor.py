import sys
from datetime import date, timedelta
from importlib import metadata

import pytest

from stepguard import _core
from stepguard.cli import doctor
from stepguard.transports import _hooks
from tests.support.traces import stepguard, write


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPGUARD_CONFIG", raising=False)
    # These take seconds to import, and have tests of their own.
    for module in list(_hooks.CLIENTS):
        if module.startswith(("litellm", "dspy", "smolagents")):
            monkeypatch.delitem(_hooks.CLIENTS, module)
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")


def statuses(*arguments):
    output = stepguard("doctor", "--json", *arguments)
    assert output.json["ok"] == (output.status == 0)
    return output.status, {check["name"]: check["status"] for check in output.json["checks"]}


def test_a_sound_installation(tmp_path):
    status, found = statuses()
    assert (status, found["core"], found["config"]) == (0, "ok", "absent")
    assert found["openai"] == found["anthropic"] == found["google-genai"] == "ok"
    assert {found[name] for name in ("httpx", "httpx2", "http.client", "aiohttp", "botocore")} == {"ok"}
    assert not list(tmp_path.iterdir())


def test_the_config_is_read_and_its_fault_named(tmp_path, monkeypatch):
    write(tmp_path / "stepguard.json", '{"budget_usd": 5}')
    assert "BudgetGuard" in stepguard("doctor").out
    monkeypatch.setenv("STEPGUARD_CONFIG", str(write(tmp_path / "other.json", '{"budget": 5}')))
    status, out, _ = stepguard("doctor")
    assert status == 1 and "FAILED" in out and "budget_usd" in out and "can be metered" in out
    for config in ("missing.json", write(tmp_path / "priced.json", '{"prices": "missing.json"}')):
        assert statuses("--config", config)[1]["config"] == "failed"


@pytest.mark.parametrize(("guard", "status"), [("MaxStepsGuard", "warning"), ("LoopGuard", "ok")])
def test_a_config_that_finds_no_loops_is_worth_a_warning(tmp_path, guard, status):
    write(tmp_path / "stepguard.json", f'{{"guards": [{{"type": "{guard}"}}]}}')
    assert statuses()[1]["config"] == status


def test_the_guards_are_those_that_init_would_set_up(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPGUARD_PROFILE", "coding-agent")
    assert "StreamGuard" in stepguard("doctor").out
    write(tmp_path / "stepguard.json", '{"budget_usd": 5}')
    assert "stepguard.json: BudgetGuard, StuckGuard, LoopGuard" in stepguard("doctor").out


def test_a_variable_that_init_would_refuse(monkeypatch):
    monkeypatch.setenv("STEPGUARD_BUDGET_USD", "five")
    status, out, _ = stepguard("doctor")
    assert status == 1 and "STEPGUARD_BUDGET_USD" in out


def test_old_prices_are_a_warning():
    made = date.fromisoformat(_core.price_snapshot()[0])
    assert [next(doctor._prices(made + timedelta(days))).status for days in (90, 91)] == ["ok", "warning"]


def test_an_sdk_whose_method_has_moved_is_a_warning(monkeypatch):
    import openai._base_client

    monkeypatch.delattr(openai._base_client.SyncAPIClient, "request")
    status, found = statuses()
    assert (status, found["openai"], found["anthropic"]) == (0, "warning", "ok")


def test_a_client_that_cannot_be_metered_fails(monkeypatch):
    monkeypatch.delattr("httpx2.Client._send_single_request")
    status, found = statuses()
    assert (status, found["httpx2"], found["httpx"]) == (1, "failed", "ok")


def test_what_is_absent_is_no_failure(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    requirements = ["pytest>=1 ; extra == 'here'", 'not-installed>=2; extra == "gone"']
    monkeypatch.setattr(metadata, "requires", lambda _: requirements)
    status, found = statuses()
    assert (status, found["openai"], found["[here]"], found["[gone]"]) == (0, "absent", "ok", "absent")


def test_an_extra_has_one_line_and_needs_no_backport_for_an_older_python(monkeypatch):
    requirements = [
        "pytest>=1 ; extra == 'here'",
        "not-installed ; python_full_version < '3.9' and extra == 'here'",
        "pytest>=1 ; extra == 'half'",
        "not-installed>=2 ; extra == 'half'",
    ]
    monkeypatch.setattr(metadata, "requires", lambda _: requirements)
    assert list(doctor._extras()) == [
        ("[here]", "ok", f"pytest {pytest.__version__}"),
        ("[half]", "absent", 'pip install "pytest>=1" "not-installed>=2"'),
    ]
