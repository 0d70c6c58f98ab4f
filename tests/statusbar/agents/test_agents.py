"""Results and headers here have the shapes that the real clients send."""

import pytest

from statusbar import StatusBar, classify
from statusbar.agents import AGENTS, LIST_TOOLS, TODO_TOOLS, command_of, paths_of, sender_of, todo_update

PATCH = """*** Begin Patch
*** Add File: docs/a b.md
+*** Delete File: only text
+git push
*** Update File: old.py\r
*** Move to: new.py
@@
*** Delete File: gone.py
*** Update File: old.py
*** End Patch"""


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("TodoWrite", {"todos": [{"content": "a", "status": "in_progress", "activeForm": "Doing a"}]}),
        ("update_plan", {"explanation": "why", "plan": [{"step": "a", "status": "in_progress"}]}),
        ("write_todos", {"todos": [{"description": "a", "status": "in_progress"}]}),
        ("todowrite", {"todos": [{"content": "a", "status": "in_progress", "priority": "high"}]}),
        ("todo_write", {"todos": [{"id": "7", "content": "a", "status": "in_progress"}]}),
    ],
)
def test_a_whole_list_replaces_the_last(tool, arguments):
    assert tool in LIST_TOOLS
    chat = StatusBar().conversation()
    for written in ({"todos": ["old"]}, arguments, {"todos": 3}):
        chat.record(tool, written, "ok")
    assert [(todo.content, todo.status) for todo in chat.state().todos] == [("a", "in_progress")]


@pytest.mark.parametrize(
    ("created", "updated"),
    [
        ("Task #12 created successfully: b", "Updated task #12 status"),
        ([{"type": "text", "text": "Task #12 created successfully: b"}], "Updated task #12 subject, status"),
        ({"task": {"id": "12", "subject": "b"}}, {"success": True, "taskId": "12", "updatedFields": ["status"]}),
    ],
)
def test_tasks_change_one_at_a_time(created, updated):
    first = ("a", "pending", "1")
    todos = todo_update("TaskCreate", {"subject": "b", "description": "more"}, created, [first])
    assert todos == (first, ("b", "pending", "12"))

    def after(**change):
        return todo_update("TaskUpdate", {"taskId": "12", **change}, updated, todos)

    assert after(status="completed") == (first, ("b", "completed", "12"))
    assert after(subject="c") == (first, ("c", "pending", "12"))
    assert after(owner="me") == after(status=["odd"]) == todos
    assert after(status="deleted") == (first,)


@pytest.mark.parametrize("result", ["Task not found", {"success": False, "taskId": "1"}, "Ticket 1 is open", None, []])
@pytest.mark.parametrize("tool", sorted(TODO_TOOLS - LIST_TOOLS))
def test_a_task_changes_only_when_the_client_says_so(tool, result):
    arguments = {"taskId": "1", "subject": "b", "status": "completed"}
    assert todo_update(tool, arguments, result, [("a", "pending", "1")]) is None


def test_other_tools_write_no_list():
    assert todo_update("Bash", {"todos": ["a"]}, "Task #1 created successfully: a", ()) is None


@pytest.mark.parametrize(
    ("tool", "arguments", "command"),
    [
        ("Bash", {"command": "git push", "description": "Push"}, "git push"),
        ("exec_command", {"cmd": "git push"}, "git push"),
        ("shell", {"command": ["bash", "-lc", "git push"]}, ["bash", "-lc", "git push"]),
        ("my_terminal", {"cmd": "git push"}, "git push"),
        ("apply_patch", {"command": PATCH}, None),
        ("Bash", {"command": [1]}, None),
        ("Bash", None, None),
        ("Read", {"file_path": "git push"}, None),
    ],
)
def test_commands(tool, arguments, command):
    assert command_of(tool, arguments) == command


@pytest.mark.parametrize("arguments", [PATCH, {"input": PATCH}, {"command": PATCH}, {"patchText": PATCH, "n": 1}])
def test_the_files_of_a_patch(arguments):
    assert paths_of("apply_patch", arguments) == ("docs/a b.md", "old.py", "new.py", "gone.py")
    assert paths_of("Write", arguments) is None


