"""The ways in which a program reports its steps. `instructions.py` runs this file under cachegrind.

    python reporting.py RUNS.pickle WAY PASSES

Every pass gets new copies of the strings, as a live agent's are: Python keeps a string's UTF-8 once it has
been asked for, which would hide the cost of encoding from all passes but the first.
"""

import gc
import os
import pickle
import sys
from pathlib import Path

from stepguard import BudgetGuard, JsonlFileSink, Run, TimeoutGuard, Tracer, default_guards

MOST_PASSES = 2


def step(guards, runs):
    for steps in runs:
        run = Run(guards, mode="observe")
        for tool, args, result, error in steps:
            run.step(tool, args, result, error=error)


def step_with_a_cost(guards, runs):
    for steps in runs:
        run = Run(guards, mode="observe")
        for tool, args, result, error in steps:
            run.step(tool, args, result, error=error, cost_usd=0.001)


def check_and_step(guards, runs):
    for steps in runs:
        run = Run(guards, mode="observe")
        for tool, args, result, error in steps:
            run.check(tool, args)
            run.step(tool, args, result, error=error)


def nested_run(guards, runs):
    with Run([]):
        step(guards, runs)


def no_guards(_guards, runs):
    step([], runs)


def span(guards, runs, sink=None):
    tracer = Tracer(sink, guards=guards, mode="observe")
    for steps in runs:
        with tracer.trace("run") as root:
            for tool, args, result, _ in steps:
                with root.span("tool." + tool, args) as call:
                    call.result = result


def span_to_a_file(guards, runs):
    span(guards, runs, JsonlFileSink("trace.jsonl"))


def empty_loop(_guards, runs):
    for steps in runs:
        for _tool, _args, _result, _error in steps:
            pass


WAYS = {
    way.__name__: way
    for way in (
        step,
        step_with_a_cost,
        check_and_step,
        nested_run,
        no_guards,
        span,
        span_to_a_file,
        empty_loop,
    )
}


def main(path, way, passes):
    gc.disable()
    copies = [pickle.loads(Path(path).read_bytes()) for _ in range(MOST_PASSES)]
    budget = BudgetGuard(max_cost_usd=1e9)
    budget.consume(cost_usd=1)
    guards = [*default_guards(), budget, TimeoutGuard(1e6)]
    for runs in copies[: int(passes)]:
        WAYS[way](guards, runs)
    # Freeing the strings is no part of a step.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
