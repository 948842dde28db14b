"""Recordings as trace records, in JSON, JSON Lines or CSV."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TextIO

from stepguard.analysis._files import replacing
from stepguard.analysis._formatting import damage, not_a_trace
from stepguard.analysis._traces import Json, Path, Paths, Traces


def export_json(input_path: Paths, output_path: Path) -> int:
    """Writes a recording as one JSON array of trace records, and returns the number of records."""
    return _export(input_path, output_path, "json")


def export_jsonl(input_path: Paths, output_path: Path) -> int:
    """Writes a recording as a trace in JSON Lines, and returns the number of records."""
    return _export(input_path, output_path, "jsonl")


def export_csv(input_path: Paths, output_path: Path, columns: Iterable[str] | None = None) -> int:
    """Writes a recording as CSV with one row for each trace record, and returns the number of rows.

    Args:
        columns: The fields to write. By default each common field has a column, and the rest go in `extra`
            as JSON.
    """
    return _export(input_path, output_path, "csv", columns)


def _export(input_path: Paths, output_path: Path, form: str, columns: Iterable[str] | None = None) -> int:
    traces = Traces(input_path)
    with replacing(output_path, traces) as file:
        exported = write_records(traces, file, form, columns)
    if exported["damaged"]["count"]:
        warnings.warn(f"the input has {damage(exported['damaged'])}", stacklevel=3)
    return int(exported["records"])


def write_records(traces: Traces, file: TextIO, form: str, columns: Iterable[str] | None) -> Json:
    if columns is not None:
        columns = [] if isinstance(columns, str) else list(columns)
        if not columns or len(set(columns)) < len(columns):
            raise ValueError("columns must be a list of field names, each given once")
    exported = traces.export({"csv": columns} if form == "csv" else form, file.write)
    if not exported["records"] and exported["damaged"]["count"]:
        raise not_a_trace(exported["damaged"])
    if (unknown := exported.pop("unknown_columns")) and exported["records"]:
        raise ValueError(f"no record has a field named {unknown[0]!r}; check the columns")
    return exported
