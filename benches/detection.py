"""How many solved runs each rule stops, and how many wasted steps it saves, on a corpus of scored runs.

python -m benches.detection [CORPUS]
"""

import json
import sys
from functools import partial
from pathlib import Path

import agentguard

import stepguard

if not __package__:
    sys.path.insert(0, str(Path(__file__).parents[1]))

from benches.recorded import Score, load, steps_of


def ours(guard, steps):
    run = stepguard.Run([guard])
    for number, (tool, args, result, error) in enumerate(steps, 1):
        try:
            run.step(tool, args, result, error=error)
        except stepguard.GuardError:
            return number
    return None


def peers(guard_class, steps):
    guard = guard_class()
    for number, (tool, args, _, _) in enumerate(steps, 1):
        try:
            guard.check(tool, args if isinstance(args, dict) else {"input": args})
        except agentguard.LoopDetected:
            return number
    return None


def rule(trips, steps):
    """`trips` sees the latest 30 steps as lists of tools, calls, call-and-result pairs and error flags."""
    history = []
    for number, (tool, args, result, error) in enumerate(steps, 1):
        call = (tool, json.dumps(args, sort_keys=True))
        history = [*history[-29:], (tool, call, (call, result), error)]
        if trips(*zip(*history, strict=True)):
            return number
    return None


def often(items, times, window):
    return items[-window:].count(items[-1]) >= times


def alternate(items):
    return len(items) >= 6 and items[-1] != items[-2] and items[-6:] == items[-2:] * 3


def in_a_row(tools, calls, pairs, errors):
    return often(pairs, 4, 4) or (often(calls, 3, 3) and all(errors[-3:])) or alternate(pairs)


SIMPLE_RULES = {
    "Same tool 5 times in 10, or two in turns": lambda tools, *_: often(tools, 5, 10) or alternate(tools),
    "Same call and result twice in 5": lambda tools, calls, pairs, errors: often(pairs, 2, 5),
    "Same call 3 times in 6": lambda tools, calls, *_: often(calls, 3, 6),
    "Same pair 4 in a row, failing call 3 in a row, or two pairs in turns": in_a_row,
    "Same call and result 5 times in 30": lambda tools, calls, pairs, errors: often(pairs, 5, 30),
}
CLASSIC = ("LoopGuard", "FuzzyLoopGuard", "LoopDetectionGuard", "ProgressGuard", "RetryGuard")
RULES = {
    **{
        f'`StuckGuard("{preset}")`': partial(ours, stepguard.StuckGuard(preset))
        for preset in ("low", "medium", "high")
    },
    "agentguard47 `LoopGuard()`": partial(peers, agentguard.LoopGuard),
    "agentguard47 `FuzzyLoopGuard()`": partial(peers, agentguard.FuzzyLoopGuard),
    **{f"`{name}()`": partial(ours, getattr(stepguard, name)()) for name in CLASSIC},
    "`MaxStepsGuard(85)`": partial(ours, stepguard.MaxStepsGuard(85)),
    **{name: partial(rule, trips) for name, trips in SIMPLE_RULES.items()},
}


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print()


def main(directory=None):
    runs = load(directory)
    steps = [steps_of(run) for run in runs]
    stops = {name: [stop(run) for run in steps] for name, stop in RULES.items()}
    scores = {name: Score(runs, found) for name, found in stops.items()}
    print(f"{len(runs):,} runs, {sum(map(len, steps)):,} steps\n")
    table(
        ["Rule", "False stops", "In runs of 10+ steps", "Saved", "Caught"],
        [
            [name, f"{s.false_stops:.2%}", f"{s.long_false_stops:.2%}", f"{s.saved:.1%}", f"{s.caught:.1%}"]
            for name, s in scores.items()
        ],
    )
    sources = sorted({run["source"] for run in runs})

    def cell(found, source):
        chosen = [index for index, run in enumerate(runs) if run["source"] == source]
        score = Score([runs[index] for index in chosen], [found[index] for index in chosen])
        return f"{score.false_stops:.1%} / {score.saved:.0%}"

    print("False stops / saved, by source\n")
    rows = [[name, *(cell(found, source) for source in sources)] for name, found in stops.items()]
    table(["Rule", *sources], rows)


if __name__ == "__main__":
    main(*sys.argv[1:2])
