"""The `--html` flag."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from stepguard.analysis._traces import Traces
from stepguard.cli._terminal import safe


def add_html(parser: argparse.ArgumentParser, command: str) -> None:
    default = f"stepguard-{command}.html"
    parser.add_argument(
        "--html",
        nargs="?",
        const=default,
        metavar="PAGE",
        help=f"Also write the results as a self-contained web page. The default name is {default}.",
    )


@contextlib.contextmanager
def page_file(path: str | None, traces: Traces) -> Iterator[TextIO | None]:
    """Opens the page's file, or yields None if there is none.

    Meanwhile, the inputs can be read repeatedly.
    """
    if path is None:
        yield None
        return
    from stepguard.analysis._files import replacing

    # In `--html *.jsonl`, the first recording would be taken for the page.
    if os.path.splitext(path)[1].lower() not in (".html", ".htm"):
        raise ValueError(
            f"the page's name must end in .html, unlike {safe(path)}; put the files before --html"
        )
    with replacing(path, traces) as file, traces.rereadable():
        yield file
    print(f"Wrote {safe(path)}", file=sys.stderr)
