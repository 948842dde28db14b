"""`stepguard summarize`: the report in short, and the commonest records."""

from __future__ import annotations

import argparse

from stepguard.analysis._traces import Traces
from stepguard.cli import _reports


def configure(parser: argparse.ArgumentParser) -> None:
    _reports.add_inputs(parser)
    _reports.add_top(parser, 3)


def run(args: argparse.Namespace) -> int:
    summary = Traces(args.files, progress=True).summary({"limit": args.top})
    _reports.warn("summarize", summary)
    _reports.show(summary, args, names=True)
    return 0
