"""Transactions on a SQLite file that many threads and processes share."""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from statusbar.stores import sqlite_format
from statusbar.stores.forks import pause_at_fork
from statusbar.stores.protocol import StoreError
from statusbar.stores.sqlite_format import Damaged, Unusable

T = TypeVar("T")

# A larger file would take too long to read whole on opening; damage in it is found when a step reaches it.
_CHECKED_WHOLE_UP_TO = 32 * 2**20
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_jitter = random.SystemRandom()  # leaves the application's seeded generator alone, and differs after a fork


class SQLiteFile:
    def __init__(self, path: str, timeout: float, create: bool) -> None:
        self._db: sqlite3.Connection | None = None
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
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
            time.sleep(_jitter.uniform(0, max(0.001, 0.02 / (1 + 20 * waited))))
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
            sqlite_format.check_version(db)  # a newer release may have upgraded the file since it was opened
            return step(db)

    def _open(self) -> sqlite3.Connection:
        if not self._recognise():
            if not self._create:
                raise Unusable("is empty" if self._path.exists() else "does not exist")
            if not self._path.parent.is_dir():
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
        if not self._path.exists():
            return False
        if self._path.is_dir():
            raise Unusable("is a folder, not a file")
        size = self._path.stat().st_size
        if size == 1:  # SQLite takes a file of one byte for an empty one
            raise Unusable("is not a SQLite database, or its header is damaged")
        # On closing, a writable connection would merge an existing log into the file,
        # and a read-only one would leave a new log behind.
        with closing(self._connect("ro" if os.path.exists(f"{self._path}-wal") else "rw")) as db:
            db.execute("BEGIN")
            if not sqlite_format.is_store(db):
                return False
            if not self._checked and size <= _CHECKED_WHOLE_UP_TO:
                sqlite_format.check_pages(db)
        self._checked = True
        return True

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode={mode}"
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
