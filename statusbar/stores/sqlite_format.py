"""The tables of a SQLite store, how to upgrade them, and how to tell a store from any other file."""

import sqlite3

APPLICATION_ID = 0x53424152  # "SBAR"
VERSION = 3
_CHECKED_WHOLE_UP_TO = 256 * 1024  # bytes. Opening takes bounded time, so a larger file's damage is found when reached.

# Names and text are UTF-8 in blobs, since SQLite's text cannot be trusted with a NUL or half a surrogate pair.
# A shared counter's conversation is empty, and `span` is a window's length in seconds, or 0 for none.
# A windowed counter holds the sum of its rows in `calls`, so that admission need not add them up.
_KEY = "conversation BLOB NOT NULL, quota BLOB NOT NULL, target BLOB NOT NULL, span REAL NOT NULL"
_FORMAT_1 = {
    "counters": f"""CREATE TABLE counters ({_KEY}, used INTEGER NOT NULL CHECK (typeof(used) = 'integer' AND used > 0),
        PRIMARY KEY (conversation, quota, target, span)) WITHOUT ROWID""",
    "calls": f"""CREATE TABLE calls ({_KEY}, expires REAL NOT NULL, ticket BLOB NOT NULL,
        PRIMARY KEY (conversation, quota, target, span, expires, ticket)) WITHOUT ROWID""",
    "calls_by_expiry": "CREATE INDEX calls_by_expiry ON calls (expires)",
    "conversations": """CREATE TABLE conversations (conversation BLOB PRIMARY KEY, epoch TEXT NOT NULL DEFAULT '',
        version BLOB NOT NULL DEFAULT x'', length INTEGER NOT NULL DEFAULT 0, expires REAL) WITHOUT ROWID""",
    "conversations_by_expiry": """CREATE INDEX conversations_by_expiry ON conversations (expires)
        WHERE expires IS NOT NULL""",
    "entries": """CREATE TABLE entries (conversation BLOB NOT NULL, position INTEGER NOT NULL, text BLOB NOT NULL,
        PRIMARY KEY (conversation, position))""",
}
# No row is rewritten, so the upgrade takes the same time at any size. `billionths` is an amount in digits, because
# sums outgrow SQLite's integers. Where it is NULL, a counter holds format 1's `used` and a call's amount is one.
_TO_FORMAT_2 = (
    "DROP TRIGGER IF EXISTS uncount",  # it took one from `used` for each deleted call
    "ALTER TABLE counters ADD COLUMN billionths TEXT",
    "ALTER TABLE calls ADD COLUMN billionths TEXT",
    """CREATE TABLE keyed_values (conversation BLOB NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (conversation, key))""",
    "PRAGMA user_version = 2",
)
# `lost` is the time of a write that a worker has missed, and `accepted` is when a loss was last accepted, or else 0.
_TO_FORMAT_3 = (
    "CREATE TABLE ledger (store TEXT NOT NULL, accepted INTEGER NOT NULL, lost INTEGER NOT NULL)",
    "INSERT INTO ledger VALUES (lower(hex(randomblob(8))), 0, 0)",
    "CREATE TABLE writes (number INTEGER PRIMARY KEY, time INTEGER NOT NULL)",
    "PRAGMA user_version = 3",
)
_NAMES = {
    1: {*_FORMAT_1, "uncount"},
    2: {*_FORMAT_1, "keyed_values"},
    3: {*_FORMAT_1, "keyed_values", "ledger", "writes"},
}


class Unusable(Exception):
    """The message completes a sentence that begins with the store's name."""


class Damaged(Unusable):
    pass


def read_version(db: sqlite3.Connection) -> int:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise Unusable(f"has format {version}, newer than this release's {VERSION}; upgrade agent-statusbar")
    if version < 1:
        raise Damaged(f"its format is given as {version}")
    return int(version)


def is_store(db: sqlite3.Connection) -> bool:
    """True for a store and False for an empty database; anything else raises. Call it in a transaction."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if not (application or version or names):
        return False
    if application != APPLICATION_ID:
        raise Unusable("is another program's database; give agent-statusbar a file of its own")
    if missing := _NAMES[read_version(db)] - names:
        raise Damaged(f"it lacks {', '.join(sorted(missing))}")
    return True


def check_pages(db: sqlite3.Connection) -> None:
    (pages,), (page_size,) = (db.execute(f"PRAGMA {name}").fetchone() for name in ("page_count", "page_size"))
    if pages * page_size > _CHECKED_WHOLE_UP_TO:
        return
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise Damaged(verdict.splitlines()[-1])


def create_tables(db: sqlite3.Connection) -> None:
    for statement in _FORMAT_1.values():
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    upgrade(db, 1)


def upgrade(db: sqlite3.Connection, version: int) -> None:
    """Turn that format into the current one. Call it in a write transaction."""
    for statements in (_TO_FORMAT_2, _TO_FORMAT_3)[version - 1 :]:
        for statement in statements:
            db.execute(statement)
