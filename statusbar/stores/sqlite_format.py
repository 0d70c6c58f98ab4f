"""The tables of a SQLite store, and how to tell a store from any other file."""

import sqlite3

APPLICATION_ID = 0x53424152  # "SBAR"
VERSION = 1

# Names and text are UTF-8 in blobs, since SQLite's text cannot be trusted with a NUL or half a surrogate pair.
# A shared counter's conversation is empty, and `span` is a window's length in seconds, or 0 for none.
_KEY = "conversation BLOB NOT NULL, quota BLOB NOT NULL, target BLOB NOT NULL, span REAL NOT NULL"
_OLD = "conversation = old.conversation AND quota = old.quota AND target = old.target AND span = old.span"
_SCHEMA = {
    "counters": f"""CREATE TABLE counters ({_KEY}, used INTEGER NOT NULL CHECK (typeof(used) = 'integer' AND used > 0),
        PRIMARY KEY (conversation, quota, target, span)) WITHOUT ROWID""",
    "calls": f"""CREATE TABLE calls ({_KEY}, expires REAL NOT NULL, ticket BLOB NOT NULL,
        PRIMARY KEY (conversation, quota, target, span, expires, ticket)) WITHOUT ROWID""",
    "calls_by_expiry": "CREATE INDEX calls_by_expiry ON calls (expires)",
    # A windowed counter holds the number of its rows in `calls`, so that admission need not count them.
    "uncount": f"""CREATE TRIGGER uncount AFTER DELETE ON calls BEGIN
        DELETE FROM counters WHERE {_OLD} AND used = 1;
        UPDATE counters SET used = used - 1 WHERE {_OLD};
        END""",
    "conversations": """CREATE TABLE conversations (conversation BLOB PRIMARY KEY, epoch TEXT NOT NULL DEFAULT '',
        version BLOB NOT NULL DEFAULT x'', length INTEGER NOT NULL DEFAULT 0, expires REAL) WITHOUT ROWID""",
    "conversations_by_expiry": """CREATE INDEX conversations_by_expiry ON conversations (expires)
        WHERE expires IS NOT NULL""",
    "entries": """CREATE TABLE entries (conversation BLOB NOT NULL, position INTEGER NOT NULL, text BLOB NOT NULL,
        PRIMARY KEY (conversation, position))""",
}


class Unusable(Exception):
    """The message completes a sentence that begins with the store's name."""


class Damaged(Unusable):
    pass


def check_version(db: sqlite3.Connection) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise Unusable(f"has format {version}, newer than this release's {VERSION}; upgrade agent-statusbar")
    if version < 1:
        raise Damaged(f"its format is given as {version}")


def is_store(db: sqlite3.Connection) -> bool:
    """True for a store and False for an empty database; anything else raises. Call it in a transaction."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if not (application or version or names):
        return False
    if application != APPLICATION_ID:
        raise Unusable("is another program's database; give agent-statusbar a file of its own")
    check_version(db)
    if missing := _SCHEMA.keys() - names:
        raise Damaged(f"it lacks {', '.join(sorted(missing))}")
    return True


def check_pages(db: sqlite3.Connection) -> None:
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise Damaged(verdict.splitlines()[-1])


def create_tables(db: sqlite3.Connection) -> None:
    for statement in _SCHEMA.values():
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {VERSION}")
