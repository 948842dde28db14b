"""Worker processes share a budget through kills, lost messages, pauses and clock jumps.

The seed fixes the order of the faults. How the processes interleave is left to the system.
"""

import json
import math
import queue
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import pytest

from stepguard.stores import _liveness
from stepguard.stores._address import parse
from stepguard.stores._backends import connect
from stepguard.stores._protocol import Request
from stepguard.stores._steering import steer
from tests.support import fleet_worker

CAP = 10**12
WORKERS = 6
PATIENCE_SECONDS = 60
STEPS = {"call": 50, "finish": 50, "lose": 12, "jump": 6, "pause": 2, "resume": 8, "kill": 2}


class Worker:
    def __init__(self, store, events):
        command = sys.executable, fleet_worker.__file__, store.url, store.key, str(CAP)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.skew_seconds = 0
        self.reader = threading.Thread(target=self.read, args=(events,))
        self.reader.start()

    def read(self, events):
        for line in self.process.stdout:
            events.put(json.loads(line))

    def kill(self):
        with self.process:
            self.process.kill()
            self.reader.join()


@dataclass
class Call:
    worker: Worker
    tokens: int
    waits: bool
    state: str = "asking"


class Fleet:
    """Drives the workers, and keeps the provider's own record of the bill."""

    def __init__(self, store, seed):
        self.store, self.random, self.events = store, random.Random(seed), queue.SimpleQueue()
        self.calls, self.pauses, self.seen = {}, [], Counter()
        # An admitted call counts with its whole hold until it is finished, and for good if it is killed.
        self.billed = 0
        self.is_paused, self.left, self.jump_seconds = False, CAP, 0
        self.backend = connect(parse(store.url))
        steer(store.url, store.key, None, "running")
        self.workers = [Worker(store, self.events) for _ in range(WORKERS)]

    def close(self):
        for worker in self.workers:
            worker.kill()

    def order(self, worker, *order):
        obeyed = self.seen["obeyed"]
        worker.process.stdin.write(json.dumps(order).encode() + b"\n")
        while self.seen["obeyed"] == obeyed:
            self.hear(self.events.get(timeout=PATIENCE_SECONDS))

    def listen(self, seconds):
        """Takes in events until there is none for this long, and then checks the store."""
        try:
            while True:
                self.hear(self.events.get(timeout=seconds))
        except queue.Empty:
            # `read_budgets` would count the holds of the dead as used, although no worker has charged them.
            reply = self.backend.exchange(Request(self.store.key, None, "peek"))
        assert reply.used[0] + reply.held[0] >= self.billed, "the store counts too little"
        assert not reply.lost_data
        self.left = max(CAP - reply.used[0], 0)

    def hear(self, event):
        match event:
            case "admitted", number, unheld_at, held_at, was_denied:
                call = self.calls[number]
                call.state = "flying"
                self.billed += call.tokens
                assert self.billed <= CAP, "the cap was passed"
                assert not any(a < unheld_at and held_at < b for a, b in self.pauses), "admitted in a pause"
                self.seen["admitted after a wait" if was_denied else "admitted at once"] += 1
            case "refused", number, code, used:
                call = self.calls.pop(number)
                if code == "max_tokens":
                    assert used + call.tokens > CAP, "refused although the budget had room"
                else:
                    assert (code, call.waits) == ("hold_timeout", False)
                self.seen[code] += 1
            case "ended", number, how:
                del self.calls[number]
                self.seen[how] += 1
            case ["noted", what] | ["obeyed" as what]:
                self.seen[what] += 1
            case _:
                pytest.fail(" ".join(event))

    def flying(self):
        return [number for number, call in self.calls.items() if call.state == "flying"]

    def start(self, worker, tokens, waits):
        number = self.seen["calls"] = self.seen["calls"] + 1
        self.calls[number] = Call(worker, tokens, waits)
        self.order(worker, "call", number, tokens, waits)

    def call(self):
        # Sized by what is left, so that holds are in each other's way from the first step to the last.
        tokens = 1 + int(self.left * self.random.uniform(0.02, 0.3))
        self.start(self.random.choice(self.workers), tokens, self.random.random() < 0.7)

    def finish(self, shares=(0, 0, 0, 0.01, 0.01, 0.02, 0.05, 0.1)):
        if flying := self.flying():
            call = self.calls[number := self.random.choice(flying)]
            bill = math.ceil(call.tokens * self.random.choice(shares))
            call.state = "finishing"
            self.billed -= call.tokens - bill
            self.order(call.worker, "finish", number, bill)

    def lose(self):
        self.seen["losses"] += 1
        what = "reply" if self.seen["losses"] % 2 else "request"
        self.order(self.random.choice(self.workers), "lose", what, self.random.randint(1, 3))

    def jump(self):
        self.seen["jumps"] += 1
        worker, is_forward = self.random.choice(self.workers), self.seen["jumps"] % 2
        worker.skew_seconds += self.jump_seconds * self.random.uniform(0.5, 1) * (1 if is_forward else -1)
        self.order(worker, "skew", worker.skew_seconds)
        self.seen["jump forward" if is_forward else "jump back"] += 1

    def pause(self):
        if not self.is_paused:
            steer(self.store.url, self.store.key, None, "paused")
            self.is_paused = True
            self.pauses.append([time.monotonic(), math.inf])
            self.seen["pause"] += 1

    def resume(self):
        if self.is_paused:
            self.is_paused, self.pauses[-1][1] = False, time.monotonic()
            steer(self.store.url, self.store.key, None, "running")

    def kill(self):
        worker = self.random.choice([self.calls[number].worker for number in self.flying()] or self.workers)
        worker.kill()
        self.listen(0)
        for number, call in list(self.calls.items()):
            if call.worker is worker:
                self.seen[f"killed while {self.calls.pop(number).state}"] += 1
        self.workers[self.workers.index(worker)] = Worker(self.store, self.events)

    def play(self, jump_seconds):
        self.jump_seconds = jump_seconds
        steps = list(Counter(STEPS).elements())
        self.random.shuffle(steps)
        for step in steps:
            getattr(self, step)()
            self.listen(0.003)

    def drain(self, share):
        """Gives each worker a waiter in a pause, resumes, and bills all calls this share of their holds."""
        self.pause()
        for worker in self.workers:
            self.start(worker, 1 + self.left // 4, True)
        self.listen(0.1)
        self.resume()
        self.finish_all(share)
        # Any hold that was left behind would strand this one.
        self.start(self.random.choice(self.workers), max(self.left, 1), True)
        self.finish_all(share)

    def finish_all(self, share):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.calls:
            assert time.monotonic() < deadline, f"stranded: {self.calls}"
            self.finish([share])
            self.listen(0 if self.flying() else 0.01)


@pytest.mark.skipif(not _liveness._pid_space(), reason="this system cannot tell who has died")
@pytest.mark.parametrize("seed", range(2))
def test_a_fleet_never_passes_the_cap_and_never_strands_a_waiter(shared, seed):
    with closing(Fleet(shared, seed)) as fleet:
        # The short jumps outlast a claim. The long ones outlast a hold, which soon uses up the budget.
        fleet.play(jump_seconds=10)
        fleet.drain(share=0.01)
        fleet.play(jump_seconds=3600)
        fleet.drain(share=1)
    expected = {
        *("admitted at once", "admitted after a wait", "settled", "released", "max_tokens"),
        *("killed while flying", "lost request", "lost reply", "pause", "jump forward", "jump back"),
    }
    assert not expected - set(fleet.seen)
