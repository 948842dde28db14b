"""The report as `report` and `summarize` print it."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence

from stepguard.analysis._formatting import (
    dollars,
    format_cost,
    format_duration,
    format_time,
    format_tokens,
    formats,
)
from stepguard.analysis._summary import public
from stepguard.analysis._traces import Json
from stepguard.cli._inputs import caveats
from stepguard.cli._terminal import print_json, safe, table

MOST_TOP = 10_000
_NAME_WIDTH = 48


def add_top(parser: argparse.ArgumentParser, default: int) -> None:
    def rows(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= MOST_TOP:
            raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {MOST_TOP:,}, not {text!r}")
        return int(text)

    parser.add_argument(
        "--top",
        type=rows,
        default=default,
        metavar="N",
        help=f"The number of rows in each table. The default is {default}.",
    )


def show(summary: Json, args: argparse.Namespace, *, names: bool = False) -> None:
    shown = public(summary)
    if args.json:
        print_json(shown)
    else:
        print("\n\n".join(filter(None, _sections(shown, args.top, names))))


def _sections(summary: Json, top: int, names: bool) -> Iterator[str]:
    def ranked(key: str, header: Sequence[str], cells: Callable[[Json], Sequence[object]]) -> str:
        rows = summary[key]
        lines = [[safe(row["name"], _NAME_WIDTH), *cells(row)] for row in rows[:top]]
        rest = f"\n... and {len(rows) - top:,} more" if len(rows) > top else ""
        return table(header, lines) + rest if rows else ""

    def calls(row: Json) -> list[str]:
        counts = (
            f"{row['calls']:,}",
            f"{row['errors']:,}",
            format_tokens(row["tokens"], row["calls_without_usage"]),
        )
        return [format_cost(row), *counts, *_percentiles(row["latency_ms"], "p50", "p95", "p99")]

    def tool_calls(row: Json) -> list[str]:
        # Few recordings say what a tool spent, and that does not make it free.
        cost, number, failed, tokens, *times = calls(row)
        has_cost, has_tokens = (
            row["cost_usd"] or row["unpriced_calls"],
            row["tokens"] or row["calls_without_usage"],
        )
        return [cost if has_cost else "-", number, failed, tokens if has_tokens else "-", *times]

    def stops(row: Json) -> list[str]:
        return [f"{row['stopped']:,}", f"{row['would_stop']:,}", format_cost(row)]

    yield _overview(summary)
    yield ranked("stops", ["Guard", "stopped", "would stop", "cost of those runs"], stops)
    for key, title, cells in (("models", "Model", calls), ("tools", "Tool", tool_calls)):
        yield ranked(key, [title, "cost", "calls", "failed", "tokens", "p50", "p95", "p99"], cells)
    ranks = ("p50", "p90", "p95", "p99", "max")
    titles = {"runs": "runs", "llm_calls": "model calls", "tool_calls": "tool calls"}
    timed = [[titles[key], *_percentiles(row, *ranks)] for key, row in summary["latency_ms"].items() if row]
    if timed:
        yield table(["Latency", *ranks], timed)
    if runs := [_run_cells(run) for run in summary["dearest_runs"]]:
        yield table(["Costliest run", "name", "status", "cost", "steps", "tokens", "time"], runs, "<<<")
    if names:
        yield ranked("names", ["Name", "records"], lambda row: [f"{row['records']:,}"])
    yield "\n".join(caveats(summary))


def _overview(summary: Json) -> str:
    def total(whole: str, parts: dict[str, int]) -> str:
        said = ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in parts.items() if number)
        return f"{whole} ({said})" if said else whole

    tokens = dict(summary["tokens"])
    period = (
        ""
        if summary["started"] is None
        else f", {format_time(summary['started'])} to {format_time(summary['ended'])}"
    )
    in_stopped = (
        f" ({dollars(summary['stopped_cost_usd'])} in stopped runs)" if summary["stopped_cost_usd"] else ""
    )
    lines = {
        "Format": formats(summary["formats"]),
        "Records": f"{summary['total_events']:,}{period}",
        "Runs": total(f"{summary['runs']:,}", summary["statuses"]),
        "Cost": format_cost(summary) + in_stopped,
        "Tokens": total(format_tokens(tokens.pop("total"), summary["calls_without_usage"]), tokens),
        "Model calls": f"{summary['llm_calls']:,}",
        "Tool calls": total(f"{summary['tool_calls']:,}", {"failed": summary["failed_tool_calls"]}),
        "Errors": f"{summary['errors']:,}",
    }
    return "\n".join(f"{label:<13}{value}" for label, value in lines.items())


def _percentiles(latency: Json | None, *ranks: str) -> list[str]:
    return [format_duration(latency[rank] if latency else None) for rank in ranks]


def _run_cells(run: Json) -> list[str]:
    status = run["status"].replace("_", " ") + (
        f": {safe(run['guard'], _NAME_WIDTH)}" if run["guard"] else ""
    )
    if run["outcome"]:
        status += f" ({run['outcome']})"
    figures = [
        format_cost(run),
        f"{run['steps']:,}",
        format_tokens(run["tokens"], run["calls_without_usage"]),
        format_duration(run["duration_ms"]),
    ]
    known_as = safe(run["source_id"], _NAME_WIDTH) if run["source_id"] else run["id"][:16]
    return [known_as, safe(run["task"] or run["name"], _NAME_WIDTH), status, *figures]
