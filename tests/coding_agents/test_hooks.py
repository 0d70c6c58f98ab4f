"""The hooks inside the real clients. The model is scripted."""

import sys

import pytest

from statusbar import classify
from tests.coding_agents.clients import ClaudeCode, Codex, CodexExec, Gemini
from tests.coding_agents.model import Call, Turn, strings
from tests.support.hooks import PUSHES, install_command

pytestmark = pytest.mark.slow

ALL = [ClaudeCode, Codex, CodexExec, Gemini]


def statusbar(client, *words):
    return client.execute([sys.executable, "-c", "from statusbar.cli import app; app()", *words]).stdout


@pytest.fixture
def hooked(start):
    """A client with the hooks, a limit of two pushes, and a repository that notes each real push."""

    def make(kind, *flags, config=PUSHES):
        client = start(kind)
        client.environment["PATH"] += f":{install_command(client.home / 'tools')}"
        statusbar(client, "hooks", "install", client.name, *flags)
        with (client.project / "statusbar.toml").open("a") as file:
            file.write(config)
        for line in (
            "init --quiet --bare remote.git",
            "-c user.name=A -c user.email=a@example.com commit --quiet --allow-empty -m first",
        ):
            client.execute(["git", *line.split()])
        return client

    return make


def push(client, branch):
    return client.shell(f"git push remote.git HEAD:refs/heads/{branch}")


def pushed(client):
    return client.execute(["git", "-C", "remote.git", "branch", "--format=%(refname:short)"]).stdout.split()


def bars(request):
    """Those added since the model's last turn."""
    return [part.partition("/agent_status")[0] for part in request.news.replace("&lt;", "<").split("<agent_status")[1:]]


@pytest.mark.parametrize("kind", ALL)
def test_the_limit_holds_across_parallel_calls(kind, hooked, model):
    client = hooked(kind)
    model.script([push(client, branch) for branch in "abcde"])
    client.run("Do the chores")
    assert len(pushed(client)) == 2
    assert model.requests[-1].news.count("limit of 2") == 3 and "2/2" in bars(model.requests[-1])[-1]
    assert kind is not ClaudeCode or len(bars(model.requests[-1])) == 1
    assert "2/2" in statusbar(client, "status")


@pytest.mark.parametrize("kind", [ClaudeCode, CodexExec, Gemini])
def test_the_limit_holds_across_a_subagent(kind, hooked, model):
    client = hooked(kind)
    model.script(push(client, "a"), *client.delegate("SUBTASK"), push(client, "d"))
    model.script(push(client, "b"), push(client, "c"), client.hand_back, prompt="SUBTASK")
    client.run("Do the chores")
    assert pushed(client) == ["a", "b"] and "limit of 2" in model.requests[-1].news
    assert "2/2" in bars(model.requests[-2])[-1], "the parent learns what its subagent spent"


@pytest.mark.parametrize("kind", ALL)
def test_the_limit_holds_across_a_compaction_and_a_resume(kind, hooked, model):
    client = hooked(kind)
    model.script(*client.todos("wash up"), push(client, "a"), client.shell("seq 3000"))
    client.run("Do the chores")
    model.script(Turn([client.shell("ls")], input_tokens=900_000))  # the others compact when their context is full
    client.run("/compact" if kind is ClaudeCode else "Look around", resume=True)
    model.script(push(client, "b"), push(client, "c"))
    before = len(model.requests)
    client.run("Go on", resume=True)
    assert pushed(client) == ["a", "b"] and "limit of 2" in model.requests[-1].news
    first = next(each for each in model.requests if "Some chores are done" in "".join(strings(each.messages)))
    assert "1/2" in bars(first)[0] and "wash up" in bars(first)[0]
    assert "1/2" in bars(model.requests[before])[-1]


