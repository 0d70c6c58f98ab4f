"""The rules that the installer offers, in each agent's own events."""

import pytest

from statusbar.hooks.starter import STARTER
from tests.statusbar.hooks.test_events import AGENTS
from tests.support.hooks import Session, bar_in, denial_in

pytestmark = pytest.mark.parametrize("agent", AGENTS)

FIVE_RULES = "\n".join(line.removeprefix("# ") for line in STARTER.partition("## At most $5")[0].splitlines())
FAILED, PASSED = "FAILED test_a.py::test_a\n1 failed, 2 passed in 0.02s", "3 passed in 0.02s"


@pytest.fixture
def session(agent, project, tmp_path):
    (project / "statusbar.toml").write_text(FIVE_RULES)
    return Session(agent, **{"transcript_path": str(tmp_path / "log.jsonl")} if agent == "codex" else {})


def editing(agent, path, whole=False):
    if agent == "codex":
        patch = f"*** Begin Patch\n*** {'Add' if whole else 'Update'} File: {path}\n+x\n*** End Patch"
        return {"tool": "apply_patch", "arguments": {"command": patch}}
    tool = {"claude-code": ("Edit", "Write"), "gemini": ("replace", "write_file")}[agent][whole]
    return {"tool": tool, "arguments": {"file_path": str(path)}}


def edit(session, path="app.py", whole=False):
    before, after = session.before(**editing(session.agent, path, whole)), session.finish(f"Saved {session.numbers}")
    return before if denial_in(before) else after


def test_a_healthy_run_is_silent(session, project):
    answers = [session.send("prompt", prompt="Go"), session.run("cat app.py"), edit(session), edit(session, "b.py")]
    answers += [session.run("pytest", PASSED), session.run("git commit -m x"), session.send("stop")]
    assert not any(bar_in(one) or denial_in(one) or "reason" in one for one in answers)
    (project / "statusbar.toml").write_text("quiet = false\n" + FIVE_RULES)
    assert 'edit "app.py": 2/8' in bar_in(edit(session))


def test_one_file_is_one_target_however_it_is_named_or_written(session, project):
    spellings = ["src/app.py", project / "src/app.py", "./src/../src/app.py"]
    answers = [edit(session, path, whole) for path in spellings for whole in (False, True)]
    assert "6/8" not in str(answers[:5]) and 'edit "src/app.py": 6/8' in bar_in(answers[5])
    session.run("cd src && sed -i s/a/b/ app.py")
    session.run("cat > src/app.py <<'END'\nx\nEND")
    assert "limit of 8 calls to edit per file" in denial_in(edit(session, "src/app.py"))
    assert denial_in(session.run("echo x >> src/app.py")) and not denial_in(session.run("cat src/app.py > /tmp/x"))
    assert not denial_in(edit(session, "app.py"))


@pytest.mark.parametrize("per", ["path", "file_path"])
def test_one_agents_names_for_its_editors_hold_in_all(session, project, per):
    (project / "statusbar.toml").write_text(f'[[quotas]]\ntool = ["Edit", "Write"]\nper = "{per}"\nlimit = 1\n')
    edits = [edit(session), edit(session, "b.py"), edit(session, project / "app.py", whole=True)]
    assert [bool(denial_in(one)) for one in edits] == [False, False, True]


@pytest.mark.parametrize(("line", "code"), [("pytest", 1), ("pytest -q 2>&1 | tail -3", 0)])
def test_only_an_edit_lets_failing_tests_run_again(session, line, code):
    assert "test_failure" in bar_in(session.run(line, FAILED, code))
    session.run("cat app.py")
    session.run("grep -n x app.py > /dev/null")
    assert "until edit has succeeded" in denial_in(session.run("python -m pytest -x"))
    edit(session)
    assert not any(denial_in(session.run(line, PASSED)) for _ in range(2))


def test_an_edit_that_fails_neither_lifts_the_rule_nor_undoes_one_that_was_made(session):
    def fail_to_edit():
        session.before(**editing(session.agent, "app.py"))
        if session.agent == "claude-code":
            session.finish("String to replace not found", 1)
        elif session.agent == "gemini":
            session.send("after", **session.open.pop()[0], tool_response={"error": {"message": "No match"}})
        else:
            session.open.clear()
            output = "apply_patch verification failed: no such lines"
            session.transcribe("response_item", {"type": "custom_tool_call_output", "output": output})

    session.run("pytest", FAILED, 1)
    fail_to_edit()
    assert denial_in(session.run("pytest"))
    edit(session)
    fail_to_edit()
    assert not denial_in(session.run("pytest"))


def test_tests_that_never_began_may_be_tried_in_another_way(session):
    session.run("pytest", "bash: line 1: pytest: command not found", 127)
    assert denial_in(session.run("git commit -m x")) and not denial_in(session.run("python -m pytest", PASSED))


def test_no_commit_until_the_tests_have_passed_since_the_last_edit(session):
    session.run("pytest | tail -1", FAILED)
    assert "failed" in denial_in(session.run("git commit -m x"))
    edit(session)
    session.run("pytest | tail -1", PASSED)
    assert not denial_in(session.run("git commit -m x"))
    session.run("perl -pi -e s/a/b/ app.py")
    session.run("pytest --collect-only", "3 tests collected")
    assert "ran after it" in denial_in(session.run("git commit -m x"))


@pytest.mark.parametrize(("line", "output"), [("pytest | head -1", "...."), ("pytest > log; echo done", "done")])
def test_an_outcome_that_cannot_be_known_fails_closed_and_says_why(session, line, output):
    session.run(line, output)
    for said in denial_in(session.run("git commit -m x")), denial_in(session.run(line)), session.send("stop")["reason"]:
        assert "exit code was not seen; run it by itself" in said
    assert not denial_in(session.run("pytest", "")) and not denial_in(session.run("git commit -m x"))


def test_finishing_waits_for_failing_tests_with_a_cap_and_yields_to_a_question_or_a_blocker(session):
    session.run("pytest", FAILED, 1)
    assert session.send("stop", last_assistant_message="Should I change the test?") == {}
    assert denial_in(session.run("git commit -m x")), "a denial that the model can lift is no blocker"
    assert ["reason" in session.send("stop", stop_hook_active=True) for _ in range(4)] == [True] * 3 + [False]
    session.send("prompt", prompt="Go on")
    session.run("touch /etc/x", "touch: cannot touch '/etc/x': Permission denied", 1)
    assert session.send("stop") == {}
    edit(session)
    assert "reason" in session.send("stop")
    session.run("pytest", PASSED)
    assert session.send("stop") == {}


def test_a_search_with_no_match_is_no_error(session):
    output = "(empty)" if session.agent == "gemini" else ""
    assert not any(session.run(line, output, 1) for line in ("grep a x", "rg b", "cd src; git grep c", "ls | grep d"))
    assert "error" in bar_in(session.run("false", output, 1))
    assert "not_found" in bar_in(session.run("grep a y", "grep: y: No such file or directory", 2))


def test_a_loop_of_failing_tests_stays_blocked_until_an_edit(session, project):
    (project / "statusbar.toml").write_text("[[loops]]\nblock = true\n")
    assert [bool(denial_in(session.run("pytest", FAILED, 1))) for _ in range(4)] == [False] * 3 + [True]
    session.run("cat app.py")
    assert "edit a file" in denial_in(session.run("pytest"))
    edit(session)
    assert not denial_in(session.run("pytest"))
