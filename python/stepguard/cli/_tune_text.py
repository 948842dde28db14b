"""Formats the result of `stepguard tune` as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stepguard._plurals import count
from stepguard.analysis._formatting import dollars
from stepguard.cli._savings import estimate_notes, saved_dollars, saved_tokens
from stepguard.cli._terminal import percent, safe, share, table

Result = Mapping[str, Any]

HOW_TO_MARK = (
    'pass --outcomes FILE, call set_outcome("success") or "failure" in a traced run, or add "outcome" beside '
    '"steps" or "messages"'
)


def _rate(rate: float) -> str:
    return f"{rate * 100:g}%"


def warnings(result: Result) -> Iterator[str]:
    rate, solved = result["max_false_stops"], result["current"]["solved"]
    if not solved:
        yield (
            "No guarantee: no run is known to be solved, so these limits only follow the spread of the "
            f"runs, and they may stop good ones. To give outcomes: {HOW_TO_MARK}."
        )
        return
    if solved < result["solved_needed"]:
        lowest = result["lowest_supported_rate"]
        yield (
            f"Too few runs to guarantee {_rate(rate)}: that needs {result['solved_needed']:,} solved runs, "
            f"and there are {solved:,}. The lowest rate that they support is {_rate(lowest)}"
            + (f" (--max-false-stops {_rate(lowest)})" if lowest <= 0.25 else "")
            + ". The current settings stay."
        )
    elif not result["calibrated"]:
        yield (
            "No guarantee: the profile's detectors and the tool policies alone stop too many solved runs "
            f"for {_rate(rate)}. The current settings stay; `stepguard replay` shows which runs they stop."
        )
    for setting in result["unjudged_limits"]:
        yield (
            f"Your {setting} could not be judged on these runs. It stays, and no figure or guarantee covers "
            "it."
        )
    for limit in result["raised_limits"]:
        change = f"was raised to {limit['to']:g}"
        yield (
            f"Your limit {limit['type']}({limit['setting']}={limit['from']:g}) {change}, since your limits "
            f"stopped too many solved runs for {_rate(rate)}."
        )
    # Both figures come from samples, so we warn only if chance can hardly explain them.
    if result["guaranteed"] and _is_above(result["held_out"], result):
        yield (
            f"On held-out tasks, false stops were well above {_rate(rate)}. The guarantee is for runs like "
            "these, and attempts at one task are more alike than that: record more tasks."
        )
    if result["guaranteed"] and result["unseen_source"] and _is_above(result["unseen_source"], result):
        yield (
            f"On a source that was held out, false stops were well above {_rate(rate)}: tune again before "
            "you use these settings for a different agent."
        )
    if result["without_outcome"]:
        yield f"Left out {count(result['without_outcome'], 'run')} without an outcome: {HOW_TO_MARK}."


def _is_above(tally: Result, result: Result) -> bool:
    return bool(tally["false_stops"] > 1.25 * result["max_false_stops"] * tally["solved"] + 1)


def _is_untuned(result: Result) -> bool:
    """Whether there are solved runs, but the rate could not be met on them. The first warning says why."""
    return bool(result["current"]["solved"] and not result["calibrated"])


def text(result: Result) -> Iterator[str]:
    others = result["warnings"]
    if _is_untuned(result):
        reason, *others = others
        yield f"{reason}\n"
    yield from _measures(result) if result["current"]["solved"] else _spread(result)
    yield from conclusion(result)
    for warning in others:
        yield f"\n{warning}"
    if result["written"]:
        yield f"\nWrote {safe(', '.join(result['written']))}."


def conclusion(result: Result) -> Iterator[str]:
    current = result["current"]
    yield f"\nCurrent: {_guards(result['current_guards'])}"
    if not result["kept_current"]:
        yield f"{'Tuned:  ' if current['solved'] else 'Proposed:'} {_guards(result['tuned_guards'])}"
    elif result["calibrated"]:
        yield "The current settings keep to the rate and save as much as any that were found, so they stay."
    if current["solved"]:
        yield ""
        yield from _outlook(result)


def compared(result: Result) -> dict[str, Any]:
    """The tallies of the current settings and the new ones, by name."""
    if _is_untuned(result):
        return {"current settings": result["current"]}
    rows = {
        "current settings": result["current"],
        "tuned, cross-validated": result.get("held_out"),
        "tuned, each source held out": result.get("unseen_source"),
        "tuned, on these runs" if result["current"]["solved"] else "proposed": result["fitted"],
    }
    return {name: tally for name, tally in rows.items() if tally}


def _measures(result: Result) -> Iterator[str]:
    def both(tally: Result) -> list[str]:
        return [share(tally, "false_stops", "solved"), percent(tally["saved_rate"])]

    current = result["current"]
    aim = f"Tuned for at most {_rate(result['max_false_stops'])} false stops"
    runs = f"{current['solved']:,} solved and {current['unsolved']:,} unsolved runs"
    yield f"{'Measured' if _is_untuned(result) else aim} on {runs}.\n"
    yield table(
        ["", "false stops", "steps saved", "tokens saved", "dollars saved", "caught"],
        (
            [name, *both(tally), saved_tokens(tally), saved_dollars(tally), percent(tally["caught_rate"])]
            for name, tally in compared(result).items()
        ),
    )
    yield from estimate_notes(current)
    if len(result["sources"]) > 1 and not _is_untuned(result):
        yield ""
        yield table(
            ["source", "current: false stops", "saved", "cross-validated: false stops", "saved"],
            (
                [safe(name, 40), *both(source["current"]), *both(source["held_out"])]
                for name, source in result["sources"].items()
            ),
        )


def _spread(result: Result) -> Iterator[str]:
    fitted = result["fitted"]
    yield (
        f"Limits from the spread of {count(fitted['runs'], 'run')}, with no guarantee. With them, "
        f"{fitted['stopped']:,} of these would have been stopped, and {result['current']['stopped']:,} "
        "without."
    )


def _outlook(result: Result) -> Iterator[str]:
    bound = f"95% upper bound: {percent(result['false_stop_upper_bound'], 2)}"
    if result["guaranteed"]:
        expected = percent(result["expected_false_stop_rate"], 2)
        yield (
            f"Guarantee: on new runs like these, at most {expected} of solved ones are expected to stop "
            f"({bound})."
        )
    else:
        yield (
            f"These settings stop {share(result['fitted'], 'false_stops', 'solved')} of solved runs "
            f"({bound})."
        )
    if (usd := result["usd_saved_per_solved_run_lost"]) is not None:
        about = "about " if result["fitted"]["saved_estimated_cost_usd"] else ""
        fitted, current = (
            tally["saved_cost_usd"] + tally["saved_estimated_cost_usd"]
            for tally in (result["fitted"], result["current"])
        )
        is_compared = current and not result["kept_current"]
        beside = f", and the current settings save {dollars(current)}" if is_compared else ""
        yield f"On these runs they save {about}{dollars(fitted)}{beside}."
        if result["guaranteed"] and usd:
            solved = result["fitted"]["solved"]
            lost = result["expected_false_stop_rate"] * solved
            yield (
                f"At the guaranteed rate they would lose {lost:.1f} of "
                f"{count(solved, 'solved run')}, which is {about}{dollars(usd)} saved for each run lost."
            )
    for measure, runs in result["solved_without"].items():
        limit = {"times": "time", "tokens": "token"}.get(measure, measure)
        yield f"No {limit} limit could be judged, since {count(runs, 'solved run')} recorded no {measure}."


def _guards(entries: list[dict[str, Any]]) -> str:
    def call(entry: dict[str, Any]) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in entry.items() if key != "type")
        return f"{entry['type']}({arguments})"

    return safe(", ".join(map(call, entries)) or "no guard")
