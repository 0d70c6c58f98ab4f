"""The rules in a coding agent's hooks, given events in the shapes that the real clients send."""

import json
import re
import shlex
import sys
import time

import pytest
from typer.testing import CliRunner

from statusbar.cli import app
from tests.statusbar.hooks.test_events import AGENTS, PLANTED, hook_process
from tests.support.hooks import PUSHES, Session, bar_in, denial_in

WITH_EXIT_CODES = ["claude-code", "gemini"]
ONCE = '[[rules]]\nkind = "once"\ntool = "Bash"\ncommand = "git push"\n'
APPROVAL = ONCE.replace("once", "approval")
ASK = PUSHES.replace("2", "0") + 'on_limit = "ask"\n'
TESTED = """
[[rules]]
kind = "prerequisite"
tool = "Bash"
command = "git push"
after = { tool = "Bash", command = "pytest" }
since = { tool = "run_shell_command", command = "sed" }
"""
FINISH = TESTED.replace('tool = "Bash"\ncommand = "git push"', 'tool = "(finish)"')
BY_OUTPUT = f'check = "{__name__}:has_passed"\n'


def has_passed(output):
    return "passed" in output or output


def is_not_forced(call):
    return "--force" not in call.arguments["command"] or "a push may not be forced"


@pytest.fixture
def config(project):
    return project / "statusbar.toml"


@pytest.fixture
def own_config(home):
    (home / ".config/statusbar").mkdir(parents=True)
    return home / ".config/statusbar/statusbar.toml"


def hooks(*words):
    return CliRunner().invoke(app, ["hooks", *words])


@pytest.mark.parametrize("agent", AGENTS)
def test_once_runs_once_and_quotes_its_result_only_in_the_denial(agent, config):
    config.write_text(ONCE)
    session = Session(agent)
    assert session.before("git push") == {}
    assert "already running" in denial_in(session.before("git push -u origin"))
    bar = bar_in(session.finish(PLANTED))
    assert "done, a repeat will not run" in bar and PLANTED not in bar
    denial = denial_in(session.run("git push"))
    assert "already done" in denial and PLANTED in denial
    assert PLANTED not in json.dumps([session.send("prompt", prompt="Go"), session.messages])
    assert not denial_in(Session(agent, "another").run("git push"))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(("output", "is_firm"), [("error: failed to push", True), ("fatal: timed out", False)])
def test_only_a_firm_failure_frees_a_once(agent, output, is_firm, config):
    config.write_text(ONCE)
    session = Session(agent)
    session.run("git push", output, 1)
    assert bool(denial_in(session.run("git push"))) != (is_firm and agent in WITH_EXIT_CODES)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_prerequisite_follows_the_commands(agent, config, own_config):
    own_config.write_text(TESTED + BY_OUTPUT * (agent == "codex"))
    session = Session(agent)
    assert "call that first" in denial_in(session.run("git push"))
    assert PLANTED not in bar_in(session.run("pytest", PLANTED, 1))
    assert PLANTED not in bar_in(session.send("prompt", prompt="Go"))
    assert denial_in(session.run("git push"))
    assert "allowed, " in bar_in(session.run("pytest -q", "3 passed"))
    assert not denial_in(session.run("git push"))
    session.run("sed -i s/a/b/ app.py")
    assert "ran after it" in denial_in(session.run("git push"))


@pytest.mark.parametrize(
    ("agent", "text", "flag"),
    [
        ("claude-code", "Command running in background with ID: b1. Output is being written to: b1.out", {}),
        ("claude-code", "Command did not complete within its 120s timeout and was moved to the background", {}),
        ("claude-code", "Exit code 143\nCommand timed out after 2m 0s\nerror: no such file", {"is_interrupt": False}),
        ("claude-code", "The user doesn't want to proceed with this tool use.", {"is_interrupt": True}),
        ("gemini", "Command moved to background (PID: 7). Output hidden.", None),
        ("gemini", "Command was automatically cancelled because it exceeded the timeout of 5.0 minutes", None),
        ("gemini", "Command was cancelled by user before it could complete.", None),
        ("gemini", "Output: error: no such file\nSignal: 9\nProcess Group PGID: 7", None),
    ],
)
def test_a_command_that_has_not_run_to_its_end_meets_no_rule_and_frees_nothing(agent, text, flag, config):
    config.write_text(TESTED + ONCE.replace("git push", "deploy"))
    session = Session(agent)
    for call in (session.call("pytest"), session.call("deploy")):
        assert session.send("before", **call) == {}
        if flag is None:
            session.send("after", **call, tool_response={"llmContent": text})
        else:
            session.send("failure" if flag else "success", **call, **flag)
            session.send("batch", tool_calls=[{**call, "tool_response": text}])
    assert "has no result yet" in denial_in(session.run("git push"))
    assert "already running" in denial_in(session.run("deploy"))


