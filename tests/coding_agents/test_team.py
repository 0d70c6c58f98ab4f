"""The installer's six rules, committed in one clone and held in another by the real clients. The model is scripted."""

import os
import shlex
import shutil
import sys

import pytest

from tests.coding_agents.clients import ClaudeCode, Codex, CodexExec, Gemini
from tests.coding_agents.model import Turn
from tests.coding_agents.test_hooks import bars, pushed
from tests.support.hooks import install_command

pytestmark = pytest.mark.slow

COMMIT = "git -c user.name=A -c user.email=a@example.com commit --quiet --all --allow-empty -m"
PYTEST = f"""#!/bin/sh
echo >> runs
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 exec {shlex.quote(sys.executable)} -B -m pytest -q -p no:cacheprovider "$@"
"""


def with_the_command(client):
    """Each person has the command in a place of their own."""
    folder = install_command(client.home / "my tools")
    client.environment["PATH"] = os.pathsep.join([folder, client.environment["PATH"]])
    del client.environment["PYTHONPATH"]
    return client


@pytest.fixture(params=[ClaudeCode, Codex, CodexExec, Gemini])
def client(request, node_modules, tmp_path, model):
    """A colleague's clone, with another home. The first clone, its home and its command are gone."""
    first = with_the_command(request.param(node_modules, tmp_path / "first", model.url))
    first.execute(["statusbar", "hooks", "install", first.name])
    config = first.project / "statusbar.toml"
    config.write_text("\n".join(line.removeprefix("# ") for line in config.read_text().splitlines()))
    (first.project / "app.py").write_text("VALUE = 0\n")
    (first.project / "test_app.py").write_text("import app\n\ndef test_value():\n    assert app.VALUE >= 0\n")
    (first.project / "pytest").write_text(PYTEST)
    first.execute(["sh", "-c", f"chmod +x pytest && git add . && {COMMIT} first"])
    second = with_the_command(request.param(node_modules, tmp_path / "a colleague", model.url))
    second.execute(["git", "pull", "--quiet", first.project])
    second.execute(["git", "init", "--quiet", "--bare", "remote.git"])
    shutil.rmtree(tmp_path / "first")
    second.may_edit_and_commit()
    return second


def test_the_six_rules(client, model):
    values = [0, 1, -1, 2, 3, 4, 5, 6, 7, 8]
    path = [client.project / "app.py", "app.py"]  # it is named in both ways
    edit = [client.edit(path[at % 2], f"VALUE = {values[at]}", f"VALUE = {values[at + 1]}") for at in range(9)]
    shell = client.shell
    steps = {
        "read": client.read("app.py"),
        "edit": edit[0],
        "pass": shell("./pytest"),
        "search": shell("grep nowhere app.py"),
        "commit": shell(f"{COMMIT} healthy"),
        "break": edit[1],
        "commit untested": shell(f"{COMMIT} untested"),
        "fail": shell("./pytest 2>&1 | tail -3"),
        "look": client.read("test_app.py"),
        "rerun": shell("./pytest"),
        "commit failing": shell(f"{COMMIT} failing"),
        "stop failing": "All done.",
        "idle edit": shell("echo '# note' >> test_app.py"),
        "fail silently": shell("./pytest > /dev/null"),  # only the exit code says so
        "rerun again": shell("./pytest"),
        "mend": edit[2],
        "pass again": shell("./pytest | tail -1"),
        "commit mended": shell(f"{COMMIT} mended"),
        **{f"edit {at + 1}": edit[at] for at in range(3, 9)},
        **{f"push {name}": shell(f"git push remote.git HEAD:refs/heads/{name}") for name in "abc"},
        "go on": shell("ls"),  # until the model has worked on, the push that waits is a blocker, to which rule 5 yields
        "go further": shell("pwd"),
        **{f"list {at}": call for at, call in enumerate(client.todos("wash up"))},
        "stop with a list": "All done now.",
    }
    model.script(*steps.values(), "Shall I wash up?")
    client.run("Do the chores")
    after = dict(zip(["prompt", *steps], model.requests, strict=True))  # so the question was not sent back

    assert not [bar for step in ["prompt", *steps][:8] for bar in bars(after[step])], "a healthy run is silent"
    assert pushed(client) == ["a", "b"], "rule 1"
    assert "limit of 8" in after["edit 9"].news and (client.project / "app.py").read_text() == "VALUE = 7\n", "rule 2"
    assert all("until edit has succeeded" in after[step].news for step in ("rerun", "rerun again")), "rule 3"
    assert "test_failure" in bars(after["fail"])[-1] and (client.project / "runs").read_text() == "\n" * 4, "rule 3"
    assert client.execute(["git", "log", "--format=%s"]).stdout.split() == ["mended", "healthy", "first"], "rule 4"
    assert "Not done yet" in after["stop failing"].news and "wash up" in after["stop with a list"].news, "rule 5"

    # Rule 6, in a new conversation. A million tokens of output cost more than $5 with each of these models.
    model.script(shell("touch within"), Turn([shell("true")], output_tokens=1_000_000), shell("touch past"))
    run = client.run("Spend", check=False)
    assert (client.project / "within").exists() and not (client.project / "past").exists(), "rule 6"
    assert "budget" in run.stdout + run.stderr + model.requests[-1].news, "rule 6"
