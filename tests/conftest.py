import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.browser import Browser
from tests.support.model_server import ModelServer

os.environ.update(
    ANTHROPIC_OPEN_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",
    CREWAI_TRACING_ENABLED="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    RAY_USAGE_STATS_ENABLED="0",
)

# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def program():
    """Finds a program by name. Without it the test is skipped, except in CI, where it fails."""

    def find(name):
        if path := shutil.which(name):
            return path
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return None

    return find


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def default_server(monkeypatch):
    """A model server that the SDKs find through the environment."""
    with ModelServer() as server:
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        yield server


@pytest.fixture(scope="module")
def chromium(program, tmp_path_factory):
    if os.name != "posix":
        pytest.skip("the DevTools pipe needs a POSIX shell")
    browser = Browser(program("chromium"), tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()
