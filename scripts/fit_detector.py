"""Fits StuckGuard's weights to a corpus and cross-validates them.

    python -m scripts.fit_detector [CORPUS] [--write]

It climbs a smoothed count of the steps saved. It is held back by solved runs that come near the stop,
and by made-up runs of healthy work that come near a nudge or of stuck work that are stopped late.
"""

import argparse
import re
import zlib

import numpy as np

from benches.recorded import Score, load, steps_of
from tests.detection import field_cases, stuck_model

# Each signal's meaning, and the range of its weight in shares of a stop. The ranges keep every weight's
# sign, and keep any one signal from deciding alone.
SIGNALS = {
    "repeat": ("The same call and outcome for the third time or more, with no change between.", 0.1, 0.4),
    "repeat_soon": ("Any such repeat, the second included, within four steps of the last.", 0.0, 0.2),
    "repeat_look": ("Any such repeat of a read or a search.", 0.0, 0.2),
    "same_answer": ("A slightly changed request gets an informative answer for the fourth time.", 0.15, 0.3),
    "dead_end": ("A quite different request does.", 0.06, 0.2),
    "template": ("The answer recurs in a cycle whose requests differ only in numbers.", 0.06, 0.2),
    "futile_write": ("A new write gets the informative answer of an earlier one.", 0.0, 0.3),
    "resent": ("An earlier write is sent again, and gets the same informative answer.", 0.0, 0.3),
    "failed_write": ("A write fails in a new way.", 0.0, 0.2),
    "failed_again": ("A variation of a call that has just failed fails in a new way.", 0.0, 0.25),
    "progress": ("A new result, or the acknowledgement of a new request.", -0.2, -0.03),
}
LOW, HIGH = np.array([bounds for _, *bounds in SIGNALS.values()]).T
FALSE_STOPS = 0.002
ROUNDS = 400
# The tests use other seeds.
SEEDS = range(1000, 1020)


def signals_of(steps):
    signals = stuck_model.Signals()
    return [signals.of(*step) for step in steps]


def sigmoid(x):
    return 1 / (1 + np.exp(-np.clip(x, -30, 30)))


class Table:
    """Many runs' steps in flat arrays. A blank step before each run starts its sum at zero."""

    def __init__(self, runs):
        steps = [frozenset(step) for run in runs for step in [["pause"], *run]]
        kinds = {kind: index for index, kind in enumerate(dict.fromkeys(steps))}
        self.kinds = np.array([[name in kind for name in SIGNALS] for kind in kinds], float)
        self.kind = np.array([kinds[step] for step in steps])
        self.lengths = np.array([len(run) for run in runs])
        self.run = np.repeat(np.arange(len(runs)), self.lengths + 1)
        self.last = np.cumsum(self.lengths + 1) - 1
        self.place = np.arange(len(steps))
        self.pauses = np.cumsum(["pause" in step for step in steps])

    def latest(self, flags):
        return np.maximum.accumulate(np.where(flags, self.place, 0))

    def peaks(self, weights):
        """The highest running sum so far at each step, and the steps between which it was gathered."""
        apart = 1000.0
        total = np.cumsum((self.kinds @ weights)[self.kind]) - apart * self.pauses
        floor = self.latest(total <= np.minimum.accumulate(total))
        sums = total - total[floor]
        lifted = sums + apart * self.run
        peak = self.latest(lifted >= np.maximum.accumulate(lifted))
        return sums[peak], floor[peak], peak

    def gradient(self, pull, floor, peak):
        size = len(self.place)
        by_step = np.cumsum((np.bincount(peak, pull, size) - np.bincount(floor, pull, size))[::-1])[::-1]
        return np.bincount(self.kind, by_step, len(self.kinds)) @ self.kinds


