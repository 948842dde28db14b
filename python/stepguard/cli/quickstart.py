"""`stepguard quickstart`: prints a file of the `starters` folder, whose name is the framework's."""

from __future__ import annotations

import argparse
import json
from importlib.resources import files


def _starters() -> dict[str, str]:
    names = sorted(
        file.name for file in files("stepguard.cli").joinpath("starters").iterdir() if file.is_file()
    )
    return {name.rpartition(".")[0]: name for name in names if name[0].isalpha()}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--framework",
        type=lambda name: name.strip().lower().replace("_", "-"),
        choices=list(_starters()),
        default="raw",
        help="what the starter is for (raw: no framework, and no key needed)",
    )
    parser.add_argument("--json", action="store_true", help="print the starter as JSON")


def run(args: argparse.Namespace) -> int:
    name = _starters()[args.framework]
    source = files("stepguard.cli").joinpath("starters").joinpath(name).read_text(encoding="utf-8")
    if args.json:
        print(
            json.dumps(
                {"framework": args.framework, "extension": name.rpartition(".")[2], "source": source},
                indent=2,
            )
        )
    else:
        print(source, end="")
    return 0
