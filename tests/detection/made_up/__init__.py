"""Made-up runs of healthy and stuck work. Their tools, words and timing vary by seed.

`healthy` and `stuck` imitate today's agents, in many languages. `shapes` varies the form of arguments and
results.
"""

import itertools
import json

from . import healthy as _healthy
from . import parts, shapes
from . import stuck as _stuck

HEALTHY = [*_healthy.CASES, *shapes.HEALTHY]
STUCK = [*_stuck.CASES, *shapes.STUCK]


def healthy_run(name, seed):
    if name in _healthy.CASES:
        return _healthy.CASES[name](parts.Maker(seed))
    return shapes.HEALTHY[name](shapes.Maker(f"{name} {seed}"))


def stuck_run(name, seed):
    """The steps up to and including the last at which the run may be stopped."""
    if name in _stuck.CASES:
        steps, within = _stuck.CASES[name](parts.Maker(seed))
    else:
        case, within = shapes.STUCK[name]
        steps = case(shapes.Maker(f"{name} {seed}"))
    return list(itertools.islice(steps, within))


def typical_runs(seeds):
    """The start of every case. Arguments come as a dict and as text, as they do in real runs."""
    for make, names in ((healthy_run, HEALTHY), (stuck_run, STUCK)):
        for name in names:
            for seed in seeds:
                steps = list(make(name, seed))[:40]
                yield [step._replace(args=json.dumps(step.args)) for step in steps] if seed % 2 else steps
