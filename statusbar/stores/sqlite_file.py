"""Transactions on a SQLite file that many threads and processes share.

Each process has one connection, behind a lock. An attempt never waits inside SQLite: it fails as busy, and `_retry`
tries again until the timeout. Before each attempt the file is checked, because it may have been replaced or restored.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from statusbar.private import make_file
from statusbar.stores import sqlite_format
from statusbar.stores.address import quote
from statusbar.stores.breaker import Breaker
from statusbar.stores.forks import pause_at_fork
from statusbar.stores.losses import Write, data_lost
from statusbar.stores.protocol import StoreError, StoreTimeout
from statusbar.stores.sqlite_format import Damaged, Unusable
from statusbar.stores.sqlite_ledger import Ledger

T = TypeVar("T")

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_SETTINGS = ("synchronous = FULL", "fullfsync = ON", "journal_size_limit = 16777216", "secure_delete = ON")
_MOMENT = 0.05  # seconds in which another thread's step ends, unless the disk is in trouble
_making = threading.Lock()  # no thread may lock a new file until the thread that makes it has closed it


class _Busy(Exception):
    pass


class SQLiteFile:
    def __init__(self, path: str, timeout: float, create: bool) -> None:
        self._db: sqlite3.Connection | None = None
        self.path = os.path.realpath(os.path.expanduser(path))
        self._name = f"The SQLite store {self.path}"
        self._timeout = timeout
        self._create = create
        self._lock = threading.Lock()
        self._inode: int | None = None
        self._modified = 0
        self._checked = False
        self._damage = ""
        self.seen = Write()
        self._ledger: Ledger | None = None  # as the latest step left it, or None if that step failed
        self._data_version = 0  # changes when another connection writes
        self._log_holds_erased = False
        self._breaker = Breaker(self._probe)
        pause_at_fork(self)

    def transact(self, step: Callable[[sqlite3.Connection], T], *, write: bool) -> T:
        """Run the step in one transaction, trying again while the file is busy."""
        return self._in_time(lambda: self._attempt(step, write))

    def accept_loss(self) -> bool:
        def attempt() -> bool:
            with (db := self._connection()):
                db.execute("BEGIN IMMEDIATE")
                sqlite_format.upgrade(db, sqlite_format.read_version(db))
                ledger, self._ledger = Ledger(db, self.seen), None
                ledger.accept_loss(db)
                ledger.add_write(db)
            self.seen = ledger.latest
            return ledger.has_loss

        return self._in_time(attempt)

    def erased(self) -> None:
        """A step calls this when it deletes text, since the log still holds the pages as they were."""
        self._log_holds_erased = True

    def erase(self, step: Callable[[sqlite3.Connection], T]) -> T:
        """Run a step that deletes text, and wait until the log holds no copy of it."""

        def erasing(db: sqlite3.Connection) -> T:
            self.erased()
            return step(db)

        def attempt() -> None:
            if self._log_holds_erased and not self._try_to_empty_log(self._connection()):
                raise _Busy

        result = self.transact(erasing, write=True)
        try:
            self._retry(attempt, self._timeout)
        except _Busy:
            raise StoreError(
                f"{self._name} has deleted the data, but another program is using its log, which still holds a copy; "
                "do it again once that program has finished"
            ) from None
        return result

    def close(self) -> None:
        self._breaker.close()
        with self._lock:
            if self._log_holds_erased and self._db:
                self._try_to_empty_log(self._db)
            self._disconnect()

    def pause(self) -> None:
        # A connection must not cross a fork, even unused: SQLite would believe that the child holds its file locks.
        self._lock.acquire()
        self._disconnect()

    def resume(self) -> None:
        self._lock.release()

    def __del__(self) -> None:
        self._disconnect()

    def _in_time(self, attempt: Callable[[], T]) -> T:
        try:
            return self._retry(attempt, self._timeout, self._breaker.check)
        except _Busy:
            raise self._breaker.trip(f"{self._name} stayed locked by another writer for {self._timeout:g} s") from None

    def _retry(self, attempt: Callable[[], T], patience: float, before_waiting: Callable[[], None] | None = None) -> T:
        """An attempt never waits for the file, so even after a timeout each step gets one, and reads go on."""
        started = time.monotonic()
        while True:
            if self._lock.acquire(timeout=_MOMENT):
                try:
                    return attempt()
                except (sqlite3.Error, Unusable, OSError, UnicodeDecodeError, _Busy) as error:
                    if not isinstance(error, _Busy) and _code(error) not in _BUSY:
                        raise self._failure(error) from error
                finally:
                    self._lock.release()
            if (waited := time.monotonic() - started) >= patience:
                raise _Busy
            if before_waiting:
                before_waiting()
            # SQLite's own handler sleeps longer the longer it has waited, so newcomers starve old waiters.
            # Here the longest waiter looks most often.
            jitter = os.urandom(1)[0] / 255  # leaves the application's seeded generator alone, and differs after a fork
            time.sleep(jitter * max(0.001, 0.02 / (1 + 20 * waited)))

    def _probe(self) -> None:
        def attempt() -> None:
            with (db := self._connection()):
                db.execute("BEGIN IMMEDIATE")

        try:
            self._retry(attempt, _MOMENT)
        except _Busy:
            raise StoreTimeout from None

    def _attempt(self, step: Callable[[sqlite3.Connection], T], write: bool) -> T:
        db = self._connection()
        ledger, self._ledger, is_kept = self._ledger, None, True
        with db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            (data_version,) = db.execute("PRAGMA data_version").fetchone()
            if ledger is None or data_version != self._data_version:
                # Another process may have upgraded the file since it was opened.
                if (version := sqlite_format.read_version(db)) < sqlite_format.VERSION:
                    sqlite_format.upgrade(db, version)
                    is_kept = write  # only looking at a store must not lock an older release's workers out of it
                ledger = Ledger(db, self.seen)
                if ledger.must_mark:
                    ledger.mark_loss(db)
                    db.commit()
                if ledger.has_loss:
                    self.seen = max(self.seen, ledger.lost)
                    raise data_lost(self._name)
            changes = db.total_changes
            result = step(db)
            if db.total_changes != changes:
                ledger.add_write(db)
            if not is_kept:
                db.rollback()
                return result
        self._ledger, self._data_version, self.seen = ledger, data_version, ledger.latest
        if write and self._log_holds_erased:
            self._try_to_empty_log(db)
        return result

    def _try_to_empty_log(self, db: sqlite3.Connection) -> bool:
        with suppress(sqlite3.Error):  # the step is committed, and the next write tries again
            self._log_holds_erased = bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        return not self._log_holds_erased

    def _connection(self) -> sqlite3.Connection:
        if self._damage:
            raise Damaged(self._damage)
        inode, modified = self._stat()
        if self._inode is not None and self._inode != inode:
            if self._db:  # the old file's log may now be read with the new file, so the ledger proves nothing
                self.seen = self.seen._replace(store="")
            self._disconnect()
            self._inode, self._checked = None, False
        elif self._db and self._modified != modified:
            # It may have been copied over, which SQLite does not see while it has the pages in its cache.
            self._db.execute("PRAGMA shrink_memory")
            self._ledger = None
        self._modified = modified
        self._db = self._db or self._open()
        return self._db

    def _open(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < (3, 24):  # for ON CONFLICT
            raise Unusable(
                f"needs SQLite 3.24 or later, and this Python has {sqlite3.sqlite_version}. "
                "Use a newer Python, or a PostgreSQL or Redis store"
            )
        if not self._recognise():
            if not self._create:
                found = "is empty" if os.path.exists(self.path) else "does not exist"
                raise Unusable(f"{found}; check the path, which starts from the current folder if it is relative")
            if not os.path.isdir(os.path.dirname(self.path)):
                raise Unusable("cannot be made, because its folder does not exist; make the folder first")
            with _making:
                make_file(self.path)
        db = self._connect("rw")
        try:
            db.execute("PRAGMA journal_mode = WAL")
            for setting in _SETTINGS:
                db.execute(f"PRAGMA {setting}")
            if not self._checked:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    if not sqlite_format.is_store(db):
                        sqlite_format.create_tables(db)
        except BaseException:
            db.close()
            raise
        self._inode, self._checked = self._stat()[0], True
        return db

    def _recognise(self) -> bool:
        """Whether a store is there already, found without changing the file."""
        with _making:
            if not os.path.exists(self.path):
                return False
        if os.path.isdir(self.path):
            raise Unusable("is a folder, not a file; name a file inside it")
        if os.path.getsize(self.path) == 1:  # SQLite takes a file of one byte for an empty one
            raise Unusable("is not a SQLite database, or its header is damaged")
        # On closing, a writable connection would merge an existing log into the file,
        # and a read-only one would leave a new log behind.
        with closing(self._connect("ro" if os.path.exists(f"{self.path}-wal") else "rw")) as db:
            db.execute("BEGIN")
            if not sqlite_format.is_store(db):
                return False
            if not self._checked:
                sqlite_format.check_pages(db)
        self._checked = True
        return True

    def _connect(self, mode: str) -> sqlite3.Connection:
        # Not pathlib's `as_uri`, which imports urllib.request from Python 3.14 on.
        path = quote(self.path.replace(os.sep, "/").removeprefix("/"))
        uri = f"file:///{path}?mode={mode}"
        return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)

    def _disconnect(self) -> None:
        db, self._db, self._ledger = self._db, None, None
        if db is not None:
            with suppress(sqlite3.Error):
                db.close()

    def _stat(self) -> tuple[int | None, int]:
        """The file's inode, and when it was last changed."""
        try:
            found = os.stat(self.path)
        except FileNotFoundError:
            return None, 0
        return found.st_ino, found.st_mtime_ns

    def _failure(self, error: Exception) -> StoreError:
        if isinstance(error, Damaged | UnicodeDecodeError) or _code(error) == sqlite3.SQLITE_CORRUPT:
            self._damage = str(error)  # no further step may write to it
            cause = f"is damaged ({error}); restore a backup or move it aside, then restart"
        elif isinstance(error, Unusable):
            cause = str(error)
        elif _code(error) == sqlite3.SQLITE_NOTADB:
            cause = "is not a SQLite database, or its header is damaged"
        else:
            cause = f"failed: {error}"
        return StoreError(f"{self._name} {cause}")


def _code(error: Exception) -> int:
    """SQLite's primary result code, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
