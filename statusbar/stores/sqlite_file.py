"""Transactions on a SQLite file that many threads and processes share."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from statusbar.stores import sqlite_format
from statusbar.stores.address import quote
from statusbar.stores.forks import pause_at_fork
from statusbar.stores.protocol import StoreError
from statusbar.stores.sqlite_format import Damaged, Unusable

T = TypeVar("T")

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class SQLiteFile:
    def __init__(self, path: str, timeout: float, create: bool) -> None:
        self._db: sqlite3.Connection | None = None
        self._path = os.path.realpath(os.path.expanduser(path))
        self._timeout = timeout
        self._create = create
        self._lock = threading.Lock()
        self._inode: int | None = None
        self._checked = False
        self._damage = ""
        pause_at_fork(self)

    def transact(self, step: Callable[[sqlite3.Connection], T], *, write: bool) -> T:
        """Run the step in one transaction, trying again while the file is busy."""
        started = time.monotonic()
        waited = 0.0
        while waited < self._timeout and self._lock.acquire(timeout=self._timeout - waited):
            try:
                return self._attempt(step, write)
            except (sqlite3.Error, Unusable, OSError, UnicodeDecodeError) as error:
                if _code(error) not in _BUSY:
                    raise self._failure(error) from error
            finally:
                self._lock.release()
            # SQLite's own handler sleeps longer the longer it has waited, so newcomers starve old waiters.
            # Here the longest waiter looks most often.
            jitter = os.urandom(1)[0] / 255  # leaves the application's seeded generator alone, and differs after a fork
            time.sleep(jitter * max(0.001, 0.02 / (1 + 20 * waited)))
            waited = time.monotonic() - started
        raise StoreError(f"The SQLite store {self._path} stayed locked by another writer for {self._timeout:g} s")

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def pause(self) -> None:
        # A connection must not cross a fork, even unused: SQLite would believe that the child holds its file locks.
        self._lock.acquire()
        self._disconnect()

    def resume(self) -> None:
        self._lock.release()

    def __del__(self) -> None:
        self._disconnect()

    def _attempt(self, step: Callable[[sqlite3.Connection], T], write: bool) -> T:
        if self._damage:
            raise Damaged(self._damage)
        if self._inode is not None and self._inode != self._inode_now():
            # Carrying on would count in a file that no other process can see.
            self._disconnect()
            self._inode, self._checked = None, False
            raise Unusable("was deleted or replaced while in use")
        db = self._db = self._db or self._open()
        with db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            # Another process may have upgraded the file since it was opened.
            if sqlite_format.read_version(db) == sqlite_format.VERSION:
                return step(db)
            sqlite_format.upgrade(db)
            result = step(db)
            if not write:
                db.rollback()  # only looking at a store must not lock an older release's workers out of it
            return result

    def _open(self) -> sqlite3.Connection:
        if not self._recognise():
            if not self._create:
                raise Unusable("is empty" if os.path.exists(self._path) else "does not exist")
            if not os.path.isdir(os.path.dirname(self._path)):
                raise Unusable("cannot be made, because its folder does not exist")
        db = self._connect("rwc" if self._create else "rw")
        try:
            db.execute("PRAGMA journal_mode = WAL")
            for setting in ("synchronous = FULL", "fullfsync = ON", "journal_size_limit = 16777216"):
                db.execute(f"PRAGMA {setting}")
            if not self._checked:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    if not sqlite_format.is_store(db):
                        sqlite_format.create_tables(db)
        except BaseException:
            db.close()
            raise
        self._inode, self._checked = self._inode_now(), True
        return db

    def _recognise(self) -> bool:
        """Whether a store is there already, found without changing the file."""
        if not os.path.exists(self._path):
            return False
        if os.path.isdir(self._path):
            raise Unusable("is a folder, not a file")
        if os.path.getsize(self._path) == 1:  # SQLite takes a file of one byte for an empty one
            raise Unusable("is not a SQLite database, or its header is damaged")
        # On closing, a writable connection would merge an existing log into the file,
        # and a read-only one would leave a new log behind.
        with closing(self._connect("ro" if os.path.exists(f"{self._path}-wal") else "rw")) as db:
            db.execute("BEGIN")
            if not sqlite_format.is_store(db):
                return False
            if not self._checked:
                sqlite_format.check_pages(db)
        self._checked = True
        return True

    def _connect(self, mode: str) -> sqlite3.Connection:
        # Not pathlib's `as_uri`, which imports urllib.request from Python 3.14 on.
        path = quote(self._path.replace(os.sep, "/").removeprefix("/"))
        uri = f"file:///{path}?mode={mode}"
        return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            with suppress(sqlite3.Error):
                db.close()

    def _inode_now(self) -> int | None:
        try:
            return os.stat(self._path).st_ino
        except FileNotFoundError:
            return None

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
        return StoreError(f"The SQLite store {self._path} {cause}")


def _code(error: Exception) -> int:
    """SQLite's primary result code, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
