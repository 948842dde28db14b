"""Traces with chosen times and costs, and the `stepguard` command in this process."""

import contextlib
import io
import json
import random
import re
from typing import NamedTuple

from stepguard import (
    CostCeilingGuard,
    GuardError,
    MaxStepsGuard,
    RetryGuard,
    Run,
    default_guards,
)
from stepguard.cli import main

NOON = 1_790_000_000 // 86_400 * 86_400 + 43_200


class Output(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def stepguard(*arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="") for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as leaving:
            status = leaving.code
    return Output(status, *(stream.detach().getvalue().decode() for stream in (out, err)))


def write(path, *runs):
    """Each of `runs` is a `Recording`, a list of records, or a line as text."""
    with open(path, "w", encoding="utf-8") as file:
        for run in runs:
            lines = [run] if isinstance(run, str) else map(json.dumps, getattr(run, "records", run))
            file.writelines(f"{line}\n" for line in lines)
    return path


class Recording:
    """Writes one run as docs/trace-format.md describes it. Each method returns the recording."""

    def __init__(self, number=1, name="agent", service="app", at=NOON):
        self.id = f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}"
        self.name, self.service, self.began, self.now = name, service, at, at
        self.records, self.steps, self.stopped_by = [], 0, None
        self.add("span", "start", name)

    def add(self, kind, phase, name, **fields):
        ids = {"trace_id": self.id * 2, "run_id": self.id, "span_id": self.id, "parent_id": None}
        head = {"v": 1, "service": self.service, "kind": kind, "phase": phase, **ids, "name": name}
        tail = {"ts": self.now, "duration_ms": None, "data": {}, "error": None, "cost_usd": None}
        self.records.append(head | tail | fields)
        return self

    def event(self, name, **fields):
        return self.add("event", "emit", name, **fields)

    def span(self, name, ms, data=None, before_end=None, **fields):
        shared = {"span_id": f"{len(self.records):016x}", "parent_id": self.id, "data": data or {}}
        self.add("span", "start", name, **shared)
        self.now += ms / 1e3
        if before_end:
            before_end()
        return self.add("span", "end", name, **shared, duration_ms=ms, **fields)

    def step(self, tool="search", args=None, result="ok", ms=10, **fields):
        self.steps += 1
        hashes = {
            f"{what}_hash": f"{random.Random(repr(value)).getrandbits(64):016x}"
            for what, value in (("args", args), ("result", result))
        }
        return self.span(f"tool.{tool}", ms, args, step=self.steps, result=result, **hashes, **fields)

    def call(self, model="gpt-4o", cost=0.01, input=80, output=20, ms=100, **fields):
        usage = {"input_tokens": input, "output_tokens": output, "total_tokens": input + output}
        return self.span("llm.openai", ms, model=model, usage=usage, cost_usd=cost, **fields)

    def stop(self, guard="LoopGuard", type="LoopDetected", name="guard.stop", **said):
        self.stopped_by = guard if name == "guard.stop" else self.stopped_by
        return self.event(name, data={"type": type, "guard": guard, "message": "It looped.", **said})

    def end(self, **fields):
        ms = round((self.now - self.began) * 1e3, 3)
        totals = {"steps": self.steps, "tokens": 999, "cost_usd": 999, "stopped_by": self.stopped_by}
        return self.add("span", "end", self.name, duration_ms=ms, run=totals, **fields)


AGENTS = [
    ("resolve ticket", "support", "claude-haiku-4-5", 1e-6, ["search_docs", "get_order", "get_customer"]),
    (
        "fix failing test",
        "coding",
        "claude-sonnet-4-5",
        3e-6,
        ["read_file", "edit_file", "run_tests", "grep"],
    ),
    ("research question", "research", "gpt-4o", 2.5e-6, ["web_search", "fetch_page"]),
]
WORDS = re.findall(
    r"\w+",
    "refund invoice shipping warranty billing export webhook timeout schema cache parser session token "
    "upload quota region retry index backup currency discount tracking password address catalog",
)


def fleet(runs, seed=1):
    """A made-up day of three agents, some of which go wrong. Real guards decide where they stop."""
    for number in range(1, runs + 1):
        dice = random.Random(seed * 1_000_003 + number)
        name, service, model, rate, tools = dice.choice(AGENTS)
        hour = dice.choice([dice.uniform(0, 24), dice.gauss(10, 2), dice.gauss(15, 2.5)]) % 23.9
        recording = Recording(number, name, service, NOON + (hour - 12) * 3600)
        yield _play(recording, dice, model, rate, tools)


def _play(recording, dice, model, rate, tools):
    run = Run([*default_guards(), RetryGuard(2), MaxStepsGuard(20), CostCeilingGuard(0.9)])
    fault = dice.choices([None, "loop", "failing", "long"], [94, 4, 1.5, 0.5])[0]
    sound = dice.randint(3, 11) if fault != "long" else 40
    for turn in range(40 if fault else sound):
        if turn <= sound:
            tool, words = dice.choice(tools), dice.sample(WORDS, 8)
            args = (
                {"path": f"src/{words[0]}/{words[1]}.py"}
                if "file" in tool
                else {"query": " ".join(words[:3])}
            )
            result = f"{dice.randint(2, 9)} matches: {', '.join(words[3:])}"
        stuck = turn >= sound
        if stuck:
            result = "Nothing matched. Check the spelling and try again." if fault == "loop" else None
        error = {"type": "ConnectionError", "message": "503 Service Unavailable"} if result is None else None
        tokens, output = 2500 + turn * dice.randint(700, 1100), dice.randint(60, 420)
        cost = round((tokens + output * 5) * rate, 6)
        recording.call(model, cost, tokens, output, ms=round(dice.lognormvariate(7.3, 0.4), 1))

        fee = 0.01 if tool == "web_search" else None

        def judge(tool=tool, args=args, result=result, error=error, cost=cost + (fee or 0)):
            try:
                if nudge := run.step(tool, args, result, error=bool(error), cost_usd=cost):
                    recording.event("guard.nudge", data={"guard": nudge.guard, "message": nudge.text})
            except GuardError as stop:
                said = {key: getattr(stop, key) for key in ("code", "limit", "observed", "evidence")}
                recording.stop(stop.guard, type(stop).__name__, message=str(stop), **said)

        ms = round(dice.lognormvariate(4.6 + len(tool) % 4 * 0.6, 0.6), 1)
        recording.step(tool, args, result, ms, before_end=judge, error=error, cost_usd=fee)
        if run.stopped:
            break
    return recording.end()
