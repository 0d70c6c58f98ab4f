"""A store in one SQLite file, for any number of processes on one host."""

import secrets
import time
from collections.abc import Iterator, Sequence
from sqlite3 import Connection

from statusbar.stores.address import DEFAULT_TIMEOUT
from statusbar.stores.protocol import Admission, Charge, Counter, Cursor, Entry, Journal, Usage
from statusbar.stores.rules import blocking_call, conversations_of, first_full, to_bytes, to_text
from statusbar.stores.sqlite_file import SQLiteFile
from statusbar.stores.sqlite_format import Damaged

_Key = tuple[bytes, bytes, bytes, float]
_IS_KEY = "conversation = ? AND quota = ? AND target = ? AND span = ?"
_USED = """SELECT used - (SELECT count(*) FROM calls
        WHERE conversation = :name AND quota = :quota AND target = :target AND span = :span AND expires <= :now)
    FROM counters WHERE conversation = :name AND quota = :quota AND target = :target AND span = :span
        AND NOT EXISTS (SELECT 1 FROM conversations WHERE conversation = :name AND expires <= :now)"""
_ANY_EXPIRED = """SELECT 1 FROM calls WHERE expires <= :now
    UNION ALL SELECT 1 FROM conversations WHERE expires <= :now LIMIT 1"""
_PAGE = 1000


class SQLiteStore:
    blocking = True

    def __init__(
        self, path: str, *, timeout: float = DEFAULT_TIMEOUT, retention: float | None = None, create: bool = True
    ) -> None:
        self._file = SQLiteFile(path, timeout, create)
        self._retention = retention

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        def step(db: Connection) -> Admission:
            now = time.time()
            if entry and (head := _head(db, entry.conversation, now)).version != entry.expects:
                return Admission(stale=True)
            found = [_usage(db, charge, now) for charge in charges]
            refused_by = first_full(charges, (usage.used for usage in found))
            if refused_by is not None:
                return Admission(found, refused_by)
            counters = {charge.counter for charge in charges}
            _sweep(db, now, calls=64 + len(counters))
            if entry:
                self._write(db, entry, head, now)
            for conversation in conversations_of(counters, None) - {entry and entry.conversation}:
                self._touch(db, conversation, now)
            for counter in counters:
                _add(db, counter, ticket, now)
            after = zip(charges, found, strict=True)
            return Admission([_with_opening(db, charge, usage.used + 1, now) for charge, usage in after])

        return self._file.transact(step, write=True)

    def refund(self, counters: Sequence[Counter], ticket: str, entry: Entry | None = None) -> None:
        def step(db: Connection) -> None:
            now = time.time()
            if entry and (head := _head(db, entry.conversation, now)).cursor.position:
                self._write(db, entry, head, now)
            for counter in set(counters):
                _take_back(db, counter, ticket)

        self._file.transact(step, write=True)

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        return self._file.transact(lambda db: [_usage(db, charge, time.time()) for charge in charges], write=False)

    def read(self, conversation: str, after: Cursor) -> Journal:
        def step(db: Connection) -> Journal:
            head = _head(db, conversation, time.time())
            start = min(after.position, head.cursor.position) if after.epoch == head.cursor.epoch else 0
            rows = db.execute(
                "SELECT CAST(text AS BLOB) FROM entries"
                " WHERE conversation = ? AND position > ? AND position <= ? ORDER BY position",
                (to_bytes(conversation), start, head.cursor.position),
            ).fetchall()
            if len(rows) != head.cursor.position - start:
                raise Damaged("a conversation's journal has lost entries")
            return head._replace(entries=[to_text(text) for (text,) in rows])

        return self._file.transact(step, write=False)

    def append(self, entry: Entry, version: str) -> bool:
        def step(db: Connection) -> bool:
            now = time.time()
            head = _head(db, entry.conversation, now)
            if head.version != entry.expects:
                return False
            _sweep(db, now, calls=64)
            self._write(db, entry, head._replace(version=version), now)
            return True

        return self._file.transact(step, write=True)

    def forget(self, conversation: str) -> None:
        if conversation:  # the empty name would match the shared counters
            self._file.transact(lambda db: _forget(db, to_bytes(conversation)), write=True)

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, int]]:
        last: _Key = (to_bytes(conversation), b"", b"", -1.0)

        def page(db: Connection) -> list[tuple[Counter, int]]:
            rows = db.execute(
                "SELECT quota, target, span FROM counters WHERE conversation = ? AND (quota, target, span) > (?, ?, ?)"
                f" ORDER BY quota, target, span LIMIT {_PAGE}",
                last,
            ).fetchall()
            found = [Counter(to_text(quota), to_text(name), conversation, span or None) for quota, name, span in rows]
            return [(counter, _used(db, counter, time.time())) for counter in found]

        while rows := self._file.transact(page, write=False):
            yield from (row for row in rows if row[1])
            last = _key(rows[-1][0])

    def reset(self, counters: Sequence[Counter]) -> None:
        def step(db: Connection) -> None:
            for table in ("counters", "calls"):
                db.executemany(f"DELETE FROM {table} WHERE {_IS_KEY}", map(_key, counters))

        self._file.transact(step, write=True)

    def close(self) -> None:
        self._file.close()

    def _expiry(self, now: float) -> float | None:
        return None if self._retention is None else now + self._retention

    def _write(self, db: Connection, entry: Entry, head: Journal, now: float) -> None:
        """Add an entry at the journal's head, and give the conversation the head's version."""
        name, (epoch, length) = to_bytes(entry.conversation), head.cursor
        if not length and _has_expired(db, name, now):
            _forget(db, name)
        db.execute(
            "INSERT OR REPLACE INTO conversations VALUES (?, ?, ?, ?, ?)",
            (name, epoch or secrets.token_hex(8), to_bytes(head.version), length + 1, self._expiry(now)),
        )
        db.execute("INSERT INTO entries VALUES (?, ?, ?)", (name, length + 1, to_bytes(entry.text)))

    def _touch(self, db: Connection, conversation: str, now: float) -> None:
        """Restart the idle time of a conversation that is charged without an entry."""
        name = to_bytes(conversation)
        if _has_expired(db, name, now):
            _forget(db, name)
        if self._retention is not None:  # or there is no row, and nothing is left once its windows pass
            db.execute("INSERT OR IGNORE INTO conversations (conversation) VALUES (?)", (name,))
        db.execute("UPDATE conversations SET expires = ? WHERE conversation = ?", (self._expiry(now), name))


