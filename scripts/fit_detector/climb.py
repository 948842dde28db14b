"""Fits the weights by gradient ascent on a smoothed count of the steps saved.

There are penalties for solved runs and made-up healthy runs whose score comes near the limit, and for made-up
stuck runs whose score stays below it.
"""

from typing import NamedTuple

import numpy as np

from scripts.fit_detector.bounds import HIGH, LOW
from scripts.fit_detector.turns import Turns

ROUNDS = 250
# A solved run that reaches 86% of the limit counts as a quarter of a false stop; one at 64%, a twentieth.
NEARNESS = 0.15


class Aim(NamedTuple):
    """For one corpus: the smoothed share of false stops that it allows, and the worth of its saved steps."""

    false_stops: float
    worth: float


def sigmoid(x):
    return 1 / (1 + np.exp(-np.clip(x, -30, 30)))


def smooth_step(peaks, width):
    """From 0 far below the limit to 1 far above it, and its slope."""
    share = sigmoid(np.log(peaks) / width)
    return share, share * (1 - share) / width / peaks


class Problem:
    def __init__(self, runs, aims):
        """Each run has `signals`, a `role` and a `corpus`, which is a key of `aims` unless it is made up."""
        self.aims, self.turns = aims, Turns([run.signals for run in runs])
        self.roles, self.corpora = np.array([(run.role, run.corpus) for run in runs]).T
        self.lengths = np.array([len(run.signals) for run in runs])

    def fit(self, chosen):
        """The weights for the chosen recorded runs and all the made-up ones."""
        solved, worth = {}, np.zeros(len(chosen))
        for name, aim in self.aims.items():
            among = chosen & (self.corpora == name)
            solved[name], unsolved = among & (self.roles == "success"), among & (self.roles != "success")
            worth[unsolved] = aim.worth / self.lengths[unsolved].sum()
        prices = dict.fromkeys(self.aims, 1.0)
        weights, mean, square = LOW + (HIGH - LOW) * [0.3, 0.7], 0.0, 0.0
        for done in range(ROUNDS):
            peaks, gradient_of = self.turns.peaks(weights)
            stopped, slope = smooth_step(peaks, NEARNESS)
            pull = self.pull_of_made_up(peaks)
            for name, among in solved.items():
                # The price of a false stop rises until there are few enough.
                excess = np.log(stopped[among].mean() / self.aims[name].false_stops)
                prices[name] = np.clip(prices[name] * np.exp(np.clip(0.15 * excess, -0.1, 0.1)), 3, 30)
                pull -= among * prices[name] * slope / among.sum()
            gradient = gradient_of(
                pull, lambda runs, steps, top: worth[runs] * steps * smooth_step(top, 0.12)[1]
            )
            mean, square = 0.8 * mean + 0.2 * gradient, 0.98 * square + 0.02 * gradient**2
            scale = np.sqrt(square / (1 - 0.98 ** (done + 1))) + 1e-9
            weights = np.clip(weights + 0.04 * (HIGH - LOW) * (1 - done / ROUNDS) * mean / scale, LOW, HIGH)
        return [(add, keep) for add, keep in weights.round(3).tolist()]

    def smoothed_false_stops(self, weights):
        """For each corpus. The price of a false stop has a ceiling, so this may be above the aim."""
        stopped, _ = smooth_step(self.turns.peaks(np.array(weights))[0], NEARNESS)
        solved = self.roles == "success"
        return {name: f"{stopped[solved & (self.corpora == name)].mean():.2%}" for name in self.aims}

    def pull_of_made_up(self, peaks):
        """Stuck runs are pulled past 106% of the limit, and healthy ones below 78%. One that is far on the
        wrong side has a fault that no weight can mend, so it pulls less."""
        stuck, healthy, level = self.roles == "stuck", self.roles == "healthy", np.log(peaks)
        up = sigmoid((0.06 - level) / 0.025) * np.minimum(1, np.exp(6 * (level + 0.25)))
        down = sigmoid((level + 0.25) / 0.06) * np.minimum(1, np.exp(4 * (0.3 - level)))
        return (8 * up * stuck / stuck.sum() - 30 * down * healthy / healthy.sum()) / peaks
