"""`stepguard quickstart`: prints a file of the `starters` folder, whose name is the framework's."""

from __future__ import annotations

import argparse
from importlib.resources import files

from stepguard.cli._terminal import add_json, print_json

_FOLDER = files("stepguard.cli").joinpath("starters")


def _starters() -> dict[str, str]:
    names = sorted(file.name for file in _FOLDER.iterdir() if file.is_file())
    return {name.rpartition(".")[0]: name for name in names if name[0].isalpha()}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--framework",
        type=lambda name: name.strip().lower().replace("_", "-"),
        choices=list(_starters()),
        default="raw",
        help="The framework or SDK that the program uses. The default, raw, needs no SDK or API key.",
    )
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    name = _starters()[args.framework]
    source = _FOLDER.joinpath(name).read_text(encoding="utf-8")
    if args.json:
        print_json({"framework": args.framework, "extension": name.rpartition(".")[2], "source": source})
    else:
        print(source, end="")
    return 0
