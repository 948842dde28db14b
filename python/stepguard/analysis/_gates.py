"""Assertions over recorded runs, for CI."""

from __future__ import annotations

import contextlib
import difflib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from stepguard import _checks
from stepguard import guards as built_in
from stepguard._core import looks_for_loops
from stepguard._money import exact_dollars
from stepguard.analysis._formatting import (
    damage,
    dollars,
    format_cost,
    format_duration,
    format_tokens,
    printable,
)
from stepguard.analysis._traces import Json, Paths, Traces

_Verdict = tuple[bool, str]
_NO_RECORDS = (False, "no records to check")
# The summary's table of the names that each kind of subject can have.
_TABLES = {"tool": "tools", "event": "names", "span": "names", "error": "error_types"}


@dataclass(frozen=True)
class AssertionResult:
    """The outcome of one assertion: its name, whether it passed, and a message that says why."""

    name: str
    passed: bool
    message: str


@dataclass(frozen=True)
class EvalResult:
    """The results of `EvalSuite.run`. The object is truthy if every assertion passed."""

    assertions: list[AssertionResult] = field(default_factory=list)
    formats: dict[str, int] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return all(assertion.passed for assertion in self.assertions)

    @property
    def summary(self) -> str:
        lines = [f"{'PASS' if a.passed else 'FAIL'}  {a.name}: {a.message}" for a in self.assertions]
        failed = sum(not assertion.passed for assertion in self.assertions)
        return "\n".join([*lines, f"{len(lines) - failed}/{len(lines)} passed, {failed} failed"])

    def __bool__(self) -> bool:
        return self.passed


