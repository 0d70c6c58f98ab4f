"""The first example of docs/reference/coding-agents.md, run as it is written."""

import json
import re
import subprocess
import tomllib

from statusbar.hooks.starter import STARTER
from tests.support.docs import ROOT
from tests.support.hooks import Session, denial_in, through_the_shell


def test_from_nothing_to_two_pushes_with_a_space_in_every_path(project):
    example = re.search(
        r"```sh\n(.*?)```", (ROOT / "docs/reference/coding-agents.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    subprocess.run(["sh", "-ec", example], check=True, capture_output=True)
    hooks = json.loads((project / ".claude/settings.json").read_text())["hooks"]
    session = Session("claude-code")
    answers = [through_the_shell(hooks, session.event("before", **session.call("git push"))) for _ in range(3)]
    assert answers[:2] == [{}, {}] and "limit of 2" in denial_in(answers[2])


def test_the_pages_rules_are_those_that_the_installer_offers():
    page = re.search(
        r"```toml\n(.*?)```", (ROOT / "docs/reference/coding-agents.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    offered = tomllib.loads(re.sub(r"(?m)^# ", "", STARTER))
    assert tomllib.loads(page) | {"budget": {"usd": 5}} == offered
