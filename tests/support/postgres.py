"""Real PostgreSQL servers on loopback. tests/conftest.py offers these fixtures to every test."""

import os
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
