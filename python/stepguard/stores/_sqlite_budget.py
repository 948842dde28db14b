"""The exchange that `_protocol` describes, inside one SQLite transaction."""

from __future__ import annotations

from sqlite3 import Connection

from stepguard.stores._protocol import (
    PERIODS,
    UNLIMITED,
    WRITER_LIFE_US,
    ZERO,
    Entry,
    Reply,
    Request,
    corrected,
    fits,
    minus,
    or_now,
    pack,
    period_start,
    plus,
    unpack,
)

_NEVER_US = 2**62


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
        for entry in request.entries:
            if entry.number > budget.entry:
                budget.apply(entry)
        if request.action == "reset":
            budget.since_us, budget.used, budget.lost_data = budget.now_us, ZERO, False
        elif request.action != "sync":
            due_us = budget.hold()
        budget.save()
    return Reply(
        budget.now_us,
        budget.born_us,
        budget.writes,
        bool(budget.lost_data),
        due_us,
        budget.used,
        budget.held,
        budget.limits,
    )


class _Budget:
    def __init__(self, db: Connection, request: Request) -> None:
        self.db, self.request = db, request
        self.now_us = now_us = or_now(request.now_us)
        name = request.key, request.period or ""
        row = db.execute(
            "SELECT b.id, born_us, since_us, lost_data, used, held, limits, next_due_us, entry, writes "
            "FROM budgets b LEFT JOIN writers w ON w.budget = b.id AND w.id = ? WHERE key = ? AND period = ?",
            (request.writer, *name),
        ).fetchone()
        if row is None:
            fresh = now_us, 0, False, pack(ZERO), pack(ZERO), pack(UNLIMITED), _NEVER_US
            made = db.execute("INSERT INTO budgets VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", name + fresh)
            row = made.lastrowid, *fresh, None, None
        # No hold ends before `next_due_us`, so most exchanges need not look at the holds.
        self.id, self.born_us, self.since_us, self.lost_data, used, held, limits, self.next_due_us = row[:8]
        self.used, self.held, self.limits = unpack(used), unpack(held), unpack(limits)
        self.saved = self.state()
        self.is_new_writer = row[8] is None
        self.entry, self.writes = row[8] or 0, row[9] or 0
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
        if not fits(self.used, self.held, request.amount, self.limits):
            return 0
        due_us = self.now_us + request.hold_us
        db.execute("INSERT INTO holds VALUES (?, ?, ?, ?)", (*name, due_us, pack(request.amount)))
        self.held, self.wrote = plus(self.held, request.amount), True
        self.next_due_us = min(self.next_due_us, due_us)
        return due_us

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
