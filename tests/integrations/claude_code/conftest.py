import json
import os

import pytest

from stepguard._core import forget_prices


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty project and home, and none of the settings of whoever runs the tests."""
    for name in list(os.environ):
        if name.startswith(("CLAUDE", "ANTHROPIC", "STEPGUARD", "XDG_", "LOCALAPPDATA")):
            monkeypatch.delenv(name)
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "home" / ".claude"))
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    monkeypatch.chdir(tmp_path / "project")
    yield tmp_path / "project"
    forget_prices()


@pytest.fixture
def configure(project):
    """Writes stepguard.json."""

    def write(*guards, **settings):
        listed = {"guards": guards} if guards else {}
        (project / "stepguard.json").write_text(json.dumps({"version": 1, **listed, **settings}))

    return write
