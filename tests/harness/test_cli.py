"""The commands, against a scripted model served over HTTP on loopback."""

import json
import shlex
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from inspect import signature
from pathlib import Path

import httpx2
import pytest
from openai import OpenAI
from typer.testing import CliRunner

from harness import Outcome, ScriptedModel
from harness.cli import EXIT_CODES, app
from harness.demo import stubborn
from statusbar import StatusBar

SERVER = [sys.executable, str(Path(__file__).parent / "fixtures" / "calculator_server.py")]
LIST = ("list_files", {})


def invoke(*arguments, typed=None):
    return CliRunner().invoke(app, arguments, input=typed, catch_exceptions=False)


@pytest.fixture
def command():
    def command(script, *arguments, typed=None):
        model = ScriptedModel(script)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                response = model._handle(httpx2.Request("POST", self.path, content=body))
                self.send_response(response.status_code)
                for header in response.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.content)

            def log_message(self, *_): ...

        with model, HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                url = f"http://127.0.0.1:{server.server_port}/v1"
                return invoke(*arguments, "--model", "scripted", "--base-url", url, typed=typed), model.requests
            finally:
                server.shutdown()

    return command


def offered(request):
    return {tool["function"]["name"] for tool in request["tools"]}


def failure(status, message):
    return httpx2.Response(status, json={"error": {"message": message}}, headers={"retry-after-ms": "1"})


def test_a_run_shows_its_steps_prints_the_answer_and_leaves_a_trace(command):
    Path("work").mkdir()
    usage = {"prompt_tokens": 90, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 64}}
    answer = httpx2.Response(200, json={"choices": [{"message": {"content": "saved"}}], "usage": usage})
    script = [("write_file", {"path": "a.txt", "content": "hi"}), failure(429, "slow down"), answer]
    done, requests = command(script, "run", "save it", "--workspace", "work", "--extra-body", '{"top_k": 1}')
    assert (done.exit_code, done.stdout, Path("work/a.txt").read_text()) == (0, "saved\n", "hi")
    for shown in (
        "write_file",
        "wrote 2 bytes",
        "<agent_status>",
        "90 prompt tokens, 64 cached",
    ):
        assert shown in done.stderr
    assert ("HTTP 429; attempt 2" in done.stderr) == ("on_retry" in signature(OpenAI).parameters)
    assert requests[0]["top_k"] == 1
    [trace] = Path(".statusbar-agent").iterdir()
    assert json.loads(trace.read_text().splitlines()[-1])["usage"]["cached_tokens"] == 64


def test_the_shell_is_off_unless_asked_for_and_planning_cannot_write(command):
    usual = {"read_file", "write_file", "list_files", "search_files", "write_todos"}
    assert offered(command(["ok"], "run", "task")[1][0]) == usual
    assert offered(command(["ok"], "run", "task", "--shell")[1][0]) == usual | {"shell"}
    assert offered(command(["ok"], "run", "task", "--profile", "planning")[1][0]) == usual - {"write_file"}


@pytest.mark.parametrize(
    ("script", "code", "outcome"),
    [
        ([failure(401, "Incorrect\nkey")], 1, "error: .*HTTP 401 (check the API key): Incorrect key"),
        ([("write_todos", {"todos": [{"content": "a", "status": "pending"}]}), "no", "no"], 3, "unfinished"),
        ([LIST, LIST, "so far"], 4, "forced_answer"),
        ([LIST] * 3, 5, "step_limit"),
        ([""] * 3, 6, "no_answer"),
        ([[LIST] * 3], 7, "quota_exceeded"),
    ],
)
def test_exit_codes_tell_outcomes_apart(command, script, code, outcome):
    Path("bar.toml").write_text('max_steps = 3\n[[quotas]]\ntool = "list_files"\nlimit = 2\non_limit = "raise"\n')
    done, _ = command(script, "run", "task", "--config", "bar.toml", "--quiet", "--no-trace")
    [line] = done.stderr.splitlines()
    assert done.exit_code == code
    assert all(part in line for part in outcome.split(".*"))
    assert not Path(".statusbar-agent").exists()


def test_every_outcome_has_a_code_of_its_own():
    assert len({EXIT_CODES[outcome] for outcome in Outcome}) == len(Outcome)


def test_the_flag_overrides_the_bars_step_limit(command):
    Path("bar.toml").write_text("max_steps = 9")
    assert command([LIST] * 2, "run", "task", "--config", "bar.toml", "--max-steps", "2")[0].exit_code == 5