@pytest.mark.parametrize("kind", ALL)
def test_the_next_request_holds_the_bar_a_hint_and_the_list(kind, hooked, model):
    client = hooked(kind)
    (client.project / "name").write_text("planted-words.txt")
    model.script(*client.todos("wash up"), client.shell("git push nowhere; xargs cat < name"))
    client.run("Do the chores")
    request = model.requests[-1]
    (bar,) = bars(request)
    assert "1/2" in bar and "wash up" in bar
    assert classify("cat: planted-words.txt: No such file or directory").hint.split(".")[0] in bar
    assert "planted-words" in request.news and "planted-words" not in bar + request.said_by("system", "developer")


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini])
def test_the_model_is_sent_back_once(kind, hooked, model):
    client = hooked(kind, "--finish-todos")
    model.script(*client.todos("wash up"), "That will do.", "I stop here.", "Never asked.")
    run = client.run("Do the chores")
    assert "wash up" in model.requests[-1].news and "I stop here." in run.stdout and "Never asked." not in run.stdout


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini])
def test_hooks_for_the_user_and_the_project_count_once(kind, hooked, model):
    client = hooked(kind)
    statusbar(client, "hooks", "install", client.name, "--user")
    model.script(*(push(client, branch) for branch in "abc"))
    client.run("Do the chores")
    assert pushed(client) == ["a", "b"] and len(bars(model.requests[1])) == 1


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini])
def test_a_broken_config_is_shown_and_stops_only_limited_calls(kind, hooked, model):
    client = hooked(kind, config=PUSHES.replace("limit", "limt"))
    model.script(push(client, "a"), client.shell("touch ran"))
    run = client.run("Do the chores")
    assert pushed(client) == [] and (client.project / "ran").exists()
    assert "did you mean 'limit'" in run.stdout + run.stderr


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini])
def test_a_limit_that_raises(kind, hooked, model):
    client = hooked(kind, config=PUSHES.replace("2", '0\non_limit = "raise"'))
    model.script(push(client, "a"))
    client.run("Do the chores", check=False)
    assert pushed(client) == [] and len(model.requests) == (2 if kind is Codex else 1)


def test_saying_nothing_leaves_claude_codes_own_permissions_in_force(hooked, model):
    client = hooked(ClaudeCode)
    model.script(Call("Write", {"file_path": str(client.project / "new.txt"), "content": "x"}))
    client.run("Do the chores")
    assert "haven't granted it" in model.requests[-1].news and not (client.project / "new.txt").exists()


def test_an_ask_that_nobody_answers_is_free_and_holds_in_a_fork_until_it_is_allowed(hooked, model):
    client = hooked(ClaudeCode, config=PUSHES + 'on_limit = "ask"\n')
    model.script(*[push(client, branch) for branch in "abc"])
    client.run("Do the chores")
    model.script(push(client, "d"))
    client.execute([*client.command("Go on", resume=True), "--fork-session"])
    assert pushed(client) == ["a", "b"] and "2/2" in statusbar(client, "status")
    statusbar(client, "allow")
    model.script(push(client, "d"), push(client, "e"))
    client.run("Try again", resume=True)
    assert pushed(client) == ["a", "b", "d"]


def test_the_bar_follows_a_failed_read_in_gemini(hooked, model):
    client = hooked(Gemini)
    model.script(Call("read_file", {"file_path": "missing.txt"}))
    client.run("Do the chores")
    assert "File not found" in model.requests[-1].news and "not_found" in bars(model.requests[-1])[-1]


def test_the_limit_holds_in_a_fork_in_codex(hooked, model):
    client = hooked(Codex)
    model.script(push(client, "a"))
    client.run("Do the chores")
    (rollout,) = client.home.glob(".codex/sessions/**/*.jsonl")
    model.script(push(client, "b"), push(client, "c"))
    client.execute([*client.command("", resume=False)[:-1], "fork", rollout.stem[-36:], "Go on"])
    assert pushed(client) == ["a", "b"] and "limit of 2" in model.requests[-1].news
