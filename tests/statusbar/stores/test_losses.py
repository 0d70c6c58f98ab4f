"""A store that loses data stops every worker until an operator accepts the loss."""

import json
import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from statusbar import Quota, Refusal, StatusBar
from statusbar.cli import app
from statusbar.stores import DataLost
from statusbar.stores.losses import KEPT_WRITES
from statusbar.stores.protocol import Charge, Counter, Cursor, Entry
from tests.support.stores import Forked

DIAL = [Charge(Counter("dial", ""), None)]
WINDOWED = [Charge(Counter("pay", "", "", 600), None, Decimal("2.5"))]


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


class SQLite:
    def __init__(self, folder):
        self.path, self.backup = folder / "state.db", folder / "backup.db"
        self.url = f"sqlite:///{self.path}"

    def save(self):
        copy_database(self.path, self.backup)

    def deleted(self):
        for file in self.path.parent.glob("state.db*"):
            file.unlink()

    def deleted_without_its_log(self):
        self.path.unlink()

    def replaced(self):
        self.deleted()
        shutil.copy(self.backup, self.path)

    def restored(self):
        copy_database(self.backup, self.path)


class Redis:
    def __init__(self, server):
        self.server, self.url = server, server.url

    def save(self):
        self.server.client().save()

    def flushed(self):
        self.server.client().flushall()

    def restarted(self):
        self.server.kill()
        self.server.start()


class Postgres:
    def __init__(self, server, url):
        self.server, self.url, self.schema = server, url, url.rpartition("=")[2]

    def run(self, statements):
        with self.server.client() as client:
            client.execute(f"SET search_path = {self.schema}; {statements}")

    def save(self):
        command = [self.server.programs / "pg_dump", "--schema", self.schema, self.server.url]
        self.dump = subprocess.run(command, capture_output=True, check=True).stdout

    def schema_dropped(self):
        self.run(f"DROP SCHEMA {self.schema} CASCADE")

    def dump_loaded(self):
        self.schema_dropped()
        command = [self.server.programs / "psql", "-X", "--set", "ON_ERROR_STOP=1", self.server.url]
        subprocess.run(command, input=self.dump, capture_output=True, check=True)


LOSSES = ["deleted", "deleted_without_its_log", "replaced", "restored", "flushed", "restarted"]
LOSSES += ["schema_dropped", pytest.param("dump_loaded", marks=pytest.mark.slow)]


@pytest.fixture(params=LOSSES)
def place(request, tmp_path):
    """A store's URL, with `save` to take a backup and `lose` to lose what came after it, or everything."""
    if hasattr(Postgres, request.param):
        found = Postgres(*map(request.getfixturevalue, ("postgres_server", "postgres_url")))
    else:
        found = SQLite(tmp_path) if hasattr(SQLite, request.param) else Redis(request.getfixturevalue("start_redis")())
    found.lose = getattr(found, request.param)
    found.kept = int(request.param in ("replaced", "restored", "restarted", "dump_loaded"))
    return found


def charge(store, charges=DIAL):
    return store.admit(charges, os.urandom(8).hex()).usage[0].used


def is_stopped(store):
    try:
        store.usage(DIAL)
    except DataLost as error:
        return "statusbar store accept-loss" in str(error)
    return False


def test_every_worker_stops_until_the_loss_is_accepted(place, opened):
    writer, reader, idle = (opened(place.url) for _ in range(3))
    charge(writer)
    place.save()
    assert (charge(writer), reader.usage(DIAL)[0].used, idle.usage(DIAL)[0].used) == (2, 2, 2)
    place.lose()
    assert is_stopped(reader)
    assert all(map(is_stopped, [opened(place.url), writer, reader]))
    for step in (lambda: charge(writer), lambda: writer.append(Entry("c", "text"), "v")):
        with pytest.raises(DataLost):
            step()
    assert [opened(place.url).accept_loss() for _ in range(2)] == [True, False]
    assert [charge(one) - place.kept for one in (idle, writer, reader, opened(place.url))] == [1, 2, 3, 4]
    place.lose()
    assert is_stopped(writer)


def test_a_new_workers_writes_do_not_hide_the_loss(place, opened):
    witness = opened(place.url)
    charge(witness)
    place.save()
    charge(witness)
    place.lose()
    newcomer = opened(place.url)
    for _ in range(5):
        charge(newcomer)
    assert is_stopped(witness) and is_stopped(newcomer)


def test_losing_the_mark_does_not_accept_the_loss(place, opened):
    witness, newcomer = opened(place.url), opened(place.url)
    charge(witness)
    place.save()
    charge(witness)
    place.lose()
    assert is_stopped(witness) and is_stopped(newcomer)
    place.lose()
    assert is_stopped(newcomer) and is_stopped(opened(place.url))
    assert opened(place.url).accept_loss()
    assert charge(newcomer) == place.kept + 1


