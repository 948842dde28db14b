"""A rate limit in SQLite, by the rules of `src/ledger/rate`. Each public function is one transaction."""

from __future__ import annotations

from contextlib import closing
from sqlite3 import Connection

from stepguard.stores._protocol import Call, Delay
from stepguard.stores._time import MINUTE_US, SECOND_US, or_now

CLAIM_US = SECOND_US
PACE_US, FIRST_PACE, SLOWEST_PACE = 4 * SECOND_US, 40, 8
SLACK_US, RETURN_US, IDLE_US = SECOND_US // 50, MINUTE_US, 10 * SECOND_US

# A file gains these when it first needs them. Totals are kept, since summing takes time for every row.
SCHEMA = """
CREATE TABLE rate_tokens (
    key TEXT, id TEXT, end_us INTEGER NOT NULL, tokens INTEGER NOT NULL, PRIMARY KEY (key, id)) WITHOUT ROWID;
CREATE INDEX rate_tokens_by_end ON rate_tokens (key, end_us);
CREATE TABLE rate_totals (key TEXT PRIMARY KEY, tokens INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE rate_claims (
    key TEXT PRIMARY KEY, arrived_us INTEGER NOT NULL, calls INTEGER NOT NULL, tokens INTEGER NOT NULL,
    until_us INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE rate_pauses (
    key TEXT, model TEXT, until_us INTEGER NOT NULL, next_us INTEGER NOT NULL, pace INTEGER NOT NULL,
    PRIMARY KEY (key, model)) WITHOUT ROWID
"""
# SQLite would otherwise go through all of a key's rows, by the primary key.
_BY_END = "rate_tokens INDEXED BY rate_tokens_by_end"


def take(db: Connection, key: str, call: Call, now_us: int | None) -> Delay | None:
    _add_tables(db)
    now_us = or_now(now_us)
    if _is_counted(db, key, call, now_us):
        return None
    paused = _find_pause(db, key, call.model, now_us) if call.model else None
    if paused and now_us < paused[1]:
        return "pause", paused[1] - now_us
    claim = db.execute(
        "SELECT arrived_us, calls, tokens FROM rate_claims WHERE key = ? AND until_us > ?", (key, now_us)
    ).fetchone()
    is_behind = claim is not None and (not call.arrived_us or claim[0] < call.arrived_us)
    claimed_calls, claimed_tokens = claim[1:] if is_behind else (0, 0)
    calls_us = tokens_us = 0
    if call.calls:
        calls_us = _wait_for_calls(db, key, call.max_calls - claimed_calls - 1, now_us)
    if call.tokens or call.needed_tokens:
        used = _expire_tokens(db, key, now_us)
        if call.needed_tokens:
            excess = used + claimed_tokens + call.needed_tokens - call.max_tokens
            tokens_us = _wait_for_tokens(db, key, excess, now_us)
    if calls_us or tokens_us:
        if call.arrived_us and not is_behind:
            row = key, call.arrived_us, call.calls, call.needed_tokens, now_us + CLAIM_US
            db.execute("INSERT OR REPLACE INTO rate_claims VALUES (?, ?, ?, ?, ?)", row)
        return ("tokens", tokens_us) if tokens_us > calls_us else ("calls", calls_us)
    if claim and claim[0] == call.arrived_us:
        db.execute("DELETE FROM rate_claims WHERE key = ?", (key,))
    if paused:
        until_us, next_us, pace = paused
        _save_pause(
            db, key, call.model, until_us, max(next_us, now_us - SLACK_US) + PACE_US // pace, pace + 1
        )
    _count(db, key, call, now_us + MINUTE_US)
    return None


def lower(db: Connection, key: str, call_id: str, tokens: int) -> None:
    _add_tables(db)
    row = db.execute("SELECT tokens FROM rate_tokens WHERE key = ? AND id = ?", (key, call_id)).fetchone()
    if row and row[0] > tokens:
        db.execute("UPDATE rate_tokens SET tokens = ? WHERE key = ? AND id = ?", (tokens, key, call_id))
        _add_to_total(db, key, tokens - row[0])