def test_a_patch_that_names_no_file():
    assert paths_of("apply_patch", {"input": "nonsense"}) is None


def codex(output, code, fresh=1):
    head = f"Chunk ID: 2e16e{fresh}\nWall time: 0.00{fresh} seconds\nProcess exited with code {code}\n"
    return f"{head}Original token count: 11\nOutput:\n{output}\n"


def gemini(output, code, fresh=1):
    status = f"\nExit Code: {code}" if code else ""
    return f"<untrusted_context>\nOutput: {output}{status}\nProcess Group PGID: 738{fresh}\n</untrusted_context>"


def qwen(output, code, fresh=1):
    head = f"Command: cat a.txt\nDirectory: (root)\nOutput: {output}\nError: (none)\n"
    return f"{head}Exit Code: {code}\nSignal: (none)\nProcess Group PGID: 738{fresh}"


@pytest.mark.parametrize(("name", "result"), [("codex", codex), ("gemini", gemini), ("qwen-code", qwen)])
def test_a_commands_result(name, result):
    agent, missing = AGENTS[name], "cat: a.txt: No such file or directory"
    assert agent.failed(result(missing, 1)) is True
    assert agent.failed(result(result(missing, 1), 0)) is False, "a command that prints an old failure"
    assert agent.failed("the text of a file") is None
    assert agent.without_noise(result("same", 0, fresh=1)) == agent.without_noise(result("same", 0, fresh=2))
    assert agent.without_noise(result("one", 0)) != agent.without_noise(result("two", 0))
    assert classify(agent.without_noise(result(missing, 1))).kind == classify(missing).kind


def test_codex_scripts_lose_their_noise():
    def result(fresh):
        inner = f'{{"chunk_id":"cfa7b{fresh}","wall_time_seconds":5.8e-{fresh},"exit_code":0,"output":"ok"}}'
        return AGENTS["codex"].without_noise(f"Script completed\nWall time 0.{fresh} seconds\nOutput:\n{inner}")

    assert result(1) == result(2) == 'Script completed\nOutput:\n{"exit_code":0,"output":"ok"}'


def test_claude_codes_marks():
    agent, invalid = AGENTS["claude-code"], "<tool_use_error>File does not exist.</tool_use_error>"
    assert [agent.failed(text) for text in ("Exit code 2\nno", invalid, "log:\nExit code 2")] == [True, True, None]
    assert agent.without_noise(invalid) == "File does not exist."
    assert agent.is_reminder("<task-notification>\n<task-id>") and not agent.is_reminder("What is <task-notification>?")


@pytest.mark.parametrize(
    ("program", "headers", "expected"),
    [
        ("claude-cli/2.1.358 (external, sdk-cli)", {"x-claude-code-session-id": "s"}, ("claude-code", "s", None)),
        ("claude-cli/2", {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}, ("claude-code", "s", "a")),
        ("codex_exec/0.177.3", {"session-id": "s", "thread-id": "s"}, ("codex", "s", None)),
        ("codex_cli_rs/0.177.3", {"session-id": "s", "thread-id": "a"}, ("codex", "s", "a")),
        ("opencode/1.19.5", {"x-session-id": "s"}, ("opencode", "s", None)),
        ("opencode/1.19.5", {"x-session-id": "a", "x-parent-session-id": "s"}, ("opencode", "s", "a")),
        ("GeminiCLI-tui/0.72.0/gemini-2.5-pro", {}, ("gemini", None, None)),
        ("QwenCode/0.24.4 (linux; x64)", {}, ("qwen-code", None, None)),
    ],
)
def test_senders(program, headers, expected):
    sender = sender_of({"user-agent": program, **headers})
    assert (sender.agent.name, sender.conversation, sender.subagent) == expected


def test_another_programs_session_header_names_nothing():
    assert sender_of({"user-agent": "OpenAI/Python", "x-session-id": "s"}) is None
