"""Real Redis servers on loopback. tests/conftest.py offers these fixtures to every test."""

import os
import shutil
import uuid
from contextlib import ExitStack

import pytest


def _server_class():
    if shutil.which("redis-server") is None:
        reason = "redis-server is not on PATH (on Debian: apt-get install redis-server)"
        if os.environ.get("STATUSBAR_REQUIRE_SERVICES") == "1":
            pytest.fail(f"{reason}, and STATUSBAR_REQUIRE_SERVICES=1 forbids skipping", pytrace=False)
        pytest.skip(reason)
    from benchmarks.stress.redis_server import RedisServer

    return RedisServer


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """One server for the whole run. A test that stops or reconfigures a server uses `start_redis`."""
    with _server_class()(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The URL of an empty store. It already has a query, so add options with `&`."""
    return f"{redis_server.url}/0?prefix=test-{uuid.uuid4().hex}"


@pytest.fixture
def start_redis(tmp_path_factory):
    """Starts a server of the test's own, with the given redis-server flags."""
    server_class = _server_class()
    with ExitStack() as servers:
        yield lambda *flags: servers.enter_context(server_class(tmp_path_factory.mktemp("redis"), *flags))
