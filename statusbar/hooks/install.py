"""Putting our hooks into an agent's settings, and taking them out. Nothing here marks a hook as trusted."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from statusbar.hooks import launcher, places
from statusbar.hooks.dialects import CLAUDE_CODE, GEMINI, RULES_ONLY, Dialect
from statusbar.hooks.launcher import Scope
from statusbar.hooks.settings_file import SettingsFile
from statusbar.hooks.starter import STARTER


def scopes(dialect: Dialect) -> tuple[Scope, ...]:
    return ("project", "local", "user") if dialect is CLAUDE_CODE else ("project", "user")


def open_settings(dialect: Dialect, scope: Scope, project: Path) -> SettingsFile:
    if scope not in scopes(dialect):
        raise ValueError(f"{dialect.agent.title} has no local settings. Leave --local out, or use --user.")
    folder = (Path.home() if scope == "user" else project) / dialect.folder
    if scope == "user" and (moved := os.environ.get(dialect.home_variable)):
        folder = Path(moved, dialect.folder) if dialect is GEMINI else Path(moved)
    return SettingsFile(folder / ("settings.local.json" if scope == "local" else dialect.file), dialect.allows_comments)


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


def install(dialect: Dialect, scope: Scope, project: Path, finish_todos: bool | None) -> str:
    """Write the hooks, and return a sentence that says what changed. None keeps the earlier `finish_todos`."""
    file = open_settings(dialect, scope, project)
    if file.path.parent.is_file():
        raise ValueError(f"{file.path.parent} is a file, but the settings need a folder there. Delete or rename it.")
    if problem := launcher.why_not_run(launcher.line_for(dialect, scope, "before"), dialect):
        flags = " or ".join(f"--{other}" for other in scopes(dialect) if other != "project")
        raise ValueError(f"Nothing was written. The hooks would run {problem} For yourself alone, use {flags}.")
    import compileall

    # Some installers leave no bytecode, and under PYTHONDONTWRITEBYTECODE each event would compile the package anew.
    compileall.compile_dir(Path(__file__).parents[1], quiet=2)
    before = installed(file)
    if finish_todos is None:
        finish_todos = any(dialect.events.get(event) == "stop" and RULES_ONLY not in before[event] for event in before)
    # The stop always has a hook, so that a rule on finishing holds as soon as someone writes it.
    lines = {
        event: launcher.line_for(dialect, scope, moment, *[RULES_ONLY] * (moment == "stop" and not finish_todos))
        for event, moment in dialect.events.items()
    }
    # Gemini CLI shows the whole line of a running hook that has no name, and ours holds the text of an error message.
    new = {"type": "command"} | ({"name": "statusbar"} if dialect is GEMINI else {})
    unplaced = {event: new | {"command": line} for event, line in lines.items()}
    hooks = _replacing_ours(file.hooks, unplaced)
    for event, hook in unplaced.items():
        if not isinstance(groups := hooks.get(event, []), list):
            raise ValueError(f'{file.path}: expected "hooks.{event}" to be a list. Correct the file and try again.')
        hooks[event] = [*groups, {"hooks": [hook]}]
    if hooks == file.hooks:
        return f"The hooks are already in {file.path}."
    file.save(hooks)
    return f"{'Updated the' if before else 'Added'} hooks in {file.path}: {', '.join(lines)}."


def uninstall(file: SettingsFile) -> list[str]:
    """Remove our hooks, and return the events that had one."""
    if events := list(installed(file)):
        file.save(_replacing_ours(file.hooks, {}))
    return events


def write_starter(scope: Scope, project: Path) -> str | None:
    """Write a first `statusbar.toml` and return its path, or return None if the project has one already."""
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
        yield f"{file.path} turns all hooks off, so no limit holds. Turn them on again in that file."
    if isinstance(switch, dict) and isinstance(off := switch.get("disabled"), list) and "statusbar" in off:
        yield f'{file.path} lists "statusbar" in hooksConfig.disabled, so no limit holds. Take it out of that list.'
    if not (ours := installed(file)):
        return
    again = f"Run `statusbar hooks install {dialect.agent.name}` again."
    if missing := [event for event, moment in dialect.events.items() if moment != "stop" and event not in ours]:
        yield f"{file.path} has no hook for {', '.join(missing)}. {again}"
    for line in {line.partition(" || ")[0]: line for line in ours.values()}.values():
        if problem := launcher.why_not_run(line, dialect):
            yield f"The hooks in {file.path} run {problem}"


def without_stop(dialect: Dialect, project: str) -> list[str]:
    """A rule on finishing needs a hook for the model's stop. Return the message to show if our hooks lack that one."""
    moments = set()
    for scope in scopes(dialect):
        with suppress(OSError, ValueError):
            moments |= {dialect.events.get(event) for event in installed(open_settings(dialect, scope, Path(project)))}
    again = f"Run `statusbar hooks install {dialect.agent.name}` again."
    problem = f'The rule on "(finish)" does not hold, since no hook sees {dialect.agent.title} stop. {again}'
    return [problem] if moments and "stop" not in moments else []


def _replacing_ours(hooks: dict[str, Any], new: dict[str, dict[str, str]]) -> dict[str, Any]:
    """Update the first hook of ours under each event from `new`, and drop any other hook of ours.

    An updated hook keeps its place and its options. Its event is removed from `new`, so the caller adds the rest.
    """
    kept: dict[str, Any] = {}
    for event, groups in hooks.items():
        if not (isinstance(groups, list) and groups):
            kept[event] = groups
            continue
        for group in groups:
            others = [
                hook | new.pop(event) if _is_ours(hook) else hook
                for hook in _hooks_of(group)
                if event in new or not _is_ours(hook)
            ]
            if others == _hooks_of(group):
                kept.setdefault(event, []).append(group)
            elif others:
                kept.setdefault(event, []).append({**group, "hooks": others})
    return kept


def _hooks_of(group: Any) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def _is_ours(hook: Any) -> bool:
    return isinstance(hook, dict) and launcher.is_ours(str(hook.get("command")))