class EvalSuite:
    """Checks recorded runs, in any supported format. Each `assert_*` method adds a check and returns the
    suite.

    Call `run` to evaluate the checks. An input without records always fails. So does one with a damaged line
    or an impossible cost, unless `tolerate_damage` is true. An assertion that no run could pass raises
    `ValueError`.
    """

    def __init__(self, path: Paths, *, tolerate_damage: bool = False) -> None:
        self._traces = Traces(path)
        self._tolerate_damage = _checks.flag("tolerate_damage", tolerate_damage)
        self._checks: list[tuple[str, Callable[[Json], _Verdict]]] = []
        self._watch: list[tuple[str, str]] = []
        self._replays = False

    def __bool__(self) -> NoReturn:
        raise TypeError("an EvalSuite has checked nothing until you call .run()")

    def run(self) -> EvalResult:
        """Reads the files and evaluates every assertion.

        Raises:
            OSError: A file cannot be read.
            ValueError: A trace has a newer format.
        """
        with self._traces.rereadable() if self._replays else contextlib.nullcontext():
            summary = self._traces.summary(watch=self._watch)
            results = [
                AssertionResult(
                    printable(name), *(check(summary) if summary["total_events"] else _NO_RECORDS)
                )
                for name, check in self._checks
            ]
        flaws = [damage(summary["damaged"])] if summary["damaged"]["count"] else []
        flaws += [f"{printable(name)} has no records" for name in summary["empty_files"]]
        if flaws or not results:
            passed = summary["total_events"] > 0 and (self._tolerate_damage or not flaws)
            message = "; ".join(flaws) or f"records: {summary['total_events']:,}"
            tolerated = "tolerated: " if passed and flaws else ""
            results.append(AssertionResult("trace_is_sound", passed, tolerated + message))
        return EvalResult(results, summary["formats"])

    def assert_no_loops(self, guards: Iterable[object] | None = None) -> EvalSuite:
        """Asserts that no loop or stall was recorded, and that replaying the steps finds none.

        Args:
            guards: The guards for the replay, of which only loop guards and tool policies are used.
                By default they are `default_guards()`.
        """
        given = built_in.default_guards() if guards is None else guards
        replaying = [kept for guard in given if (kept := _loop_detection_of(guard))]
        if not any(looks_for_loops(guard) or guard.guards for guard in replaying):
            raise ValueError("none of the guards looks for loops; add one, such as StuckGuard")

        def check(summary: Json) -> _Verdict:
            if recorded := summary["loop_detections"]:
                return False, f"recorded loop stops: {recorded:,}, {_first(summary['sightings']['loops'])}"
            found = self._traces.loops(replaying)
            if found["runs"]:
                first = f"run {found['run']} at {found['place']}: {found['message']}"
                message = f"runs in which replay finds a loop: {found['runs']:,}, such as {printable(first)}"
                if hidden := found["steps_without_text"]:
                    message += f" The result's text is missing in {hidden:,} step(s), so it may be a wait."
                return False, message
            message = f"none in {summary['runs']:,} run(s)"
            if pieces := found["cut_short"]:
                message += f" ({pieces:,} were replayed in pieces: too many were open at once)"
            if unknown := found["steps_without_result"]:
                message += f"; {unknown:,} step(s) have no result, so StuckGuard may miss a loop in them"
            return True, message

        self._replays = True
        return self._add("no_loops", check)

    def assert_no_errors(self) -> EvalSuite:
        """Asserts that no record has an error."""
        return self._none_of("no_errors", "errors", "records with an error")

    def assert_no_budget_warnings(self) -> EvalSuite:
        """Asserts that no budget reached its `warn_at_pct`."""
        return self._none_of("no_budget_warnings", "budget_warnings", "budget warnings", guarded=True)

    def assert_no_budget_exceeded(self) -> EvalSuite:
        """Asserts that no budget or cost ceiling stopped a run or refused a call, even in observe mode."""
        return self._none_of(
            "no_budget_exceeded", "budget_stops", "records of an exceeded budget", guarded=True
        )

    def assert_budget_under(self, tokens: int | None = None, calls: int | None = None) -> EvalSuite:
        """Asserts that there were fewer than `tokens` tokens, and fewer than `calls` calls.

        Model calls and tool calls are counted separately. The limit on tokens fails if any call's tokens were
        not recorded.
        """
        limits = {"tokens": tokens, "calls": calls}
        given = {name: _whole(name, limit, 1) for name, limit in limits.items() if limit is not None}
        if not given:
            raise ValueError("assert_budget_under needs tokens=, calls= or both")

        def check(summary: Json) -> _Verdict:
            total, models, tools = summary["tokens"]["total"], summary["llm_calls"], summary["tool_calls"]
            seen, unknown = (
                {"tokens": total, "calls": max(models, tools)},
                summary["sightings"]["without_usage"],
            )
            passed = all(seen[name] < limit for name, limit in given.items())
            tokens_used = format_tokens(total, unknown["count"])
            said = f"tokens: {tokens_used}, model calls: {models:,}, tool calls: {tools:,}"
            if unknown["count"] and "tokens" in given:
                return False, f"{said}; calls without recorded usage: {unknown['count']:,}, {_first(unknown)}"
            return passed, said

        title = ",".join(f"{name}<{limit}" for name, limit in given.items())
        return self._add(f"budget_under:{title}", check)

    def assert_cost_under(self, max_cost_usd: float) -> EvalSuite:
        """Asserts that the runs together cost less than this. It fails if any call's price is unknown."""
        _positive("max_cost_usd", max_cost_usd)

        def check(summary: Json) -> _Verdict:
            cost, unpriced = summary["cost_usd"], summary["sightings"]["unpriced"]
            if unpriced["count"] and summary["calls_without_usage"]:
                unknown = f"calls of unknown cost: {unpriced['count']:,}, {_first(unpriced)}"
                return False, f"cost: {format_cost(summary)}; {unknown}; record each call's usage or cost"
            if unpriced["count"]:
                unknown = f"calls of unknown price: {unpriced['count']:,}, {_first(unpriced)}"
                return False, f"cost: {dollars(cost)}, plus {unknown}; register_price prices a model"
            return cost < float(max_cost_usd), f"cost: {dollars(cost)}"

        return self._add(f"cost_under:{exact_dollars(float(max_cost_usd))}", check)

    def assert_completes_within(self, seconds: float) -> EvalSuite:
        """Asserts that every run ended and no run or span took longer.

        It fails if a run has no timestamps.
        """
        _positive("seconds", seconds)

        def check(summary: Json) -> _Verdict:
            if summary["runs_without_end"]:
                return False, f"runs that never ended: {summary['runs_without_end']:,}"
            if summary["runs_without_time"]:
                return False, f"runs whose time was not recorded: {summary['runs_without_time']:,}"
            ms, name = summary["sightings"]["longest_ms"], summary["sightings"]["longest"]
            return ms / 1e3 <= seconds, f"longest: {format_duration(ms)}" + (f", {name!r}" if name else "")

        return self._add(f"completes_within:{seconds}s", check)

    def assert_total_events_under(self, max_events: int) -> EvalSuite:
        """Asserts that there are fewer trace records than this."""
        _whole("max_events", max_events, 2)
        return self._add(
            f"total_events<{max_events}",
            lambda summary: (summary["total_events"] < max_events, f"records: {summary['total_events']:,}"),
        )

    def assert_tool_called(self, name: str, min_times: int = 1) -> EvalSuite:
        """Asserts that the tool was called at least this often, over all runs."""
        least = _whole("min_times", min_times, 1)
        return self._counted(f"tool_called:{name}>={least}", "tool", name, least, math.inf)

    def assert_tool_called_at_most(self, name: str, max_times: int) -> EvalSuite:
        """Asserts that the tool was called at most this often, over all runs."""
        most = _whole("max_times", max_times, 0)
        return self._counted(f"tool_called:{name}<={most}", "tool", name, 0, most)

    def assert_event_exists(self, name: str) -> EvalSuite:
        """Asserts that some record has this name."""
        return self._counted(f"event_exists:{name}", "event", name, 1, math.inf)

    def assert_span_exists(self, name: str) -> EvalSuite:
        """Asserts that some span has this name."""
        return self._counted(f"span_exists:{name}", "span", name, 1, math.inf)

    def assert_error_type_absent(self, error_type: str | type[BaseException]) -> EvalSuite:
        """Asserts that no recorded error, and no guard's stop, has exactly this class."""
        name = error_type.__name__ if isinstance(error_type, type) else error_type
        return self._counted(f"error_type_absent:{name}", "error", name, 0, 0)

    def _add(self, name: str, check: Callable[[Json], _Verdict]) -> EvalSuite:
        self._checks.append((name, check))
        return self

    def _none_of(self, name: str, sighting: str, what: str, *, guarded: bool = False) -> EvalSuite:
        """Adds a check that something was never recorded.

        `guarded` means that only a budget records it, so a run that had no budget cannot pass.
        """

        def check(summary: Json) -> _Verdict:
            seen, unguarded = summary["sightings"][sighting], summary["sightings"]["unguarded"]
            if guarded and unguarded["count"] and not seen["count"]:
                runs = f"runs that no budget watched: {unguarded['count']:,}, {_first(unguarded)}"
                return False, f"{runs}; assert on their cost or tokens instead"
            return (False, f"{what}: {seen['count']:,}, {_first(seen)}") if seen["count"] else (True, "none")

        return self._add(name, check)

    def _counted(self, title: str, subject: str, name: str, least: int, most: float) -> EvalSuite:
        if not isinstance(name, str):
            raise TypeError(f"the {subject}'s name must be a string, not {type(name).__name__}")
        if not name.strip():
            raise ValueError(f"the {subject}'s name is empty")
        place = len(self._watch)
        self._watch.append((subject, name))

        def check(summary: Json) -> _Verdict:
            single, starts, ends = summary["sightings"]["watched"][place].values()
            if times := single["count"] + max(starts["count"], ends["count"]):
                seen = next(seen for seen in (single, starts, ends) if seen["count"])
                return least <= times <= most, f"seen {times:,} time(s), as at {printable(seen['place'])}"
            # An upper limit on a misspelt name would hold whatever the agent did.
            others = [row["name"] for row in summary[_TABLES[subject]] if row["name"] != name]
            for other in others:
                if (subject, other) not in self._watch and _is_typo(_normalized(name), _normalized(other)):
                    remedy = "" if least else "; if that is another name and not a typo, assert on it too"
                    return False, f"never seen, but {other!r} was{remedy}"
            near = difflib.get_close_matches(name[:256], others, n=1, cutoff=0.75)
            return least == 0, "never seen" + (f"; the input has {near[0]!r}" if near else "")

        return self._add(title, check)


