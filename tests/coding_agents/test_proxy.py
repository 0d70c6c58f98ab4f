"""The real clients behind the real `statusbar proxy`. The model is scripted."""

import time
from contextlib import ExitStack

import pytest

from benchmarks.proxy.processes import PROXY, started
from tests.coding_agents import wire
from tests.coding_agents.clients import ClaudeCode, Codex, CodexExec, Gemini, OpenCode
from tests.coding_agents.model import Call, Turn, strings
from tests.support.chat import BAR, event_stream
from tests.support.providers import sse
from tests.support.proxy import on_loopback
from tests.support.replay import Replayer

pytestmark = pytest.mark.slow

LOGS = {
    "claude-code": ".claude/projects/*/*.jsonl",
    "codex": ".codex/sessions/*/*/*/*.jsonl",
    "gemini": ".gemini/tmp/*/chats/*.json*",
}
TWO_PUSHES = '[[quotas]]\ntool = "*"\ncommand = "git push"\nlimit = 2\n'


@pytest.fixture
def proxied(start, model, tmp_path):
    """Makes a client behind a proxy of its own. Its `pushes()` are those that really ran."""
    with ExitStack() as running:

        def make(kind, config=TWO_PUSHES, upstream=model.url):
            (tmp_path / "statusbar.toml").write_text(config)
            flags = ("--upstream", upstream, "--config", tmp_path / "statusbar.toml", "--record", tmp_path / "logs")
            client = start(kind, running.enter_context(started(tmp_path / "proxy.log", *PROXY, *flags)).url)
            # Gemini CLI alone names no conversation by itself.
            client.environment["GEMINI_CLI_CUSTOM_HEADERS"] = "X-Statusbar-Conversation: chores"
            ran = client.project / "pushes"
            ran.touch()
            client.push = lambda name: client.shell(f"echo {name} >> pushes; git push")
            client.pushes = lambda: sorted(ran.read_text().split())
            client.log = (tmp_path / "proxy.log").read_text
            return client

        yield make


def bars(request):
    return [bar for text in strings(request.messages) for bar in BAR.findall(text)]


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode])
def test_the_limit_holds_across_parallel_calls_a_subagent_a_compaction_and_a_resume(kind, proxied, model, tmp_path):
    client = proxied(kind)
    delegate = client.delegate("SUBTASK") if kind is not Codex else []
    opening = [client.shell("seq 3000"), *client.todos("wash up"), client.shell("cat missing.txt")]
    full = Turn([client.shell("ls")], input_tokens=900_000)  # so the client compacts
    model.script(*opening, [client.push(name) for name in "abc"], *delegate)
    model.script(client.push("d"), client.hand_back, prompt="SUBTASK")
    client.run("Do the chores")
    model.script(full, client.push("e"))
    client.run("Look around", resume=True)
    model.script(client.push("f"))
    client.run("Go on", resume=True)
    assert client.pushes() == ["a", "b"] and "limit of 2" in model.requests[-1].news

    after_the_error = bars(model.requests[len(opening)])[-1]
    assert "error not_found: the path may be wrong" in after_the_error and "wash up" in after_the_error
    compacted = model.requests[-4]  # the one that the push of e answers
    assert "seq 3000" not in "".join(strings(compacted.messages))
    assert "2/2" in bars(compacted)[-1] and "wash up" in bars(compacted)[-1]
    subagents = [each for each in model.requests if "SUBTASK" in each.said_by("user")]
    assert len(subagents) == 2 * bool(delegate)
    assert all("2/2" in bars(each)[-1] and "wash up" not in "".join(bars(each)) for each in subagents)
    assert not any(bars(each) for each in model.asides if "title" in each.said_by("system"))

    runs = Replayer(tmp_path).json(tmp_path / "logs")["runs"]
    assert (runs[0]["calls"][client.shell("").name], [run["refused"] for run in runs]) == (
        5,
        [3, *[1] * bool(delegate)],
    )


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode])
def test_a_spent_budget_is_shown_and_ends_the_run(kind, proxied, model):
    client = proxied(kind, "[budget]\nsteps = 3")
    model.script(*[client.push(name) for name in "abcdef"])
    assert "the budget is spent" in client.run("Do the chores").stdout
    ended = client.run("Go on", resume=True, check=False)
    assert "the budget of steps is spent" in ended.stdout + ended.stderr
    assert (client.pushes(), len(model.requests)) == (["a", "b"], 3)
    # Claude Code tries twice more at once, on each status that was tried.
    assert client.log().count("start a new conversation") == (3 if kind is ClaudeCode else 1)


def test_codex_shows_the_reason_of_a_quota_that_raises_and_asks_no_more(proxied, model):
    client = proxied(Codex, TWO_PUSHES + 'on_limit = "raise"')
    model.script(*[client.push(name) for name in "abcdef"])
    assert "limit of 2" in client.run("Do the chores").stdout
    assert (client.pushes(), len(model.requests)) == (["a", "b"], 3)


