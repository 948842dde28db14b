import json

import pytest

from stepguard.governance import AuditLog


class ReadableLog(AuditLog):
    def records(self, kind=None):
        found = map(json.loads, self.path.read_bytes().splitlines())
        return [record for record in found if kind in (None, record["kind"])]

    def kinds(self):
        return [record["kind"] for record in self.records()]


@pytest.fixture(scope="session")
def new_log(tmp_path_factory):
    """Makes a fresh log, for each example of a property too."""
    return lambda **options: ReadableLog(tmp_path_factory.mktemp("audit") / "audit.jsonl", **options)


@pytest.fixture
def log(new_log):
    return new_log()


@pytest.fixture(scope="session")
def snapshot():
    """Every file under a directory, with its content."""
    return lambda top: {
        path: path.read_bytes() for path in top.rglob("*") if path.is_file() and not path.is_symlink()
    }
