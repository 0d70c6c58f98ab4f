import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx2
import pytest
import uvicorn
from starlette.testclient import TestClient

from statusbar.proxy.app import create_app
from statusbar.proxy.options import Options
from tests.support.proxy import THREE_DIALS, on_loopback


@pytest.fixture
def config_file(tmp_path):
    def write(text=THREE_DIALS):
        (tmp_path / "statusbar.toml").write_text(text, encoding="utf-8")
        return str(tmp_path / "statusbar.toml")

    return write


@pytest.fixture
def proxy(config_file):
    """Starts a proxy before a mock upstream, and returns an HTTP client of it."""
    with ExitStack() as running:

        def start(handle, config=THREE_DIALS, upstream="http://model.test/v1", **options):
            options["store"] = options.get("store") or (None if "store" in config else "memory://")
            app = create_app(Options(upstream, config_file(config), **options), httpx2.MockTransport(handle))
            return running.enter_context(TestClient(app))

        yield start


@contextmanager
def _served(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.005)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)


@pytest.fixture
def live_proxy(config_file):
    """The same over real sockets on both sides."""
    with ExitStack() as running:

        def start(handle, config=THREE_DIALS, path="/v1", **options):
            upstream = running.enter_context(on_loopback(handle)) + path
            url = running.enter_context(_served(create_app(Options(upstream, config_file(config), **options))))
            return running.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=20))

        yield start
