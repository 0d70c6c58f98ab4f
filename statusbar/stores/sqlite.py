"""A store in one SQLite file, for any number of processes on one host."""

import operator
import time
from collections.abc import Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any

from statusbar.stores import sqlite_counters
from statusbar.stores.address import DEFAULT_TIMEOUT
from statusbar.stores.losses import Write
from statusbar.stores.protocol import Admission, Amount, Charge, Counter, Cursor, Entry, Journal, Usage
from statusbar.stores.rules import (
    ceiling,
    first_full,
    new_epoch,
    to_amount,
    to_billionths,
    to_bytes,
    to_text,
)
from statusbar.stores.sqlite_counters import Key, key_of, run_batched
from statusbar.stores.sqlite_file import SQLiteFile
from statusbar.stores.sqlite_format import Damaged

_ANY_EXPIRED = """SELECT 1 FROM calls WHERE expires <= :now
    UNION ALL SELECT 1 FROM conversations WHERE expires <= :now LIMIT 1"""
_PAGE = 1000
_SWEPT = 64


class SQLiteStore:
    blocking = True

    def __init__(
        self, path: str, *, timeout: float = DEFAULT_TIMEOUT, retention: float | None = None, create: bool = True
    ) -> None:
        self._file = SQLiteFile(path, timeout, create)
        self._retention, self._timeout = retention, timeout

    def without_creating(self) -> "SQLiteStore":
        """Return a second store on the same file, which raises `StoreError` if the file is missing."""
        return SQLiteStore(self._file.path, timeout=self._timeout, retention=self._retention, create=False)

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        keys, ceilings, amounts, names = [], [], [], set()
        windowed = False
        for charge in charges:
            keys.append(key_of(charge.counter))
            ceilings.append(ceiling(charge))
            amounts.append(to_billionths(charge.amount))
            if charge.counter.conversation:
                names.add(charge.counter.conversation)
            windowed = windowed or bool(charge.counter.window)
        can_expire = windowed or names or entry  # most of the work is about expiry, and a plain shared count has none

        def step(db: Connection) -> Admission:
            now = time.time()
            if entry and (head := _head(db, entry.conversation, now)).version != entry.expects:
                return Admission(stale=True)
            stored, used = sqlite_counters.read(db, keys, now if can_expire else None)
            refused_by = first_full(ceilings, used)
            if refused_by is not None:
                return Admission(_usage(db, keys, ceilings, used, now), refused_by)
            if entry:
                self._write(db, entry, head, now)
            for conversation in names - {entry and entry.conversation}:
                self._touch(db, conversation, now)
            sqlite_counters.add(db, keys, stored, amounts, ticket, now)
            if can_expire:
                self._sweep(db, now, calls=_SWEPT + len(keys))
            return Admission(_usage(db, keys, ceilings, list(map(operator.add, used, amounts)), now))

        return self._file.transact(step, write=True)

    def refund(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> None:
        amounts = {key_of(charge.counter): to_billionths(charge.amount) for charge in charges}

        def step(db: Connection) -> None:
            now = time.time()
            if entry and (head := _head(db, entry.conversation, now)).cursor.position:
                self._write(db, entry, head, now)
            sqlite_counters.take_back(db, amounts, ticket)

        self._file.transact(step, write=True)

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        keys, ceilings = [key_of(charge.counter) for charge in charges], [ceiling(charge) for charge in charges]

        def step(db: Connection) -> list[Usage]:
            now = time.time()
            return _usage(db, keys, ceilings, sqlite_counters.read(db, keys, now)[1], now)

        return self._file.transact(step, write=False)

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

    def lookup(self, conversation: str, keys: Sequence[str]) -> Sequence[str | None]:
        name, wanted = to_bytes(conversation), [to_bytes(key) for key in keys]

        def step(db: Connection) -> list[str | None]:
            if _has_expired(db, name, time.time()):
                return [None] * len(wanted)
            query = "SELECT key, CAST(value AS BLOB) FROM keyed_values WHERE conversation = ? AND key IN ({})"
            found = dict(run_batched(db, query, "?", [(key,) for key in wanted], name))
            return [to_text(found[key]) if key in found else None for key in wanted]

        return self._file.transact(step, write=False)

    def append(self, entry: Entry, version: str) -> bool:
        def step(db: Connection) -> bool:
            now = time.time()
            head = _head(db, entry.conversation, now)
            if head.version != entry.expects:
                return False
            self._sweep(db, now, calls=_SWEPT)
            self._write(db, entry, head._replace(version=version), now)
            return True

        return self._file.transact(step, write=True)

    def forget(self, conversation: str) -> None:
        if conversation:  # the empty name would match the shared counters
            self._file.erase(lambda db: self._forget(db, to_bytes(conversation)))

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, Amount]]:
        last: Key = (to_bytes(conversation), b"", b"", -1.0)

        def page(db: Connection) -> list[tuple[Counter, Amount]]:
            rows = db.execute(
                "SELECT quota, target, span FROM counters WHERE conversation = ? AND (quota, target, span) > (?, ?, ?)"
                f" ORDER BY quota, target, span LIMIT {_PAGE}",
                last,
            ).fetchall()
            found = [Counter(to_text(quota), to_text(name), conversation, span or None) for quota, name, span in rows]
            _, used = sqlite_counters.read(db, [key_of(counter) for counter in found], time.time())
            return list(zip(found, map(to_amount, used), strict=True))

        while rows := self._file.transact(page, write=False):
            yield from (row for row in rows if row[1])
            last = key_of(rows[-1][0])

    def reset(self, counters: Sequence[Counter]) -> None:
        keys = [key_of(counter) for counter in counters]
        self._file.erase(lambda db: sqlite_counters.reset(db, keys))

    @property
    def seen(self) -> Any:
        """The latest write that this worker has seen, as JSON data. A short-lived worker hands it to the next."""
        return self._file.seen

    @seen.setter
    def seen(self, write: Any) -> None:
        self._file.seen = Write(*write)

    def accept_loss(self) -> bool:
        return self._file.accept_loss()

    def rename(self, old: Counter, new: Counter) -> None:
        self._file.erase(lambda db: sqlite_counters.rename(db, key_of(old), key_of(new)))

    def conversations(self) -> Iterator[str]:
        query = (
            "SELECT conversation FROM conversations UNION SELECT conversation FROM counters WHERE conversation > x''"
        )
        return iter(self._file.transact(lambda db: [to_text(name) for (name,) in db.execute(query)], write=False))

    def values(self, conversation: str) -> Mapping[str, str]:
        name = to_bytes(conversation)

        def step(db: Connection) -> dict[str, str]:
            if _has_expired(db, name, time.time()):
                return {}
            rows = db.execute("SELECT key, CAST(value AS BLOB) FROM keyed_values WHERE conversation = ?", (name,))
            return {to_text(key): to_text(value) for key, value in rows}

        return self._file.transact(step, write=False)

    def rewrite(self, conversation: str, end: Cursor, entries: Mapping[int, str], values: Mapping[str, str]) -> bool:
        name, epoch = to_bytes(conversation), new_epoch()

        def step(db: Connection) -> bool:
            if not end.position or _head(db, conversation, time.time()).cursor != end:
                return False
            texts = [(to_bytes(text), name, index + 1) for index, text in entries.items()]
            db.executemany("UPDATE entries SET text = ? WHERE conversation = ? AND position = ?", texts)
            rows = [(name, to_bytes(key), to_bytes(value)) for key, value in values.items()]
            db.executemany("INSERT OR REPLACE INTO keyed_values VALUES (?, ?, ?)", rows)
            db.execute(
                "UPDATE conversations SET epoch = ?, version = ? WHERE conversation = ?", (epoch, to_bytes(epoch), name)
            )
            return True

        return self._file.erase(step)

    def close(self) -> None:
        self._file.close()

    def _expiry(self, now: float) -> float | None:
        return None if self._retention is None else now + self._retention

    def _write(self, db: Connection, entry: Entry, head: Journal, now: float) -> None:
        """Add an entry at the journal's head, and give the conversation the head's version."""
        name, (epoch, length) = to_bytes(entry.conversation), head.cursor
        if not length and _has_expired(db, name, now):
            self._forget(db, name)
        db.execute(
            "INSERT OR REPLACE INTO conversations VALUES (?, ?, ?, ?, ?)",
            (name, epoch or new_epoch(), to_bytes(head.version), length + 1, self._expiry(now)),
        )
        db.execute("INSERT INTO entries VALUES (?, ?, ?)", (name, length + 1, to_bytes(entry.text)))
        if entry.values:
            rows = ((name, to_bytes(key), to_bytes(value)) for key, value in entry.values.items())
            db.executemany("INSERT OR REPLACE INTO keyed_values VALUES (?, ?, ?)", rows)

    def _touch(self, db: Connection, conversation: str, now: float) -> None:
        """Restart the idle time of a conversation that is charged without an entry."""
        name = to_bytes(conversation)
        if _has_expired(db, name, now):
            self._forget(db, name)
        if self._retention is not None:  # with no retention it needs no row, as its windows expire alone
            db.execute("INSERT OR IGNORE INTO conversations (conversation) VALUES (?)", (name,))
        db.execute("UPDATE conversations SET expires = ? WHERE conversation = ?", (self._expiry(now), name))

    def _forget(self, db: Connection, name: bytes) -> None:
        for table in ("counters", "calls", "entries", "keyed_values", "conversations"):
            db.execute(f"DELETE FROM {table} WHERE conversation = ?", (name,))
        self._file.erased()

    def _sweep(self, db: Connection, now: float, calls: int) -> None:
        """Delete a little of what has expired: more than a step adds, and too little to hold up other writers."""
        if not db.execute(_ANY_EXPIRED, {"now": now}).fetchone():
            return
        sqlite_counters.delete_expired(db, now, calls)
        for (name,) in db.execute(
            "SELECT conversation FROM conversations WHERE expires <= ? LIMIT 4", (now,)
        ).fetchall():
            self._forget(db, name)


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


def _usage(db: Connection, keys: list[Key], ceilings: list[int | None], used: list[int], now: float) -> list[Usage]:
    usage = []
    for key, most, held in zip(keys, ceilings, used, strict=True):
        if key[3] and most is not None and 0 <= most < held:
            usage.append(Usage(to_amount(held), sqlite_counters.opens_in(db, key, held - most, now)))
        else:
            usage.append(Usage(to_amount(held)))
    return usage
