"""What one hook process leaves for the next, apart from the counts.

A note is a key under a conversation and a topic, such as the id of a call under "failure". Notes hold no text from a
call, because `statusbar erase` does not reach them.

They have a SQLite file of their own, because the counts may be in Redis, or out of reach. While that file cannot be
used, the user is told at each prompt. A message may then be shown twice, a batch may get two bars, and hooks that are
installed twice both count a call. A declined call stays charged, a denial cannot be lifted, and a fork starts anew.
"""

import json
import os
import sqlite3
import time
from contextlib import suppress
from typing import Any, NamedTuple
from zlib import crc32

from statusbar import private
from statusbar.hooks import places

KEPT_DAYS = 30
_FILE = "hook-notes-1.db"  # the number is the format's version
_TABLES = (
    "conversations (id TEXT PRIMARY KEY, agent TEXT, project TEXT, seen REAL)",
    "claims (event INTEGER PRIMARY KEY, hook TEXT, at REAL)",
    "notes (conversation TEXT, topic TEXT, key TEXT, at REAL, PRIMARY KEY (conversation, topic, key))",
)
# The calls of one batch start together. A call that started earlier is still running in the background, or was
# declined, and waiting for its result could hold back every later bar.
_BATCH_SECONDS = 2
_CLAIM_SECONDS = 60
_IS_DENIAL = "topic GLOB 'denial *'"


def sqlite_fault() -> str | None:
    if sqlite3.sqlite_version_info >= (3, 35):  # for RETURNING
        return None
    return (
        f"The hooks need SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
        "Install statusbar with a newer Python, as `uv tool install --managed-python FOLDER` does."
    )


def checksum(text: str) -> str:
    return str(crc32(text.encode(errors="replace")))


class Seen(NamedTuple):
    """A conversation for which a hook has run, and when it last did."""

    id: str
    agent: str
    project: str
    seen: float


