"""Rust modules import each other in one direction, and only the bindings know of Python."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
MAY_IMPORT = {
    "base": "",
    "collections": "",
    "text": "base",
    "digest": "base text",
    "json": "base",
    "prices": "base",
    "prompt": "base",
    "guards": "base text digest",
    "ledger": "base collections",
    "run": "base collections text digest guards ledger",
    "wire": "base collections json prices prompt",
    "meter": "base collections prices ledger run wire",
    "trace": "base collections digest prices",
    "governance": "base collections trace",
    "recordings": "base collections json text digest guards ledger prices prompt wire trace",
    "replay": "base collections guards ledger run recordings",
    "analysis": "base collections run trace recordings replay",
}


def files_of(module):
    return sorted(module.rglob("*.rs")) if module.is_dir() else [module.with_suffix(".rs")]


def code_of(file):
    return re.sub(r"//.*", "", file.read_text("utf-8").partition("#[cfg(test)]\nmod ")[0])


def named_after(prefix, code):
    """The first name of each path that follows a prefix, also inside braces."""
    for alone, group in re.findall(rf"(?<![\w:]){prefix}(?:(\w+)|\{{([^;]*)\}};)", code):
        yield from [alone] if alone else re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{[^{}]*\}", "", group))


def modules_in(folder):
    return {path.stem for path in folder.iterdir()} - {"lib", "mod"}


def test_every_module_has_a_layer():
    assert modules_in(SOURCE) == {*MAY_IMPORT, "py"}


@pytest.mark.parametrize("module", MAY_IMPORT)
def test_a_core_module_imports_only_those_below_it(module):
    code = "".join(map(code_of, files_of(SOURCE / module)))
    assert set(named_after("crate::", code)) - {module} <= set(MAY_IMPORT[module].split())
    assert "pyo3" not in code


@pytest.mark.parametrize("folder", ["py", "py/run", "py/tracing", "py/meter", "py/front_ends"])
def test_the_bindings_have_no_import_circles(folder):
    top, imports = SOURCE / folder, {}
    for module in modules_in(top):
        imports[module] = set()
        for file in files_of(top / module):
            depth = len(file.relative_to(top).parts) - (file.name == "mod.rs")
            for prefix in ("crate::" + folder.replace("/", "::") + "::", "super::" * depth):
                imports[module] |= set(named_after(prefix, code_of(file))) & modules_in(top) - {module}
    assert any(imports.values()) or folder == "py/front_ends"
    graphlib.TopologicalSorter(imports).prepare()


def test_the_bindings_import_no_python_module_of_ours():
    code = "".join(map(code_of, files_of(SOURCE / "py")))
    assert not re.findall(r'import\((?:py, |intern!\(py, )?"stepguard[^"]*"', code)
