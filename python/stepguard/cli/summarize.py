"""`stepguard summarize`: the report in short, and the commonest records."""

from __future__ import annotations

import argparse

from stepguard.analysis._traces import Traces
from stepguard.cli._inputs import add_inputs, warn
from stepguard.cli._report_text import add_top, show


def configure(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    add_top(parser, 3)


def run(args: argparse.Namespace) -> int:
    summary = Traces(args.files, progress=True).summary({"limit": args.top})
    warn("summarize", summary)
    show(summary, args, names=True)
    return 0
