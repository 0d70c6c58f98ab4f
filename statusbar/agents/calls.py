"""Reading a call to any known agent's tool. Their names do not clash, so nobody has to say which agent it is."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from statusbar.agents.known import AGENTS

Item = tuple[str, str, str]  # content, status, and the agent's id for the item or ""

LIST_TOOLS = frozenset(tool for agent in AGENTS.values() for tool in agent.list_tools)
TASK_TOOLS = frozenset(tool for agent in AGENTS.values() for tool in agent.task_tools)
TODO_TOOLS = LIST_TOOLS | TASK_TOOLS

_SHELL_TOOLS = {tool: argument for agent in AGENTS.values() for tool, argument in agent.shell_tools.items()}
PATCH_TOOLS = frozenset(tool for agent in AGENTS.values() for tool in agent.patch_tools)
_USUAL_ARGUMENTS = ("command", "cmd", "command_line", "commandLine", "CommandLine", "argv")
_PATCHED_FILE = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.*\S)"


def command_of(tool: str, arguments: Any) -> str | Sequence[str] | None:
    """A shell call's line, or its words."""
    # Codex's hooks carry a patch in an argument named "command".
    if tool in PATCH_TOOLS or not isinstance(arguments, Mapping):
        return None
    for name in (_SHELL_TOOLS.get(tool), *_USUAL_ARGUMENTS):
        value = arguments.get(name)
        if isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(w, str) for w in value)):
            return value
    lines = arguments.get("commands") if tool == "shell" else None
    if isinstance(lines, list) and all(isinstance(line, str) for line in lines):
        from shlex import quote

        # OpenAI's own shell tool takes several lines, and fails if any does. Quoting keeps one from hiding the next.
        return " && ".join(f"sh -c {quote(line)}" for line in lines)
    return None


def paths_of(tool: str, arguments: Any) -> tuple[str, ...] | None:
    """The files that a patch adds, changes, moves or deletes, in its own order."""
    if tool not in PATCH_TOOLS:
        return None
    texts = arguments.values() if isinstance(arguments, Mapping) else [arguments]
    paths = (path.strip() for text in texts if isinstance(text, str) for path in re.findall(_PATCHED_FILE, text))
    return tuple(dict.fromkeys(paths)) or None


def todo_update(tool: str, arguments: Any, result: Any, todos: Sequence[Item]) -> tuple[Item, ...] | None:
    """The TODO list after a call to one of `TASK_TOOLS` that succeeded, or None if the call changed no task."""
    if tool not in TASK_TOOLS or not isinstance(arguments, Mapping) or (task := _task_id(result)) is None:
        return None
    subject, status = arguments.get("subject"), arguments.get("status")
    subject = subject.strip().encode("utf-8", "replace").decode() if isinstance(subject, str) else ""
    if tool == "TaskCreate":
        return (*(item for item in todos if item[2] != task), (subject, "pending", task))
    if status == "deleted":
        return tuple(item for item in todos if item[2] != task)
    status = status if status in ("pending", "in_progress", "completed") else None
    return tuple((subject or item[0], status or item[1], task) if item[2] == task else item for item in todos)


def _task_id(result: Any) -> str | None:
    """The id of the task that was written. Claude Code does not flag "Task not found" as an error, so we read words."""
    if isinstance(result, list | tuple) and result and isinstance(result[0], Mapping):
        result = result[0].get("text")
    if isinstance(result, Mapping):  # as PostToolUse has it
        task = result.get("task")
        found = task.get("id") if isinstance(task, Mapping) else result.get("success") and result.get("taskId")
        return str(found) if found else None
    written = re.match(r"Task #(\w+) created|Updated task #(\w+)", result) if isinstance(result, str) else None
    return written[1] or written[2] if written else None
