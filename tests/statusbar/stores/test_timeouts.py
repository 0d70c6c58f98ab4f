"""After a timeout, steps fail at once until the store answers again."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from statusbar.stores import StoreTimeout, open_store
from statusbar.stores.protocol import Charge, Counter
from tests.support.stores import Forked, with_options

DIAL = [Charge(Counter("dial", ""), None)]
HOLD = """import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("BEGIN IMMEDIATE")
print(flush=True)
input()"""


@pytest.fixture(params=["sqlite locked", "redis frozen", "redis paused"])
def hang(request, tmp_path):
    """A store's URL, and a context in which it does not answer."""
    server = request.getfixturevalue("start_redis")() if "redis" in request.param else None

    @contextmanager
    def locked():
        command = [sys.executable, "-S", "-c", HOLD, tmp_path / "state.db"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            try:
                yield
            finally:
                holder.kill()

    @contextmanager
    def frozen():
        server.process.send_signal(signal.SIGSTOP)
        yield
        server.process.send_signal(signal.SIGCONT)

    @contextmanager
    def paused():
        server.client().execute_command("CLIENT PAUSE 60000 WRITE")
        yield
        server.client().execute_command("CLIENT UNPAUSE")

    url = with_options(server.url if server else f"sqlite:///{tmp_path}/state.db", timeout="200ms")
    return url, {"locked": locked, "frozen": frozen, "paused": paused}[request.param.split()[1]]


def charge(store):
    with suppress(StoreTimeout):
        return store.admit(DIAL, os.urandom(8).hex())


def eventually(condition):
    return any(condition() or time.sleep(0.01) for _ in range(2000))


def probes():
    return {thread for thread in threading.enumerate() if thread.name == "statusbar-probe"}


def test_no_caller_waits_a_second_time_and_the_store_comes_back(hang, opened, monkeypatch):
    url, hung = hang
    store, before, waits, caller = opened(url), probes(), [], threading.current_thread()
    assert charge(store)

    def watch(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: waits.append(threading.current_thread()) or real(*a, **k))

    with hung():
        assert not charge(store)
        time.sleep(0.3)  # a probe has timed out too
        watch(time, "sleep")
        watch(pytest.importorskip("redis.connection").Connection, "read_response")
        assert not any(charge(store) for _ in range(20))
        assert caller not in waits
    assert eventually(lambda: probes() <= before)
    assert charge(store)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_in_the_outage_recovers(hang, opened):
    url, hung = hang
    store = opened(url)
    assert charge(store)
    with hung():
        assert not charge(store)
        child = Forked(lambda: eventually(lambda: charge(store)))
    assert child.result()


@pytest.mark.parametrize("end", ["closed", "collected"])
def test_no_thread_outlives_the_store(hang, end):
    url, hung = hang
    before, store = probes(), open_store(url)
    assert charge(store)
    with hung():
        assert not charge(store)
        assert len(probes() - before) == 1
        if end == "closed":
            store.close()
            assert probes() <= before
        else:
            del store
            assert eventually(lambda: gc.collect() >= 0 and probes() <= before)
