"""`statusbar proxy`, in real processes."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest
from typer.testing import CliRunner

from benchmarks.proxy.processes import PROXY, started
from statusbar.cli import app
from tests.support import chat
from tests.support.proxy import ACME, AGENTS, GLOBEX, NAMED, THREE_DIALS, Chat, assert_valid_and_growing, on_loopback

UPSTREAM = ("--upstream", "http://model.test/v1")


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "statusbar.toml").write_text(THREE_DIALS)
    return tmp_path / "statusbar.toml"


@pytest.fixture
def served(monkeypatch):
    calls = []
    monkeypatch.setattr("statusbar.proxy.server.serve", lambda *arguments: calls.append(arguments))
    return calls


def test_by_default_it_listens_on_loopback_and_reads_the_folders_config(served, config):
    config.write_text(THREE_DIALS + "refund_failures = true\n")
    assert "refund_failures is ignored" in CliRunner().invoke(app, ["proxy", *UPSTREAM]).output
    assert [(options.config, *rest) for options, *rest in served] == [("statusbar.toml", "127.0.0.1", 8787, 1)]


@pytest.mark.parametrize(
    ("written", "flags", "mode"),
    [
        ("observe", [], "observe"),
        ("observe", ["--mode", "enforce"], "enforce"),
        ("observe", ["--show-only"], "observe"),
        ("enforce", ["--show-only"], "show"),
    ],
)
def test_the_mode_is_the_flags_or_else_the_configs(served, config, written, flags, mode):
    config.write_text(f'mode = "{written}"')
    CliRunner().invoke(app, ["proxy", *UPSTREAM, *flags])
    assert served[0][0].bar()._runtime.settings.mode == mode


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--upstream", "model.test"], "must be a URL"),
        (["--upstream", "https://ann:sk-secret@model.test"], "no user, password"),
        (["--upstream", "https://model.test?key=sk-secret"], "query"),
        ([*UPSTREAM, "--workers", "2"], "a store that they share"),
        ([*UPSTREAM, "--config", "missing.toml"], "missing.toml"),
        ([*UPSTREAM, "--store", "mongodb://x"], "A store URL"),
        ([*UPSTREAM, "--show-only", "--mode", "enforce"], "cannot go with"),
        ([*UPSTREAM, "--record", "statusbar.toml"], "statusbar.toml"),
    ],
)
def test_a_bad_set_up_is_named_before_anything_listens(served, flags, cause):
    result = CliRunner().invoke(app, ["proxy", *flags])
    assert (result.exit_code, served) == (2, [])
    assert cause in result.output and "sk-secret" not in result.output


def test_a_missing_extra_is_named():
    script = f"import sys; sys.modules.update(starlette=None, uvicorn=None); {PROXY[1]}"
    run = subprocess.run([sys.executable, "-c", script, "proxy", *UPSTREAM], capture_output=True, text=True)
    assert run.returncode == 2 and "pip install '.[proxy]'" in run.stderr


@pytest.mark.slow
def test_two_workers_share_a_redis(tmp_path, config, redis_url):
    models = []
    with ExitStack() as running:
        upstream = running.enter_context(on_loopback(lambda request: models[-1].handle(request)))
        flags = (*PROXY, "--upstream", upstream, "--config", str(config), "--store", redis_url)
        servers = [running.enter_context(started(tmp_path / f"{name}.log", *flags)) for name in "ab"]
        https = [running.enter_context(httpx2.Client(base_url=server.url, trust_env=False)) for server in servers]
        for number, (loop, headers) in enumerate((loop, headers) for loop in AGENTS for headers in (None, NAMED)):
            models.append(loop.provider([ACME], [ACME], [ACME, ACME, GLOBEX], [ACME], [GLOBEX], *[[ACME]] * 3))
            agent = loop(https, True, key=f"sk-{number}", headers=headers).run().say("Thanks.")
            assert agent.dialled == {"Acme": 3, "Globex": 2}
            assert_valid_and_growing(models[-1])

        models.append(Chat(*[[ACME]] * 99))
        request = {"url": "/v1/chat/completions", "json": chat.body([chat.user()]), "headers": NAMED}
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(lambda http: http.post(**request).json(), https * 8))
        assert sum("tool_calls" in reply["choices"][0]["message"] for reply in replies) == 3


@pytest.mark.slow
def test_workers_finish_a_stream_on_shutdown_and_log_no_key(tmp_path, config):
    stopping = threading.Event()

    def slow():
        first, *rest = chat.stream_events(chat.answer("Hello."))
        yield first
        stopping.wait(30)
        yield from rest

    log, store = tmp_path / "proxy.log", f"sqlite:///{tmp_path}/state.db"
    with (
        on_loopback(lambda request: chat.event_stream(slow())) as upstream,
        started(log, *PROXY, "--upstream", upstream, "--store", store, "--workers", "2") as server,
        httpx2.Client(base_url=server.url, headers={"authorization": "Bearer sk-header"}, trust_env=False) as http,
        http.stream("POST", "/v1/chat/completions?key=sk-query", content=json.dumps(chat.body([]))) as response,
    ):
        server.process.terminate()
        deadline = time.monotonic() + 20
        while "Waiting for connections to close" not in log.read_text():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        stopping.set()
        assert response.read().endswith(b"data: [DONE]\n\n")
        assert server.process.wait(30) == 0
    assert "/v1/chat/completions" in log.read_text() and "sk-" not in log.read_text()
