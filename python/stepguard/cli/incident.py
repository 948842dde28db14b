"""`stepguard incident`: why a run was stopped, or would be, as Markdown."""

from __future__ import annotations

import argparse
import re

from stepguard._plurals import count
from stepguard.analysis import _timelines
from stepguard.analysis._formatting import formats
from stepguard.analysis._summary import public_run
from stepguard.analysis._traces import Json, Traces
from stepguard.cli._incident_text import markdown
from stepguard.cli._inputs import add_inputs, caveats, warn
from stepguard.cli._terminal import print_json
from stepguard.guards import default_guards

# How many steps around the stop are shown, and how many are searched for those that the guard cited.
_RECENT, _SEARCHED = 8, 2000
# For each error: the usual setting, what to do if the stop was right, and what if it was not.
_LOOP = (
    "LoopGuard(max_repeats=...)",
    "Find out why the agent does not use the result that it gets. A result or an error that says what to try "
    "next often ends a loop.",
    "Relax the setting, or add `ToolPolicy(tool, poll=True)` for a tool that is meant to be repeated. "
    'In `stepguard.json`, that is `{"type": "ToolPolicy", "tool": "NAME", "poll": true}`, listed after the '
    "guards that you use. "
    "`stepguard replay` shows what a new setting would have done to your runs.",
)
_RAISE_IT = "Raise the limit. With `wrap_up_at_pct`, the agent is asked to finish before it gets there."
_ADVICE = {
    "LoopDetected": _LOOP,
    "NoProgress": ("ProgressGuard(stall_threshold=...)", *_LOOP[1:]),
    "BudgetExceeded": (
        "BudgetGuard(max_cost_usd=..., max_tokens=..., max_calls=...)",
        "Look at where the money went. A budget is shared, so other runs may have spent most of it.",
        _RAISE_IT,
    ),
    "StepLimitExceeded": (
        "MaxStepsGuard(max_steps=...)",
        "Split the task, or give the agent tools that do more in one step.",
        _RAISE_IT,
    ),
    "TimeoutExceeded": (
        "TimeoutGuard(max_seconds=...)",
        "Look for the slow calls, and give them timeouts of their own.",
        _RAISE_IT,
    ),
    "RetryLimitExceeded": (
        "RetryGuard(max_retries=...)",
        "Fix what makes the tool fail, or have its error say that trying again will not help.",
        "Raise the limit, for this tool alone with `ToolPolicy(tool, guards=[RetryGuard(...)])`.",
    ),
    "UnknownModelError": (
        "register_price(model, ...)",
        "Check the model's name.",
        "Give the model a price. Under a dollar cap, a call of unknown price is refused.",
    ),
    "StoreError": (
        "BudgetGuard(fail_open=...)",
        "Bring the store back: without it, a shared limit cannot be enforced.",
        "Pass `fail_open=True` to go on unenforced during an outage.",
    ),
}
_OTHER = (None, "Change what the agent did in the steps above.", "Change the guard's own settings.")


def configure(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument(
        "--run",
        metavar="ID",
        help="The run to explain: its id or the start of it, its trace's id, or its task. "
        "The default is the latest stopped run.",
    )


def _find(traces: Traces, name: str | None) -> tuple[Json, Json, int]:
    """Returns the summary, the stopped runs that match `name`, and the number of all runs that match it."""
    halted = {"statuses": ["stopped", "would_stop"], "order": "newest", "limit": 6}
    # An exact match wins over a prefix. Otherwise the name "1" would match every run whose id starts with 1.
    whole, start = {"known_as": name or ""}, {"id": name}
    summary = traces.summary(whole | halted, whole, start | halted, start)
    stopped, named = (
        summary["listings"][:2] if summary["listings"][1]["matching"] else summary["listings"][2:]
    )
    return summary, stopped, named["matching"]


def run(args: argparse.Namespace) -> int:
    traces, name = Traces(args.files, progress=True), args.run and args.run.strip()
    with traces.rereadable():
        summary, stopped, named = _find(traces, name)
        warn("incident", summary)
        if not summary["total_events"]:
            raise ValueError("the input is empty")
        if args.run is not None and not named:
            raise ValueError(f"no run's id starts with {args.run!r}; `stepguard report` lists runs")
        replayed = not stopped["runs"]
        if replayed and traces.replay(default_guards()):
            summary, stopped, named = _find(traces, name)
        read = {"formats": summary["formats"], "replayed": replayed, "damaged": summary["damaged"]}
        if not stopped["runs"]:
            if args.json:
                print_json({"run": None, **read})
            else:
                print(
                    f"No guard stopped a run ({count(named, 'run')} read), "
                    "nor do the default guards in replay."
                )
                print(f"Format: {formats(summary['formats'])}")
            return 0
        chosen, *others = sorted(stopped["runs"], key=lambda run: run["id"] != args.run)
        items, stop = _timelines.of_one(traces, chosen, _SEARCHED, longest_text=300)
    if stop is None:
        raise ValueError("the input changed while it was being read; try again")
    usual, if_right, if_wrong = _ADVICE.get(stop["type"], _OTHER)
    setting = re.search(r"Set by (\w+\([^()]*\))\.?$", stop["message"])
    incident = {
        "run": public_run(chosen),
        "stop": stop,
        "steps": _evidence(items, stop),
        "setting": setting[1] if setting else usual,
        "if_right": if_right,
        "if_wrong": if_wrong,
        "trace_cost_usd": summary["cost_usd"],
        "caveats": caveats({**summary, "empty_files": [], "folded": []}),
        "other_stopped_runs": {
            "count": stopped["matching"] - 1,
            "latest": [public_run(run) for run in others],
        },
        **read,
    }
    if args.json:
        print_json(incident)
    else:
        print("\n\n".join(markdown(incident)))
    return 0


def _evidence(items: list[Json], stop: Json) -> list[Json]:
    """Picks the items to show: the steps that the guard cited, earlier nudges, and the run's last steps."""
    kind = "stop" if any(item["kind"] == "stop" for item in items) else "would_stop"
    end = next((place for place, item in enumerate(items) if item["kind"] == kind), len(items))
    before, cited = items[:end], dict(stop["evidence"][-2 * _RECENT :])
    wanted = {"step", "blocked"} if cited else {"step", "blocked", "model"}
    actions = [place for place, item in enumerate(before) if item["kind"] in wanted]
    recent = actions[-2:] if cited else actions[-_RECENT:]
    nudges = [place for place, item in enumerate(before) if item["kind"] in ("nudge", "warning")][-3:]
    marked = [
        item | {"similarity": cited.get(item["step"]) if item["kind"] == "step" else None} for item in before
    ]
    return [
        item
        for place, item in enumerate(marked)
        if place in recent + nudges or item["similarity"] is not None
    ]
