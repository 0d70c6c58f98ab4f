import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Agent, ScriptedModel, mcp_tools
from harness.mcp_client import split_command
from statusbar import Once, Prerequisite, Quota, StatusBar, classify

SERVER = [sys.executable, str(Path(__file__).parent / "fixtures" / "calculator_server.py")]


@pytest.fixture(scope="module")
def tools():
    with mcp_tools(SERVER, env={"COLOUR": "blue"}) as tools:
        yield tools


def test_a_refused_call_never_reaches_the_server(play, tools):
    script = [[("add", {"a": 10, "b": n}) for n in (20, 21)], ("add", {"a": 1, "b": 1}), ("stats_additions", {}), "ok"]
    result, requests = play(script, tools, bar=StatusBar(quotas=[Quota("add", 2)]))
    first, second, _, on_the_server = [m["content"] for m in result.messages if m["role"] == "tool"]
    assert (first, second, on_the_server, result.state.refused) == ("30", "31", "2", 1)
    assert "2/2" in requests[1]["messages"][-1]["content"]
    assert requests[0]["tools"][0]["function"]["parameters"]["required"] == ["a", "b"]


def test_a_quota_on_an_argument_that_the_tool_lacks_fails_at_set_up(tools):
    with pytest.raises((TypeError, ValueError), match="merchant"):
        Agent(ScriptedModel([]).client(), "m", tools, bar=StatusBar(quotas=[Quota("add", 2, per="merchant")]))


def test_the_rules_read_structured_content_and_tell_a_report_from_a_crash(play, tools):
    bar = StatusBar(rules=[Once("pay", per="how"), Prerequisite("pay", after="verify", check={"verified": True})])
    declined, crashes = ("pay", {"how": "declined"}), ("pay", {"how": "crashes"})
    script = [("verify", {"ok": False}), declined, ("verify", {"ok": True}), declined, declined, crashes, crashes]
    result, _ = play([*script, "done"], tools, bar=bar)
    said = [message["content"] for message in result.messages if message["role"] == "tool"]
    assert said[0] == "Checked." and "did not pass the check" in said[1] and "is unknown" in said[6]
    assert said[3:5] == ["Error: The card was declined."] * 2


def test_results_become_text_and_errors_are_marked(results, tools):
    calls = [("lookup", {"name": "COLOUR"}), ("lookup", {"name": "SHAPE"}), ("add", {"a": "x"}), ("plot", {})]
    found, missing, invalid, image = results(tools, *calls)
    assert found == "blue"
    assert missing.startswith("Error: ")
    assert [classify(text).kind for text in (missing, invalid)] == ["not_found", "invalid_arguments"]
    assert "image left out" in image


@pytest.mark.slow
def test_a_server_that_dies_gives_errors_and_the_run_goes_on(play):
    with mcp_tools(SERVER, prefix="calc_") as tools:
        result, _ = play([("calc_crash", {}), ("calc_add", {"a": 1, "b": 2}), "sorry"], tools)
    assert [m["content"][:7] for m in result.messages if m["role"] == "tool"] == ["Error: "] * 2
    assert result.answer == "sorry"


@pytest.mark.slow
def test_a_server_over_http_works_and_its_loss_does_not_lose_the_run(results):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*SERVER, str(port)], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("running on" in line for line in server.stderr)
            with mcp_tools(f"http://127.0.0.1:{port}/mcp") as tools:
                assert results(tools, ("add", {"a": 1, "b": 2})) == ["3"]
                assert results(tools, ("crash", {}))[0].startswith("Error: ")
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("command", "timeout", "cause"),
    [
        (["./no-such-server"], 30, "No such file"),
        ([sys.executable, "-c", "raise SystemExit('set SEARCH_KEY first')"], 30, "set SEARCH_KEY first"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.2, "(?i)timed out"),
    ],
)
@pytest.mark.slow
def test_a_server_that_does_not_come_up_is_one_clear_error(command, timeout, cause):
    with pytest.raises(ConnectionError, match=cause), mcp_tools(command, timeout=timeout):
        pass


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ImportError, match=r"\.\[mcp\]"), mcp_tools(SERVER):
        pass


def test_a_command_keeps_its_backslashes_on_windows_only():
    command = r'"C:\Program Files\python.exe" \\host\tools\server.py --tag #1'
    assert split_command(command, windows=True) == [
        r"C:\Program Files\python.exe",
        r"\\host\tools\server.py",
        "--tag",
        "#1",
    ]
    assert split_command(r"python my\ server.py '#1'", windows=False) == ["python", "my server.py", "#1"]
