"""PostgreSQL servers that are down, hung or set up oddly, lost replies, and tables that are not ours."""

import os
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from statusbar.stores import DataLost, StoreError, StoreTimeout, open_store, postgres_format
from statusbar.stores.protocol import Charge, Counter, Cursor, Entry
from tests.support.docs import ROOT
from tests.support.stores import Forked

ACME = Counter("dial per merchant", "acme")
DIAL = [Charge(ACME, 3)]
TABLES = ["layout", "receipts", "counters", "calls", "conversations", "entries", "keyed_values"]


@pytest.fixture
def schema(postgres_url):
    return postgres_url.rpartition("=")[2]


@pytest.fixture
def admin(postgres_server, schema):
    with postgres_server.client() as client:
        client.execute(f"SET search_path = {schema}")
        yield client


def contents(admin):
    names = admin.execute(
        "SELECT relname FROM pg_class WHERE relnamespace = current_schema::regnamespace AND relkind = 'r'"
    )
    found = {name: admin.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names.fetchall()}
    return found, admin.execute("SELECT oid FROM pg_proc WHERE pronamespace = current_schema::regnamespace").fetchall()


def eventually(condition):
    for _ in range(2000):
        with suppress(StoreTimeout):
            if answer := condition():
                return answer
        time.sleep(0.01)
    pytest.fail("it never happened")


def is_waited_for(admin):
    return admin.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]


class Relay(socketserver.BaseRequestHandler):
    """Carries messages to the real server, and loses the steps that the test asks it to."""

    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            while message := self.request.recv(1 << 20):
                is_step = b"CALL " in message
                self.server.steps += is_step
                fault = self.server.faults.pop(0) if is_step and self.server.faults else None
                if fault == "request":
                    return
                upstream.sendall(message)
                reply = b""
                while reply[-6:-1] != b"Z\0\0\0\5":  # the server's "ready for a query"
                    if not (piece := upstream.recv(1 << 20)):
                        return
                    reply += piece
                if fault == "reply":
                    return
                if fault != "silence":
                    self.request.sendall(reply)


@pytest.fixture
def lossy(postgres_server, postgres_url, opened):
    """A store behind a relay, and the relay."""
    opened(postgres_url).usage(DIAL)  # makes the tables
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.upstream, relay.faults, relay.steps = True, postgres_server.port, [], 0
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        url = postgres_url.replace(f":{postgres_server.port}/", f":{relay.server_address[1]}/")
        yield opened(url, timeout=2, sslmode="disable", gssencmode="disable"), relay
        relay.shutdown()


@pytest.mark.parametrize("fault", ["request", "reply", pytest.param("silence", marks=pytest.mark.slow)])
def test_a_step_sent_twice_happens_once(lossy, fault):
    store, relay = lossy
    store.admit(DIAL, "a")
    store.admit(DIAL, "b")
    relay.faults.append(fault)
    assert store.append(Entry("c", "step"), "v1")
    relay.faults.append(fault)
    answer = store.admit(DIAL, "c", Entry("c", "ran", "v1"))
    assert (answer.refused_by, answer.usage[0].used) == (None, 3)
    relay.faults.append(fault)
    assert store.admit(DIAL, "d").refused_by == 0
    relay.faults.append(fault)
    store.refund(DIAL, "c", Entry("c", "refunded"))
    assert (relay.faults, store.usage(DIAL)[0].used) == ([], 2)
    assert store.read("c", Cursor()).entries == ["step", "ran", "refunded"]


def test_two_lost_replies_are_an_error_and_count_as_one_call(lossy):
    store, relay = lossy
    relay.faults += ["reply", "reply"]
    with pytest.raises(StoreError, match="unavailable"):
        store.admit(DIAL, "a")
    assert store.usage(DIAL)[0].used == 1


def test_a_step_is_one_round_trip(lossy):
    store, relay = lossy
    store.admit([*DIAL, Charge(Counter("q", "t", "c", 60), 3)], "a", Entry("c", "ran", values={"a": "1"}))
    assert relay.steps == 1


@pytest.mark.parametrize("url", ["postgres_url", "pgbouncer_url"])
def test_many_workers_make_the_tables_at_once(request, url):
    url = request.getfixturevalue(url)
    go, start = os.pipe()

    def work():
        os.read(go, 1)
        return open_store(f"{url}&timeout=30").admit([Charge(ACME, 5)], uuid.uuid4().hex).refused_by

    children = [Forked(work) for _ in range(12)]
    os.write(start, b"x" * 12)
    assert [child.result() for child in children].count(None) == 5
    os.close(go), os.close(start)


@pytest.mark.parametrize("level", ["serializable", "repeatable%5C%20read"])
def test_the_limit_holds_at_any_default_isolation(postgres_url, opened, level):
    stores = [opened(postgres_url, options=f"-cdefault_transaction_isolation%3D{level}") for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: stores[n % 4].admit([Charge(ACME, 40)], str(n)), range(80)))
    assert sorted(answer.usage[0].used for answer in answers if answer.refused_by is None) == list(range(1, 41))


