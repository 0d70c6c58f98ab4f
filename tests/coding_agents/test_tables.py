"""The tables of `statusbar.agents` against what the real clients send. The model is scripted."""

import pytest

from statusbar.agents import AGENTS, TODO_TOOLS, command_of, sender_of
from tests.coding_agents.clients import ClaudeCode, Codex, CodexExec, Gemini, OpenCode
from tests.coding_agents.model import strings

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode])
def test_tools_failures_and_noise(kind, start, model):
    client, agent = start(kind), AGENTS[kind.name]
    failing, plan = client.shell("echo marker; exit 3"), client.todos("wash up")
    model.script(*plan, failing, failing)
    client.run("Do the chores")
    assert plan[-1].name in TODO_TOOLS and "wash up" in "".join(strings(model.requests[-1].messages))
    assert command_of(failing.name, failing.arguments) == "echo marker; exit 3"
    results = [text for text in strings(model.requests[-1].messages) if "marker" in text and "echo" not in text]
    assert len(results) == 2 and agent.without_noise(results[0]) == agent.without_noise(results[1])
    assert agent.failed(results[0]) is (None if kind is OpenCode else True)
    assert {sender_of(request.headers).agent.name for request in model.requests} == {kind.name}


@pytest.mark.parametrize("kind", [ClaudeCode, CodexExec, OpenCode])
def test_headers_name_the_conversation_and_its_subagent(kind, start, model):
    client = start(kind)
    model.script(*client.delegate("SUBTASK"))
    model.script(client.hand_back, prompt="SUBTASK")
    client.run("Do the chores")
    client.run("Go on", resume=True)
    senders = [sender_of(request.headers) for request in model.requests]
    assert len({sender.conversation for sender in senders}) == 1 and senders[0].conversation
    assert sum(sender.subagent is not None for sender in senders) == 1
