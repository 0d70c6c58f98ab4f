"""Replay against the logs that the real clients write. The model is scripted."""

import json
import re
from collections import Counter

import pytest
from typer.testing import CliRunner

from statusbar.cli import app
from tests.coding_agents.clients import ClaudeCode, Codex, CodexExec, Gemini, OpenCode
from tests.coding_agents.test_team import with_the_command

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


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, CodexExec, Gemini])
def test_replay_agrees_with_status_on_a_run_that_had_the_hooks(kind, start, model):
    client = with_the_command(start(kind))
    client.execute(["statusbar", "hooks", "install", client.name])
    (client.project / "statusbar.toml").write_text(
        '[[quotas]]\ntool = "(shell)"\ncommand = "git status"\nlimit = 2\n'
        '[[quotas]]\ntool = "(edit)"\nper = "(file)"\nlimit = 1\n'
    )
    (client.project / "app.py").write_text("VALUE = 0\n")
    client.may_edit_and_commit()
    edits = [client.edit(client.project / "app.py", f"VALUE = {at}", f"VALUE = {at + 1}") for at in range(2)]
    model.script(*[client.shell(f"git status {flag}") for flag in ("-s", "-b", "-v")], *edits)
    client.run("Do the chores")
    status = client.execute(["statusbar", "status"]).stdout
    flags = ["--agent", client.name, "--config", "statusbar.toml", "--json", "--no-tokens", "--check"]
    (run,) = json.loads(client.execute(["statusbar", "replay", *flags]).stdout)["runs"]
    shown = sorted(re.findall(r"(?m): (\d+)/(\d+)$", status))
    assert shown == sorted((str(use["used"]), str(use["limit"])) for use in run["quotas"]) == [("1", "1"), ("2", "2")]
    assert (run["refused"], "  2 refused\n" in status, run["errors"]) == (2, True, [])
    # Codex tells no hook of a script, but only of the calls that the script makes.
    calls = sorted(count for tool, count in run["calls"].items() if tool != "exec")
    assert calls == sorted(map(int, re.findall(r"(?m)^  \w+: (\d+)$", status))) == [1, 2]
