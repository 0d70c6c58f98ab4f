"""Real PostgreSQL servers on loopback. tests/conftest.py offers these fixtures to every test."""

import os
import shutil
import subprocess
import time
import uuid
from contextlib import ExitStack
from importlib.util import find_spec

import pytest


def unavailable(reason):
    if os.environ.get("STATUSBAR_REQUIRE_SERVICES") == "1":
        pytest.fail(f"{reason}, and STATUSBAR_REQUIRE_SERVICES=1 forbids skipping", pytrace=False)
    pytest.skip(reason)


def _server(*settings):
    if find_spec("psycopg") is None:
        unavailable("the postgres extra is not installed")
    from benchmarks.stress import postgres_server

    if postgres_server.programs() is None:
        unavailable(postgres_server.MISSING)
    return postgres_server.PostgresServer(*postgres_server.NOT_SYNCING, *settings)


@pytest.fixture(scope="session")
def postgres_server():
    """One server for the whole run. A test that stops or reconfigures a server uses `start_postgres`."""
    with _server("max_connections=300") as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty store. It already has a query, so add options with `&`."""
    return f"{postgres_server.url}?prefix=test_{uuid.uuid4().hex}"


@pytest.fixture
def start_postgres():
    """Starts a server of the test's own, with the given settings."""
    with ExitStack() as servers:
        yield lambda *settings: servers.enter_context(_server(*settings))


@pytest.fixture
def pgbouncer_url(postgres_server, postgres_url):
    """An empty store behind a real PgBouncer, which passes two sessions round after every transaction."""
    if (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        unavailable("pgbouncer is not installed (on Debian: apt-get install pgbouncer)")
    from benchmarks.stress.ports import free_port
    from benchmarks.stress.postgres_server import private_folder

    (folder, as_owner), port = private_folder(), free_port()
    settings = folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres_server.port} user=statusbar\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
    )
    settings.chmod(0o644)
    log = folder / "log"
    with log.open("wb") as output, subprocess.Popen([program, settings], stderr=output, **as_owner) as process:
        try:
            while "process up" not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.01)
            yield postgres_url.replace(f":{postgres_server.port}/", f":{port}/")
        finally:
            process.kill()
    shutil.rmtree(folder)
