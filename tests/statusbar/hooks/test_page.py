"""The first example of docs/coding-agents.md, run as it is written."""

import json
import os
import re
import shlex
import subprocess
import sys
import venv

from tests.support.docs import ROOT
from tests.support.hooks import Session, denial_in


def test_from_nothing_to_two_pushes_with_a_space_in_every_path(project, home):
    venv.create(home / "my venv", symlinks=True)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    python = shlex.quote(str(home / "my venv/bin/python"))
    example = re.search(r"```sh\n(.*?)```", (ROOT / "docs/coding-agents.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    script = f"statusbar() {{ {python} -c 'from statusbar.cli import app; app()' \"$@\"; }}\n{example}"
    subprocess.run(["sh", "-ec", script], env=environment, check=True, capture_output=True)

    command = json.loads((project / ".claude/settings.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0][
        "command"
    ]
    assert command.startswith(python)
    session, answers = Session("claude-code"), []
    for _ in range(3):
        event = json.dumps(session.event("before", **session.call("git push")))
        run = subprocess.run(
            command, shell=True, input=event, env=environment, capture_output=True, text=True, check=True
        )
        answers.append(run.stdout)
    assert answers[:2] == ["", ""] and "limit of 2" in denial_in(json.loads(answers[2]))
