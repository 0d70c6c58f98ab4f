"""The `local` command, with a stand-in for llama-server. `.ci/real-model` runs it with the real one."""

import json
import os
import signal
import socket
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from benchmarks.local.server import LocalModelError, find_program, serving
from benchmarks.local.weights import MODELS

STAND_IN = """
import http.server, json, os, sys
options = sys.argv[1:]
json.dump({"pid": os.getpid(), "options": options}, open(sys.argv[0] + ".json", "w"))
if "--broken" in options:
    sys.exit("unknown model architecture")

class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

address = options[options.index("--host") + 1], int(options[options.index("--port") + 1])
http.server.HTTPServer(address, Health).serve_forever()
"""


@pytest.fixture
def server(tmp_path):
    path = tmp_path / "llama-server"
    path.write_text(f"#!{sys.executable}{STAND_IN}")
    path.chmod(0o755)
    return path


def start_local(server, code, model=None):
    if model is None:
        model = server.with_name("tiny.gguf")
        model.touch()
    command = [sys.executable, "-m", "benchmarks", "local", "--model", model, "--llama-server", server]
    command += ["--cache", server.parent]
    root = Path(__file__).parents[3]
    return subprocess.Popen([*command, "--", sys.executable, "-c", code], cwd=root, stdout=subprocess.PIPE, text=True)


def assert_stopped(server):
    with pytest.raises(ProcessLookupError):
        os.kill(json.loads(server.with_suffix(".json").read_text())["pid"], 0)


def test_the_command_gets_the_server_and_its_status_is_passed_on(server):
    code = "from os import environ as e; print(e['OPENAI_BASE_URL'], e['STATUSBAR_MODEL']); raise SystemExit(7)"
    process = start_local(server, code)
    url, model = process.communicate()[0].split()
    assert url.startswith("http://127.0.0.1:")
    assert (model, process.returncode) == ("tiny", 7)
    assert_stopped(server)


@pytest.mark.parametrize(
    ("model", "turn_marker"), [("SmolLM3-3B", "<|im_start|>"), ("granite-3.3-2b-instruct", "<|start_of_role|>")]
)
def test_a_named_model_is_served_from_the_cache_with_its_template(server, model, turn_marker):
    weights = server.with_name(f"{model}-{MODELS[model].quantisation}.gguf")
    weights.touch()
    process = start_local(server, "import os; print(os.environ['STATUSBAR_MODEL'])", model)
    assert process.communicate()[0].split() == [model]
    after = dict(pairwise(json.loads(server.with_suffix(".json").read_text())["options"]))
    assert after["--model"] == str(weights)
    assert turn_marker in Path(after["--chat-template-file"]).read_text()


def test_terminating_the_command_stops_the_server(server):
    with start_local(server, "import time; print(flush=True); time.sleep(600)") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
    assert_stopped(server)


def test_a_server_that_fails_shows_its_log(server):
    with pytest.raises(LocalModelError, match="unknown model architecture"), serving(server, ["--broken"]):
        pass


def test_a_port_in_use_is_refused(server):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(LocalModelError, match="cannot be used"),
        serving(server, [], taken.getsockname()[1]),
    ):
        pass


def test_a_missing_program_says_how_to_get_it(tmp_path):
    with pytest.raises(LocalModelError, match=r"Install llama\.cpp"):
        find_program(str(tmp_path / "llama-server"))