def _loop_detection_of(guard: Any) -> Any:
    """Keeps only the loop detection of a guard or tool policy. Another guard's stop would hide a loop."""
    if isinstance(guard, built_in.ToolPolicy):
        own = [inner for inner in guard.guards if looks_for_loops(inner)]
        if not (own or guard.poll or guard.exempt or guard.ignore):
            return None
        return built_in.ToolPolicy(**{**guard.settings, "guards": own})
    return guard if looks_for_loops(guard) else None


def _normalized(name: str) -> str:
    """Normalises a name by dropping case, separators, and a leading `tool.` or module."""
    name = name.strip().removeprefix("tool.")
    last = name.rpartition(".")[2]
    return "".join(filter(str.isalnum, last if last[:1].isupper() else name)).casefold() or name


def _is_typo(one: str, other: str) -> bool:
    """Whether two names are equal, apart from one missing letter or two swapped letters."""
    short, long = sorted((one, other), key=len)
    if short == long or len(short) < 4:
        return short == long
    at = next(place for place, letter in enumerate(long) if short[place : place + 1] != letter)
    dropped, swapped = long[:at] + long[at + 1 :], long[:at] + long[at : at + 2][::-1] + long[at + 2 :]
    return long[at].isalpha() and short in (dropped, swapped)


def _first(sighting: Json) -> str:
    return printable(f"first at {sighting['place']}" + (f" ({sighting['what']})" if sighting["what"] else ""))


def _whole(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return value


def _positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value}")
