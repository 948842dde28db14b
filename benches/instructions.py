"""Counts the instructions of a step with cachegrind, which the machine's noise does not touch.

    python -m benches.instructions [--corpus FOLDER | --language NAME] [--way WAY] [BUILD ...]

A build is a folder that holds a `stepguard` package; without any, the installed one is measured. The steps
are those of every fifth run of the corpus, or made-up ones. A figure is the count for two passes over them,
less that for one pass, for each step. It includes the Python loop and the making of each run.
"""

import argparse
import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benches import recorded, reporting
from tests.detection import made_up

# Text that is nearly all ASCII, and text that is hardly ASCII at all, take different paths.
PAGES = {
    "english": "It’s a line of a web page, as a browser’s tool would return it to the agent.\n" * 60,
    "japanese": "これは、ブラウザのツールがエージェントに返すウェブページの一行です。\n" * 60,
}


def instructions_per_step(runs, way, build=None):
    environment = {**os.environ, "PYTHONHASHSEED": "0"}
    # Coverage would measure the child too, and add its own instructions.
    environment.pop("COVERAGE_PROCESS_CONFIG", None)
    if build:
        environment["PYTHONPATH"] = os.path.abspath(build)
    cachegrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "runs.pickle").write_bytes(pickle.dumps(runs))

        def play(tool, passes):
            command = [*tool, sys.executable, reporting.__file__, "runs.pickle", way, str(passes)]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            return done.stderr

        # A build's first process compiles its modules, which is no part of a step.
        play([], 1)
        one, two = (re.search(r"I\s+refs:\s+([\d,]+)", play(cachegrind, passes))[1] for passes in (1, 2))
    return (int(two.replace(",", "")) - int(one.replace(",", ""))) / sum(map(len, runs))


def made_up_runs(language=None):
    """With a language, each result ends in a page of it. In every other run, the result is a dict."""
    runs = [[step[:4] for step in steps] for steps in made_up.typical_runs(seeds=range(2))]
    if not language:
        return runs

    def longer(result, is_string):
        text = f"{result}\n{PAGES[language]}"
        return text if is_string else {"content": text}

    return [
        [(tool, args, longer(result, number % 2), error) for tool, args, result, error in steps]
        for number, steps in enumerate(runs[::3])
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs="*", default=[None])
    parser.add_argument("--corpus")
    parser.add_argument("--language", choices=PAGES)
    parser.add_argument("--way", action="append", choices=reporting.WAYS)
    options = parser.parse_args()
    if options.corpus:
        runs = [recorded.steps_of(run) for run in recorded.load(options.corpus)[::5]]
    else:
        runs = made_up_runs(options.language)
    print("| Way of reporting | " + " | ".join(build or "Instructions" for build in options.builds) + " |")
    for way in options.way or reporting.WAYS:
        counts = [instructions_per_step(runs, way, build) for build in options.builds]
        print(f"| {way} | " + " | ".join(f"{count:,.0f}" for count in counts) + " |", flush=True)


if __name__ == "__main__":
    main()
