"""Each way to install the package gives working commands, in a fresh environment away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support.docs import ROOT

pytestmark = pytest.mark.slow

ONE_PUSH = '[[quotas]]\ntool = "(shell)"\ncommand = "git push"\nlimit = 1\n'
# The package index's own settings stay, since the installs need them.
ENVIRONMENT = {
    key: value
    for key, value in os.environ.items()
    if not key.startswith(("OPENAI", "STATUSBAR", "PYTHON", "VIRTUAL_ENV", "XDG_", "GIT_", "CLAUDE"))
}


def run(*command, env=ENVIRONMENT, **options):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    with zipfile.ZipFile(built) as archive:
        names = archive.namelist()
    assert {"statusbar/py.typed", "harness/py.typed"} <= set(names)
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"statusbar", "harness"}
    return built


def git_url(folder):
    """A repository that holds the tree as it is now, whether or not that is committed."""
    ignored = (ROOT / ".gitignore").read_text(encoding="utf-8").replace("/", "").split()
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", *ignored))
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message", "The tree"]):
        run(*git, *step)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_demo_the_hooks_and_a_replay(source, tmp_path):
    venv, project, home = tmp_path / "venv", tmp_path / "project", tmp_path / "home"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", source(tmp_path / "source"), cwd=tmp_path)
    shutil.rmtree(tmp_path / "source")
    project.mkdir()
    home.mkdir()
    environment = {**ENVIRONMENT, "HOME": str(home), "PATH": f"{venv / 'bin'}{os.pathsep}{os.defpath}"}

    def shell(line, given=""):
        return run(line, shell=True, cwd=project, env=environment, input=given)

    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert shell("statusbar --version") == f"statusbar {version}\n"
    assert shell("python -c 'import statusbar; print(statusbar.__file__)'").startswith(str(venv))
    assert "quotas" in json.loads(shell("statusbar schema"))["properties"]

    demo = shell("statusbar-agent demo --trace demo.jsonl")
    assert "3/3" in demo and "scripted" in demo
    assert "dial" in shell("statusbar replay demo.jsonl --html page.html")
    assert "agent_status" in (project / "page.html").read_text(encoding="utf-8")

    shell("statusbar hooks install claude-code")
    with (project / "statusbar.toml").open("a", encoding="utf-8") as config:
        config.write(ONE_PUSH)
    settings = json.loads((project / ".claude/settings.json").read_text(encoding="utf-8"))
    line = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    event = {"hook_event_name": "PreToolUse", "session_id": "s1", "cwd": str(project), "tool_name": "Bash"}
    event["tool_input"] = {"command": "git push"}
    first, second = [json.loads(shell(line, json.dumps({**event, "tool_use_id": id})) or "{}") for id in ("t1", "t2")]
    assert "systemMessage" not in first and "permissionDecision" not in first.get("hookSpecificOutput", {})
    assert second["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert "the limit of 1 call" in second["hookSpecificOutput"]["permissionDecisionReason"]
