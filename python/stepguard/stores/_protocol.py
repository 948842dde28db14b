"""The messages between a guard and its store. Times are Unix microseconds.

A budget is changed by one atomic *exchange*, which does these things in order:

1. Begins a new period if one is due. Holds carry over.
2. Marks the budget as having lost data if the writer remembers something that the store does not.
3. Charges the holds that are past their time, or whose processes are said to have ended.
4. Applies the writer's entries, skipping those it has applied before.
5. Holds, resets or steers, if asked to.

A *writer* is one guard in one process. A *hold* is the reservation for a call in flight. To *steer* a budget
is to pause it, stop it or set its limits with `stepguard budget`.

A hold is denied if the budget is paused or stopped, if it does not fit, or if it would take what an older
claim needs. A *claim* keeps a process's place in the queue when its first waiting call is denied; see
`ledger/claims.rs`.

Since entries are numbered per writer, a store needs no record of a hold once it is settled or expired.
`_sqlite_budget.py` and `budget.lua` each implement the exchange, and one suite tests both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from stepguard.errors import StoreError
from stepguard.stores._amounts import (
    MAX_AMOUNT,
    UNLIMITED,
    ZERO,
    Amount,
    Limits,
    unpack,
)
from stepguard.stores._time import (
    DAY_US,
    MINUTE_US,
    SECOND_US,
)

FORMAT = 1
# The format number while any budget is steered. Nothing else differs. It makes a release that knows nothing
# of steering refuse the store, where it would otherwise go on spending.
STEERED_FORMAT = 2
# How long a store remembers an idle writer. An entry that is resent later than this may count twice.
WRITER_LIFE_US = DAY_US
# A claim lapses after this time. It is renewed only once half of it is over, so most looks write nothing.
LEASE_US = 2 * SECOND_US
# A process that has written within this time counts as a worker.
ACTIVE_US = MINUTE_US
# The rate of spending is taken from two samples of what is used, which are at least this far apart.
SAMPLE_US = 15 * SECOND_US
# After this long without spending, the rate is measured afresh.
IDLE_US = 10 * MINUTE_US


class Outage(StoreError):
    """A failure that may be temporary. It is the only kind for which `fail_open` lets calls through."""


State = Literal["running", "paused", "stopped"]
STATES: tuple[State, ...] = "running", "paused", "stopped"


class Steering(NamedTuple):
    """What `stepguard budget` has set for a budget."""

    state: State = "running"
    # These override the guards' own limits, except where they are `MAX_AMOUNT`.
    limits: Amount = UNLIMITED

    def over(self, own: Amount) -> Amount:
        """The limits in force for a guard that has `own`."""
        if self.limits == UNLIMITED:
            return own
        tokens, calls, cost = (a if b == MAX_AMOUNT else b for a, b in zip(own, self.limits, strict=True))
        return tokens, calls, cost


UNSTEERED = Steering()


class QueuePosition(NamedTuple):
    """A call's position among the calls that wait for a budget."""

    # How many calls of its process are in the queue. With none, a denied call leaves no claim.
    waiting: int = 0
    # Whether this call is first in its process, and so makes the claim and drops it once it has its hold.
    is_first: bool = True
    may_pass: bool = False
    claim: Amount = ZERO


class Activity(NamedTuple):
    # The id of each open hold.
    holds: Sequence[str] = ()
    # The writers that were active lately.
    writers: Sequence[str] = ()
    # Each process that has a claim, and how many of its calls wait.
    waiting: Sequence[tuple[str, int]] = ()
    # Two earlier times, the older first, each with what was used then.
    samples: Sequence[tuple[int, Amount]] = ()


class Entry(NamedTuple):
    """Spending to record, and the hold that it replaces, if any."""

    number: int
    spent: Amount
    hold_id: str = ""
    held: Amount = ZERO
    # Zero for a hold that the store may never have made.
    due_us: int = 0


class Request(NamedTuple):
    """One exchange with a budget, as this module's docstring describes it."""

    key: str
    period: str | None
    # "force" is "hold", even on a budget that has lost data. "peek" writes nothing.
    action: Literal["sync", "hold", "force", "reset", "steer", "peek"] = "sync"
    # None for the store's own time.
    now_us: int | None = None
    writer: str = ""
    # What the writer remembers of its latest reply.
    born_us: int = -1
    seen_us: int = -1
    # What the writer remembers of its latest write.
    writes: int = 0
    written_us: int = -1
    entries: Sequence[Entry] = ()
    limits: Amount | None = None
    hold_id: str = ""
    amount: Amount = ZERO
    hold_us: int = 0
    position: QueuePosition = QueuePosition()
    # Processes whose holds are to be charged now.
    ended: Sequence[str] = ()
    # For "steer". None changes nothing, and nor does a pause of a budget that is stopped.
    new_state: State | None = None
    new_limits: Limits = (None, None, None)


class Reply(NamedTuple):
    """A budget's state after an exchange."""

    now_us: int
    # When the budget's record was made, which tells it from one made again after a loss.
    born_us: int
    # How many of this writer's exchanges have changed the budget.
    writes: int
    lost_data: bool
    # When the hold expires; zero if there is none.
    due_us: int
    used: Amount
    held: Amount
    # The limits of the guard that last wrote.
    limits: Amount
    steering: Steering = UNSTEERED
    # Only "peek" fills it in.
    activity: Activity = Activity()


class Call(NamedTuple):
    """What a call asks of a rate limit. `src/ledger/rate` has the rules, which each store follows."""

    id: str
    # One, or zero if only its tokens are to be counted.
    calls: int
    tokens: int
    # The room that it needs, or zero if no token limit applies.
    needed_tokens: int = 0
    max_calls: int = 0
    max_tokens: int = 0
    # Empty if no pause applies.
    model: str = ""
    # When it began to wait, or zero if it will not wait.
    arrived_us: int = 0


# "calls", "tokens" or "pause", and how long that will last.
Delay = tuple[str, int]


class Backend(Protocol):
    def exchange(self, request: Request) -> Reply: ...

    def budgets(self, key: str | None) -> list[tuple[str, str | None]]:
        """The key and period of each budget."""

    def take(self, key: str, call: Call, now_us: int | None) -> Delay | None:
        """Counts a call, or says why not. A call that is counted already passes."""

    def lower(self, key: str, call_id: str, tokens: int) -> None:
        """Lowers a call's tokens to this many."""

    def pause(self, key: str, model: str, delay_us: int, now_us: int | None) -> None:
        """Holds back the calls to a model."""

    def forget(self, key: str, call_id: str | None) -> None:
        """Uncounts one call, or forgets everything about the rate limit."""


def process_of(name: str) -> str:
    """A writer is named `process-suffix`, and a hold `writer.number`."""
    return name.partition(".")[0].partition("-")[0]


def unpack_steering(state: str, limits: str) -> Steering:
    return Steering(STATES[STATES.index(state)], unpack(limits))


def unpack_samples(text: str, since_us: int) -> list[tuple[int, Amount]]:
    """From "time amount;time amount", or from nothing. A reset or a new period replaces those before it."""
    pairs = (sample.split(" ", 1) for sample in text.split(";") if sample)
    return [(int(at), unpack(used)) if int(at) >= since_us else (since_us, ZERO) for at, used in pairs]


def unreadable(store: str, why: str) -> StoreError:
    return StoreError(f"The store {store} cannot be used, and was left untouched: {why}.")


def newer_format(store: str, version: object) -> StoreError:
    known = f"this stepguard reads up to {STEERED_FORMAT}"
    return unreadable(store, f"it has format {version}, and {known}; upgrade stepguard")
