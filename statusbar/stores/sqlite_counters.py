"""The counters and windows of a SQLite store. Amounts are billionths, and each statement serves many counters."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from sqlite3 import Connection
from typing import Any

from statusbar.stores.protocol import Counter
from statusbar.stores.rules import ONE, opening, to_bytes
from statusbar.stores.sqlite_format import Damaged

Key = tuple[bytes, bytes, bytes, float]

_IS_KEY = "conversation = ? AND quota = ? AND target = ? AND span = ?"
_ROWS_AT_ONCE = 100  # before version 3.32, SQLite takes 999 parameters in a statement
_ASKED = """FROM (VALUES {}) AS asked CROSS JOIN counters AS c
    ON c.conversation = asked.column2 AND c.quota = asked.column3 AND c.target = asked.column4
        AND c.span = asked.column5"""
_STORED = "asked.column1, coalesce(c.billionths, c.used || '000000000')"
# For each counter asked for: its sum, the amounts of its expired calls, and whether its conversation has expired.
_READ = f"""SELECT {_STORED},
        CASE WHEN c.span THEN (
            SELECT (count(*) - count(billionths)) || '000000000' || coalesce(',' || group_concat(billionths), '')
            FROM calls WHERE conversation = c.conversation AND quota = c.quota AND target = c.target AND span = c.span
                AND expires <= ?1) END,
        CASE WHEN c.conversation != x'' THEN (
            SELECT expires <= ?1 FROM conversations WHERE conversation = c.conversation) END
    {_ASKED}"""
_READ_STORED = f"SELECT {_STORED}, NULL, NULL {_ASKED}"
_WRITE = """INSERT INTO counters (conversation, quota, target, span, used, billionths) VALUES {}
    ON CONFLICT (conversation, quota, target, span) DO UPDATE SET billionths = excluded.billionths"""
_WRITE_ROW = "(?, ?, ?, ?, 1, ?)"


def key_of(counter: Counter) -> Key:
    return to_bytes(counter.conversation), to_bytes(counter.quota), to_bytes(counter.target), counter.window or 0.0


def read(db: Connection, keys: Sequence[Key], now: float | None) -> tuple[list[int], list[int]]:
    """Each counter's sum as stored, and without the calls that have expired by `now`, if a time is given."""
    stored, used = [0] * len(keys), [0] * len(keys)
    rows = [(index, *key) for index, key in enumerate(keys)]
    query, first = (_READ_STORED, ()) if now is None else (_READ, (now,))
    for index, digits, expired, gone in run_batched(db, query, "(?, ?, ?, ?, ?)", rows, *first):
        if not gone:
            stored[index] = used[index] = _number(digits)
            if expired:
                used[index] -= sum(map(_number, expired.split(",")))
    return stored, used


def add(db: Connection, keys: list[Key], stored: list[int], amounts: list[int], ticket: str, now: float) -> None:
    """Add an amount to each counter, once, given the sums that were read in this transaction."""
    sums, calls = [], {}
    for key, before, amount in zip(keys, stored, amounts, strict=True):
        if amount:
            sums.append((*key, str(before + amount)))
            if key[3]:
                calls[key] = (*key, now + key[3], to_bytes(ticket), None if amount == ONE else str(amount))
    run_batched(db, _WRITE, _WRITE_ROW, sums)
    if calls:
        run_batched(db, "INSERT INTO calls VALUES {}", "(?, ?, ?, ?, ?, ?, ?)", list(calls.values()))


def take_back(db: Connection, amounts: dict[Key, int], ticket: str) -> None:
    """Subtract each amount or, in a window, whatever the ticket was charged."""
    # The call is most likely among the newest, so the search starts there.
    newest = f"SELECT * FROM calls WHERE {_IS_KEY} AND ticket = ? ORDER BY expires DESC LIMIT 1"
    _delete_calls(db, [call for key in amounts if key[3] for call in db.execute(newest, (*key, to_bytes(ticket)))])
    _subtract(db, {key: amount for key, amount in amounts.items() if not key[3]})


def delete_expired(db: Connection, now: float, limit: int) -> None:
    _delete_calls(db, db.execute("SELECT * FROM calls WHERE expires <= ? LIMIT ?", (now, limit)).fetchall())


def reset(db: Connection, keys: Sequence[Key]) -> None:
    for table in ("counters", "calls"):
        db.executemany(f"DELETE FROM {table} WHERE {_IS_KEY}", keys)


def rename(db: Connection, old: Key, new: Key) -> None:
    (moved, held), _ = read(db, [old, new], None)
    if moved:
        run_batched(db, _WRITE, _WRITE_ROW, [(*new, str(moved + held))])
        db.execute(f"UPDATE calls SET target = ? WHERE {_IS_KEY}", (new[2], *old))
        reset(db, [old])


def opens_in(db: Connection, key: Key, excess: int, now: float) -> float:
    """Seconds until `excess` has left the window."""
    rows = db.execute(
        f"SELECT expires, billionths FROM calls WHERE {_IS_KEY} AND expires > ? ORDER BY expires", (*key, now)
    )
    try:
        opens = opening(((expires, _number(digits)) for expires, digits in rows), excess)
    finally:
        rows.close()
    if opens is None:
        raise Damaged("a window has lost calls")
    return opens - now


def run_batched(
    db: Connection, statement: str, row: str, rows: Sequence[Iterable[object]], *first: object
) -> list[Any]:
    """Run a statement whose `{}` stands for a list of rows, and whose `first` parameters come before them."""
    found = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        batch = rows[start : start + _ROWS_AT_ONCE]
        found += db.execute(_repeat(statement, row, len(batch)), (*first, *chain.from_iterable(batch))).fetchall()
    return found


@lru_cache(maxsize=256)
def _repeat(statement: str, row: str, times: int) -> str:
    return statement.format(", ".join([row] * times))


def _number(digits: str | None) -> int:
    if digits is None:
        return ONE
    if not digits.isdecimal():
        raise Damaged("an amount is not a number")
    return int(digits)


def _subtract(db: Connection, amounts: dict[Key, int]) -> None:
    sums, _ = read(db, list(amounts), None)
    left = [(key, stored - amount) for (key, amount), stored in zip(amounts.items(), sums, strict=True)]
    run_batched(db, _WRITE, _WRITE_ROW, [(*key, str(stored)) for key, stored in left if stored > 0])
    if empty := [key for key, stored in left if stored <= 0]:
        db.executemany(f"DELETE FROM counters WHERE {_IS_KEY}", empty)


def _delete_calls(db: Connection, calls: Sequence[Any]) -> None:
    if not calls:
        return
    amounts: dict[Key, int] = {}
    for call in calls:
        amounts[call[:4]] = amounts.get(call[:4], 0) + _number(call[6])
    db.executemany(f"DELETE FROM calls WHERE {_IS_KEY} AND expires = ? AND ticket = ?", [call[:6] for call in calls])
    _subtract(db, amounts)
