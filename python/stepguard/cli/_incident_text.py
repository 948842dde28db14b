"""An incident as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stepguard._money import exact_dollars
from stepguard._plurals import count
from stepguard.analysis._formatting import dollars, format_cost, format_duration, format_time, formats
from stepguard.analysis._traces import Json
from stepguard.cli._terminal import safe


def _code(text: str) -> str:
    """Wraps text in a one-line code span, so that nothing in it becomes markup, a link or a mention."""
    text = safe(text) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def markdown(incident: Json) -> Iterator[str]:
    run, stop = incident["run"], incident["stop"]
    verb = "stopped" if run["status"] == "stopped" else "would have stopped"
    yield f"# {_code(stop['guard'])} {verb} {_code(_title(run))}"
    if incident["replayed"]:
        yield (
            "No stop was recorded, so the default guards were replayed. "
            "`stepguard replay --config` tries others."
        )
    yield "## What happened"
    if stop["message"]:
        yield f"> {_code(stop['message'])}"
    is_timed = run["duration_ms"] is not None
    facts = {
        "Run": _code(run["id"]) + (f" of {_code(run['service'])}" if run["service"] else ""),
        "Recorded as": run["source_id"] and _code(run["source_id"]),
        "Task": run["task"] and _code(run["task"]),
        "Outcome": run["outcome"],
        "Format": formats(incident["formats"]),
        "Session": run["session_id"] and _code(run["session_id"]),
        "Started": run["started"] is not None and format_time(run["started"]),
        "Took": (f"{format_duration(run['duration_ms'])}, " if is_timed else "")
        + count(run["steps"], "step"),
        "Error": stop["type"]
        and _code(stop["type"]) + (f", code {_code(stop['code'])}" if stop["code"] else ""),
        "Limit": _limit(stop),
    }
    yield "\n".join(f"- {name}: {fact}" for name, fact in facts.items() if fact)
    yield "## Evidence"
    yield "\n".join(_step(item, is_timed) for item in incident["steps"]) or "No step came before the stop."
    yield "## Cost"
    yield " ".join(_cost(run, stop, incident["trace_cost_usd"]))
    if incident["caveats"]:
        yield " ".join(["**In the input as a whole:**", *incident["caveats"]])
    yield "## What to change"
    if incident["setting"]:
        yield f"The setting is {_code(incident['setting'])}."
    if_right, if_wrong = incident["if_right"], incident["if_wrong"]
    yield f"- **If the stop was right:** {if_right}\n- **If the run was healthy:** {if_wrong}"
    others = incident["other_stopped_runs"]
    if others["count"]:
        yield "## Other stopped runs"
        yield f"{others['count']:,} more, of which these are the latest. `--run ID` explains one."
        yield "\n".join(map(_other_run, others["latest"]))


def _limit(stop: Json) -> str | None:
    figures = (stop["limit"], stop["observed"])
    # StuckGuard's figures are scores, which mean nothing to a reader. An operator's stop has no figures.
    if None in figures or stop["guard"] == "StuckGuard" or stop["code"] == "budget_stopped":
        return None
    is_money = "cost" in stop["code"]
    limit, observed = (exact_dollars(each) if is_money else f"{round(each, 6):,.10g}" for each in figures)
    return f"{limit}, against {observed} observed"


def _title(run: Json) -> str:
    return str(run["source_id"] or run["name"])


def _other_run(run: Json) -> str:
    cost = "cost unknown" if format_cost(run) == "unknown" else format_cost(run)
    return f"- {_code(run['id'])}: {_code(_title(run))}, {_code(run['guard'])}, {cost}"


def _cost(run: Json, stop: Json, trace_cost_usd: float) -> Iterator[str]:
    usage = count(run["llm_calls"], "model call")
    if run["tokens"] is not None:
        usage = (
            f"{'at least ' if run['calls_without_usage'] else ''}{count(run['tokens'], 'token')} and {usage}"
        )
    if format_cost(run) == "unknown":
        yield f"The run's cost is unknown. It had {usage}."
    else:
        least = "at least " if run["unpriced_calls"] else ""
        yield f"The run spent {least}{dollars(run['cost_usd'])}, with {usage}."
    if stop["cost_after_usd"]:
        yield f"Of that, {dollars(stop['cost_after_usd'])} came after the guard tripped."
    if trace_cost_usd > (run["cost_usd"] or 0):
        yield f"All runs together spent {dollars(trace_cost_usd)}."


def _step(item: Json, is_timed: bool) -> str:
    titles = {"model": "Model call", "blocked": "Refused call", "nudge": "Nudge", "warning": "Budget warning"}
    notes = [
        item["similarity"] is not None and "cited by the guard",
        item["same_as"] and f"same as step {item['same_as']}",
        not item["same_as"] and 0 < (item["similarity"] or 1) < 1 and f"{item['similarity']:.0%} alike",
        item["cost_usd"] and dollars(item["cost_usd"]),
    ]
    title = titles.get(item["kind"], f"Step {item['step']}")
    name = "" if item["kind"] == "warning" else f" {_code(item['name'])}"
    noted = f" ({', '.join(note for note in notes if note)})" if any(notes) else ""
    outcome = ("Error", item["error"]) if item["error"] else ("Result", item["output"])
    details = [
        ("Arguments", item["input"]),
        ("Said", item["output"]) if item["kind"] in ("nudge", "warning") else outcome,
    ]
    lines = [f"  - {label}: {_code(text)}" for label, text in details if text]
    when = f" at {format_duration(max(item['at_ms'], 0))}" if is_timed and item["at_ms"] is not None else ""
    return "\n".join([f"- **{title}**{name}{when}{noted}", *lines])
