"""Files that are not ours, damage, locks and a full disk."""

import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest

import statusbar
from statusbar.stores import StoreError, open_store
from statusbar.stores.protocol import Charge, Counter, Cursor, Entry
from tests.support.stores import Forked

DIAL = [Charge(Counter("dial per merchant", "acme"), None)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def fill(path):
    with closing(open_store(f"sqlite:///{path}")) as store:
        store.admit([Charge(Counter("q", str(n)), 3) for n in range(2000)], "t", Entry("c", "text"))


def newer(path):
    fill(path)
    sql(path, "PRAGMA user_version = 4")


def truncated(path):
    fill(path)
    path.write_bytes(path.read_bytes()[:20000])


def overwritten(path):
    fill(path)
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)


def without_a_table(path):
    fill(path)
    sql(path, "DROP TABLE entries")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (newer, "format 4, newer than this release's 3; upgrade"),
        (truncated, "is damaged"),
        (overwritten, "is damaged"),
        (without_a_table, "lacks entries"),
        (lambda path: sql(path, "CREATE TABLE counters (name)"), "another program's database"),
        (lambda path: path.write_text("my notes\n" * 100), "not a SQLite database"),
        (lambda path: path.write_text("\n"), "not a SQLite database"),
    ],
)
def test_an_unusable_file_is_refused_and_left_untouched(path, store, make, cause):
    make(path)
    before = path.read_bytes()
    for step in (lambda: store.admit(DIAL, "t"), lambda: store.usage(DIAL), lambda: store.forget("c")):
        with pytest.raises(StoreError, match=cause) as caught:
            step()
        assert str(path) in str(caught.value)
    store.close()
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_newer_stores_unmerged_log_is_left_too(path, store):
    source = path.with_name("source.db")
    fill(source)
    with closing(sqlite3.connect(source, isolation_level=None)) as db:
        db.execute("PRAGMA user_version = 4")
        copies = [shutil.copy(f"{source}{ending}", path.with_name(path.name + ending)) for ending in ("", "-wal")]
    before = [copy.read_bytes() for copy in copies]
    with pytest.raises(StoreError, match="newer"):
        store.admit(DIAL, "t")
    assert [copy.read_bytes() for copy in copies] == before


def test_an_upgrade_by_another_process_stops_an_open_store(path, store):
    store.admit(DIAL, "t")
    sql(path, "PRAGMA user_version = 4")
    with pytest.raises(StoreError, match="newer"):
        store.admit(DIAL, "u")
    assert sql(path, "SELECT used FROM counters") == [(1,)]


def test_lost_journal_entries_are_noticed(path, store):
    fill(path)
    sql(path, "DELETE FROM entries")
    with pytest.raises(StoreError, match="lost entries"):
        store.read("c", Cursor())


def test_a_damaged_amount_is_not_taken_for_zero(path, store):
    store.admit(DIAL, "t")
    sql(path, "UPDATE counters SET billionths = 'many'")
    with pytest.raises(StoreError, match="not a number"):
        store.admit(DIAL, "u")


def test_opening_does_not_read_a_large_file_whole(path, store, opened, url):
    store.admit(DIAL, "t", Entry("c", "x" * 10**6))
    store.close()
    with path.open("r+b") as file:
        file.seek(500_000)
        file.write(b"\xff" * 8192)
    reopened = opened(url)
    assert reopened.usage(DIAL)[0].used == 1
    with pytest.raises(StoreError, match="is damaged"):
        reopened.read("c", Cursor())


def test_a_first_use_imports_nothing_heavy(url):
    program = """import sys, types
package = sys.modules["statusbar"] = types.ModuleType("statusbar")  # leaves out what the package itself imports
package.__path__ = [sys.argv[2]]
from statusbar.stores import open_store
open_store(sys.argv[1]).admit([], "t")
print(*sys.modules)"""
    command = [sys.executable, "-S", "-c", program, url, *statusbar.__path__]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "sqlite3" in loaded
    assert not loaded & {"asyncio", "dataclasses", "difflib", "pathlib", "random", "secrets", "urllib.request"}


def test_any_file_name_is_opened_as_it_is(tmp_path, opened):
    name = "a b?mode=ro#%41商.db"
    opened(f"sqlite:///{tmp_path}/{quote(name)}").admit(DIAL, "t")
    assert (tmp_path / name).exists()


def test_an_empty_file_becomes_a_store(path, store):
    path.touch()
    assert store.admit(DIAL, "t").usage[0].used == 1


def test_a_missing_folder_or_a_folder_is_named(tmp_path, opened):
    for place, cause in ((tmp_path / "typo" / "a.db", "folder does not exist"), (tmp_path, "is a folder")):
        with pytest.raises(StoreError, match=cause):
            opened(f"sqlite:///{place}").admit(DIAL, "t")


def test_a_lock_refuses_all_waiting_threads_in_one_timeout_and_reads_go_on(path, url, opened):
    store = opened(url, timeout="300ms")
    store.admit(DIAL, "t")
    with closing(sqlite3.connect(path, isolation_level=None)) as holder, ThreadPoolExecutor(30) as pool:
        holder.execute("BEGIN IMMEDIATE")
        started = time.monotonic()
        waiting = [pool.submit(store.admit, DIAL, str(n)) for n in range(30)]
        assert store.usage(DIAL)[0].used == 1
        assert all("stayed locked by another writer for 0.3 s" in str(future.exception()) for future in waiting)
        assert time.monotonic() - started < 5  # waiting in turn would take nine seconds
    assert store.admit(DIAL, "u").usage[0].used == 2


def test_a_brief_lock_is_waited_out(path, store):
    store.admit(DIAL, "t")
    holder = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    holder.execute("BEGIN IMMEDIATE")
    threading.Timer(0.2, holder.close).start()
    assert store.admit(DIAL, "u").usage[0].used == 2


def test_a_full_disk_refuses_and_loses_nothing(store):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        for admitted in range(1000):
            try:
                store.admit(DIAL, str(admitted), Entry("c", "x" * 5000))
            except StoreError as error:
                return admitted, str(error)

    admitted, cause = Forked(fill_the_disk).result()
    assert "disk" in cause
    assert store.usage(DIAL)[0].used == len(store.read("c", Cursor()).entries) == admitted > 0


def test_processes_can_race_to_create_the_file(store):
    start = time.time() + 0.5

    def first_call():
        time.sleep(max(0, start - time.time()))
        return store.admit(DIAL, "t").usage[0].used

    assert sorted(child.result() for child in [Forked(first_call) for _ in range(16)]) == list(range(1, 17))


def test_expired_rows_are_deleted_by_later_writes(path, url, opened, monkeypatch):
    store, now = opened(url, retention=10), 0
    monkeypatch.setattr(time, "time", lambda: now)
    for now in range(200):
        name = str(now)
        charges = [Charge(Counter("q", name, "", 10), 3), Charge(Counter("q", "t", name, 1e6), 3)]
        store.admit(charges, name, Entry(name, "text", values={"key": "value"}))
    tables = ("counters", "calls", "conversations", "entries", "keyed_values")
    assert [sql(path, f"SELECT count(*) FROM {table}")[0][0] for table in tables] == [20, 20, 10, 10, 10]


def test_a_conversation_of_windows_alone_leaves_nothing_behind(path, store):
    store.admit([Charge(Counter("q", "t", "unnamed", 0.01), 3)], "t")
    time.sleep(0.02)
    store.append(Entry("c", "text"), "v1")
    store.forget("c")
    assert [sql(path, f"SELECT * FROM {table}") for table in ("counters", "calls", "conversations")] == [[], [], []]
