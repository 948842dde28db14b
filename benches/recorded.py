"""Reads a corpus of scored runs, and measures a rule for stopping them."""

import gzip
import json
import os
import sys
from pathlib import Path


def files(directory=None):
    """The `*.jsonl.gz` files of a directory, by default the one in STEPGUARD_CORPUS."""
    directory = directory or os.environ.get("STEPGUARD_CORPUS")
    return sorted(Path(directory).glob("*.jsonl.gz")) if directory else []


def load(directory=None):
    """Every run in a corpus."""
    if not files(directory):
        sys.exit("No corpus: name a directory of *.jsonl.gz files, as an argument or in STEPGUARD_CORPUS.")
    runs = []
    for path in files(directory):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            runs += [json.loads(line) for line in lines if line.strip()]
    return runs


def steps_of(run):
    return [(step["tool"], step["args"], step["observation"], bool(step["error"])) for step in run["steps"]]


class Score:
    """What stopping each run at a step, counted from 1, or at None, would have cost and saved."""

    def __init__(self, runs, stops):
        left = [
            (run["outcome"], len(run["steps"]), len(run["steps"]) - stop if stop else 0)
            for run, stop in zip(runs, stops, strict=True)
        ]
        solved = [(length, saved) for outcome, length, saved in left if outcome == "success"]
        unsolved = [(length, saved) for outcome, length, saved in left if outcome != "success"]
        self.solved = len(solved)
        self.stopped = sum(saved > 0 for _, saved in solved)
        self.false_stops = self.stopped / max(self.solved, 1)
        self.long_false_stops = share([saved > 0 for length, saved in solved if length >= 10])
        self.saved = sum(saved for _, saved in unsolved) / max(sum(length for length, _ in unsolved), 1)
        self.caught = share([saved > 0 for outcome, _, saved in left if outcome == "exhausted"])

    def __str__(self):
        return f"{self.false_stops:.2%} false stops ({self.stopped} of {self.solved}), {self.saved:.1%} saved"


def share(flags):
    return sum(flags) / max(len(flags), 1)
