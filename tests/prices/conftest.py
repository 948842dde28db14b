import pytest

from stepguard._core import forget_prices


@pytest.fixture(autouse=True)
def _only_bundled_prices():
    forget_prices()
    yield
    forget_prices()