class Notes:
    def __init__(self) -> None:
        self.fault: str | None = None
        self._path = os.path.join(places.state_folder(), _FILE)
        self._db: sqlite3.Connection | None = None

    def visit(self, conversation: str, agent: str, project: str) -> None:
        self._run(("REPLACE INTO conversations VALUES (?, ?, ?, ?)", conversation, agent, project, time.time()))

    def claim(self, event: int, hook: str) -> bool:
        """False if another installation, such as the user's beside the project's, is answering this very event."""
        now = time.time()
        return not self._run(
            ("DELETE FROM claims WHERE at < ?", now - _CLAIM_SECONDS),
            ("INSERT OR IGNORE INTO claims VALUES (?, ?, ?)", event, hook, now),
            ("SELECT 1 FROM claims WHERE event = ? AND hook != ?", event, hook),
        )

    def conversations(self) -> list[Seen]:
        """The latest first."""
        rows = self._run(("SELECT * FROM conversations ORDER BY seen DESC",)) if os.path.exists(self._path) else []
        return [Seen(*row) for row in rows]

    def expire(self) -> None:
        oldest = time.time() - KEPT_DAYS * 86400
        self._run(("DELETE FROM conversations WHERE seen < ?", oldest), ("DELETE FROM notes WHERE at < ?", oldest))

    def add(self, conversation: str, topic: str, key: str) -> bool:
        """Add a note, and return whether it is new."""
        insert = ("INSERT OR IGNORE INTO notes VALUES (?, ?, ?, ?)", conversation, topic, key, time.time())
        return self._run(insert, ("SELECT changes()",)) != [(0,)]

    def take(self, conversation: str, topic: str) -> set[str]:
        rows = self._run(("DELETE FROM notes WHERE conversation = ? AND topic = ? RETURNING key", conversation, topic))
        return {key for (key,) in rows}

    def has(self, conversation: str, topic: str) -> bool:
        return bool(self._run(("SELECT 1 FROM notes WHERE conversation = ? AND topic = ?", conversation, topic)))

    def deny(self, conversation: str, call: str, denial: str) -> None:
        """A conversation keeps only its latest denial."""
        self._run(
            (f"DELETE FROM notes WHERE conversation = ? AND {_IS_DENIAL}", conversation),
            ("INSERT INTO notes VALUES (?, ?, ?, ?)", conversation, f"denial {call}", denial, time.time()),
        )

    def denials(self) -> list[tuple[Seen, str]]:
        """The latest first. One that has been lifted is empty."""
        joined = "SELECT conversations.*, key FROM notes JOIN conversations ON id = conversation"
        rows = self._run((f"{joined} WHERE {_IS_DENIAL} ORDER BY at DESC",)) if os.path.exists(self._path) else []
        return [(Seen(*row[:-1]), row[-1]) for row in rows]

    def replace_denial(self, conversation: str, old: str, new: str) -> bool:
        update = f"UPDATE notes SET key = ? WHERE conversation = ? AND {_IS_DENIAL} AND key = ? RETURNING 1"
        return bool(self._run((update, new, conversation, old)))

    def drop_denial(self, conversation: str, call: str) -> None:
        """Forget a call's denial, because the person has approved it at the agent's own prompt."""
        self.take(conversation, f"denial {call}")

    def remind(self, store: Any, url: str) -> None:
        """Tell a newly opened store of the latest write that a hook saw, so that it notices if that write is lost."""
        query = ("SELECT key FROM notes WHERE conversation = '' AND topic = ?", f"write {checksum(url)}")
        for (seen,) in self._run(query):
            store.seen = json.loads(seen)

    def remember(self, store: Any, url: str) -> None:
        """Keep the store's latest write for the next hook. A parallel hook may leave an older one, which is safe."""
        topic = f"write {checksum(url)}"
        self._run(
            ("DELETE FROM notes WHERE conversation = '' AND topic = ?", topic),
            ("INSERT INTO notes VALUES ('', ?, ?, ?)", topic, json.dumps(store.seen), time.time()),
        )

    def call_started(self, conversation: str, call: str) -> None:
        """The note gets a random ending, because equal calls without ids may be open together."""
        now = time.time()
        self._run(
            (
                "DELETE FROM notes WHERE conversation = ? AND topic = 'open' AND at < ?",
                conversation,
                now - _BATCH_SECONDS,
            ),
            ("REPLACE INTO notes VALUES (?, 'open', ?, ?)", conversation, f"{call} {os.urandom(6).hex()}", now),
        )

    def call_ended(self, conversation: str, call: str) -> bool:
        """Note that the call has ended, and return whether it was the last of its batch."""
        opened = "FROM notes WHERE conversation = ? AND topic = 'open'"
        one = f"SELECT rowid {opened} AND instr(key, ?) = 1 LIMIT 1"
        return not self._run(
            (f"DELETE FROM notes WHERE rowid = ({one})", conversation, f"{call} "), (f"SELECT 1 {opened}", conversation)
        )

    def close(self) -> None:
        if self._db:
            with suppress(sqlite3.Error):
                self._db.close()

    def _run(self, *statements: tuple[Any, ...]) -> list[Any]:
        """One transaction, and the rows of its last statement."""
        if self.fault:
            return []
        try:
            self._db = db = self._db or self._open()  # it also makes the folder that the default store is in
            if fault := sqlite_fault():
                self.fault = fault
                return []
            with db:
                db.execute("BEGIN IMMEDIATE")
                return [db.execute(sql, values).fetchall() for sql, *values in statements][-1]
        except (OSError, sqlite3.Error) as error:
            self.fault = f"{self._path} cannot be used ({error}). It holds no counts, so it is safe to delete."
            return []

    def _open(self) -> sqlite3.Connection:
        private.make_folder(places.state_folder())
        private.make_file(self._path)
        db = sqlite3.connect(self._path, isolation_level=None)
        db.execute("PRAGMA synchronous = OFF")
        for table in _TABLES:
            db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        return db
