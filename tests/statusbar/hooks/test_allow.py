"""What a person can do about a denial, and the model cannot."""

import json
import subprocess

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from benchmarks.hooks.transcript import Transcript
from statusbar.cli import app
from statusbar.hooks.dialects import DIALECTS
from statusbar.hooks.overreach import FOR_PEOPLE
from statusbar.tracker.refusals import read_refusal
from tests.support.hooks import PUSHES, Session, denial_in, through_the_shell

RULE = '[[rules]]\nkind = "{}"\ntool = "Bash"\ncommand = "git push"\n'
ASK = PUSHES + 'on_limit = "ask"\n'


def allow(status=0):
    run = CliRunner().invoke(app, ["allow"], catch_exceptions=False)
    assert run.exit_code == status, run.output
    return run.output


def runs(session, *lines):
    return [not denial_in(session.run(line)) for line in lines]


@pytest.mark.parametrize(
    ("agent", "config", "free"),
    [
        *[(agent, PUSHES, 2) for agent in DIALECTS],
        ("codex", ASK, 2),
        ("codex", PUSHES + 'on_limit = "raise"\n', 2),
        ("codex", PUSHES + 'window = 3600\nscope = "shared"\n', 2),
        ("gemini", RULE.format("approval"), 0),
        ("gemini", RULE.format("once"), 1),
        ("claude-code", RULE.format("prerequisite") + 'after = "Read"\n', 0),
        ("claude-code", RULE.format("condition") + 'check = { command = "* origin" }\n', 0),
        ("claude-code", "[[loops]]\nblock = true\n", 3),
    ],
)
def test_a_denial_names_the_command_that_lifts_it_by_one_call(agent, config, free, project):
    (project / "statusbar.toml").write_text(config)
    session = Session(agent)
    assert all(runs(session, *["git push"] * free))
    denial = denial_in(session.run("git push"))
    assert "statusbar allow" in denial and read_refusal(f"PreToolUse:Bash hook error: {denial}")
    assert "try again" in allow() and "already" in allow(status=1)
    assert runs(session, "git push", "git push") == [True, False]
    assert session.state().calls[session.shell] == free + 1


def test_a_lifted_rule_is_for_the_same_call_and_lifts_no_other_limit(project):
    (project / "statusbar.toml").write_text(RULE.format("prerequisite") + 'after = "Read"\n' + PUSHES.replace("2", "0"))
    session = Session("claude-code")
    assert runs(session, "git push") == [False]
    allow()
    assert "limit of 0" in denial_in(session.run("git push"))
    allow()
    assert runs(session, "git push --force", "git push", "git push") == [False, True, False]


@pytest.mark.parametrize("agent", DIALECTS)
def test_a_spent_budget_is_added_to(agent, project):
    (project / "statusbar.toml").write_text("[budget]\nsteps = 4\n")
    session = Session(agent)
    assert not all(runs(session, *[f"echo {n}" for n in range(6)]))
    assert "steps to the budget" in allow()
    assert runs(session, "echo again") == [True]


def test_only_this_projects_latest_denial_is_lifted(project, home, monkeypatch):
    assert "nothing to allow" in allow(status=1)
    for folder in (project, home):
        (folder / "statusbar.toml").write_text(PUSHES.replace("2", "0"))
    sessions = [Session("codex", "old"), Session("gemini", "new"), Session("codex", "elsewhere", cwd=str(home))]
    assert [runs(one, "git push", "statusbar allow") for one in sessions] == [[False, False]] * 3
    (project / "src").mkdir()
    monkeypatch.chdir(project / "src")
    allow()
    assert [runs(one, "git push") for one in sessions] == [[False], [True], [False]]


def test_through_the_installed_command(project):
    (project / "statusbar.toml").write_text(PUSHES.replace("2", "0"))
    subprocess.run(["statusbar", "hooks", "install", "gemini"], check=True)
    hooks, session = json.loads((project / ".gemini/settings.json").read_text())["hooks"], Session("gemini")
    event = session.event("before", **session.call("git push"))
    assert "statusbar allow" in denial_in(through_the_shell(hooks, event))
    subprocess.run(["statusbar", "allow"], check=True)
    assert through_the_shell(hooks, event) == {} and "limit of 1" in denial_in(through_the_shell(hooks, event))


@pytest.mark.parametrize("agent", DIALECTS)
def test_the_model_cannot_lift_a_limit_even_with_no_config(agent):
    denied = [f"statusbar {command}" for command in FOR_PEOPLE] + [
        "cd /tmp && '/my tools/statusbar' allow --by me",
        "python3 -m statusbar allow",
        "python -mstatusbar allow",
        "python -m statusbar.hooks codex < event.json",
        "python -c 'from statusbar.cli import app; app()' allow",
        "uvx --from ../agent-statusbar statusbar allow",
        "uvx agent-statusbar@latest quota reset Bash",
        "uv tool run statusbar allow",
        "pipx run --spec . statusbar allow",
        "uv tool uninstall agent-statusbar",
        "bash -c 'status\"bar\" allow'",
        "statusbar $(echo allow)",
        "statusbar allow; (",
    ]
    free = ["statusbar status", "statusbar quota show", "statusbar hooks install codex", "uv run mypy statusbar"]
    free += ["echo statusbar allow", "git commit -m 'statusbar allow'", "grep -r allow statusbar"]
    session = Session(agent)
    assert [line for line in denied + free if "only the user" in denial_in(session.before(line))] == denied


def test_every_command_is_either_for_people_or_lifts_nothing():
    names = set()
    for name, command in get_command(app).commands.items():
        names |= {f"{name} {inner}" for inner in getattr(command, "commands", ())} or {name}
    harmless = {"replay", "proxy", "status", "log", "approvals", "reject", "unknown", "hooks install", "hooks status"}
    assert names - set(FOR_PEOPLE) == harmless | {"quota show", "quota conversation", "budget show"}


@pytest.mark.parametrize("agent", DIALECTS)
def test_dollars_are_added_however_far_they_were_overspent(agent, project, home):
    (project / "statusbar.toml").write_text("[budget]\nusd = 0.05\n")
    transcript = Transcript(agent, home)
    session = Session(agent, transcript_path=str(transcript.path))
    for _ in range(10):
        transcript.request(15_000 if agent == "gemini" else 4_000)
    assert "statusbar allow" in denial_in(session.run("echo a"))
    assert "usd to the budget" in allow()
    assert "continue" not in session.send("prompt", prompt="go on") and runs(session, "echo a") == [True]