class Problem:
    def __init__(self, runs):
        self.runs = runs
        self.signals = [signals_of(steps_of(run)) for run in runs]
        made_up = []
        for seed in SEEDS:
            made_up += [("stuck", signals_of(field_cases.stuck(name, seed))) for name in field_cases.STUCK]
            for name in field_cases.HEALTHY:
                role = "untidy" if name in field_cases.MAY_BE_NUDGED else "healthy"
                made_up.append((role, signals_of(field_cases.healthy(name, seed)[:400])))
        self.roles = np.array([run["outcome"] for run in runs] + [role for role, _ in made_up])
        self.table = Table(self.signals + [signals for _, signals in made_up])

    def fit(self, chosen):
        """Weights in thousandths, from the chosen recorded runs and all the made-up ones."""
        table, roles = self.table, self.roles
        chosen = np.concatenate([chosen, np.zeros(len(roles) - len(chosen), bool)])
        solved = np.flatnonzero(chosen & (roles == "success"))
        allowed = int(FALSE_STOPS * len(solved))
        worth = (chosen & (roles != "success"))[table.run] * (table.place != table.last[table.run])
        worth = worth / worth.sum()
        weights, mean, square = (LOW + HIGH) / 3, 0.0, 0.0
        for done in range(ROUNDS):
            peaks, floor, peak = table.peaks(weights)
            stopped = sigmoid((peaks - 1) / 0.12)
            pull = worth * stopped * (1 - stopped) / 0.12
            ends = table.last[solved] - 1
            spared = ends[np.argsort(-peaks[ends])[allowed:]]
            pull[spared] -= 0.08 * sigmoid((peaks[spared] - 0.98) / 0.02)
            final = peaks[table.last]
            pull[table.last] += 0.05 * (
                (roles == "stuck") * sigmoid((1.02 - final) / 0.015)
                - (roles == "healthy") * sigmoid((final - 0.5) / 0.02)
                - (roles == "untidy") * sigmoid((final - 0.9) / 0.02)
            )
            gradient = table.gradient(pull, floor, peak) - 0.05 * weights
            mean, square = 0.8 * mean + 0.2 * gradient, 0.98 * square + 0.02 * gradient**2
            scale = np.sqrt(square / (1 - 0.98 ** (done + 1))) + 1e-6
            weights = np.clip(weights + 0.012 * (1 - done / ROUNDS) * mean / scale, LOW, HIGH)
        return dict(zip(SIGNALS, (5 * round(200 * weight) for weight in weights), strict=True))

    def stop(self, index, weights):
        verdicts = stuck_model.verdicts(self.signals[index], weights)
        return next((step for step, verdict in enumerate(verdicts, 1) if verdict == "stop"), None)

    def held_out(self, groups):
        """The score when each run is judged by weights that were fitted without its group."""
        fitted = {group: self.fit(np.array(groups) != group) for group in set(groups)}
        return Score(self.runs, [self.stop(index, fitted[group]) for index, group in enumerate(groups)])


def task_of(run):
    """A run's id without the model or trial that made it, so that one task's runs share a fold."""
    parts = run["id"].split("/")
    by_number = run["source"].startswith("tau")
    return parts[1] if by_number else re.sub(r"^(in)?correct|^halted", "", parts[-1])


def source_text(weights):
    lines = [
        "//! What each signal adds to the sum, in thousandths of a stop. Written by scripts/fit_detector.py.",
        "",
    ]
    for name, weight in weights.items():
        lines += [f"/// {SIGNALS[name][0]}", f"pub const {name.upper()}: i32 = {weight};"]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="?")
    parser.add_argument("--write", action="store_true", help="replace the weights in the Rust source")
    options = parser.parse_args()
    runs = load(options.corpus)
    problem = Problem(runs)
    weights = problem.fit(np.ones(len(runs), bool))
    print(weights)
    print("on the same runs:", Score(runs, [problem.stop(index, weights) for index in range(len(runs))]))
    if options.write:
        stuck_model.WEIGHTS_FILE.write_text(source_text(weights), encoding="utf-8")
    print("tasks held out:  ", problem.held_out([zlib.crc32(task_of(run).encode()) % 5 for run in runs]))
    print("sources held out:", problem.held_out([run["source"] for run in runs]))


if __name__ == "__main__":
    main()
