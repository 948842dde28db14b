"""The client of a budget that is kept in a store. Each guard has its own."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Literal

from stepguard._core import LedgerBase, call_within
from stepguard.errors import StoreError
from stepguard.stores._address import Address
from stepguard.stores._amounts import (
    UNLIMITED,
    ZERO,
    Amount,
    Limits,
    Totals,
    bounded,
    describe,
    fits,
    minus,
    total,
)
from stepguard.stores._link import Link
from stepguard.stores._liveness import dead_holders
from stepguard.stores._outbox import Outbox
from stepguard.stores._process import (
    STATE_LOCK,
    ForkAware,
    is_nested,
    log,
    reraise_interrupt,
    store_call,
    with_state_lock,
)
from stepguard.stores._protocol import Outage, QueuePosition, Reply, Request
from stepguard.stores._time import Clock, injected_us, or_now, period_start

FIRST_RESEND_SECONDS = 0.1
LONGEST_RESEND_SECONDS = 5.0
# How often a call that waits looks for holders that have died.
HOLDER_CHECK_SECONDS = 1.0

_NOT_QUEUED = QueuePosition()
_NO_REPLY = Reply(-1, -1, 0, False, 0, ZERO, ZERO, UNLIMITED)
# Ledgers with a backlog. Being here keeps them alive until it is delivered.
_resending: set[Ledger] = set()


Action = Literal["sync", "hold", "force", "reset"]


class Ledger(LedgerBase, ForkAware):
    """A stored budget. The native base class queues spending in `_reports`, and calls us to deliver it."""

    def __init__(
        self,
        address: Address,
        key: str,
        period: str | None,
        fail_open: bool,
        hold_us: int,
        clock: Clock | None,
        limits: Amount | None,
    ) -> None:
        self.identity = f"{address.name}\n{period}\n{key}"
        self.url = address.url
        self._link = Link(address, fail_open)
        self._key, self._period, self._hold_us, self._clock = key, period, hold_us, clock
        self._limits = limits
        # The core reads its `steering`.
        self._last = _NO_REPLY
        self._check_holders_at = 0.0
        self._loss = ""
        self._start()
        self.watch_forks()

    def _start(self) -> None:
        self._reports.clear()
        self._outbox = with_state_lock(Outbox, self._reports)
        # How many of this writer's exchanges have changed the budget, and when the latest did.
        self._written = 0, -1
        # When the estimate's period began, and the unconfirmed spending of those that ended in an outage.
        self._closed = 0, ZERO

    def after_fork_in_child(self) -> None:
        """The parent settles its holds and delivers its backlog, so the child must not."""
        _resending.discard(self)
        self._start()

    def __repr__(self) -> str:
        return f"<budget {self._key!r} in {self._link.address.name}>"

    def totals(self) -> Totals:
        return self._estimate() if is_nested() else store_call(self._sync)

    def reset(self) -> None:
        try:
            store_call(self._reset)
        except Outage as outage:
            raise StoreError(f"{outage} The budget may not have been reset.") from None

    def _reset(self) -> None:
        # The holds of dead processes are charged first, or they would be charged after the reset.
        has_holds = self._send("sync", eager=True).held != ZERO
        self._send("reset", dead=self._dead_holders() if has_holds else ())

    def _deliver_charge(self) -> Totals:
        if is_nested():
            return self._postpone()
        return store_call(self._sync, "This amount is kept, and will be recorded. ")

    def _deliver_settlement(self) -> Totals:
        """Sends a settlement.

        An outage does not raise, since the call is paid for and should get its reply.
        """
        if is_nested():
            return self._postpone()
        try:
            reply = store_call(self._send, "sync")
        except Outage as outage:
            self._link.warn(f"{outage} What was spent is kept, and will be recorded when it is back.")
            return self._estimate()
        return reply.used + reply.held

    def _postpone(self) -> Totals:
        self._resend_later()
        return self._estimate()

    def _new_hold_id(self) -> str:
        return self._outbox.new_id()

    def _request_hold(
        self, hold_id: str, amount: Amount, limits: Limits, place: tuple[int, bool, bool, Amount] | None
    ) -> tuple[str | None, Totals]:
        room, position = bounded(limits), QueuePosition(*place) if place else _NOT_QUEUED
        try:
            reply = store_call(self._hold, hold_id, amount, room, position)
        except Outage as outage:
            self._link.raise_unless_fail_open(outage)
            if with_state_lock(self._hold_locally, hold_id, amount, room):
                return hold_id, self._estimate()
            # The store may have made the hold before it fell silent.
            self._reports.append((hold_id, ZERO))
            return None, self._postpone()
        if reply.due_us:
            self._outbox.holds[hold_id] = amount, reply.due_us
        else:
            self._outbox.holds.pop(hold_id, None)
        return hold_id if reply.due_us else None, self._totals_unless_lost(reply)

    def _hold(self, hold_id: str, amount: Amount, room: Amount, position: QueuePosition) -> Reply:
        action: Action = "force" if self._link.fail_open else "hold"
        reply = self._send(action, hold_id, amount, room, position)
        if reply.due_us or reply.held == ZERO or reply.steering.state != "running":
            return reply
        if position.waiting and time.monotonic() < self._check_holders_at:
            return reply
        self._check_holders_at = time.monotonic() + HOLDER_CHECK_SECONDS
        # Their calls may have been billed, so their holds are charged in full, as they would be on expiry.
        dead = self._dead_holders()
        return self._send(action, hold_id, amount, room, position, dead) if dead else reply

    def _dead_holders(self) -> list[str]:
        request = Request(self._key, self._period, "peek", injected_us(self._clock))
        holds = self._link.call(lambda: self._link.backend.exchange(request)).activity.holds
        return dead_holders(holds)

    def _hold_locally(self, hold_id: str, amount: Amount, room: Amount) -> bool:
        totals, steering = self._estimate(), self._last.steering
        if granted := steering.state == "running" and fits(
            totals[:3], totals[3:], amount, steering.over(room)
        ):
            self._outbox.local_holds[hold_id] = amount
        return granted

    def _sync(self, note: str = "") -> Totals:
        try:
            return self._totals_unless_lost(self._send("sync"))
        except Outage as outage:
            self._link.raise_unless_fail_open(outage, note)
            return self._estimate()

    def _send(
        self,
        action: Action,
        hold_id: str = "",
        amount: Amount = ZERO,
        room: Amount | None = None,
        position: QueuePosition = _NOT_QUEUED,
        dead: Sequence[str] = (),
        *,
        eager: bool = False,
    ) -> Reply:
        """Delivers the backlog, and with its last batch the action."""

        def attempt() -> Reply:
            while True:
                request, is_last = call_within(
                    STATE_LOCK, self._next_request, action, hold_id, amount, room, position, dead
                )
                reply = self._link.backend.exchange(request)
                call_within(STATE_LOCK, self._confirm, request, reply)
                if is_last:
                    return reply

        try:
            return self._link.call(attempt, eager=eager or action == "reset")
        except StoreError:
            with_state_lock(self._take_reports)
            self._resend_later()
            raise

    def _take_reports(self) -> None:
        self._close_period()
        self._outbox.take_reports()

    def _next_request(
        self,
        action: Action,
        hold_id: str,
        amount: Amount,
        room: Amount | None,
        position: QueuePosition,
        dead: Sequence[str],
    ) -> tuple[Request, bool]:
        self._take_reports()
        outbox, last = self._outbox, self._last
        entries = outbox.batch()
        is_last = len(entries) == len(outbox.entries)
        if hold_id and is_last:
            outbox.holds[hold_id] = amount, 0
        request = Request(
            self._key,
            self._period,
            action if is_last else "sync",
            injected_us(self._clock),
            outbox.writer,
            last.born_us,
            last.now_us,
            *self._written,
            entries,
            room or self._limits,
            hold_id,
            amount,
            self._hold_us,
            position,
            dead,
        )
        return request, is_last

    def _confirm(self, request: Request, reply: Reply) -> None:
        if (request.entries or reply.due_us) and reply.writes > self._written[0]:
            self._written = reply.writes, reply.now_us
        # In this order, an interrupt in between makes the estimate too high, never too low.
        self._remember(reply)
        if request.entries:
            self._outbox.confirm(request.entries[-1].number)

    def _remember(self, reply: Reply) -> None:
        if reply.lost_data and not self._loss:
            seen = (
                "" if self._last is _NO_REPLY else f" This process last saw {describe(self._last.used)} used."
            )
            self._loss = (
                f"The store {self._link.address.name} has lost data, so the budget {self._key!r} may show "
                f"less than was spent.{seen} Run `stepguard budget reset` to count afresh."
            )
            log().error("%s", self._loss)
        elif not reply.lost_data:
            self._loss = ""
        self._closed, self._last = (self._closed[0], ZERO), reply

    def _totals_unless_lost(self, reply: Reply) -> Totals:
        if reply.lost_data:
            message = self._loss or "The store has lost data."
            if not self._link.fail_open:
                raise StoreError(message)
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return reply.used + reply.held

    def _close_period(self) -> None:
        """Begins a new period for the estimate, which the store cannot do during an outage."""
        if self._period:
            since_us = period_start(self._period, or_now(injected_us(self._clock)))
            if since_us > max(self._closed[0], self._last.now_us):
                self._closed = since_us, self._outbox.spent()

    def _estimate(self) -> Totals:
        """The totals as last seen, with what this process has done since."""

        def estimate() -> Totals:
            self._close_period()
            outbox, last, (since_us, earlier_periods) = self._outbox, self._last, self._closed
            seen = last.used if last.now_us >= since_us else ZERO
            used = total([seen, minus(outbox.spent(), earlier_periods), outbox.reported()])
            return used + total([minus(last.held, outbox.released()), *outbox.local_holds.values()])

        return with_state_lock(estimate)

    def _resend_later(self) -> None:
        if not self._outbox.is_empty():
            _prepare_for_exit(os.getpid())
            with_state_lock(self._start_resending)

    def _start_resending(self) -> None:
        if self in _resending:
            return
        try:
            # Unlike `Thread.start`, this is one step. An interrupt after it only costs a second thread.
            _thread.start_new_thread(self._resend, ())
        except RuntimeError as error:
            # No thread can start, as at exit. The next call takes the backlog along.
            reraise_interrupt(error)
        else:
            _resending.add(self)

    def _resend(self) -> None:
        def is_due() -> bool:
            if self._outbox.is_empty():
                _resending.discard(self)
            return self in _resending

        pause = FIRST_RESEND_SECONDS
        while True:
            time.sleep(pause)
            pause = min(pause * 2, LONGEST_RESEND_SECONDS)
            if not with_state_lock(is_due):
                return
            self._flush()

    def _flush(self) -> None:
        try:
            store_call(lambda: self._send("sync", eager=True))
        except Outage:
            pass
        except StoreError:  # Retrying cannot fix a store that is unreadable.
            _resending.discard(self)


@cache
def _prepare_for_exit(pid: int) -> None:
    """Arranges to flush the backlog at exit. It runs once in each process that has one."""
    # Registered again after `logging` is loaded, so as to run before that closes its handlers.
    log()
    atexit.register(_flush_at_exit)
    # A forked `multiprocessing` worker runs its finalizers, but not `atexit`.
    workers = sys.modules.get("multiprocessing")
    if workers and workers.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _flush_at_exit, exitpriority=0)


@atexit.register
def _flush_at_exit() -> None:
    """Tries each store until it fails once, so that one timeout bounds the wait for it."""
    failed: set[str] = set()
    for ledger in list(_resending):
        store = ledger._link.address.name
        outbox = ledger._outbox
        if store not in failed and not outbox.is_empty():
            ledger._flush()
        _resending.discard(ledger)
        if not outbox.is_empty():
            failed.add(store)
        if (unrecorded := total([outbox.spent(), outbox.reported()])) != ZERO:
            log().error(
                "Exiting with %s not recorded in %r. Of that, calls that had holds will be charged in full.",
                describe(unrecorded),
                ledger,
            )
