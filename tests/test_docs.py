"""The Python blocks of each page run, in order, as one program. What the pages point at exists.

The guides also have shell commands, so test_guides.py runs those pages.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_PATH = r"(?:src|python|tests|benches|scripts|examples|fuzz|\.ci|\.github)/[\w./-]*"
# The name alone would be looked up on PyPI, where it is not ours. With `@ URL` after it, it is not.
INSTALL_BY_NAME = re.compile(r"""pip install (?:-\S+ )*\\?["']?stepguard(?![\w-]|(?:\[[^\]]*\])? @)""")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def program_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    """Each link within the repository, as the file that it names and its anchor, which may be empty."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def text_under(path):
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.suffix in (".rs", ".py")]
    return "\n".join(file.read_text("utf-8") for file in files)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if program_of(page) and page.parent.name != "guides"],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(program_of(page), "utf-8")
    with ModelServer() as server:
        done = subprocess.run(
            [sys.executable, "example.py"],
            cwd=tmp_path,
            env={**os.environ, **server.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links_of(ROOT / "README.md")}
    assert [page.name for page in PAGES if page.resolve() not in linked] == ["README.md"]


@each_page
def test_source_paths_exist(page):
    """Also, where a page says "`name` in `path`", the name is there."""
    named = re.findall(rf"(?:`(\w+)`\sin\s)?`({SOURCE_PATH})`", prose_of(page))
    assert [path for _, path in named if not (ROOT / path).exists()] == []
    assert [(name, path) for name, path in named if name and name not in text_under(ROOT / path)] == []


def test_nothing_says_to_install_from_pypi():
    sources = [
        file for folder in ("python", "examples", "scripts") for file in ROOT.glob(f"{folder}/**/*.py")
    ]
    files = [*PAGES, *sources, *ROOT.glob("src/**/*.rs")]
    assert [
        str(file.relative_to(ROOT)) for file in files if INSTALL_BY_NAME.search(file.read_text("utf-8"))
    ] == []


@each_page
def test_extras_exist(page):
    extras = (
        (ROOT / "pyproject.toml")
        .read_text("utf-8")
        .split("[project.optional-dependencies]")[1]
        .split("\n\n")[0]
    )
    named = re.findall(r"""pip install ["'](?:\.|stepguard)\[([a-z,-]+)\]""", page.read_text("utf-8"))
    assert [extra for each in named for extra in each.split(",") if f"\n{extra} = " not in extras] == []
