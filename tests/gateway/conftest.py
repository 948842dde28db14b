import pytest

from tests.support.launching import Launcher


@pytest.fixture
def run(server, tmp_path):
    return Launcher(server, tmp_path)
