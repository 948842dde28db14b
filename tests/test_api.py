"""The public API is a promise, and `api.txt` records it: no released line may change or go.

After a deliberate addition, `python tests/test_api.py` writes the file anew.
"""

import argparse
import dataclasses
import importlib.util
import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import stepguard
from stepguard import _settings, cli, config

RECORD = Path(__file__).with_name("api.txt")
PACKAGES = ["stepguard", *(f"stepguard.{name}" for name in ("batch", "governance", "stores", "testing"))]
ADAPTERS = [
    f"stepguard.integrations.{module.name}"
    for module in pkgutil.iter_modules(stepguard.integrations.__path__)
    if not module.name.startswith("_")
]
# Users are handed these and never make one, so the constructors are no promise.
HANDED_OUT = {
    *("ApprovalRequest", "AsyncBatch", "Batch", "BudgetState", "BudgetStatus", "CostTracker"),
    *("EscalationSignal", "Hold", "Nudge", "TraceContext"),
}
PROTOCOLS = {"__enter__", "__aenter__", "__iter__", "__aiter__", "__bool__"}


def call(function):
    """Its parameters and their defaults, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def is_ours(kind):
    return kind.__module__.startswith("stepguard")


def members(kind):
    """Methods and attributes, without those that a framework's base class dictates."""
    names = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for base in filter(is_ours, kind.__mro__):
        names.update(vars(base))
        if inspect.isfunction(start := vars(base).get("__init__")) and not dataclasses.is_dataclass(base):
            names.update(re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(start)))
    foreign = [base for base in kind.__mro__ if not is_ours(base)]
    public = [name for name in sorted(names) if not name.startswith("_") or name in PROTOCOLS]
    return [name for name in public if not any(hasattr(base, name) for base in foreign)]


def describe(name, value):
    if not isinstance(value, type):
        yield "async " * inspect.iscoroutinefunction(value) + name + call(value)
    elif issubclass(value, Exception) and value is not stepguard.GuardError:
        own = [f".{member}" for member in vars(value) if not member.startswith("_") and member != "code"]
        code = [f"code={value.code!r}"] if hasattr(value, "code") else []
        yield " ".join([f"{name} < {value.__base__.__name__}", *code, *own])
    else:
        yield name + ("" if name in HANDED_OUT else call(value))
        found = {member: getattr(value, member, None) for member in members(value)}
        methods = [member for member in found if callable(found[member]) and member not in PROTOCOLS]
        if attributes := [f".{member}" for member in found if member not in methods]:
            yield "    " + " ".join(attributes)
        for method in methods:
            yield from (f"    {line}" for line in describe(f".{method}", found[method]))


def exports(module_name):
    in_crewai = module_name.endswith("crewai")
    module = run_without_crewai(module_name) if in_crewai else importlib.import_module(module_name)
    for name in sorted(module.__all__):
        value = getattr(module, name)
        yield from describe(name, value) if value.__name__ == name else [f"{name} = {value.__name__}"]


def run_without_crewai(name):
    """CrewAI cannot share an environment with the other frameworks, and only signatures are read here."""
    source = Path(importlib.util.find_spec(name).origin).read_text("utf-8")
    with pytest.MonkeyPatch.context() as patch:
        for needed in re.findall(r"from (crewai\S*) import", source):
            patch.setitem(sys.modules, needed, mock.MagicMock())
        return SimpleNamespace(**runpy.run_module(name, alter_sys=True))


def unexported_classes():
    yield from describe("BudgetState", type(stepguard.BudgetGuard(max_tokens=1).state))
    yield from describe("CostTracker", type(stepguard.Tracer().trace("").cost))


def usage(parser):
    words, below = [parser.prog], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            below = action.choices.values()
        elif action.dest != "help":
            choices = "=" + ",".join(action.choices) if action.choices else ""
            words.append(("/".join(action.option_strings) or action.dest.upper()) + choices)
    if not below:
        yield " ".join(words)
    for command in below:
        yield from usage(command)


def commands():
    for name in sorted(cli.COMMANDS):
        parser = argparse.ArgumentParser(name)
        importlib.import_module(f"stepguard.cli.{name}").configure(parser)
        yield from usage(parser)


def settings():
    yield " ".join(
        ["variables:", *(f"STEPGUARD_{name}" for name in _settings._VARIABLES), _settings.TOKEN_VARIABLE]
    )
    yield " ".join(["profiles:", *config.PROFILES])
    for where, keys in {config.FILE_NAME: config._SETTINGS, **config.ARGUMENTS}.items():
        yield " ".join([f"{where}:", *keys])


SECTIONS = {
    **{name: lambda name=name: exports(name) for name in PACKAGES + ADAPTERS},
    "BudgetGuard.state and TraceContext.cost": unexported_classes,
    "commands": commands,
    "settings": settings,
}


def recorded():
    sections = (section.splitlines() for section in RECORD.read_text("utf-8").split("\n\n"))
    return {title.strip("[]"): lines for title, *lines in sections}


def test_every_module_is_recorded():
    assert list(recorded()) == list(SECTIONS)


@pytest.mark.parametrize("section", SECTIONS)
def test_the_surface_is_the_recorded_one(section):
    assert list(SECTIONS[section]()) == recorded()[section]


def test_the_manual_names_every_export_flag_and_variable():
    manual = "\n".join(page.read_text("utf-8") for page in RECORD.parents[1].glob("docs/*.md"))
    surface = RECORD.read_text("utf-8")
    exported = re.findall(
        r"^(?:async )?(\w+)(?:\(| <|$)", surface.partition("[BudgetGuard.state")[0], re.MULTILINE
    )
    names = {*exported, *re.findall(r"--[\w-]+|STEPGUARD_\w+", surface)}
    assert sorted(names - set(re.findall(r"[\w-]+", manual))) == []


def test_type_checkers_see_the_names_that_programs_do():
    for home, names in stepguard._EXPORTS_BY_MODULE.items():
        exported = importlib.import_module(f"stepguard.{home}").__all__
        assert sorted(exported) == sorted(names.split())


def test_names_and_subpackages_load_on_first_use():
    assert stepguard.testing.ManualClock().seconds == 0
    assert "Tracer" in dir(stepguard)
    with pytest.raises(AttributeError, match="Tracker"):
        stepguard.Tracker  # noqa: B018


def test_the_whole_api_needs_no_other_package_and_starts_no_thread():
    program = f"""
import sys
sys.path.insert(0, {stepguard.__path__[0]!r} + "/..")
import stepguard
print(sorted(name for name in sys.modules if name.startswith("stepguard")))
from stepguard import *
import stepguard.governance, stepguard.stores, threading
print(threading.active_count())
"""
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True)
    assert output.splitlines() == ["['stepguard', 'stepguard._core']", "1"]


if __name__ == "__main__":
    blocks = ("\n".join([f"[{title}]", *lines()]) for title, lines in SECTIONS.items())
    RECORD.write_text("\n\n".join(blocks) + "\n", "utf-8", newline="\n")
