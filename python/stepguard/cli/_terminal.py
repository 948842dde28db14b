"""Text for a terminal. Whatever comes from a user's file goes through `safe` on its way there."""

from __future__ import annotations

import argparse
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def safe(value: object, limit: int | None = None) -> str:
    """Escapes control characters, and cuts out the middle if the text is longer than `limit`."""
    text = str(value)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    if limit is not None and len(text) > limit:
        head = (limit - 3) // 2
        text = f"{text[:head]}...{text[len(text) - (limit - 3 - head) :]}"
    return text


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str = "<") -> str:
    """Lays out escaped cells in columns. `align` has `<` or `>` for each column, and `>` is the default."""
    lines = [[safe(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        gap = " " * (width - _width(cell))
        return cell + gap if side == "<" else gap + cell

    sides = align.ljust(len(header), ">")
    return "\n".join("  ".join(map(padded, line, widths, sides)).rstrip() for line in lines)


def percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def share(tally: Mapping[str, Any], part: str, whole: str) -> str:
    """Formats a fraction of a tally like `0.13% (2/1,532)`."""
    if not tally[whole]:
        return "-"
    return f"{percent(tally[part] / tally[whole], 2)} ({tally[part]:,}/{tally[whole]:,})"


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 0 if unicodedata.combining(c) else 1 for c in text
    )
