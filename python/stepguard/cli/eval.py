"""`stepguard eval`: the assertions of `EvalSuite` as flags."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any, TextIO
from xml.etree import ElementTree

from stepguard.analysis import EvalResult, EvalSuite
from stepguard.analysis._files import replacing
from stepguard.analysis._formatting import formats
from stepguard.analysis._traces import Traces
from stepguard.cli._inputs import add_inputs
from stepguard.cli._terminal import print_json, safe
from stepguard.config import read_config


def _tool_and_times(text: str) -> tuple[str, int]:
    name, _, times = text.rpartition("=")
    if not name or not times.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a tool and a count, such as search=3, not {text!r}")
    return name, int(times)


def _tool(text: str) -> tuple[str, int]:
    return _tool_and_times(text) if "=" in text else (text, 1)


# Each flag, the type and name of its value if it takes one, and its help.
_ASSERTIONS: list[tuple[str, Any, str | None, str]] = [
    ("no-loops", None, None, "No guard stopped a loop, and replaying the steps finds none."),
    ("no-errors", None, None, "No record has an error."),
    ("no-budget-warnings", None, None, "No budget reached its warning level."),
    ("no-budget-exceeded", None, None, "No budget was exceeded."),
    ("cost-under", float, "USD", "The runs together cost less than this."),
    ("tokens-under", int, "N", "The runs together used fewer than N tokens."),
    ("calls-under", int, "N", "There were fewer than N model calls, and fewer than N tool calls."),
    ("completes-within", float, "SECONDS", "Every run ended, and none took longer than this."),
    ("tool-called", _tool, "TOOL[=N]", "The tool was called at least N times, or once if N is left out."),
    ("tool-called-at-most", _tool_and_times, "TOOL=N", "The tool was called at most N times."),
    ("event-exists", str, "NAME", "Some record has this name."),
    ("span-exists", str, "NAME", "Some span has this name."),
    ("error-type-absent", str, "TYPE", "No error has this class name."),
    ("total-events-under", int, "N", "There are fewer than N records."),
]


def configure(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    group = parser.add_argument_group(
        "assertions",
        "You can repeat each of these. If you give none, --no-loops and --no-errors are checked.",
    )
    for flag, kind, value, meaning in _ASSERTIONS:
        if kind:
            group.add_argument(f"--{flag}", action="append", type=kind, metavar=value, help=meaning)
        else:
            group.add_argument(f"--{flag}", action="store_const", const=[()], help=meaning)
    parser.add_argument(
        "--config", metavar="FILE", help="A configuration file with the guards that --no-loops replays."
    )
    parser.add_argument(
        "--tolerate-damage", action="store_true", help="Ignore damaged lines, which otherwise fail the check."
    )
    parser.add_argument("--junit", metavar="FILE.xml", help="Also write the results as JUnit XML.")


def run(args: argparse.Namespace) -> int:
    suite = EvalSuite(args.files, tolerate_damage=args.tolerate_damage)
    asked = [(flag, value) for flag, *_ in _ASSERTIONS for value in vars(args)[flag.replace("-", "_")] or ()]
    asked = asked or [("no-loops", ()), ("no-errors", ())]
    if args.config is not None and ("no-loops", ()) not in asked:
        raise ValueError("--config sets the guards of --no-loops, which was not asked for")
    for flag, value in asked:
        try:
            _add(suite, flag, value, args.config)
        except ValueError as problem:
            raise ValueError(f"--{flag}: {problem}") from None
    if args.junit is None:
        result = suite.run()
    elif not args.junit.lower().endswith(".xml"):
        raise ValueError(f"the name after --junit must end in .xml, unlike {safe(args.junit)}")
    else:
        # A CI service often collects the file as another user.
        with replacing(args.junit, Traces(args.files), private=False) as file:
            result = suite.run()
            _write_junit(file, result)
    if args.json:
        print_json({"passed": result.passed, **dataclasses.asdict(result)})
    else:
        print(f"Format: {formats(result.formats)}\n{result.summary}")
    return 0 if result.passed else 1


def _add(suite: EvalSuite, flag: str, value: Any, config: str | None) -> None:
    if flag == "no-loops":
        suite.assert_no_loops(None if config is None else read_config(config).all_guards(stores=False))
    elif flag in ("tokens-under", "calls-under"):
        suite.assert_budget_under(**{flag.removesuffix("-under"): value})
    else:
        getattr(suite, f"assert_{flag.replace('-', '_')}")(*(value if isinstance(value, tuple) else [value]))


def _write_junit(file: TextIO, result: EvalResult) -> None:
    """Names and messages hold only printable characters, all of which XML allows."""
    failures = sum(not assertion.passed for assertion in result.assertions)
    counts = {"tests": str(len(result.assertions)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "stepguard", **counts})
    for assertion in result.assertions:
        case = ElementTree.SubElement(suite, "testcase", classname="stepguard.eval", name=assertion.name)
        if assertion.passed:
            ElementTree.SubElement(case, "system-out").text = assertion.message
        else:
            ElementTree.SubElement(case, "failure", message=assertion.message).text = assertion.message
    ElementTree.indent(root)
    file.write(f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n')
