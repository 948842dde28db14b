"""Writes recordings and configs, and runs `replay` and `tune` on them."""

import json
from pathlib import Path

from stepguard._core import replay_files

SAMPLES = Path(__file__).parents[1] / "replay" / "samples"


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values), encoding="utf-8")
    return path


def write_config(path, *guards, **settings):
    path.write_text(json.dumps({"version": 1, "guards": guards, **settings}), encoding="utf-8")
    return path


def step(tool="search", args="same", observation="nothing", **more):
    return {"tool": tool, "args": args, "observation": observation, **more}


def replayed(paths, *guards):
    return json.loads(replay_files(paths if isinstance(paths, list) else [paths], guards))


def stops(result):
    return [(stop["step"], stop["guard"]) for stop in result["stops"]]


def damage(result):
    return [(item["line"], item["reason"]) for item in result["damaged"]["named"]]