def test_workers_in_other_processes_stop_and_go_on(place, opened, tmp_path):
    def wait(name):
        while not (tmp_path / name).exists():
            time.sleep(0.005)

    def work():
        charge(store := opened(place.url))
        (tmp_path / "charged").touch()
        wait("accepted")
        return charge(store)

    charge(store := opened(place.url))
    place.save()
    child = Forked(work)
    wait("charged")
    charge(store)
    place.lose()
    try:
        assert is_stopped(store)
        assert store.accept_loss()
    finally:
        (tmp_path / "accepted").touch()
    assert (child.result(), charge(store)) == (place.kept + 1, place.kept + 2)


def test_calls_follow_on_store_error_until_the_command(place, opened):
    def worker(**settings):
        bar = StatusBar([Quota("dial", 3)], opened(place.url), on_event=events.append, **settings)
        return bar.conversation("c")

    def dial(chat):
        return chat.guard(lambda: "ran", name="dial")()

    events = []
    chat = worker()
    dial(chat)
    place.save()
    assert [dial(chat), dial(chat)] == ["ran", "ran"]
    chat.next_bar()
    place.lose()
    assert isinstance(dial(chat), Refusal) and isinstance(dial(worker()), Refusal)
    assert dial(worker(on_store_error="allow")) == "ran"
    assert any(event.kind == "store_error" and "statusbar store accept-loss" in event.reason for event in events)
    done = CliRunner().invoke(app, ["store", "accept-loss", "--store", place.url])
    assert (done.exit_code, "Accepted the loss" in done.stdout) == (0, True)
    assert dial(chat) == "ran"
    assert f"{place.kept + 1}/3" in chat.next_bar()
    assert [dial(chat) for _ in range(3)].count("ran") == 2 - place.kept


def test_a_file_that_is_copied_over_is_noticed(tmp_path, opened):
    place = SQLite(tmp_path)
    charge(store := opened(place.url))
    place.save()
    charge(store)
    store.forget("c")  # empties the log
    assert store.usage(DIAL)[0].used == 2
    time.sleep(0.02)  # a file's times are coarse
    shutil.copyfile(place.backup, place.path)
    assert is_stopped(store)


@pytest.mark.parametrize("key", ["state", "calls", "due", "amounts"])
def test_an_evicted_key_of_the_shared_counts_is_a_loss(start_redis, opened, key):
    server = start_redis()
    charge(store := opened(server.url), DIAL + WINDOWED)
    server.client().delete(f"statusbar:{key}:")
    assert is_stopped(store) and is_stopped(opened(server.url))
    assert store.accept_loss()
    assert charge(store, WINDOWED) == (5 if key == "state" else Decimal("2.5"))


def test_retention_forget_reset_and_refunds_are_no_loss(url, opened):
    store = opened(url, retention="50ms")
    other = store if url == "memory://" else opened(url)
    brief = [Charge(Counter("q", "", "", 0.05), None, 2)]
    for undo in (
        lambda: store.refund(WINDOWED, "t"),
        lambda: store.reset([WINDOWED[0].counter]),
        lambda: store.forget("c"),
    ):
        store.admit(WINDOWED, "t", Entry("c", "text"))
        other.usage(DIAL)
        undo()
        assert not is_stopped(other)
    store.reset([WINDOWED[0].counter])
    store.admit(brief, "u", Entry("c", "text"))
    time.sleep(0.06)
    assert (other.read("c", Cursor()).entries, charge(other, brief), other.accept_loss()) == ([], 2, False)


@pytest.mark.slow
def test_a_worker_that_was_idle_for_many_writes_goes_on(durable_url, opened):
    idle, busy = opened(durable_url), opened(durable_url)
    for writes in (KEPT_WRITES - 1, KEPT_WRITES, KEPT_WRITES + 100):
        before = charge(idle)
        for _ in range(writes):
            charge(busy)
        assert idle.usage(DIAL)[0].used == before + writes


def test_the_command_makes_no_store(tmp_path):
    done = CliRunner().invoke(app, ["store", "accept-loss", "--store", f"sqlite:///{tmp_path}/typo.db"])
    assert (done.exit_code, "does not exist" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_a_short_lived_worker_can_hand_on_what_it_has_seen(place, opened):
    first, second = opened(place.url), opened(place.url)
    charge(first)
    place.save()
    second.seen = json.loads(json.dumps(first.seen))
    assert charge(second) == 2
    seen = json.dumps(second.seen)
    place.lose()
    third = opened(place.url)
    third.seen = json.loads(seen)
    assert is_stopped(third)
