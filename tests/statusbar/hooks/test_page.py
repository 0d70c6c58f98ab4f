"""The examples of docs/guides/coding-agents.md and docs/reference/coding-agents.md, run as they are written."""

import json
import re
import subprocess
import tomllib

from benchmarks.hooks.transcript import Transcript
from statusbar.hooks.starter import STARTER
from tests.support.docs import ROOT
from tests.support.hooks import Session, bar_in, denial_in, through_the_shell

REFERENCE = "docs/reference/coding-agents.md"


def blocks(kind, page="docs/guides/coding-agents.md"):
    return re.findall(rf"```{kind}\n(.*?)\n```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def shell(lines):
    return subprocess.run(["sh", "-ec", lines], check=True, capture_output=True, text=True).stdout


def undated(text):
    return re.sub(r"\d{4}-\d\d-\d\d at \d\d:\d\d", "", text).strip()


def assert_prints(example, project):
    command, _, output = example.removeprefix("$ ").partition("\n")
    assert undated(shell(command).replace(str(project), "/home/you/project")) == undated(output)


def test_the_guide_from_nothing_to_an_allowed_push_with_a_space_in_every_path(project, home):
    (install, commit), (*bars, question, request) = blocks("sh"), blocks("text")
    shell(f"git init -q; git config user.name A; git config user.email a@example.com; {install}")
    (project / "statusbar.toml").write_text(blocks("toml")[0])
    shell(commit)
    _, check, *later = blocks("console")  # the first installs the command, which the fixture has done
    assert_prints(check, project)

    transcript = Transcript("claude-code", home)
    transcript.request(20_000, 500)
    session = Session("claude-code", "d7715167", transcript_path=str(transcript.path))
    assert [bar_in(session.run("git push --dry-run")) for _ in range(2)] == bars
    hooks = json.loads((project / ".claude/settings.json").read_text())["hooks"]
    push = session.call("git push --dry-run")
    asked = through_the_shell(hooks, session.event("before", permission_mode="default", **push))
    assert asked["hookSpecificOutput"]["permissionDecisionReason"] == question
    session.send("batch", tool_calls=[{**push, "tool_response": question}])
    denied = session.run("git push --dry-run")
    assert denial_in(denied) and denied["systemMessage"] == request

    for example in later:
        assert_prints(example, project)
    assert not denial_in(session.run("git push --dry-run"))


def test_the_references_rules_are_those_that_the_installer_offers():
    _, page = blocks("toml", REFERENCE)
    assert tomllib.loads(page) == tomllib.loads(re.sub(r"(?m)^# ", "", STARTER))


def test_the_references_events_deny_only_the_untested_commit(project):
    (project / "statusbar.toml").write_text(blocks("toml")[0])
    (script,) = blocks("sh", REFERENCE)
    (answer,) = map(json.loads, shell(script).splitlines())
    assert "until shell (pytest) has succeeded;" in denial_in(answer)
    without_the_batch = re.sub(r"send PostToolBatch.*", "", script)
    assert shell(without_the_batch).count('"deny"') == 2


def test_the_other_forms_of_a_command_can_be_forbidden(project):
    (project / "statusbar.toml").write_text(blocks("toml", REFERENCE)[0])
    session, lines = Session("codex"), ["npm run test", "npm t", "npm test -- --silent"]
    assert [line for line in lines if denial_in(session.before(line))] == lines[:2]
