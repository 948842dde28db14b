"""The exchange that `_protocol` describes, inside one SQLite transaction."""

from __future__ import annotations

from sqlite3 import Connection, OperationalError
from typing import Any

from stepguard.stores._amounts import UNLIMITED, ZERO, Amount, corrected, fits, minus, pack, plus, unpack
from stepguard.stores._protocol import (
    ACTIVE_US,
    FORMAT,
    IDLE_US,
    LEASE_US,
    SAMPLE_US,
    STEERED_FORMAT,
    UNSTEERED,
    WRITER_LIFE_US,
    Activity,
    Entry,
    Reply,
    Request,
    Steering,
    process_of,
    unpack_samples,
    unpack_steering,
)
from stepguard.stores._time import PERIODS, or_now, period_start

_NEVER_US = 2**62
_NO_ACTIVITY = Activity()

# A file gains these when they are first needed. A release that does not know them can still use it.
_ADDED_TABLES = (
    """CREATE TABLE IF NOT EXISTS steering (
    budget INTEGER PRIMARY KEY, state TEXT NOT NULL, set_limits TEXT NOT NULL)""",
    "CREATE TABLE IF NOT EXISTS samples (budget INTEGER PRIMARY KEY, samples TEXT NOT NULL)",
    """CREATE TABLE IF NOT EXISTS claims (
    budget INTEGER, process TEXT, place INTEGER NOT NULL, until_us INTEGER NOT NULL, waiting INTEGER NOT NULL,
    amount TEXT NOT NULL, PRIMARY KEY (budget, process)) WITHOUT ROWID""",
)
_READ = """SELECT b.id, born_us, since_us, lost_data, used, held, limits, next_due_us, entry, writes, {}
    FROM budgets b LEFT JOIN writers w ON w.budget = b.id AND w.id = ? {} WHERE key = ? AND period = ?"""
_READ_ALL = _READ.format(
    "state, set_limits, samples, EXISTS (SELECT 1 FROM claims WHERE budget = b.id)",
    "LEFT JOIN steering ON steering.budget = b.id LEFT JOIN samples ON samples.budget = b.id",
)
_READ_WITHOUT_ADDED_TABLES = _READ.format("NULL, NULL, NULL, 0", "")


def names(db: Connection, key: str | None) -> list[tuple[str, str | None]]:
    rows = db.execute("SELECT key, period FROM budgets WHERE key = coalesce(?, key)", (key,)).fetchall()
    if not all(isinstance(name, str) and period in ("", *PERIODS) for name, period in rows):
        raise ValueError("a budget's name is corrupt")
    return [(name, period or None) for name, period in rows]


def exchange(db: Connection, request: Request) -> Reply:
    budget = _Budget(db, request)
    if budget.next_due_us <= budget.now_us:
        budget.expire()
    due_us = 0
    if request.action != "peek":
        budget.check_for_loss()
        if request.entries:
            budget.sample()
        budget.charge_ended()
        for entry in request.entries:
            if entry.number > budget.entry:
                budget.apply(entry)
        if request.action == "reset":
            budget.since_us, budget.used, budget.lost_data = budget.now_us, ZERO, False
        elif request.action == "steer":
            budget.steer()
        elif request.action != "sync":
            due_us = budget.hold()
        budget.save()
    else:
        budget.charge_ended()
    return Reply(
        budget.now_us,
        budget.born_us,
        budget.writes,
        bool(budget.lost_data),
        due_us,
        budget.used,
        budget.held,
        budget.limits,
        budget.steering,
        budget.activity() if request.action == "peek" else _NO_ACTIVITY,
    )


def _read(db: Connection, request: Request) -> Any:
    names = request.writer, request.key, request.period or ""
    try:
        return db.execute(_READ_ALL, names).fetchone()
    except OperationalError as error:
        if "no such table" not in str(error):
            raise
    if request.action == "peek":
        return db.execute(_READ_WITHOUT_ADDED_TABLES, names).fetchone()
    for statement in _ADDED_TABLES:
        db.execute(statement)
    return db.execute(_READ_ALL, names).fetchone()