def _key(counter: Counter) -> _Key:
    return to_bytes(counter.conversation), to_bytes(counter.quota), to_bytes(counter.target), counter.window or 0.0


def _head(db: Connection, conversation: str, now: float) -> Journal:
    """A journal's end and version, without its entries."""
    row = db.execute(
        "SELECT epoch, length, version FROM conversations WHERE conversation = ? AND (expires IS NULL OR expires > ?)",
        (to_bytes(conversation), now),
    ).fetchone()
    return Journal([], Cursor(row[0], row[1]), to_text(row[2])) if row else Journal([], Cursor(), "")


def _has_expired(db: Connection, name: bytes, now: float) -> bool:
    query = "SELECT 1 FROM conversations WHERE conversation = ? AND expires <= ?"
    return db.execute(query, (name, now)).fetchone() is not None


def _used(db: Connection, counter: Counter, now: float) -> int:
    """The count, without whatever has expired but is not yet deleted."""
    name, quota, target, span = _key(counter)
    row = db.execute(_USED, {"name": name, "quota": quota, "target": target, "span": span, "now": now}).fetchone()
    return int(row[0]) if row else 0


def _usage(db: Connection, charge: Charge, now: float) -> Usage:
    return _with_opening(db, charge, _used(db, charge.counter, now), now)


def _with_opening(db: Connection, charge: Charge, used: int, now: float) -> Usage:
    index = blocking_call(charge, used)
    if index is None:
        return Usage(used)
    row = db.execute(
        f"SELECT expires FROM calls WHERE {_IS_KEY} AND expires > ? ORDER BY expires LIMIT 1 OFFSET ?",
        (*_key(charge.counter), now, index),
    ).fetchone()
    if row is None:
        raise Damaged("a window has lost calls")
    return Usage(used, row[0] - now)


def _add(db: Connection, counter: Counter, ticket: str, now: float) -> None:
    key = _key(counter)
    db.execute(
        "INSERT INTO counters VALUES (?, ?, ?, ?, 1)"
        " ON CONFLICT (conversation, quota, target, span) DO UPDATE SET used = used + 1",
        key,
    )
    if counter.window:
        db.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", (*key, now + counter.window, to_bytes(ticket)))


def _take_back(db: Connection, counter: Counter, ticket: str) -> None:
    key = _key(counter)
    if counter.window:
        # The call is most likely among the newest, so the search starts there.
        newest = f"SELECT expires FROM calls WHERE {_IS_KEY} AND ticket = ? ORDER BY expires DESC LIMIT 1"
        call = (*key, to_bytes(ticket))
        db.execute(f"DELETE FROM calls WHERE {_IS_KEY} AND ticket = ? AND expires = ({newest})", call * 2)
    else:
        db.execute(f"DELETE FROM counters WHERE {_IS_KEY} AND used = 1", key)
        db.execute(f"UPDATE counters SET used = used - 1 WHERE {_IS_KEY}", key)


def _forget(db: Connection, name: bytes) -> None:
    for table in ("counters", "calls", "entries", "conversations"):
        db.execute(f"DELETE FROM {table} WHERE conversation = ?", (name,))


def _sweep(db: Connection, now: float, calls: int) -> None:
    """Delete a little of what has expired: more than a step adds, and too little to hold up other writers."""
    if not db.execute(_ANY_EXPIRED, {"now": now}).fetchone():
        return
    query = "SELECT conversation, quota, target, span, expires, ticket FROM calls WHERE expires <= ? LIMIT ?"
    if expired := db.execute(query, (now, calls)).fetchall():
        db.executemany(f"DELETE FROM calls WHERE {_IS_KEY} AND expires = ? AND ticket = ?", expired)
    for (name,) in db.execute("SELECT conversation FROM conversations WHERE expires <= ? LIMIT 4", (now,)).fetchall():
        _forget(db, name)
