"""Replay against the logs that the real clients write. The model is scripted."""

import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from statusbar.cli import app
from tests.coding_agents.clients import ClaudeCode, Codex, CodexExec, Gemini, OpenCode

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, CodexExec, Gemini, OpenCode])
def test_a_clients_own_log_is_read_with_no_configuration(kind, start, model, tmp_path):
    client = start(kind)
    failing = client.shell("echo marker; exit 3")
    script = [*client.todos("wash up"), failing, failing, failing]
    asked = Counter(call.name for call in script)
    if delegates := kind in (ClaudeCode, CodexExec, Gemini):
        script += client.delegate("SUBTASK")
        model.script(client.shell("echo below"), client.hand_back, prompt="SUBTASK")
    model.script(*script)
    client.run("Do the chores")
    source = ["--agent", kind.name]
    if kind is OpenCode:
        program = client.command("", False)[0]
        (session,) = json.loads(client.execute([program, "session", "list", "--format", "json"]).stdout)
        source = [str(tmp_path / "export.json")]
        (tmp_path / "export.json").write_text(client.execute([program, "export", session["id"]]).stdout)
    moved = dict.fromkeys(("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"))
    done = CliRunner().invoke(
        app, ["replay", *source, "--json", "--no-tokens"], env={"HOME": str(client.home), **moved}
    )
    found = json.loads(done.stdout)
    assert (done.exit_code, found["not_understood"]) == (0, [])
    run, *subagents = sorted(found["runs"], key=lambda run: run["parent"] is not None)
    assert [subagent["parent"] for subagent in subagents] == [run["name"]] * delegates
    assert {tool: run["calls"][tool] for tool in asked} == asked
    assert (run["task"].strip('"'), len(run["errors"]) >= 3, bool(run["loops"])) == ("Do the chores", True, True)
    assert sum(use["input"] for each in found["runs"] for use in each["usage"]) == 100 * len(model.requests)
    if kind is not CodexExec:  # its log has no record of a plan that a script wrote
        assert [todo["content"] for todo in run["todos"]] == ["wash up"]