def test_a_deadlock_with_another_program_does_not_reach_the_caller(postgres_server, postgres_url, admin, opened):
    store = opened(postgres_url, timeout=60, options="-cdeadlock_timeout%3D500ms")
    store.admit(DIAL, "a")
    before = postgres_server.log().count("deadlock detected")
    with ThreadPoolExecutor(1) as pool, admin.transaction():
        admin.execute("SET LOCAL deadlock_timeout = '60s'; LOCK entries")
        answer = pool.submit(store.admit, DIAL, "b", Entry("c", "ran"))
        eventually(lambda: is_waited_for(admin))
        admin.execute("LOCK counters")
        admin.execute("ROLLBACK; BEGIN")
        assert answer.result().usage[0].used == 2
    assert postgres_server.log().count("deadlock detected") > before


def test_a_step_that_waits_out_a_lock_is_not_done_later(postgres_url, schema, admin, opened):
    store = opened(postgres_url, timeout=1)
    store.admit(DIAL, "a")
    with admin.transaction():
        admin.execute("SELECT pg_advisory_xact_lock(%s)", [postgres_format.lock_of(schema)])
        assert store.usage(DIAL)[0].used == 1  # reads do not wait
        with pytest.raises(StoreTimeout, match="did not answer within 1 s"):
            store.admit(DIAL, "b")
        time.sleep(0.2)
    assert eventually(lambda: store.admit(DIAL, "c")).usage[0].used == 2


@pytest.mark.slow
@pytest.mark.parametrize("connected", [True, False])
def test_a_frozen_server_times_out_and_then_fails_at_once_until_it_is_back(start_postgres, opened, connected):
    server = start_postgres()
    opened(server.url).admit(DIAL, "a")
    store = opened(server.url, timeout=1)
    if connected:
        store.usage(DIAL)
    server.send_signal(signal.SIGSTOP)
    started = time.monotonic()
    for _ in range(30):
        with pytest.raises(StoreTimeout, match="did not answer within 1 s"):
            store.append(Entry("c", "x" * 20_000_000 if connected and not _ else "x"), "v1")  # too much for the socket
    assert time.monotonic() - started < 10
    server.send_signal(signal.SIGCONT)
    assert eventually(lambda: store.usage(DIAL))[0].used == 1


@pytest.mark.slow
def test_a_store_opens_while_its_server_is_down_and_no_crash_loses_a_charge(start_postgres, opened, caplog):
    server = start_postgres("synchronous_commit=off", "wal_writer_delay=10s")
    server.kill()
    store = opened(server.url, timeout="1h")
    with pytest.raises(StoreError, match=f"127.0.0.1:{server.port} is unavailable.*refused"):
        store.admit(DIAL, "a")
    server.start()
    charges = [*DIAL, Charge(ACME._replace(window=600), 3)]
    store.admit(charges, "b", Entry("c", "ran"))
    server.kill()
    server.start()  # the store's connection is now dead
    assert [usage.used for usage in store.admit(charges, "c").usage] == [2, 2]
    assert store.read("c", Cursor()).entries == ["ran"]
    assert [record for record in caplog.records if record.name == "psycopg.pool"] == []


def test_windows_follow_the_servers_clock(postgres_url, opened, monkeypatch):
    store, charges = opened(postgres_url), [Charge(ACME._replace(window=600), 1)]
    store.admit(charges, "a")
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 10**6)
    assert store.admit(charges, "b").refused_by == 0


def test_a_user_needs_only_a_schema_and_no_error_holds_its_password(postgres_server, schema, admin, opened):
    admin.execute(f"CREATE USER {schema} PASSWORD 'hunter2/@'; CREATE SCHEMA {schema} AUTHORIZATION {schema}")
    place = f"127.0.0.1:{postgres_server.port}"
    assert opened(f"postgres://{schema}:hunter2%2F%40@{place}/postgres", prefix=schema).admit(DIAL, "a").usage[0].used
    for url, cause in [
        (f"postgresql://{schema}:hunter2@{place}/postgres", "password authentication failed"),
        (f"postgresql://{schema}@{place}/postgres?password=hunter2", "password authentication failed"),
        (f"postgresql://{schema}:hunter2%2F%40@{place}/hunter2%2F%40", "does not exist"),
        (f"postgresql://{schema}:hunter2%2F%40@{place}/postgres?prefix=other", "permission denied"),
        (f"postgresql://{schema}:hunter2@{place}/postgres?sslmode=maybe", "sslmode"),
    ]:
        with pytest.raises(StoreError, match=cause) as caught:
            opened(url).usage(DIAL)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_prefixes_are_apart_and_looking_makes_no_store(postgres_server, postgres_url, schema, admin, opened):
    with closing(open_store(postgres_url, create=False)) as looker:
        with pytest.raises(StoreError, match="does not exist under this prefix"):
            looker.usage(DIAL)
        assert admin.execute("SELECT current_schema").fetchone() == (None,)
        urls = [postgres_url, f"{postgres_server.url}?prefix={schema.upper()}", f"{postgres_url}:a-b.c"]
        assert [opened(url).admit(DIAL, "a").usage[0].used for url in urls] == [1, 1, 1]
        assert looker.usage(DIAL)[0].used == 1