class _Budget:
    def __init__(self, db: Connection, request: Request) -> None:
        self.db, self.request = db, request
        self.now_us = now_us = or_now(request.now_us)
        name = request.key, request.period or ""
        row = _read(db, request)
        if row is None:
            fresh = now_us, 0, False, pack(ZERO), pack(ZERO), pack(UNLIMITED), _NEVER_US
            made = db.execute("INSERT INTO budgets VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", name + fresh)
            row = made.lastrowid, *fresh, None, None, None, None, None, False
        # No hold ends before `next_due_us`, so most exchanges need not look at the holds.
        self.id, self.born_us, self.since_us, self.lost_data, used, held, limits, self.next_due_us = row[:8]
        self.used, self.held, self.limits = unpack(used), unpack(held), unpack(limits)
        self.saved = self.state()
        self.is_new_writer = row[8] is None
        self.entry, self.writes = row[8] or 0, row[9] or 0
        self.steering = UNSTEERED if row[10] is None else unpack_steering(row[10], row[11])
        self.samples, self.has_claims = row[12] or "", row[13]
        self.wrote = False
        self.limits = request.limits or self.limits
        if (start_us := period_start(request.period, now_us)) > self.since_us:
            self.since_us, self.used, self.lost_data = start_us, ZERO, False

    def state(self) -> tuple[object, ...]:
        return self.since_us, self.lost_data, self.used, self.held, self.limits, self.next_due_us

    def check_for_loss(self) -> None:
        request = self.request
        if self.writes < request.writes:
            # A writer that was idle for long is forgotten on purpose. Half its life leaves a wide margin.
            forgotten = self.is_new_writer and request.written_us < self.now_us - WRITER_LIFE_US // 2
            self.lost_data |= not forgotten and request.written_us >= self.since_us
            self.writes, self.wrote = request.writes, True
        if request.born_us != self.born_us and request.seen_us >= self.since_us:
            self.lost_data = True

    def expire(self) -> None:
        db, ended = self.db, (self.id, self.now_us)
        for due_us, text in db.execute(
            "SELECT due_us, amount FROM holds WHERE budget = ? AND due_us <= ?", ended
        ).fetchall():
            amount = unpack(text)
            self.held = minus(self.held, amount)
            if due_us > self.since_us:
                self.used = plus(self.used, amount)
        if self.request.action != "peek":
            db.execute("DELETE FROM holds WHERE budget = ? AND due_us <= ?", ended)
            earliest = db.execute("SELECT min(due_us) FROM holds WHERE budget = ?", (self.id,)).fetchone()
            self.next_due_us = earliest[0] or _NEVER_US

    def charge_ended(self) -> None:
        if not (ended := set(self.request.ended)):
            return
        for name, text in self.db.execute(
            "SELECT id, amount FROM holds WHERE budget = ? AND due_us > ?", (self.id, self.now_us)
        ).fetchall():
            if process_of(name) in ended:
                if self.request.action != "peek":
                    self.db.execute("DELETE FROM holds WHERE budget = ? AND id = ?", (self.id, name))
                self.used, self.held = plus(self.used, unpack(text)), minus(self.held, unpack(text))

    def sample(self) -> None:
        newer = self.samples.rpartition(";")[2]
        age_us = self.now_us - int(newer.partition(" ")[0] or 0)
        if not newer or not 0 <= age_us < SAMPLE_US:
            present = f"{self.now_us} {pack(self.used)}"
            older = newer if newer and 0 <= age_us < IDLE_US else present
            self.db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?)", (self.id, f"{older};{present}"))

    def apply(self, entry: Entry) -> None:
        self.entry, self.wrote = entry.number, True
        release = "DELETE FROM holds WHERE budget = ? AND id = ?"
        if entry.hold_id and self.db.execute(release, (self.id, entry.hold_id)).rowcount:
            self.held = minus(self.held, entry.held)
        elif 0 < entry.due_us <= self.now_us:
            here = entry.due_us > self.since_us
            self.used = corrected(self.used, entry.held, entry.spent, charged_here=here)
            return
        self.used = plus(self.used, entry.spent)

    def hold(self) -> int:
        db, request = self.db, self.request
        name = self.id, request.hold_id
        if made := db.execute("SELECT due_us FROM holds WHERE budget = ? AND id = ?", name).fetchone():
            return int(made[0])
        if self.lost_data and request.action != "force":
            return 0
        limits, state = self.steering.over(self.limits), self.steering.state
        if (
            state != "running"
            or not fits(self.used, self.held, request.amount, limits)
            or self.is_behind(limits)
        ):
            # A call that cannot fit even once all holds are gone is about to be shortened or refused.
            if state == "paused" or (state == "running" and fits(self.used, ZERO, request.amount, limits)):
                self.claim()
            return 0
        if self.has_claims and request.position.is_first:
            self.drop_claims(process_of(request.writer))
        due_us = self.now_us + request.hold_us
        db.execute("INSERT INTO holds VALUES (?, ?, ?, ?)", (*name, due_us, pack(request.amount)))
        self.held, self.wrote = plus(self.held, request.amount), True
        self.next_due_us = min(self.next_due_us, due_us)
        return due_us

    def claims(self) -> list[tuple[str, int, str]]:
        """The live ones, oldest first: the process, how many calls wait there, and the amount."""
        if not self.has_claims:
            return []
        return self.db.execute(
            "SELECT process, waiting, amount FROM claims WHERE budget = ? AND until_us - ? BETWEEN 1 AND ? "
            "ORDER BY place",
            (self.id, self.now_us, LEASE_US),
        ).fetchall()

    def is_behind(self, limits: Amount) -> bool:
        request = self.request
        if not self.has_claims or request.position.may_pass:
            return False
        free, own = minus(limits, plus(self.used, self.held)), process_of(request.writer)
        for process, _, amount in self.claims():
            if process == own:
                break
            free = minus(free, unpack(amount))
            if not fits(ZERO, ZERO, request.amount, free):
                return True
        return False

    def claim(self) -> None:
        db, (waiting, is_first, _, amount) = self.db, self.request.position
        if not (waiting and is_first):
            return
        name = self.id, process_of(self.request.writer)
        own = db.execute("SELECT place, until_us, amount FROM claims WHERE budget = ? AND process = ?", name)
        place, until_us, claimed = own.fetchone() or (0, 0, pack(ZERO))
        left_us = until_us - self.now_us
        if not 0 < left_us <= LEASE_US:
            self.drop_claims(name[1])
            last = db.execute("SELECT max(place) FROM claims WHERE budget = ?", (self.id,)).fetchone()[0]
            place = (last or 0) + 1
        elif left_us > LEASE_US // 2 and (unpack(claimed) == ZERO) == (amount == ZERO):
            return
        claim = place, self.now_us + LEASE_US, waiting, pack(amount)
        db.execute("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?)", name + claim)

    def drop_claims(self, process: str) -> None:
        """Drops one process's claim, and all that have lapsed."""
        self.db.execute(
            "DELETE FROM claims WHERE budget = ? AND (process = ? OR until_us - ? NOT BETWEEN 1 AND ?)",
            (self.id, process, self.now_us, LEASE_US),
        )

    def steer(self) -> None:
        db, request = self.db, self.request
        pairs = zip(self.steering.limits, request.new_limits, strict=True)
        tokens, calls, cost = (old if new is None else new for old, new in pairs)
        state, limits = self.steering.state, (tokens, calls, cost)
        if request.new_state and (state, request.new_state) != ("stopped", "paused"):
            state = request.new_state
        self.steering = Steering(state, limits)
        db.execute("DELETE FROM steering WHERE budget = ?", (self.id,))
        if self.steering != UNSTEERED:
            db.execute("INSERT INTO steering VALUES (?, ?, ?)", (self.id, state, pack(limits)))
        is_steered = db.execute("SELECT 1 FROM steering LIMIT 1").fetchone()
        db.execute(f"PRAGMA user_version = {STEERED_FORMAT if is_steered else FORMAT}")

    def activity(self) -> Activity:
        def names(query: str, after_us: int) -> list[str]:
            return [str(name) for (name,) in self.db.execute(query, (self.id, after_us)).fetchall()]

        return Activity(
            names("SELECT id FROM holds WHERE budget = ? AND due_us > ?", self.now_us),
            names("SELECT id FROM writers WHERE budget = ? AND seen_us > ?", self.now_us - ACTIVE_US),
            [(process, int(waiting)) for process, waiting, _ in self.claims()],
            unpack_samples(self.samples, self.since_us),
        )

    def save(self) -> None:
        db = self.db
        if self.state() != self.saved:
            amounts = pack(self.used), pack(self.held), pack(self.limits)
            db.execute(
                "UPDATE budgets SET used = ?, held = ?, limits = ?, since_us = ?, lost_data = ?, "
                "next_due_us = ? WHERE id = ?",
                (*amounts, self.since_us, self.lost_data, self.next_due_us, self.id),
            )
        if not self.wrote:
            return
        self.writes += 1
        record = self.entry, self.writes, self.now_us, self.id, self.request.writer
        if self.is_new_writer:
            idle = self.id, self.now_us - WRITER_LIFE_US
            db.execute("DELETE FROM writers WHERE budget = ? AND seen_us < ?", idle)
            db.execute(
                "INSERT INTO writers (entry, writes, seen_us, budget, id) VALUES (?, ?, ?, ?, ?)", record
            )
        else:
            db.execute(
                "UPDATE writers SET entry = ?, writes = ?, seen_us = ? WHERE budget = ? AND id = ?", record
            )
