"""The examples of docs/guides/coding-agents.md and docs/reference/coding-agents.md, run as they are written."""

import json
import re
import subprocess
import tomllib

from benchmarks.hooks.transcript import Transcript
from statusbar.hooks.starter import STARTER
from tests.support.docs import ROOT
from tests.support.hooks import Session, bar_in, denial_in, through_the_shell


def blocks(kind, page="docs/guides/coding-agents.md"):
    return re.findall(rf"```{kind}\n(.*?)\n```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def shell(lines):
    return subprocess.run(["sh", "-ec", lines], check=True, capture_output=True, text=True).stdout


def undated(text):
    return re.sub(r"\d{4}-\d\d-\d\d at \d\d:\d\d", "", text).strip()


def test_the_guide_from_nothing_to_an_allowed_push_with_a_space_in_every_path(project, home):
    (install, commit), (bar, denial) = blocks("sh"), blocks("text")
    shell(f"git init -q; git config user.name A; git config user.email a@example.com; {install}")
    (project / "statusbar.toml").write_text(blocks("toml")[0])
    shell(commit)

    transcript = Transcript("claude-code", home)
    transcript.request(20_000, 500)
    session = Session("claude-code", "d7715167", transcript_path=str(transcript.path))
    assert [bar_in(session.run("git push --dry-run")) for _ in range(2)][-1] == bar
    hooks = json.loads((project / ".claude/settings.json").read_text())["hooks"]
    assert denial_in(through_the_shell(hooks, session.event("before", **session.call("git push --dry-run")))) == denial

    for example in blocks("console")[1:]:  # the first installs the command, which the fixture has done
        command, _, output = example.removeprefix("$ ").partition("\n")
        assert undated(shell(command).replace(str(project), "/home/you/project")) == undated(output)
    assert not denial_in(session.run("git push --dry-run"))


def test_the_references_rules_are_those_that_the_installer_offers():
    (page,) = blocks("toml", "docs/reference/coding-agents.md")
    assert tomllib.loads(page) == tomllib.loads(re.sub(r"(?m)^# ", "", STARTER))
