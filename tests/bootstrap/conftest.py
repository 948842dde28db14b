import os

import pytest

import stepguard
from stepguard import prices
from stepguard._core import forget_prices


@pytest.fixture(autouse=True)
def _a_clean_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prices, "registered", prices.RegisteredPrices())
    for variable in [name for name in os.environ if name.startswith(("STEPGUARD_", "AGENTGUARD_"))]:
        monkeypatch.delenv(variable)
    yield
    stepguard.shutdown()
    forget_prices()


@pytest.fixture
def server(default_server):
    pytest.importorskip("openai")
    return default_server
