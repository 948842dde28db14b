import pytest

from stepguard.testing import CapturingSink


@pytest.fixture
def sink():
    return CapturingSink()
