"""Saved stores of every layout, the upgrade from the first, and a worker of the first release beside a new one."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from statusbar.stores import StoreError, sqlite_format
from statusbar.stores.protocol import Charge, Counter, Cursor, Entry
from tests.statusbar.stores.saved.record_layout import CENTURY, COUNTERS
from tests.support.stores import Forked

SAVED = Path(__file__).with_name("saved")
RELEASE = "5bda4a5"

# Dials once for each line that it reads, under a shared limit of 3 a day, and prints the result.
OLD_WORKER = """
import sys
from statusbar import Quota, StatusBar
from statusbar.stores import sqlite_format
assert sqlite_format.VERSION == 1
bar = StatusBar([Quota("dial", 3, scope="shared", window=86400)], sys.argv[1])
dial = bar.guard(lambda: "ran", name="dial")
for line in sys.stdin:
    if line.strip():
        with bar.conversation(line.strip()):
            print(repr(dial()), flush=True)
    else:
        print(repr(dial()), flush=True)
"""


@pytest.fixture(params=["sqlite", "redis"])
def copy_of(request, tmp_path):
    """Gives the URL of a copy of a saved store."""

    def copy(folder):
        if request.param == "sqlite":
            return f"sqlite:///{shutil.copy(SAVED / folder / 'state.db', tmp_path)}"
        server = request.getfixturevalue("start_redis")()
        with server.client() as client:
            for line in (SAVED / folder / "redis.jsonl").read_text().splitlines():
                client.execute_command(*json.loads(line))
        return server.url

    return copy


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = ["git", "archive", RELEASE, "statusbar"]
    packed = shutil.which("git") and subprocess.run(archive, cwd=SAVED.parents[3], capture_output=True).stdout
    if not packed:
        pytest.skip(f"this clone lacks the first release, commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], cwd=folder, input=packed, check=True)
    return folder


def contents(store):
    names = ("", "ticket:1", "summarised", "cut short", "held")
    return [(dict(store.counters(name)), store.read(name, Cursor())) for name in names]


def test_the_current_layout_has_a_saved_store():
    assert (SAVED / f"layout{sqlite_format.VERSION}").is_dir()


@pytest.mark.parametrize("layout", ["layout2", "layout3"])
def test_a_later_layout_opens_whole(copy_of, opened, layout):
    store = opened(copy_of(layout))
    held = {**dict(store.counters()), **dict(store.counters("ticket:1"))}
    assert held == dict.fromkeys(COUNTERS, Decimal("1000000000000000000.2"))
    assert list(store.read("ticket:1", Cursor()).entries) == ["first", "one", "cents", "huge"]
    assert list(store.lookup("ticket:1", ["checkpoint", "bar"])) == ["商家", "huge"]
    store.refund([Charge(counter, None, 10**18 - 1) for counter in COUNTERS], "huge")
    assert {usage.used for usage in store.usage([Charge(counter, None) for counter in COUNTERS])} == {Decimal("1.2")}


def test_layout_1_keeps_everything_and_takes_amounts_and_values(copy_of, opened):
    store = opened(copy_of("v1"))
    before = contents(store)
    assert list(store.lookup("ticket:1", ["a"])) == [None]
    store.append(Entry("new", "text", values={"a": "1"}), "v1")
    assert (contents(store), list(store.lookup("new", ["a"]))) == (before, ["1"])
    counts = before[0][0]
    assert sorted((bool(counter.window), used) for counter, used in counts.items()) == [
        (False, 3),
        (True, 1),
        (True, 3),
    ]
    charges = [Charge(counter, used + 1, Decimal("0.75")) for counter, used in counts.items()]
    assert [usage.used for usage in store.admit(charges, "a").usage] == [n + Decimal("0.75") for n in counts.values()]
    refusal = store.admit([charge for charge in charges if charge.counter.window], "b")
    assert refusal.refused_by == 0
    assert all(CENTURY / 2 < usage.opens_in < CENTURY for usage in refusal.usage)
    store.refund(charges, "a")
    assert contents(store) == before


def test_many_processes_upgrade_one_store_at_once(copy_of, opened):
    store, start = opened(copy_of("v1")), time.time() + 0.5

    def work():
        time.sleep(max(0, start - time.time()))
        counter = next(counter for counter, _ in store.counters() if not counter.window)
        return store.admit([Charge(counter, None)], str(os.getpid())).usage[0].used

    assert sorted(child.result() for child in [Forked(work) for _ in range(16)]) == list(range(4, 20))


def test_an_upgrade_that_fails_part_way_leaves_layout_1(tmp_path, opened):
    path = shutil.copy(SAVED / "v1" / "state.db", tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("CREATE TABLE keyed_values (in_the_way)")
        before = list(db.iterdump())
        with pytest.raises(StoreError, match="already exists"):
            opened(f"sqlite:///{path}").admit([], "t")
        assert (list(db.iterdump()), db.execute("PRAGMA user_version").fetchone()) == (before, (1,))


def test_calls_of_layout_1_expire_and_are_deleted(tmp_path, opened, monkeypatch):
    path = shutil.copy(SAVED / "v1" / "state.db", tmp_path)
    store, later = opened(f"sqlite:///{path}"), time.time() + 2 * CENTURY
    monkeypatch.setattr(time, "time", lambda: later)
    assert [used for _, used in store.counters()] == [3]
    store.append(Entry("new", "text"), "v1")
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT 1 FROM calls UNION ALL SELECT 1 FROM counters WHERE span").fetchall() == []


def test_an_old_worker_carries_on_until_a_new_one_writes_and_is_then_refused(release, durable_url, opened):
    command, environment = [sys.executable, "-c", OLD_WORKER, durable_url], {**os.environ, "PYTHONPATH": str(release)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=release, env=environment, **pipes) as worker:

        def dial(conversation=""):
            print(conversation, file=worker.stdin, flush=True)
            return worker.stdout.readline().strip()

        store = opened(durable_url)
        assert dial("ticket:1") == "'ran'"
        ((counter, _),) = store.counters()
        assert counter == Counter("dial in 86400s", "", "", 86400)
        assert dial() == "'ran'"  # reading did not upgrade the store
        assert store.admit([Charge(counter, 3, Decimal("0.5"))], "new").usage[0].used == Decimal("2.5")
        before = contents(store)
        assert all("format 3" in dial(name) for name in ("", "ticket:1", "held"))
    restarted = subprocess.check_output(command, cwd=release, env=environment, input="\n", text=True)
    assert "format 3" in restarted
    assert contents(store) == before
