"""Limits that must hold however the files, the settings and the shell lines are laid out."""

import gc
import re

import pytest
from typer.testing import CliRunner

from statusbar.cli import app
from statusbar.hooks.config import settings_for
from statusbar.hooks.dialects import CODEX, DIALECTS
from statusbar.hooks.starter import STARTER
from tests.statusbar.hooks.test_allow import runs
from tests.support.hooks import PUSHES, Session, denial_in

RULES = re.sub(r"(?m)^# ", "", STARTER).partition("[budget]")[0]


def edits(session, *paths):
    ran = []
    for path in paths:
        ran.append(not denial_in(session.before(tool="Edit", arguments={"file_path": str(path)})))
        session.finish()
    return ran


def test_a_file_is_one_target_through_any_link_and_in_a_worktree(project, home):
    (project / "statusbar.toml").write_text(
        '[[quotas]]\ntool = "(edit)"\nper = "(file)"\nwhen = { "(file)" = "src/*" }\nlimit = 1\n'
    )
    (project / "src").mkdir()
    (home / "link").symlink_to(project)
    (project / "alias").symlink_to(project / "src")
    (project / "src/vendor").symlink_to(home)
    session = Session("claude-code")
    others = home / "link/src/a.py", "alias/a.py", project / ".claude/worktrees/fix/src/a.py"
    assert edits(session, "src/a.py", *others) == [True, False, False, False]
    assert edits(session, "src/vendor/b.py", "src/vendor/b.py", "src/\0") == [True, False, True]


def test_a_link_into_the_middle_of_a_project_has_its_rules(project, home):
    (project / "statusbar.toml").write_text(PUSHES.replace("2", "0"))
    (project / "src").mkdir()
    (home / "link").symlink_to(project / "src")
    assert runs(Session("codex", cwd=str(home / "link")), "git push") == [False]


def test_a_projects_budget_does_not_lift_the_users(project, home):
    (home / ".config/statusbar").mkdir(parents=True)
    (home / ".config/statusbar/statusbar.toml").write_text("[budget]\nusd = 5\nsteps = 90\ntokens = 1000\n")
    (project / "statusbar.toml").write_text("[budget]\nsteps = 50\ntokens = 2000\n")
    assert settings_for(CODEX, str(project))["budget"] == {"usd": 5, "steps": 50, "tokens": 1000}


@pytest.mark.parametrize("agent", DIALECTS)
def test_a_line_is_judged_in_the_order_of_its_commands(agent, project):
    (project / "statusbar.toml").write_text(RULES)
    session = Session(agent, transcript_path=str(project / "log.jsonl"))
    session.run("pytest", "1 failed", code=1)
    assert runs(session, "pytest; sed -i s/a/b/ a.py", "sed -i s/a/b/ a.py && pytest") == [False, True]
    assert "same line" in denial_in(session.run("sed -i s/a/b/ a.py && git commit -am x"))
    assert runs(session, "git commit -m x && echo done > notes.txt", "git commit -m y") == [True, False]
    assert runs(session, "pytest && sed -i s/b/c/ a.py", "git commit -m z") == [True, False]
    assert runs(session, "sed -i s/c/d/ a.py && pytest && sed -i s/d/e/ a.py", "git commit -m z") == [True, False]


@pytest.mark.parametrize(
    ("line", "is_edit"),
    [
        *[(line, True) for line in ("rm a.py", "git mv a.py b.py", "cp /tmp/fix.py a.py", "git apply fix.patch")],
        ("patch -p1 <<'END'\n--- a/a.py\n+++ b/a.py\nEND", True),
        *[(line, False) for line in ("rm -rf dist", "rm /tmp/log", "cp a.py /tmp/", "git apply --check fix.patch")],
    ],
)
def test_deleting_moving_and_patching_a_file_undo_a_pass(line, is_edit, project):
    (project / "statusbar.toml").write_text(RULES)
    assert runs(Session("claude-code"), "pytest", line, "git commit") == [True, True, not is_edit]


def test_a_lost_store_refills_no_limit_until_the_loss_is_accepted(project, home):
    (project / "statusbar.toml").write_text(PUSHES)
    session = Session("claude-code")
    assert runs(session, "git push", "git push") == [True, True]
    gc.collect()  # closes the store's file
    for path in home.rglob("hooks.db*"):
        path.unlink()
    assert "lost data" in CliRunner().invoke(app, ["status"]).output
    assert runs(session, "git push", "ls") == [False, True] and "statusbar store accept-loss" in session.messages[0]
    assert "Accepted the loss" in CliRunner().invoke(app, ["store", "accept-loss"]).output
    assert runs(session, "git push") == [True]


def test_a_config_that_was_saved_as_utf_16_still_stops_its_limited_calls(project):
    (project / "statusbar.toml").write_text(PUSHES, encoding="utf-16")
    assert runs(Session("codex"), "git push", "ls") == [False, True]


@pytest.mark.parametrize(
    ("agent", "path", "text", "told"),
    [
        ("codex", ".codex", "", "Delete or rename it"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"disabled": ["statusbar"]}}', "no limit holds"),
    ],
)
def test_the_installer_says_what_keeps_the_hooks_from_running(agent, path, text, told, project):
    (project / path).parent.mkdir(exist_ok=True)
    (project / path).write_text(text)
    run = CliRunner().invoke(app, ["hooks", "install", agent])
    assert run.exit_code and told in run.output


def test_the_commands_on_a_store_find_that_of_the_hooks(project):
    (project / "statusbar.toml").write_text(RULES)
    assert runs(Session("claude-code"), "git commit") == [False]
    run = CliRunner().invoke(app, ["log"])
    assert run.exit_code == 0 and "refused" in run.output
