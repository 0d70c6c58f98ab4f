"""Servers that are down, full or slow, lost replies, and data that is not ours."""

import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
import traceback

import pytest

from benchmarks.stress.ports import free_port
from benchmarks.stress.redis_server import DURABLE
from statusbar.stores import StoreError
from statusbar.stores.protocol import Charge, Counter, Cursor, Entry
from tests.support.stores import wait_for

EVICTS = ("--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
ACME = Counter("dial per merchant", "acme")
DIAL = [Charge(ACME, 3)]


def contents(server):
    with server.client() as client:
        return {key: client.dump(key) for key in client.scan_iter()}


class Relay(socketserver.BaseRequestHandler):
    """Carries commands to the real server, and loses the script calls that the test asks it to."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            while command := self.request.recv(1 << 20):
                fault = self.server.faults.pop(0) if b"EVALSHA" in command and self.server.faults else None
                if fault == "request":
                    return
                upstream.sendall(command)
                reply = upstream.recv(1 << 20)
                if fault == "reply":
                    return
                if fault != "silence":
                    self.request.sendall(reply)


@pytest.fixture
def lossy(redis_server, redis_url, opened):
    """A store behind a relay, and the list of faults for its next script calls."""
    opened(redis_url).usage(DIAL)  # loads the script
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.upstream, relay.faults = True, redis_server.port, []
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        url = redis_url.replace(f":{redis_server.port}/", f":{relay.server_address[1]}/")
        yield opened(url, timeout=1), relay.faults
        relay.shutdown()


@pytest.mark.parametrize("fault", ["request", "reply", "silence"])
def test_a_step_sent_twice_happens_once(lossy, fault):
    store, faults = lossy
    store.admit(DIAL, "a")
    store.admit(DIAL, "b")
    faults.append(fault)
    assert store.append(Entry("c", "step"), "v1")
    faults.append(fault)
    answer = store.admit(DIAL, "c", Entry("c", "ran", "v1"))
    assert (answer.refused_by, answer.usage[0].used) == (None, 3)
    faults.append(fault)
    store.refund(DIAL, "c", Entry("c", "refunded"))
    assert (faults, store.usage(DIAL)[0].used) == ([], 2)
    assert store.read("c", Cursor()).entries == ["step", "ran", "refunded"]


def test_a_refusal_whose_reply_is_lost_stays_a_refusal(lossy):
    store, faults = lossy
    for ticket in "abc":
        store.admit(DIAL, ticket)
    faults.append("reply")
    assert store.admit(DIAL, "d").refused_by == 0


def test_two_lost_replies_are_an_error_and_count_as_one_call(lossy):
    store, faults = lossy
    faults += ["reply", "reply"]
    with pytest.raises(StoreError, match="unavailable"):
        store.admit(DIAL, "a")
    assert store.usage(DIAL)[0].used == 1


def test_a_store_opens_while_its_server_is_down_and_outlives_crashes(start_redis, opened):
    server = start_redis("--appendonly", "yes", "--appendfsync", "always")
    server.kill()
    store = opened(server.url)
    with pytest.raises(StoreError, match=f"127.0.0.1:{server.port} is unavailable.*refused"):
        store.admit(DIAL, "a")
    server.start()
    charges = [*DIAL, Charge(ACME._replace(window=600), 3)]
    store.admit(charges, "b", Entry("c", "ran"))
    server.kill()
    server.start()  # the store's connection is now dead, and the server has forgotten the script
    assert [usage.used for usage in store.admit(charges, "c").usage] == [2, 2]
    assert store.read("c", Cursor()).entries == ["ran"]


def test_a_frozen_server_times_out_and_its_late_reply_is_not_reused(start_redis, opened):
    server = start_redis()
    store = opened(server.url, timeout="400ms")
    store.admit(DIAL, "a")
    server.process.send_signal(signal.SIGSTOP)
    started = time.monotonic()
    with pytest.raises(StoreError, match=r"did not answer within 0\.4 s"):
        store.admit(DIAL, "b")
    assert time.monotonic() - started < 4
    server.process.send_signal(signal.SIGCONT)
    wait_for(store)
    assert store.admit([Charge(Counter("other", ""), 0)], "c").refused_by == 0


def test_a_full_server_refuses_whole_and_can_still_be_cleared(start_redis, opened):
    server = start_redis()
    store = opened(server.url)
    store.admit(DIAL, "a", Entry("c", "ran"))
    before = contents(server)
    server.client().config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="is full"):
        store.admit(DIAL, "b", Entry("c", "ran"))
    assert (contents(server), store.usage(DIAL)[0].used) == (before, 1)
    store.forget("c")
    store.reset([ACME])
    assert (store.read("c", Cursor()).entries, store.usage(DIAL)[0].used) == ([], 0)


@pytest.mark.parametrize(
    ("flags", "cures"),
    [
        (DURABLE, []),
        ((*DURABLE, "--maxmemory", "100mb"), []),
        ((), ["appendonly yes"]),
        (("--appendonly", "yes"), ["appendfsync always"]),
        ((*DURABLE, *EVICTS), ["noeviction"]),
        ((*EVICTS, "--rename-command", "CONFIG", ""), ["appendonly yes", "noeviction"]),
        ((*EVICTS, "--rename-command", "INFO", ""), ["appendonly yes", "noeviction"]),
        (("--rename-command", "INFO", "", "--rename-command", "CONFIG", ""), []),
    ],
)
def test_settings_that_can_lose_counts_are_reported_once(start_redis, opened, caplog, flags, cures):
    store = opened(start_redis(*flags).url)
    assert [store.admit(DIAL, ticket).usage[0].used for ticket in "ab"] == [1, 2]
    assert len(caplog.messages) == bool(cures)
    assert all(cure in caplog.text for cure in cures)
    assert caplog.text.count(", so set ") == len(cures)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("SET", "statusbar:store:format", "agent-statusbar 4"), "format 4, newer than this release's 3; upgrade"),
        (("SET", "statusbar:store:format", "something else"), "another program's data"),
        (("RENAME", "statusbar:journal:c", "statusbar:store:format"), "another program's data"),
        (("HSET", "statusbar:state:", "ledger", "text"), "ledger cannot be read"),
        (("SET", "statusbar:journal:c", "text"), "damaged.*statusbar:journal:c$"),
        (("HSET", "statusbar:state:", '["dial per merchant", "acme", 0.0]', "many"), "count is not a number$"),
    ],
)
def test_newer_foreign_or_damaged_data_is_refused_and_left_untouched(start_redis, opened, change, cause):
    server = start_redis()
    store = opened(server.url)
    store.admit(DIAL, "a", Entry("c", "ran"))
    server.client().execute_command(*change)
    before = contents(server)
    with pytest.raises(StoreError, match=cause):
        store.admit([Charge(Counter("first", ""), 3), *DIAL], "b", Entry("c", "ran"))
    with pytest.raises(StoreError, match=cause):
        store.refund(DIAL, "a", Entry("c", "refunded"))
    assert contents(server) == before


def test_a_lost_journal_is_noticed(start_redis, opened):
    server = start_redis()
    store = opened(server.url)
    store.append(Entry("c", "text"), "v1")
    server.client().delete("statusbar:journal:c")
    with pytest.raises(StoreError, match="keys are gone"):
        store.read("c", Cursor())


@pytest.mark.parametrize("flags", [("--requirepass", "other"), ("--rename-command", "AUTH", ""), ()])
def test_a_refused_password_is_in_no_message(start_redis, opened, flags):
    password = "hunter2" * 30
    store = opened(start_redis(*flags).url.replace("//", f"//:{password}@"))
    with pytest.raises(StoreError) as caught:
        store.admit(DIAL, "a")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_password_database_prefix_and_socket(start_redis, opened):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        server = start_redis("--requirepass", "p@ss/+", "--unixsocket", f"{folder}/redis.sock")
        tcp = server.url.replace("//", "//:p%40ss%2F+@")
        opened(f"{tcp}/2", prefix="shop").admit(DIAL, "a")
        urls = [f"unix://{folder}/redis.sock?password=p%40ss/+&db=2&prefix=shop", f"{tcp}/2", f"{tcp}/1?prefix=shop"]
        assert [opened(url).usage(DIAL)[0].used for url in urls] == [1, 0, 0]


@pytest.mark.skipif(shutil.which("openssl") is None, reason="openssl is needed to make a certificate")
def test_tls_checks_the_certificate(start_redis, opened, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = ("--tls-cert-file", certificate, "--tls-key-file", key)
    start_redis("--tls-port", str(port), "--tls-auth-clients", "no", *files)
    assert opened(f"rediss://127.0.0.1:{port}", ssl_ca_certs=certificate).admit(DIAL, "a").usage[0].used == 1
    with pytest.raises(StoreError, match="certificate"):
        opened(f"rediss://127.0.0.1:{port}").admit(DIAL, "b")


def test_windows_use_the_servers_clock(redis_url, opened, monkeypatch):
    store, charges = opened(redis_url), [Charge(ACME._replace(window=600), 1)]
    store.admit(charges, "a")
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    answer = store.admit(charges, "b")
    assert answer.refused_by == 0
    assert 500 < answer.usage[0].opens_in <= 600


def test_nothing_but_plain_counts_is_kept_for_ever(start_redis, opened):
    server = start_redis()
    store, client = opened(server.url, retention="1h"), server.client()
    store.admit(
        [Charge(Counter("q", str(n), "", 0.2), 3, 2) for n in range(100)] + [Charge(ACME._replace(window=60), 3)], "a"
    )
    time.sleep(0.21)
    for ticket in "bc":
        charges = [*DIAL, Charge(Counter("q", "t", "c", 1e6), 9, 2), Charge(Counter("q", "t", "c"), 3)]
        store.admit(charges, ticket, Entry("c", "text", values={"key": "value"}))
    assert not client.exists("statusbar:amounts:")
    assert (client.zcard("statusbar:calls:"), client.zcard("statusbar:due:")) == (1, 1)
    lasting = {key for key in client.scan_iter() if not 0 < client.ttl(key) <= 3600}
    assert lasting == {b"statusbar:store:format", b"statusbar:state:"}
    store.forget("c")
    assert not client.keys("*:c")