@pytest.mark.parametrize("arguments", [("run", "task", "--quiet"), ("demo",)])
def test_a_server_that_is_down_is_one_line(arguments):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"
        done = invoke(*arguments, "--model", "m", "--base-url", url, "--retries", "0")
    [line] = done.stderr.splitlines()
    assert done.exit_code == 1
    assert line.startswith(f"error: cannot reach {url}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--profile", "slow"], "choose from planning, coding, fast"),
        (["--workspace", "nowhere"], "nowhere is not a folder"),
        (["--config", "none.toml"], "none.toml"),
        (["--agent-config", "none.toml"], "none.toml"),
        (["--extra-body", "{"], "--extra-body"),
        (["--extra-body", "[]"], "extra_body"),
        (["--trace", "."], "directory"),
        (["--mcp", ""], "empty" if find_spec("mcp") else "the mcp extra"),
    ],
)
def test_a_bad_setting_is_one_line_and_nothing_is_sent(command, arguments, cause):
    done, requests = command([], "run", "task", *arguments)
    [line] = done.stderr.splitlines()
    assert (done.exit_code, requests) == (2, [])
    assert cause in line


def test_a_missing_model_or_key_is_named():
    assert "--model" in invoke("run", "task").stderr
    assert "OPENAI_API_KEY" in invoke("run", "task", "--model", "m").stderr
    assert "http://" in invoke("run", "task", "--model", "m", "--base-url", "model.invalid/v1").stderr


def test_text_from_the_model_cannot_drive_the_terminal(command):
    done, _ = command(["[/bold] :smile: \x1b[2J"], "run", "task")
    assert done.stdout == "[/bold] :smile: \\x1b[2J\n"
    assert done.stdout in done.stderr


@pytest.mark.slow
def test_mcp_servers_come_by_flag_and_by_config(command, monkeypatch):
    monkeypatch.setenv("COLOUR", "blue")
    Path("agent.toml").write_text(
        f"[mcp_servers.b]\ncommand = {SERVER[0]!r}\nargs = {SERVER[1:]!r}\nprefix = 'b_'\npass_env = ['COLOUR']"
    )
    script = [[("add", {"a": 10, "b": 20}), ("b_lookup", {"name": "COLOUR"})], "done"]
    done, requests = command(script, "run", "task", "--mcp", shlex.join(SERVER), "--agent-config", "agent.toml")
    assert done.exit_code == 0
    assert [message["content"].split()[0] for message in requests[1]["messages"][-2:]] == ["30", "blue"]


def test_the_demo_needs_no_key_or_network_and_says_that_it_is_scripted(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    done = invoke("demo")
    without, with_bar = done.stdout.split("== With the middleware ==")
    assert done.exit_code == 0
    assert "scripted, not a real one" in without
    assert "<agent_status>" not in without
    assert "I have used 3/3 calls" in with_bar
    assert "Without the middleware: 7 dials ran" in with_bar
    assert "3 dials ran, 4 asked for, 1 refused" in with_bar
    assert not list(Path().iterdir())


def test_the_demo_reports_what_the_given_model_did(command):
    done, _ = command([("dial", {"merchant": "Acme"}), "enough", "not even once"], "demo")
    assert "not a real one" not in done.stdout
    assert [line.split(":")[1].split()[0] for line in done.stdout.splitlines()[-2:]] == ["1", "0"]
    done, _ = command(stubborn, "demo", "--max-steps", "3")
    assert "I have used 2/3 calls" in done.stdout


RULES = """
store = "sqlite:///state.db"

[[rules]]
kind = "approval"
tool = "write_file"
"""
WRITE = ("write_file", {"path": "note.txt", "content": "hello"})


def test_a_call_waits_for_its_approval_from_one_run_to_the_next(command):
    Path("rules.toml").write_text(RULES)
    arguments = "run", "Write it.", "--config", "rules.toml", "--conversation", "job"
    result, _ = command([WRITE, "It waits."], *arguments)
    bar = StatusBar.from_toml("rules.toml")
    (request,) = bar.approvals()
    assert result.exit_code == 3 and request.id in result.stderr.splitlines()[-1] and not Path("note.txt").exists()
    bar.approve(request.id)
    assert command([WRITE, "Done."], *arguments)[0].exit_code == 0 and Path("note.txt").read_text() == "hello"


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_person_at_a_terminal_is_asked(command, monkeypatch, answer):
    Path("rules.toml").write_text(RULES)
    monkeypatch.setattr("harness.cli._has_terminal", lambda: True)
    result, requests = command([WRITE, "Done."], "run", "Write it.", "--config", "rules.toml", typed=f"{answer}\n")
    assert result.exit_code == 0 and 'Run write_file {"path": "note.txt"' in result.stderr
    assert Path("note.txt").exists() == (answer == "y") != ("rejected" in requests[1]["messages"][-1]["content"])
