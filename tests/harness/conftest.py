import os

import pytest

from harness import Agent, ScriptedModel


@pytest.fixture(autouse=True)
def no_personal_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "STATUSBAR_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr("typer.get_app_dir", lambda name: str(tmp_path / "settings" / name))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def play():
    """Run an agent on a script, which it must use up. Gives the result and the requests that were sent."""

    def play(script, tools=(), **options):
        with ScriptedModel(script) as model:
            return Agent(model.client(), "scripted", tools, **options).run("the task"), model.requests

    return play


@pytest.fixture
def results(play):
    """The results, as the history holds them, of one turn's calls."""

    def results(tools, *calls, **options):
        result, _ = play([list(calls), "done"], tools, **options)
        return [message["content"] for message in result.messages if message["role"] == "tool"]

    return results
