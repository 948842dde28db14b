"""`stepguard mcp`: serves recordings and budgets to an MCP client, read-only, over stdio."""

from __future__ import annotations

import argparse
import os

from stepguard._extras import needs_extra
from stepguard.analysis._traces import Traces
from stepguard.stores import read_budgets


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="The recorded runs to serve, in any supported format. They are read again for each request.",
    )
    parser.add_argument(
        "--store", metavar="URL", help="A budget store to serve, as sqlite:///path or redis://host."
    )


def run(args: argparse.Namespace) -> int:
    with needs_extra("mcp", "the MCP server"):
        from stepguard.analysis._mcp import server
    if not args.files and args.store is None:
        raise ValueError("name the recordings to serve, a --store, or both")
    for path in args.files:
        if path == "-" or not (os.path.isfile(path) or os.path.isdir(path)):
            raise ValueError(
                f"{path} is not a file or a folder, which the server can read anew for each call"
            )
    if args.store is not None:
        read_budgets(args.store)
    server(Traces(args.files) if args.files else None, args.store).run("stdio")
    return 0
