import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from statusbar.cli import app
from statusbar.config import read_config
from statusbar.hooks.dialects import DIALECTS
from tests.support.hooks import Session, through_the_shell

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "echo 'it is theirs"}]}


def hooks(*words, status=0):
    run = CliRunner().invoke(app, ["hooks", *words], catch_exceptions=False)
    assert run.exit_code == status, run.output
    return run.output


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("words", "place", "event"),
    [
        ("claude-code", "my project/.claude/settings.json", "PostToolBatch"),
        ("claude-code --local", "my project/.claude/settings.local.json", "PostToolBatch"),
        ("claude-code --user", "my home/.claude/settings.json", "PreToolUse"),
        ("codex", "my project/.codex/hooks.json", "PostToolUse"),
        ("codex --user", "my home/.codex/hooks.json", "PreToolUse"),
        ("gemini", "my project/.gemini/settings.json", "BeforeTool"),
        ("gemini --user", "my home/.gemini/settings.json", "AfterTool"),
    ],
)
def test_install_repeat_and_uninstall(words, place, event, tmp_path):
    path = tmp_path / place
    config = tmp_path / ("my home/.config/statusbar" if "--user" in words else "my project") / "statusbar.toml"
    said = hooks("install", *words.split())
    assert str(path) in said and event in said and str(config) in said
    written = {file for file in tmp_path.rglob("*") if file.is_file() and "/state/statusbar/" not in file.as_posix()}
    assert written == {path, config}, "nothing is marked as trusted"
    first = path.read_bytes()
    assert list(json.loads(first)) == ["hooks"] and len(json.loads(first)["hooks"][event]) == 1
    assert "already" in hooks("install", *words.split()) and path.read_bytes() == first
    assert f"installed in {path}. Not yet run" in hooks("status")
    assert str(path) in hooks("uninstall", *words.split())
    assert not path.exists() and config.exists()
    assert "No hooks of ours" in hooks("uninstall", *words.split())
    assert hooks("status").count("not installed") == 3


