import gc
import json

import pytest
from typer.testing import CliRunner

from benchmarks.hooks.transcript import Transcript
from statusbar.cli import app
from tests.support.hooks import PUSHES, Session, bar_in


def status(*words, code=0, **options):
    run = CliRunner().invoke(app, ["status", *words], catch_exceptions=False, **options)
    assert run.exit_code == code, run.output
    return run.output


@pytest.fixture
def session(project):
    (project / "statusbar.toml").write_text(PUSHES)
    session = Session("claude-code", "abc-1")
    session.plan("wash\n\x1b[2Jup")
    for _ in range(3):
        session.run("git push")
    for _ in range(3):
        session.run("make", "make: *** No rule to make target", code=2)
    return session


def test_the_page(session, project, monkeypatch):
    (project / "src").mkdir()
    monkeypatch.chdir(project / "src")
    title, *rows = status().splitlines()
    assert title.startswith("Claude Code conversation abc-1, last active on 20")
    assert rows == [
        "Limits:",
        "  Bash running git push: 2/2",
        "Calls:",
        "  Bash: 5, 3 failed",
        "  TaskCreate: 1",
        "  1 refused",
        "Loops:",
        "  Bash, repeat x3",
        "TODO:",
        "  [ ] wash \\x1b[2Jup",
    ]


def test_the_line_is_for_the_session_that_claude_code_names(session):
    Session("codex", "abd-2").run("ls")
    line = "Bash running git push: 2/2 · 6 calls, 1 refused · loop: Bash, repeat x3 · TODO 0/1\n"
    assert status("--line", input=json.dumps({"session_id": "abc-1"})) == status("abc", "--line") == line
    assert status("--line") == "Bash running git push: 0/2 · 1 call\n"
    assert "2 conversations start with 'ab'" in status("ab", code=1)


def test_looking_takes_nothing_from_the_next_bar(project):
    (project / "statusbar.toml").write_text(PUSHES)
    session = Session("claude-code")
    session.before("git push")
    assert "1/2" in status()
    assert "1/2" in bar_in(session.finish())


def test_another_folders_conversation_is_not_shown(session, home, monkeypatch):
    monkeypatch.chdir(home)
    assert "No hook has run" in status(code=1)


@pytest.mark.parametrize("broken", ["statusbar.toml", "../my home/.local/state/statusbar/hooks.db"])
def test_what_is_broken_is_shown_in_place_of_counts(broken, session, project):
    gc.collect()  # closes the store's file
    (project / broken).write_text("broken " * 100)
    name = broken.rpartition("/")[2]
    assert name in status(code=1)
    line = status("--line")
    assert name in line and line.count("\n") == 1


def edit(session, path):
    answer = session.before(tool="Edit", arguments={"file_path": path})
    session.finish()
    return answer


def test_the_line_has_only_the_nearest_limit_and_no_long_path(project):
    (project / "statusbar.toml").write_text(PUSHES + '[[quotas]]\ntool = "Edit"\nper = "file_path"\nlimit = 8\n')
    session = Session("claude-code")
    for name in "abcb":
        edit(session, f"{project}/src/a/long/way/down/{name}.py")
    assert status("--line").endswith(' "b.py": 2/8 · 4 calls\n') and status("--line").count("/") == 1
    session.run("git push")
    assert status("--line") == "Bash running git push: 1/2 · 5 calls\n"


@pytest.mark.parametrize("flags", [[], ["--conversation", "abc"]])
def test_a_grant_takes_the_names_that_are_printed(flags, project):
    (project / "statusbar.toml").write_text(PUSHES + '[[quotas]]\ntool = "Edit"\nper = "file_path"\nlimit = 1\n')
    session = Session("claude-code", "abc-1")
    edit(session, f"{project}/src/App.py")
    for row in status().splitlines()[2:4]:
        run = CliRunner().invoke(app, ["quota", "grant", row.strip().rpartition(": ")[0], *flags])
        assert run.exit_code == 0, run.output
    assert ": 0/3" in status() and ": 1/2" in status() and edit(session, f"{project}/src/App.py") == {}


def test_a_project_is_the_same_from_its_root_and_is_not_the_folder_above_it(project):
    (project / "statusbar.toml").write_text(PUSHES)
    (project / "src").mkdir()
    Session("codex", "inside", cwd=str(project / "src")).run("git push")
    Session("codex", "above", cwd=str(project.parent)).run("ls")
    assert "conversation inside" in status()


def test_the_budget_is_a_limit_like_any_other(project, home):
    (project / "statusbar.toml").write_text(PUSHES + "[budget]\nusd = 5\ntokens = 100_000\n")
    transcript = Transcript("claude-code", home)
    transcript.request(20_000, 1_000)
    session = Session("claude-code", transcript_path=str(transcript.path))
    session.run("ls")
    assert f"  budget: ${session.state().spent.usd:.2f}/$5.00\n" in status()
    assert status("--line") == "budget: 21,000/100,000 tokens · 1 call\n"
