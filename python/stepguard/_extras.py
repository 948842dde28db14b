"""Tells the user how to install the packages that an optional feature needs.

stepguard is not on PyPI, so asking pip for one of its extras by name would fail, or fetch someone else's
package. The hint therefore names the third-party packages, which works however stepguard was installed.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA = re.compile(r"""extra *== *['"]([\w.-]+)""")
# The only other kind of marker that our extras have. Build tools rewrite it as `python_full_version`.
_ONLY_BEFORE_PYTHON = re.compile(r"""python(?:_full)?_version *< *['"](\d+)\.(\d+)""")


def requirements_by_extra() -> dict[str, list[str]]:
    """What each extra requires on this Python version. Empty if stepguard has no installed metadata."""
    from importlib import metadata

    try:
        listed = metadata.requires("stepguard") or []
    except metadata.PackageNotFoundError:
        return {}
    by_extra: dict[str, list[str]] = {}
    for line in listed:
        requirement, _, marker = line.partition(";")
        extra, before = _EXTRA.search(marker), _ONLY_BEFORE_PYTHON.search(marker)
        if extra and not (before and sys.version_info >= (int(before[1]), int(before[2]))):
            by_extra.setdefault(extra[1], []).append(requirement.replace(" ", ""))
    return by_extra


def install_hint(extra: str) -> str:
    """The command that installs an extra's packages. Double quotes work in POSIX shells and on Windows."""
    if requirements := requirements_by_extra().get(extra):
        return "pip install " + " ".join(f'"{requirement}"' for requirement in requirements)
    return f'pip install ".[{extra}]" in a clone of stepguard'


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Goes around a feature's imports. If one fails, the `ImportError` says what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{feature} needs a package that is missing or too old ({error}). Run: {install_hint(extra)}",
            name=error.name,
        ) from error