def test_codex_does_not_compact_after_a_hidden_turn_and_its_loop_is_seen(proxied, model):
    client = proxied(Codex, TWO_PUSHES.replace("2", "0"))
    turns = [Turn([call], input_tokens=130_000) for call in (client.push("a"), *[client.shell("ls -a")] * 3)]
    model.script(*turns)
    client.run("Do the chores")
    assert not model.asides and "loop" in bars(model.requests[-1])[-1]


def test_codex_runs_nothing_where_a_quota_could_not_see_its_calls(proxied, model):
    client = proxied(CodexExec, TWO_PUSHES.replace("*", "(shell)"))
    model.script(*[client.push(name) for name in "abc"])
    ended = client.run("Do the chores", check=False)
    assert client.pushes() == [] and "statusbar hooks install codex" in ended.stdout + ended.stderr


def test_codex_is_told_once_of_calls_out_of_sight_and_gets_no_wrong_bar(proxied, model):
    client = proxied(CodexExec, TWO_PUSHES.replace("*", "exec_command") + 'on_limit = "show"')
    model.script(*[client.push(name) for name in "abc"])
    client.run("Do the chores")
    assert client.pushes() == ["a", "b", "c"] and not any(map(bars, model.requests))
    (warning,) = [line for line in client.log().splitlines() if "warning" in line]
    assert "statusbar hooks install codex" in warning


def test_codex_tries_a_websocket_once(proxied, model):
    client = proxied(Codex)
    settings = client.home / ".codex/config.toml"
    settings.write_text(settings.read_text() + "supports_websockets = true\n")
    model.script(client.push("a"))
    client.run("Do the chores")
    assert client.pushes() == ["a"] and client.log().count(" 426\n") == 1 and "install" not in client.log()


def test_codex_waits_for_a_call_that_is_held_past_its_idle_timeout(proxied):
    def slowly(turn):
        first, added, *rest = wire.responses(turn, 1, "gpt-5.5")[1]
        yield sse(first) + sse(added)
        for _ in range(16 * len(turn.calls)):
            time.sleep(0.5)
            yield sse({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": ""})
        yield from map(sse, rest)

    turns = [Turn([Call("exec_command", {"cmd": "echo a >> pushes"})]), Turn(text="Done.")]
    with on_loopback(lambda request: event_stream(slowly(turns.pop(0)))) as upstream:
        client = proxied(Codex, upstream=upstream)
        settings = client.home / ".codex/config.toml"
        settings.write_text(settings.read_text() + "stream_idle_timeout_ms = 4000\nstream_max_retries = 0\n")
        client.run("Do the chores")
    assert client.pushes() == ["a"]


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini])
def test_the_proxy_and_replay_give_the_words_the_same_meaning(kind, proxied, model, tmp_path):
    rules = """quotas = [
        { tool = "Bash", command = "git push", limit = 1 },
        { tool = "(edit)", per = "(file)", when = { "(file)" = "app.*" }, limit = 2 },
    ]"""
    client = proxied(kind, rules)
    (path := client.project / "app.py").write_text("VALUE = 0\n")
    edits = [client.edit(name, f"VALUE = {at}", f"VALUE = {at + 1}") for at, name in enumerate([path, "app.py", path])]
    model.script(client.read("app.py"), *edits, client.push("a"), client.push("b"))
    client.run("Do the chores")
    assert (path.read_text(), client.pushes()) == ("VALUE = 2\n", ["a"])

    (stricter := tmp_path / "stricter.toml").write_text(rules.replace("= 1", "= 0").replace("= 2", "= 1"))
    own_log = next(client.home.glob(LOGS[client.name]))
    for log in (tmp_path / "logs", own_log):
        (run,) = Replayer(tmp_path).json(log, "--config", stricter)["runs"]
        assert [one["tool"] for one in run["violations"]] == [edits[0].name, client.shell("").name], log


@pytest.mark.parametrize("kind", [ClaudeCode, Gemini])
def test_a_subagent_names_a_file_as_its_parent_does(kind, proxied, model):
    client = proxied(kind, 'quotas = [{ tool = "(edit)", per = "(file)", when = { "(file)" = "app.*" }, limit = 1 }]')
    (path := client.project / "app.py").write_text("VALUE = 0\n")
    model.script(client.read("app.py"), client.edit(path, "= 0", "= 1"), *client.delegate("SUBTASK"))
    model.script(client.read("app.py"), client.edit(path, "= 1", "= 2"), client.hand_back, prompt="SUBTASK")
    client.run("Do the chores")
    subagents = [each for each in model.requests if "SUBTASK" in each.said_by("user")]
    assert path.read_text() == "VALUE = 1\n" and "limit of 1" in subagents[-1].news