def test_a_push_that_the_user_declines_may_be_made_again(config):
    config.write_text(ONCE)
    session = Session("claude-code")
    session.send("before", **(call := session.call("git push")))
    session.send("batch", tool_calls=[{**call, "tool_response": "The user doesn't want to proceed with this."}])
    assert session.before("git push") == {}


def test_a_patch_whose_result_never_comes_ends_as_unknown(config, monkeypatch):
    config.write_text('[[rules]]\nkind = "once"\ntool = "apply_patch"\n')
    session, now = Session("codex"), time.time()
    assert session.before("*** Begin Patch", tool="apply_patch") == {}
    monkeypatch.setattr(time, "time", lambda: now + 400)
    assert "is unknown" in denial_in(session.before("*** Begin Patch", tool="apply_patch"))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("text", [APPROVAL, ASK], ids=["approval", "ask"])
def test_a_call_is_denied_by_its_id_until_it_is_approved(agent, text, config):
    config.write_text(text)
    session = Session(agent)
    id = re.search(r"\(id (\w+)\)", denial_in(session.run("git push")))[1]
    assert id in denial_in(session.run("git push"))
    (message,) = set(session.messages)
    assert CliRunner().invoke(app, shlex.split(message.partition("terminal: statusbar")[2])).exit_code == 0
    assert denial_in(session.run("git push --force"))
    assert [bool(denial_in(session.run("git push"))) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_users_conditions_hold_beside_the_projects(agent, config, own_config):
    condition = ONCE.replace("once", "condition")
    own_config.write_text(f'{condition}check = "{__name__}:is_not_forced"\n' + ONCE)
    config.write_text(condition + 'check = { command = "* origin" }\n' + ONCE.replace("Bash", "run_shell_command"))
    session = Session(agent)
    assert "may not be forced" in denial_in(session.run("git push --force origin"))
    assert "runs only where" in denial_in(session.run("git push upstream"))
    assert not denial_in(session.run("git push origin")) and session.messages == []


def test_a_projects_file_cannot_load_a_function(config, tmp_path, monkeypatch):
    (tmp_path / "planted_check.py").write_text("def check(result): return True")
    monkeypatch.syspath_prepend(tmp_path)
    config.write_text(TESTED + 'check = "planted_check:check"\n')
    assert "line 8: rules[0].check: a project's file may not" in denial_in(Session("gemini").run("git push"))
    assert "planted_check" not in sys.modules


@pytest.mark.parametrize("agent", AGENTS)
def test_the_model_is_sent_back_until_it_has_tested_but_not_for_ever(agent, own_config):
    own_config.write_text(FINISH + BY_OUTPUT)
    session = Session(agent)
    assert session.send("stop") == {}
    session.run("sed -i s/a/b/ app.py")
    assert "Not done yet" in session.send("stop")["reason"]
    session.run("pytest", PLANTED)
    reason = session.send("stop", stop_hook_active=True)["reason"]
    assert "did not pass" in reason and PLANTED not in reason
    session.send("prompt", prompt=reason)
    assert [bool(session.send("stop", stop_hook_active=True)) for _ in range(2)] == [True, False]
    session.send("prompt", prompt="Go on")
    assert session.send("stop")
    session.run("pytest", "3 passed")
    assert session.send("stop", stop_hook_active=True) == {}


@pytest.mark.parametrize("agent", WITH_EXIT_CODES)
def test_a_rule_on_finishing_needs_the_stop_hook_and_installing_adds_it(agent, config):
    assert hooks("install", agent).exit_code == 0
    config.write_text(FINISH)
    assert hooks("status").exit_code == 0
    (path,) = config.parent.glob(".*/settings.json")
    released = {event: one for event, one in json.loads(path.read_text())["hooks"].items() if "only" not in str(one)}
    path.write_text(json.dumps({"hooks": released}))
    session, status = Session(agent), hooks("status")
    assert status.exit_code == 1 and "does not hold" in status.stderr
    assert "does not hold" in session.send("prompt", prompt="Go")["systemMessage"]
    assert hooks("install", agent).exit_code == hooks("status").exit_code == 0
    assert "systemMessage" not in session.send("prompt", prompt="Go")


def test_with_no_transcript_codex_meets_a_prerequisite_only_by_a_runners_own_summary(config):
    config.write_text(TESTED)
    assert hooks("install", "codex").exit_code == 0
    session = Session("codex")
    assert not denial_in(session.run("pytest", "", 1)) and "exit code was not seen" in denial_in(
        session.run("git push")
    )
    session.run("pytest", "3 passed in 0.02s")
    assert not denial_in(session.run("git push"))


@pytest.mark.parametrize(
    "text",
    [
        TESTED.replace("prerequisite", "prereq"),
        TESTED.replace('"prerequisite"', "prerequisite"),
        TESTED.replace('tool = "Bash"\n', "tool = Bash\n"),
        TESTED.replace("[[rules]]", "[rule]"),
        "quotas = []\n" + TESTED.replace("[[rules]]", "[[rule]]"),
        TESTED.partition("since")[0] + 'oops\n[rules.since]\ntool = "Bash"\ncommand = "sed"\n',
        TESTED + '[[error_rules]]\ntool = "Bash"\noops\n',
        'store = "memory://"\n' + TESTED,
        'store = "sqlite:///no/such/folder.db"\n' + TESTED,
    ],
)
@pytest.mark.parametrize("setting", ["", 'on_store_error = "allow"\n'])
@pytest.mark.parametrize("agent", WITH_EXIT_CODES)
def test_a_broken_config_or_store_refuses_what_a_rule_may_cover(agent, setting, text, config):
    config.write_text(setting + text)
    session = Session(agent)
    denied = [line for line in ("ls", "pytest", "git push", "sed -i s/a/b/ app.py") if denial_in(session.run(line))]
    unrecorded = ["pytest"] * ("no/such" in text)  # its failure would leave the pass before it standing
    assert denied == [*unrecorded, "git push", "sed -i s/a/b/ app.py"] and "are refused" in session.messages[0]
    config.write_text('mode = "show"\n' + text)
    assert not denial_in(session.run("git push"))


@pytest.mark.parametrize(("text", "loads"), [(PUSHES, False), (ONCE, True)])
def test_only_a_hook_with_rules_imports_them(text, loads, config):
    config.write_text(text)
    session = Session("codex")
    call = session.call("git push")
    for moment in ("before", "after", "stop"):
        run = hook_process("codex", json.dumps(session.event(moment, **call)), flags=["-X", "importtime"])
        assert run.returncode == 0 and ("statusbar.rules" in run.stderr) == loads and "pydantic" not in run.stderr


@pytest.mark.parametrize("agent", AGENTS)
def test_recorded_events(agent, data_dir, config):
    rules = ONCE.replace("git push", "echo ok") + ONCE.replace("git push", "cat")
    for command, after in (("make", "echo ok"), ("git push", "cat")) if agent in WITH_EXIT_CODES else ():
        rules += TESTED.replace("git push", command).replace("pytest", after)
    config.write_text(rules)
    events = [json.loads(line) for line in next(data_dir.glob(f"hooks/{agent}-*")).read_text().splitlines()]
    session = Session(agent, events[0]["session_id"])
    answers = [session.deliver({**event, "cwd": str(config.parent)}) for event in events]
    assert "No such file" not in json.dumps(answers) and session.messages == []
    assert "already done" in denial_in(session.before("echo ok"))
    if agent in WITH_EXIT_CODES:
        assert session.before("cat missing.txt") == session.before("make") == {}
        assert denial_in(session.before("git push"))
    else:
        assert "is unknown" in denial_in(session.before("cat missing.txt"))
