"""Who can read a SQLite store, and what stays in its files."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from statusbar import private
from statusbar.stores import StoreError
from statusbar.stores.protocol import Charge, Counter, Cursor, Entry

SECRET = "+14155550100"
COUNTER = Counter("dial", SECRET, "c")


@pytest.fixture
def url(tmp_path):
    before = os.umask(0o022)
    yield f"sqlite:///{tmp_path}/state.db"
    os.umask(before)


def modes(folder):
    return {file.name: file.stat().st_mode & 0o777 for file in folder.rglob("*")}


def holds_it(folder):
    return any(SECRET.encode() in file.read_bytes() for file in folder.glob("state.db*"))


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
@pytest.mark.parametrize("existing", [None, 0o664])
def test_a_new_store_is_its_owners_alone_and_an_existing_file_keeps_its_mode(tmp_path, store, existing):
    if existing:
        (tmp_path / "state.db").touch()
        (tmp_path / "state.db").chmod(existing)
    store.append(Entry("c", "text"), "v")
    assert modes(tmp_path) == dict.fromkeys(["state.db", "state.db-wal", "state.db-shm"], existing or 0o600)


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_every_new_folder_on_a_path_is_private(tmp_path, url):
    (tmp_path / "old").mkdir()
    private.make_folder(tmp_path / "old" / "new" / "newer")
    assert modes(tmp_path) == {"old": 0o755, "new": 0o700, "newer": 0o700}


@pytest.mark.parametrize("how", ["forget", "retention", "erasing"])
def test_deleted_text_is_in_no_file(tmp_path, url, opened, monkeypatch, how):
    store = opened(url, retention="1h")
    for number in range(20):
        store.admit([Charge(COUNTER, None)], str(number), Entry("c", SECRET * 50 * number, values={"bar": SECRET}))
    opened(url).usage([])
    assert holds_it(tmp_path)
    if how == "forget":
        store.forget("c")
    elif how == "erasing":
        store.rename(COUNTER, COUNTER._replace(target="erased"))
        assert store.rewrite("c", store.read("c", Cursor()).cursor, dict.fromkeys(range(20), ""), {"bar": ""})
    else:
        later = time.time() + 7200
        monkeypatch.setattr(time, "time", lambda: later)
        store.append(Entry("other", "text"), "v")
    assert not holds_it(tmp_path)


def test_forget_says_so_when_a_reader_keeps_the_log(tmp_path, url, opened):
    store = opened(url, timeout="100ms")
    store.append(Entry("c", SECRET), "v")
    with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM entries").fetchall()
        with pytest.raises(StoreError, match="still holds a copy"):
            store.forget("c")
    store.append(Entry("other", "text"), "v")
    assert not holds_it(tmp_path)
