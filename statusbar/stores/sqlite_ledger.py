"""A SQLite store's record of its writes, by which a worker notices a loss. `losses.py` gives the method."""

import time
from sqlite3 import Connection

from statusbar.stores.losses import KEPT_WRITES, Write
from statusbar.stores.sqlite_format import Damaged

_READ = """SELECT store, accepted, lost, coalesce(number, 0), coalesce(time, 0),
        (SELECT time FROM writes WHERE number = ?)
    FROM ledger LEFT JOIN (SELECT * FROM writes ORDER BY number DESC LIMIT 1)"""
_TRIMMED_EVERY = 64


class Ledger:
    """What the store says of itself in one transaction, to a worker that has seen a certain write."""

    def __init__(self, db: Connection, seen: Write) -> None:
        if (row := db.execute(_READ, (seen.number,)).fetchone()) is None:
            raise Damaged("its ledger is empty")
        store, self._accepted, self._lost, number, latest, found = row
        self.latest = Write(latest, number, store)
        is_held = store == seen.store and (found == seen.time or seen.number <= number - KEPT_WRITES)
        self._missing = 0 if is_held or seen.time <= self._accepted else seen.time
        self.lost = Write(max(self._lost, self._missing))
        self.has_loss = bool(self.lost.time)
        self.must_mark = self._missing > self._lost

    def mark_loss(self, db: Connection) -> None:
        db.execute("UPDATE ledger SET lost = ?", (self._missing,))

    def accept_loss(self, db: Connection) -> None:
        # A clock that was set back must not leave the lost write in the future.
        self._accepted = max(_now(), self._lost, self._missing, self.latest.time)
        db.execute("UPDATE ledger SET lost = 0, accepted = ?", (self._accepted,))

    def add_write(self, db: Connection) -> None:
        before, number, store = self.latest
        self.latest = Write(max(_now(), before, self._accepted + 1), number + 1, store)
        db.execute("INSERT INTO writes VALUES (?, ?)", (number + 1, self.latest.time))
        if number % _TRIMMED_EVERY == 0:
            db.execute("DELETE FROM writes WHERE number <= ?", (number - KEPT_WRITES,))


def _now() -> int:
    return time.time_ns() // 1000
