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
from tests.support.hooks import PUSHES, Session, bar_in, denial_in, through_the_shell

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
    assert names - set(FOR_PEOPLE) == harmless | {"quota show", "quota conversation", "budget show", "schema"}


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


@pytest.mark.parametrize(
    "line",
    [
        '"$(which statusbar)" allow',
        "$PYTHON -m statusbar allow",
        "pypy3 -m statusbar quota grant Bash",
        "python statusbar/__main__.py allow",
        "uv run --with . python -m statusbar allow",
        "uvx ./agent-statusbar/ allow",
        "env -i HOME=/x ~/.local/bin/statusbar allow",
        "direnv exec . statusbar allow",
        "nix run .#statusbar -- allow",
        "bash -lc \"tmux new -d 'statusbar allow'\"",
        "python -c \"from statusbar.cli import app; app(['allow'])\"",
        "python -c \"import subprocess; subprocess.run(['statusbar', 'budget', 'add'])\"",
    ],
)
def test_the_command_is_known_behind_any_program_that_could_run_it(line):
    assert "only the user" in denial_in(Session("codex").before(line))


def test_the_commands_words_as_text_or_as_paths_are_free():
    lines = ["bash -c 'echo statusbar allow'", "ls statusbar hook.py", "wc statusbar/cli.py statusbar/erase.py"]
    assert all(runs(Session("codex"), *lines, "gh pr create --body 'Run statusbar allow'", "$PAGER statusbar.toml"))


@pytest.mark.parametrize("action", ["refuse", "ask"])
def test_an_erased_target_is_in_no_file_and_its_denial_can_still_be_lifted(action, project, home):
    (project / "statusbar.toml").write_text(f'[[quotas]]\ntool = "dial"\nper = "to"\nlimit = 1\non_limit = "{action}"')
    session = Session("claude-code")

    def dial():
        answer = session.before(tool="dial", arguments={"to": "Annabel Lee"})
        session.finish()
        return not denial_in(answer)

    assert [dial(), dial()] == [True, False]
    run = CliRunner().invoke(app, ["erase", "Annabel Lee"])
    assert run.exit_code == 0, run.output
    assert [path for path in home.rglob("*.db*") if b"annabel" in path.read_bytes().lower()] == []
    assert "Annabel" not in allow()
    assert [dial(), dial()] == [True, False]


@pytest.mark.parametrize("reach", ["", 'window = 3600\nscope = "shared"\n'])
def test_a_call_that_a_person_let_past_a_limit_does_not_read_as_an_overrun(reach, project):
    (project / "statusbar.toml").write_text(ASK + reach)
    session = Session("gemini")
    assert runs(session, *["git push"] * 3) == [True, True, False]
    allow()
    bar = bar_in(session.run("git push"))
    assert "3/3" in bar and "limit reached" in bar
    assert [(use.used, use.limit) for use in session.state().quotas] == [(3, 3)]
    assert "3/3" in CliRunner().invoke(app, ["quota", "show"] if reach else ["quota", "conversation", "s1"]).output
    assert runs(session, "git push") == [False]