@pytest.mark.parametrize(
    ("agent", "variable", "place"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", "settings.json"),
        ("codex", "CODEX_HOME", "hooks.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
    ],
)
def test_the_users_settings_may_have_been_moved(agent, variable, place, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    hooks("install", agent, "--user")
    assert (tmp_path / "moved" / place).exists()


@pytest.mark.parametrize(
    "text",
    [
        '{\n  "model": "é",\n  "env": {"hooks": "1.50", "n": 1.50}\n}\n',
        '{\r\n\t"model": "a // b"\r\n}',
        '{"model":"x"}',
        '// mine\n{\n    "model": "x" // why\n    /* , "hooks": {} */\n}\n',
        json.dumps({"a": 1, "hooks": {"BeforeTool": [THEIRS], "Odd": [], "enabled": True}, "z": 2}, indent=4),
    ],
)
def test_the_rest_of_the_file_stays_as_it_was(text, project):
    path = write(project / ".gemini/settings.json", text)
    hooks("install", "gemini")
    after = path.read_bytes().decode()
    assert "AfterTool" in after and after.count("\n") == after.count("\r\n" if "\r" in text else "\n")
    assert "installed in" in hooks("status", "gemini")
    hooks("uninstall", "gemini")
    assert path.read_bytes().decode() == text


@pytest.mark.parametrize("order", ["hooks a z", "a hooks z", "a z hooks"])
def test_uninstalling_after_the_agent_has_rewritten_its_settings(order, project):
    hooks("install", "claude-code")
    path = project / ".claude/settings.json"
    settings = json.loads(path.read_text())
    path.write_text(json.dumps({key: settings.get(key, 1) for key in order.split()}, indent=2))
    hooks("uninstall", "claude-code")
    assert path.read_text() == json.dumps({"a": 1, "z": 1}, indent=2)


@pytest.mark.parametrize("content", [b"", b" \n", b"\xef\xbb\xbf{}", b'{"hooks": null}'])
def test_files_with_nothing_in_them(content, project):
    path = write(project / ".claude/settings.json", content)
    hooks("install", "claude-code")
    assert "PreToolUse" in json.loads(path.read_text())["hooks"]


@pytest.mark.parametrize(
    ("agent", "content", "cause"),
    [
        ("claude", '{\n"a": 1,\n}', "not JSON"),
        ("claude", "// Claude Code would ignore this file\n{}", "line 1: not JSON"),
        ("claude", "[]", "expected a JSON object"),
        ("claude", '{"hooks": [1]}', '"hooks" to be an object'),
        ("claude", '{"hooks": {"PreToolUse": {}}}', '"hooks.PreToolUse" to be a list'),
        ("claude", '{"hooks": {}, "hooks": {}}', "twice"),
        ("claude", "{}".encode("utf-16"), "not UTF-8"),
        ("gemini", '{"hooks": {/* mine */}}', "comments"),
    ],
)
def test_a_file_that_cannot_be_changed_without_loss_is_left_alone(agent, content, cause, project):
    path = write(project / f".{agent}/settings.json", content)
    before = path.read_bytes()
    said = hooks("install", {"claude": "claude-code"}.get(agent, agent), status=2)
    assert str(path) in said and cause in said and path.read_bytes() == before


def test_a_private_linked_file_stays_private_and_linked(project, home):
    real = write(home / "dotfiles/claude.json", '{"env": {"KEY": "secret"}}')
    real.chmod(0o600)
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").symlink_to(real)
    hooks("install", "claude-code", "--user")
    assert (home / ".claude/settings.json").is_symlink() and "PreToolUse" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o600 and list(real.parent.iterdir()) == [real]


def test_a_moved_python_is_reported_and_replaced(project):
    old = {"hooks": [{"type": "command", "command": "'/old place/python' -P -m statusbar.hooks claude-code"}]}
    path = write(project / ".claude/settings.local.json", json.dumps({"hooks": {"PreToolUse": [THEIRS, old]}}))
    assert "/old place/python, which is gone" in hooks("status", status=1)
    assert "Updated" in hooks("install", "claude-code", "--local")
    theirs, ours = json.loads(path.read_text())["hooks"]["PreToolUse"]
    assert theirs == THEIRS and shlex.split(ours["hooks"][0]["command"])[0] == sys.executable


def test_going_back_to_open_items_is_chosen_and_kept(project):
    for flag, wanted in [("", False), ("--finish-todos", True), ("", True), ("--no-finish-todos", False)]:
        hooks("install", "claude-code", *flag.split())
        settings, session = json.loads((project / ".claude/settings.json").read_text())["hooks"], Session("claude-code")
        session.send("prompt", prompt="Go")
        session.plan("wash up")
        assert ("reason" in through_the_shell(settings, session.event("stop", turn=next(session.numbers)))) is wanted


def test_installing_again_mends_the_settings_of_a_release_and_keeps_their_options(project):
    old = {"type": "command", "command": "/home/ann/venv/bin/python -P -m statusbar.hooks claude-code", "timeout": 9}
    events = {"PreToolUse": [{"hooks": [old, old]}, THEIRS], "Stop": [{"hooks": [old]}]}
    path = write(project / ".claude/settings.json", json.dumps({"hooks": events}))
    hooks("install", "claude-code")
    mended = json.loads(path.read_text())["hooks"]
    (ours,) = mended["PreToolUse"][0]["hooks"]
    assert ours["command"].startswith("statusbar hook claude-code ") and ours["timeout"] == 9
    assert mended["PreToolUse"][1:] == [THEIRS] and "Stop" in mended and "/" not in path.read_text()


@pytest.mark.parametrize("agent", DIALECTS)
@pytest.mark.parametrize("script", [None, "#!/bin/sh\necho No such command >&2; exit 2", "#!/gone/python"])
def test_without_the_command_the_person_is_told_and_the_agent_works(agent, script, project, home, monkeypatch):
    hooks("install", agent, "--finish-todos")
    path = project / DIALECTS[agent].folder / DIALECTS[agent].file
    settings = json.loads(path.read_text())["hooks"]
    if script:
        write(home / "statusbar", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(home))
    for event, moment in DIALECTS[agent].events.items():
        answer = through_the_shell(settings, {"hook_event_name": event})
        assert answer.keys() <= {"systemMessage"}
        assert moment not in ("prompt", "before") or "uv tool install FOLDER" in answer["systemMessage"]
    assert "uv tool install" in hooks("status", status=1)
    path.unlink()
    assert "--user" in hooks("install", agent, status=2) and not path.exists()
    hooks("install", agent, "--user")


def test_a_command_that_is_on_the_path_for_one_run_does_not_count(tools, monkeypatch):
    monkeypatch.setattr(sys, "executable", f"{tools}/python")
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    assert "would not find" in hooks("install", "codex", status=2)


def test_the_command_reaches_the_hook_without_typer_and_knows_its_version():
    session = Session("codex")
    event = json.dumps(session.event("before", **session.call("ls")))
    timed = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    run = subprocess.run(["statusbar", "hook", "codex"], input=event, env=timed, capture_output=True, text=True)
    assert run.returncode == 0 and "statusbar.hooks.adapter" in run.stderr and "typer" not in run.stderr
    printed = subprocess.check_output(["statusbar", "--version"], text=True)
    assert printed == CliRunner().invoke(app, ["--version"]).output == f"statusbar {version('agent-statusbar')}\n"


def test_the_starter_limits_nothing_until_its_examples_are_switched_on(project):
    assert "No limit is set" in hooks("install", "claude-code")
    path = project / "statusbar.toml"
    lines = path.read_text().splitlines()
    path.write_text("\n".join(line.removeprefix("# ") for line in lines))
    config = read_config(path)
    assert (len(config["quotas"]), len(config["rules"]), config["budget"]) == (2, 3, {"usd": 5})
    assert "At most 8 calls to (edit) per (file)" in hooks("install", "codex") and "trust" in hooks("status", "codex")


def test_what_would_keep_a_limit_from_holding_is_said(project):
    write(project / "statusbar.toml", '[[quotas]]\ntool = "Bash"\nlimt = 2\n')
    write(project / ".claude/settings.json", '{"disableAllHooks": true}')
    for said in (hooks("install", "claude-code", status=1), hooks("status", status=1)):
        assert "turns all hooks off" in said and "did you mean 'limit'" in said


def test_uninstalling_names_the_hooks_that_remain(home):
    hooks("install", "codex", "--user")
    assert f"{home / '.codex/hooks.json'}. To remove them, run this again with --user" in hooks("uninstall", "codex")
    assert "no local settings" in hooks("install", "codex", "--local", status=2)
