"""What a name in a rule covers, in a coding agent and in an ordinary program."""

import json

import pytest

from statusbar import Calls, Prerequisite, Quota, StatusBar
from statusbar.agents import AGENTS, Workplace, working_in
from tests.support.replay import Replayer

PATCH = "*** Begin Patch\n*** Update File: src/a.py\n+x\n*** End Patch"
SHELLS = [(agent, *shell) for agent in AGENTS.values() for shell in agent.shell_tools.items()]


def admits(quota, tool, arguments):
    return bool(StatusBar([quota]).conversation().admit(tool, arguments))


@pytest.mark.parametrize("name", ["(shell)", "Bash"])
def test_the_shell_is_each_way_that_an_agent_has_to_run_a_command(name):
    for agent, tool, argument in SHELLS:
        with working_in(Workplace(agent)):
            assert not admits(Quota(name, 0, command="git push"), tool, {argument: "git push\n"}), tool


def test_waiting_for_output_runs_no_command():
    assert admits(Quota("(shell)", 0), "write_stdin", {"chars": ""})
    assert admits(Quota("(shell)", 0, command="git push"), "Monitor", {"description": "git push"})


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Edit", {"file_path": "/p/src/a.py"}),
        ("NotebookEdit", {"notebook_path": "/p/lib/../src/a.py"}),
        ("write", {"filePath": "src\\a.py"}),
        ("apply_patch", PATCH),
        ("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}\nEND"}),
        ("run_shell_command", {"command": "sed -i s/a/b/ a.py", "dir_path": "src"}),
    ],
)
def test_a_glob_on_the_file_starts_at_the_project(tool, arguments):
    with working_in(Workplace(AGENTS["codex"], "/p")):
        assert not admits(Quota("(edit)", 0, when={"(file)": "src/*"}), tool, arguments)
        assert admits(Quota("(edit)", 0, when={"(file)": "*/p/*"}), tool, arguments)


def test_an_editor_that_the_agent_has_means_only_itself():
    with working_in(Workplace(AGENTS["claude-code"])):
        assert admits(Quota("Write", 0), "Edit", {}) and not admits(Quota("write_file", 0), "Write", {})


@pytest.mark.filterwarnings("ignore::statusbar.LimitWarning")
def test_an_ordinary_program_keeps_its_own_names():
    for name, tool in [("bash", "shell"), ("Bash", "bash"), ("edit", "write"), ("Edit", "apply_patch")]:
        assert admits(Quota(name, 0), tool, {"command": "ls"})
    chat = StatusBar([Quota("edit", 1, per="path")]).conversation()
    assert chat.admit("edit", {"path": "a"}) and chat.admit("edit", {"path": "./a"})


def test_mistakes_raise_early():
    with pytest.raises(ValueError, match="no kind of tool"):
        Quota("(edits)", 1)
    with pytest.raises(ValueError, match="is for since"):
        Prerequisite("a", after=Calls("b", failed=True))


def test_replay_holds_the_same_rules_on_a_codex_log(tmp_path):
    calls = [("exec_command", {"cmd": "git push"}), ("shell", {"command": ["bash", "-lc", "git push"]})]
    calls += [("apply_patch", {"input": patch}) for patch in (PATCH, PATCH.replace("src/", "/p/src/"))]
    lines = [{"type": "turn_context", "payload": {"cwd": "/p"}}]
    for id, (tool, arguments) in enumerate(calls):
        call = {"type": "function_call", "call_id": f"c{id}", "name": tool, "arguments": json.dumps(arguments)}
        result = {"type": "function_call_output", "call_id": f"c{id}", "output": "ok"}
        lines += [{"type": "response_item", "payload": payload} for payload in (call, result)]
    (log := tmp_path / "rollout-1.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (config := tmp_path / "rules.toml").write_text(
        'quotas = [{tool = "Bash", command = "git push", limit = 1}, {tool = "(edit)", per = "(file)", limit = 1}]'
    )
    (run,) = Replayer(tmp_path).json(log, "--config", config)["runs"]
    assert [(one["step"], one["tool"]) for one in run["violations"]] == [(2, "shell"), (4, "apply_patch")]
