"""`stepguard export`: recordings as trace records, in JSON, JSON Lines or CSV."""

from __future__ import annotations

import argparse
import io
import os
import sys
from typing import TextIO, cast

from stepguard._plurals import count
from stepguard.analysis._export import write_records
from stepguard.analysis._files import refuse_own_output, replacing
from stepguard.analysis._formatting import formats
from stepguard.analysis._traces import Traces
from stepguard.cli._inputs import add_inputs, warn
from stepguard.cli._terminal import print_json, safe

FORMATS = ("json", "jsonl", "csv")


def configure(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="The file to write. The default is standard output."
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=FORMATS,
        help="The format to write. By default it follows the output's extension, or is jsonl without -o.",
    )
    parser.add_argument(
        "--columns", metavar="A,B", help="The fields to write to a CSV file. The default is all of them."
    )


def run(args: argparse.Namespace) -> int:
    output = None if args.output == "-" else args.output
    implied = os.path.splitext(output)[1][1:].lower() if output else "json" if args.json else "jsonl"
    form = args.format or implied
    if form not in FORMATS:
        raise ValueError("say which format to write: --format json, jsonl or csv")
    if args.columns is not None and form != "csv":
        raise ValueError("--columns applies only to CSV")
    columns = None if args.columns is None else [column.strip() for column in args.columns.split(",")]
    traces = Traces(args.files, progress=bool(output))
    if output:
        with replacing(output, traces) as file:
            exported = write_records(traces, file, form, columns)
        if args.json:
            print_json({"output": output, "format": form, **exported})
        else:
            print(f"Wrote {count(exported['records'], 'record')} to {safe(output)}")
            print(f"Format read: {formats(exported['formats'])}")
    else:
        refuse_own_output(sys.stdout, traces)
        exported = write_records(traces, _standard_output(), form, columns)
        if exported["formats"].keys() - {"trace"}:
            print(f"Format read: {formats(exported['formats'])}", file=sys.stderr)
    warn("export", exported)
    return 1 if exported["damaged"]["count"] else 0


class _Terminal(io.StringIO):
    def write(self, text: str) -> int:
        return sys.stdout.write("\n".join(safe(line.removesuffix("\r")) for line in text.split("\n")))


def _standard_output() -> TextIO:
    if sys.stdout.isatty():
        return _Terminal()
    # A file or a pipe gets the same bytes as --output, whatever the platform and the locale.
    cast("io.TextIOWrapper", sys.stdout).reconfigure(encoding="utf-8", newline="")
    return sys.stdout
