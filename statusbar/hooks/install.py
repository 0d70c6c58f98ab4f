"""Putting our hooks into an agent's settings, and taking them out. Nothing here marks a hook as trusted."""

import compileall
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from statusbar.hooks import places
from statusbar.hooks.dialects import CLAUDE_CODE, CODEX, GEMINI, Dialect
from statusbar.hooks.settings_file import SettingsFile

Scope = Literal["project", "local", "user"]

_MODULE = "statusbar.hooks"
STARTER = """\
# Limits for coding agents. Each holds for one conversation, with its subagents, compactions and resumes.
# To use an example, remove the "# " from its lines. A change applies from the next call.

# [[quotas]]
# tool = "Bash"
# command = "git push"
# limit = 2

# Refuse a call that would go on with a loop:
# [[loops]]
# block = true
"""


def scopes(dialect: Dialect) -> tuple[Scope, ...]:
    return ("project", "local", "user") if dialect is CLAUDE_CODE else ("project", "user")


def open_settings(dialect: Dialect, scope: Scope, project: Path) -> SettingsFile:
    if scope not in scopes(dialect):
        raise ValueError(f"{dialect.agent.title} has no local settings")
    folder = (Path.home() if scope == "user" else project) / dialect.folder
    if scope == "user" and (moved := os.environ.get(dialect.home_variable)):
        folder = Path(moved, dialect.folder) if dialect is GEMINI else Path(moved)
    return SettingsFile(folder / ("settings.local.json" if scope == "local" else dialect.file), dialect.allows_comments)


def command_for(dialect: Dialect, scope: Scope) -> str:
    # The agent's PATH may lack our environment. -P keeps a project's own json.py, say, from being imported.
    words = [sys.executable, "-P", "-m", _MODULE, dialect.agent.name]
    # The others run equal commands once. Codex runs both, and then only a difference lets one of them stand back.
    return shlex.join([*words, "--user"] if dialect is CODEX and scope == "user" else words)


def installed(file: SettingsFile) -> dict[str, str]:
    """Our command for each event that has one."""
    return {
        event: hook["command"]
        for event, groups in file.hooks.items()
        if isinstance(groups, list)
        for group in groups
        for hook in _hooks_of(group)
        if _is_ours(hook)
    }


def install(dialect: Dialect, scope: Scope, project: Path, finish_todos: bool) -> str:
    """Returns what it changed."""
    file = open_settings(dialect, scope, project)
    # Some installers leave no bytecode, and under PYTHONDONTWRITEBYTECODE each event would compile the package anew.
    compileall.compile_dir(Path(__file__).parents[1], quiet=2)
    command, before = command_for(dialect, scope), installed(file)
    events = [event for event, moment in dialect.events.items() if moment != "stop" or finish_todos]
    if before == dict.fromkeys(events, command):
        return f"The hooks are already in {file.path}."
    hooks = _without_ours(file.hooks)
    for event in events:
        if not isinstance(groups := hooks.get(event, []), list):
            raise ValueError(f'{file.path}: expected "hooks.{event}" to be a list')
        hooks[event] = [*groups, {"hooks": [{"type": "command", "command": command}]}]
    file.save(hooks)
    return f"{'Updated the' if before else 'Added'} hooks in {file.path}: {', '.join(events)}."


def uninstall(file: SettingsFile) -> list[str]:
    """The events that had our hook."""
    if events := list(installed(file)):
        file.save(_without_ours(file.hooks))
    return events


def write_starter(scope: Scope, project: Path) -> str | None:
    """The path of the new config, or None if there is one already."""
    if scope != "user" and places.project_config(str(project)):
        return None
    path = Path(places.user_config()) if scope == "user" else project / places.CONFIG
    if os.path.lexists(path):
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(STARTER, encoding="utf-8")
    return str(path)


def obstacles(dialect: Dialect, file: SettingsFile) -> Iterator[str]:
    """Why this file's hooks would not run."""
    switch = file.settings.get("hooksConfig")
    if file.settings.get("disableAllHooks") is True or (isinstance(switch, dict) and switch.get("enabled") is False):
        yield f"{file.path} turns all hooks off, so no limit holds."
    if not (ours := installed(file)):
        return
    again = f"Run `statusbar hooks install {dialect.agent.name}` again."
    if missing := [event for event, moment in dialect.events.items() if moment != "stop" and event not in ours]:
        yield f"{file.path} has no hook for {', '.join(missing)}. {again}"
    for python in {shlex.split(command)[0] for command in ours.values()}:
        if os.path.isabs(python) and not os.path.exists(python):
            yield f"The hooks in {file.path} run {python}, which is gone. {again}"


def without_stop(dialect: Dialect, project: str) -> list[str]:
    """For a config with a rule on finishing: the problem, if our hooks are installed and none sees the model stop."""
    moments = set()
    for scope in scopes(dialect):
        with suppress(OSError, ValueError):
            moments |= {dialect.events.get(event) for event in installed(open_settings(dialect, scope, Path(project)))}
    again = f"Run `statusbar hooks install {dialect.agent.name}` again."
    problem = f'The rule on "(finish)" does not hold, since no hook sees {dialect.agent.title} stop. {again}'
    return [problem] if moments and "stop" not in moments else []


def _without_ours(hooks: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for event, groups in hooks.items():
        if not (isinstance(groups, list) and groups):
            kept[event] = groups
            continue
        for group in groups:
            others = [hook for hook in _hooks_of(group) if not _is_ours(hook)]
            if others == _hooks_of(group):
                kept.setdefault(event, []).append(group)
            elif others:
                kept.setdefault(event, []).append({**group, "hooks": others})
    return kept


def _hooks_of(group: Any) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def _is_ours(hook: Any) -> bool:
    try:
        return isinstance(hook, dict) and ("-m", _MODULE) in pairwise(shlex.split(str(hook.get("command"))))
    except ValueError:
        return False