def pause(db: Connection, key: str, model: str, delay_us: int, now_us: int | None) -> None:
    _add_tables(db)
    now_us = or_now(now_us)
    end_us = now_us + delay_us
    earlier = _find_pause(db, key, model, now_us)
    until_us, next_us, pace = earlier or (end_us, end_us, FIRST_PACE)
    if earlier and now_us >= until_us:
        pace = max(pace // 2, SLOWEST_PACE)
    _save_pause(db, key, model, max(until_us, end_us), max(next_us, end_us), pace)


def forget(db: Connection, key: str, call_id: str | None) -> None:
    _add_tables(db)
    gone = db.execute("DELETE FROM calls WHERE key = ? AND id = coalesce(?, id)", (key, call_id)).rowcount
    db.execute("UPDATE windows SET calls = calls - ? WHERE key = ?", (gone, key))
    if call_id is not None:
        return lower(db, key, call_id, 0)
    for table in "rate_tokens", "rate_totals", "rate_claims", "rate_pauses":
        db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
    return None


def _add_tables(db: Connection) -> None:
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'rate_pauses'").fetchone() is None:
        for statement in SCHEMA.split(";"):
            db.execute(statement)


def _is_counted(db: Connection, key: str, call: Call, now_us: int) -> bool:
    query = "SELECT 1 FROM rate_tokens WHERE key = ? AND id = ? AND end_us > ?"
    return bool(call.tokens and db.execute(query, (key, call.id, now_us)).fetchone())


def _wait_for_calls(db: Connection, key: str, most: int, now_us: int) -> int:
    """The time until at most so many calls count."""
    if gone := db.execute("DELETE FROM calls WHERE key = ? AND end_us <= ?", (key, now_us)).rowcount:
        db.execute("UPDATE windows SET calls = calls - ? WHERE key = ?", (gone, key))
    (calls,) = db.execute("SELECT calls FROM windows WHERE key = ?", (key,)).fetchone() or (0,)
    if calls <= most:
        return 0
    blocking = db.execute(
        "SELECT end_us FROM calls WHERE key = ? ORDER BY end_us LIMIT 1 OFFSET ?", (key, calls - most - 1)
    ).fetchone()
    return int(blocking[0] - now_us) if blocking else MINUTE_US


def _expire_tokens(db: Connection, key: str, now_us: int) -> int:
    """Gives the tokens that still count."""
    expired = f"FROM {_BY_END} WHERE key = ? AND end_us <= ?"
    if (gone := db.execute(f"SELECT sum(tokens) {expired}", (key, now_us)).fetchone()[0]) is not None:
        db.execute(f"DELETE {expired}", (key, now_us))
        _add_to_total(db, key, -gone)
    (tokens,) = db.execute("SELECT tokens FROM rate_totals WHERE key = ?", (key,)).fetchone() or (0,)
    return int(tokens)


def _wait_for_tokens(db: Connection, key: str, excess: int, now_us: int) -> int:
    if excess <= 0:
        return 0
    query = f"SELECT end_us, tokens FROM {_BY_END} WHERE key = ? ORDER BY end_us"
    with closing(db.execute(query, (key,))) as rows:
        for end_us, tokens in rows:
            if (excess := excess - tokens) <= 0:
                return int(end_us - now_us)
    return MINUTE_US


def _count(db: Connection, key: str, call: Call, end_us: int) -> None:
    if call.calls:
        db.execute("INSERT INTO calls VALUES (?, ?, ?)", (key, end_us, call.id))
        if not db.execute("UPDATE windows SET calls = calls + 1 WHERE key = ?", (key,)).rowcount:
            db.execute("INSERT INTO windows VALUES (?, 1)", (key,))
    if call.tokens:
        db.execute("INSERT INTO rate_tokens VALUES (?, ?, ?, ?)", (key, call.id, end_us, call.tokens))
        _add_to_total(db, key, call.tokens)


def _add_to_total(db: Connection, key: str, tokens: int) -> None:
    if not db.execute("UPDATE rate_totals SET tokens = tokens + ? WHERE key = ?", (tokens, key)).rowcount:
        db.execute("INSERT INTO rate_totals VALUES (?, ?)", (key, tokens))


def _find_pause(db: Connection, key: str, model: str, now_us: int) -> tuple[int, int, int] | None:
    """When the model's delay ends, when its next call may go, and its pace."""
    query = "SELECT until_us, next_us, max(pace, 1) FROM rate_pauses WHERE key = ? AND model = ?"
    row: tuple[int, int, int] | None = db.execute(query, (key, model)).fetchone()
    if row and now_us >= min(row[0] + RETURN_US, row[1] + IDLE_US):
        db.execute("DELETE FROM rate_pauses WHERE key = ? AND model = ?", (key, model))
        return None
    return row


def _save_pause(db: Connection, key: str, model: str, until_us: int, next_us: int, pace: int) -> None:
    row = key, model, until_us, next_us, pace
    db.execute("INSERT OR REPLACE INTO rate_pauses VALUES (?, ?, ?, ?, ?)", row)
