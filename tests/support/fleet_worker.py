"""A worker of the fleet simulation. It reads orders and writes events, one JSON list on each line."""

import json
import logging
import os
import queue
import sys
import threading
import time
import traceback
import warnings

from stepguard import BudgetExceeded, BudgetGuard, StoreError
from stepguard.stores._address import parse
from stepguard.stores._backends import connect
from stepguard.stores._protocol import Outage
from stepguard.stores._time import SECOND_US


def tell(*event):
    os.write(1, json.dumps(event).encode() + b"\n")


class Call(threading.Thread):
    def __init__(self, number, budget, tokens):
        super().__init__(daemon=True)
        self.number, self.budget, self.tokens = number, budget, tokens
        self.bill = queue.SimpleQueue()
        # The last time at which the call certainly had no hold.
        self.unheld_at = time.monotonic()
        self.was_denied = self.met_loss = False
        self.used = 0

    def run(self):
        try:
            hold = self.budget.reserve(tokens=self.tokens)
        except BudgetExceeded as refusal:
            return tell("refused", self.number, refusal.code, self.used)
        except StoreError:
            if not self.met_loss:
                raise
            return tell("ended", self.number, "outage")
        tell("admitted", self.number, self.unheld_at, time.monotonic(), self.was_denied)
        if bill := self.bill.get():
            hold.settle(tokens=bill)
        else:
            hold.release()
        return tell("ended", self.number, "settled" if bill else "released")


class Faults:
    """Stands between the guards and their store.

    It shifts the time of each request itself, since a `ManualClock` cannot go back and makes waits spin.
    """

    def __init__(self, backend_type):
        self.losses, self.skew_seconds = queue.SimpleQueue(), 0
        real = backend_type.exchange
        backend_type.exchange = lambda backend, request: self.exchange(real, backend, request)

    def exchange(self, real, backend, request):
        call, started = threading.current_thread(), time.monotonic()
        try:
            loss = self.losses.get_nowait()
        except queue.Empty:
            loss = None
        if loss != "request":
            now_us = round((time.time() + self.skew_seconds) * SECOND_US)
            reply = real(backend, request._replace(now_us=now_us))
        if loss:
            call.met_loss = True
            tell("noted", f"lost {loss}")
            raise Outage(f"The {loss} was lost.")
        if request.action != "peek":
            call.used = reply.used[0]
        if request.action == "hold" and not reply.due_us:
            call.unheld_at, call.was_denied = started, True
        return reply


def main(url, key, cap):
    warnings.filterwarnings("ignore", "The (request|reply) was lost")
    logging.getLogger("stepguard").setLevel(logging.ERROR)
    threading.excepthook = lambda _: tell("crashed", traceback.format_exc())
    faults, calls = Faults(type(connect(parse(url)))), {}
    budgets = {
        waits: BudgetGuard(max_tokens=int(cap), store=url, key=key, max_wait_seconds=600 * waits)
        for waits in (False, True)
    }
    for line in sys.stdin:
        match json.loads(line):
            case "call", number, tokens, waits:
                calls[number] = Call(number, budgets[waits], tokens)
                calls[number].start()
            case "finish", number, bill:
                calls.pop(number).bill.put(bill)
            case "lose", what, times:
                for _ in range(times):
                    faults.losses.put(what)
            case "skew", seconds:
                faults.skew_seconds = seconds
        tell("obeyed")


if __name__ == "__main__":
    main(*sys.argv[1:])
