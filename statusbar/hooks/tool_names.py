"""Finding the names in `statusbar.toml` that no coding agent has for a tool. A limit on such a name does nothing.

A hook is never told which tools its agent has, and the agents add new ones. So a name that is merely unknown gets a
caution, and only one that is plainly a mistake counts as wrong. A hook loads this module only after the file changes.
"""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from statusbar.agents import EDIT, EDIT_TOOLS, SHELL, SHELL_TOOLS, TODO_TOOLS
from statusbar.tracker.limits import FINISH

# The agents' own tools that the tables in `statusbar.agents` have no need of.
_OTHERS = {
    "claude-code": "Agent AskUserQuestion EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree Glob Grep LSP Read "
    "SendMessage Skill Task TaskGet TaskList TaskOutput TaskStop ToolSearch WebFetch WebSearch",
    "codex": "close_agent request_user_input send_input spawn_agent view_image wait_agent web_search",
    "gemini": "activate_skill ask_user glob google_web_search grep_search invoke_agent list_directory read_file "
    "read_many_files save_memory web_fetch",
}
_KNOWN = {SHELL, EDIT, FINISH, *SHELL_TOOLS, *EDIT_TOOLS, *TODO_TOOLS, *" ".join(_OTHERS.values()).split()}
# What people write when they mean a kind of tool, in the form that `_plain` gives.
_KINDS = {
    **dict.fromkeys(("shell", "terminal", "console", "command", "cmd", "sh", "zsh", "run", "runcommand"), SHELL),
    **dict.fromkeys(("edit", "editing", "editfile", "fileedit", "change"), EDIT),
    **dict.fromkeys(("finish", "stop"), FINISH),
}


def doubts_about(settings: dict[str, Any]) -> list[tuple[str, bool]]:
    """A message for each doubtful name, and whether that name is certainly wrong."""
    facts = [fact.get("name") for fact in settings.get("facts", ())]
    return [
        doubt
        for key, name in dict.fromkeys(_names_in(settings))
        if not (key == "after" and name in facts) and (doubt := _doubt(key, name))
    ]


def _names_in(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for table in (*settings.get("quotas", ()), *settings.get("rules", ()), *settings.get("facts", ())):
        for key in ("tool", "after", "since"):
            names = given["tool"] if isinstance(given := table.get(key, ()), dict) else given
            yield from ((key, name) for name in ([names] if isinstance(names, str) else names))


def _doubt(key: str, name: str) -> tuple[str, bool] | None:
    if name in _KNOWN:
        return None
    written = f"In statusbar.toml, {key} = {json.dumps(name)}"
    if cure := _cure(key, name):
        effect = "the rule can never be met" if key == "after" else "it matches no call"
        return f"{written} names no tool of a coding agent, so {effect}. {cure}", True
    if name.startswith("mcp_") or re.search(r"[*?\[]", name):
        return None
    guess = "".join(f'Did you mean "{one}"? ' for one in get_close_matches(name, sorted(_KNOWN), n=1, cutoff=0.75))
    return (
        f"{written} is not a tool that statusbar knows. It works only if your agent has a tool of exactly that name. "
        f"{guess}If it is a shell command, write {_as_command(key, name)}."
    ), False


def _cure(key: str, name: str) -> str | None:
    """What to write instead, if the name is plainly a mistake."""
    for known, meant in [*_KINDS.items(), *((_plain(tool), tool) for tool in sorted(_KNOWN))]:
        if _plain(name) == known:
            return f'Write {key} = "{meant}".'
    if permission := re.fullmatch(r"Bash\((.+?)[:* ]*\)", name):  # the form of Claude Code's own permission rules
        return f"Write {_as_command(key, permission[1])}."
    if len(parts := re.split(r"\s*[|,]\s*", name)) > 1:
        return f"For several tools, write {key} = {json.dumps(parts)}."
    if re.search(r"\s", name):
        return f"For a shell command, write {_as_command(key, name.strip(' *'))}."
    return None


def _plain(name: str) -> str:
    """Without case, separators or a plural's ending."""
    return re.sub(r"[\s_-]", "", name).lower().removesuffix("s")


def _as_command(key: str, command: str) -> str:
    tool, runs = f'tool = "{SHELL}"', f"command = {json.dumps(command)}"
    return f"{tool} with {runs}" if key == "tool" else f"{key} = {{ {tool}, {runs} }}"
