"""The hint for a missing extra must work although stepguard is not on PyPI."""

import re
import sys
from importlib import metadata
from pathlib import Path

import pytest

import stepguard
from stepguard._extras import install_hint, needs_extra, requirements_by_extra

SOURCES = {path: path.read_text("utf-8") for path in Path(stepguard.__file__).parent.rglob("*.py")}


def test_the_hint_names_the_packages_of_the_extra():
    assert install_hint("redis") == 'pip install "redis>=5"'
    assert install_hint("gateway").startswith('pip install "aiohttp>=3.12.1,<4" "zstandard>=0.22"')
    assert ("tomli" in install_hint("gateway")) == (sys.version_info < (3, 11))


@pytest.mark.parametrize("marker", ["python_version < '{}'", 'python_full_version<"{}"'])
@pytest.mark.parametrize(("before", "packages"), [("3.9", '"a>=1,<2"'), ("4.0", '"a>=1,<2" "backport"')])
def test_a_backport_is_named_only_where_it_is_needed(monkeypatch, marker, before, packages):
    listed = ["always", "a >=1, <2 ; extra == 'x'", f'backport; {marker.format(before)} and extra == "x"']
    monkeypatch.setattr(metadata, "requires", lambda _: listed)
    assert install_hint("x") == f"pip install {packages}"


def test_without_metadata_the_hint_is_for_a_clone(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda _: metadata.distribution("not-installed"))
    assert install_hint("otel") == 'pip install ".[otel]" in a clone of stepguard'


def test_a_failed_import_keeps_its_cause_and_name():
    with pytest.raises(ImportError) as raised, needs_extra("redis", "a store"):
        import not_installed  # noqa: F401
    assert re.fullmatch(r'a store needs .*not_installed.* Run: pip install "redis>=5"', str(raised.value))
    assert raised.value.name == raised.value.__cause__.name == "not_installed"


def test_every_extra_is_asked_for_by_its_declared_name():
    asked = {extra for source in SOURCES.values() for extra in re.findall(r'needs_extra\("(.*?)"', source)}
    assert asked == set(requirements_by_extra())


def test_nothing_tells_the_user_to_install_stepguard_by_name():
    by_name = re.compile(r"""pip install[ \w-]*['"]?stepguard""")
    assert [path.name for path, source in SOURCES.items() if by_name.search(source)] == []