@pytest.mark.parametrize("table", ["orders", "layout"])
def test_another_programs_schema_is_left_untouched(postgres_url, schema, admin, opened, table):
    admin.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {table} AS SELECT 1 AS one")
    before = contents(admin)
    with pytest.raises(StoreError, match="another program's tables"):
        opened(postgres_url).admit(DIAL, "a")
    assert contents(admin) == before


@pytest.mark.parametrize("functions", ["kept", "dropped"])
def test_a_newer_layout_is_left_untouched(postgres_url, admin, opened, functions):
    running = opened(postgres_url)
    running.admit(DIAL, "a")
    admin.execute("UPDATE layout SET statusbar_format = 2")
    if functions == "dropped":
        admin.execute(f"DROP PROCEDURE statusbar_run_{postgres_format._CODE}")
    before = contents(admin)
    for store in (running, opened(postgres_url)):
        for step in (lambda store=store: store.admit(DIAL, "b"), store.accept_loss):
            with pytest.raises(StoreError, match="has format 2, newer than this release's 1"):
                step()
    assert contents(admin) == before


@pytest.mark.parametrize(
    "loss",
    [
        *(f"{verb} {', '.join(TABLES)}" for verb in ("TRUNCATE", "DROP TABLE")),
        *(f"DROP TABLE {table}" for table in TABLES),
        *(f"DELETE FROM {table}" for table in ("layout", "receipts", "counters")),
    ],
)
def test_a_table_that_is_dropped_or_emptied_is_a_loss(postgres_url, admin, opened, loss):
    def step(store):
        name = uuid.uuid4().hex
        return store.admit([Charge(ACME._replace(window=60), 3)], name, Entry(name, "ran", values={"a": "1"}))

    step(store := opened(postgres_url))
    admin.execute(loss)
    for worker in (store, opened(postgres_url)):
        with pytest.raises(DataLost):
            step(worker)
    assert opened(postgres_url).accept_loss()
    assert step(store).usage[0].used == (1 if "counters" in loss else 2)


@pytest.mark.slow
def test_a_database_that_is_made_again_is_a_loss(postgres_server, schema, admin, opened):
    create = f"CREATE DATABASE {schema} TEMPLATE template0 ENCODING 'SQL_ASCII'"
    admin.execute(create)
    store = opened(url := postgres_server.url.removesuffix("postgres") + schema)
    store.admit(DIAL, "a", Entry("商", "商\0"))
    assert store.read("商", Cursor()).entries == ["商\0"]
    admin.execute(f"DROP DATABASE {schema} WITH (FORCE)")
    admin.execute(create)
    for worker in (store, opened(url)):
        with pytest.raises(DataLost):
            worker.usage(DIAL)


def test_later_writes_delete_what_has_expired_and_an_idle_worker_goes_on(postgres_url, admin, opened):
    idle, busy = opened(postgres_url, retention="1ms"), opened(postgres_url)
    charges = [Charge(Counter("q", "t", name, 0.001), None) for name in ("", "c")]
    idle.admit(charges, "a", Entry("c", "ran", values={"a": "1"}))
    admin.execute("UPDATE receipts SET expires = 0")
    time.sleep(0.01)
    for ticket in range(15):
        busy.admit([Charge(ACME, None)], str(ticket))
    rows = {table: len(found) for table, found in contents(admin)[0].items() if found}
    assert rows == {"layout": 1, "receipts": 15, "counters": 2}
    assert idle.usage(DIAL)[0].used == 15


@pytest.mark.slow
def test_the_manuals_command_starts_a_server(postgres_server):
    from benchmarks.stress.postgres_server import private_folder

    (command,) = (
        line for line in (ROOT / "docs/reference/stores.md").read_text().splitlines() if line.startswith("initdb ")
    )
    folder, as_owner = private_folder()
    options = {"env": {"PATH": f"{postgres_server.programs}:/usr/bin:/bin"}, "capture_output": True, **as_owner}
    url = f"postgresql:///postgres?host={folder}/pgdata"

    def as_the_servers_user():
        store = open_store(url)
        if "user" in as_owner:
            os.setuid(as_owner["user"])
        return store.admit(DIAL, "a").usage[0].used

    try:
        subprocess.run(command, shell=True, check=True, **options)
        assert Forked(as_the_servers_user).result() == 1
    finally:
        subprocess.run("pg_ctl -D pgdata stop", shell=True, **options)
        shutil.rmtree(folder)


def test_psycopg_is_imported_only_for_its_url_and_its_extra_is_named():
    program = """
import sys
from statusbar.stores import open_store
open_store("sqlite:///never-made.db")
assert "psycopg" not in sys.modules
sys.modules["psycopg"] = None
open_store("postgresql://127.0.0.1")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "needs the postgres extra" in result.stderr and "pip install '.[postgres]'" in result.stderr
