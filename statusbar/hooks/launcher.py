"""The shell line that an agent runs for each event, and whether this machine can run it."""

import json
import os
import shlex
import sys
from itertools import pairwise
from pathlib import Path
from typing import Literal

from statusbar.hooks.dialects import CODEX, Dialect, Moment

Scope = Literal["project", "local", "user"]

_COMMAND, _MODULE = "statusbar", "statusbar.hooks"
_HOW_TO_INSTALL = (
    "Get the source of agent-statusbar, and run: uv tool install FOLDER (or: pipx install FOLDER). "
    "The statusbar command must then be on your PATH."
)


def words_for(dialect: Dialect, scope: Scope) -> list[str]:
    if scope == "project":  # these settings are committed, so they name nothing that belongs to one machine
        return [_COMMAND, "hook", dialect.agent.name]
    # The agent's PATH may lack our environment. -P keeps a project's own json.py, say, from being imported.
    words = [sys.executable, "-P", "-m", _MODULE, dialect.agent.name]
    # Where the user and the project both have our hook, Codex runs both even if they are equal. The flag makes them
    # differ, so that `Notes.claim` can let only one of them answer.
    return [*words, "--user"] if dialect is CODEX and scope == "user" else words


def line_for(dialect: Dialect, scope: Scope, moment: Moment, *flags: str) -> str:
    """The line succeeds even where our command is missing or too old.

    Gemini CLI takes the shell's status 127 for a denial, and every agent takes the status 2 of a usage error for one.
    """
    again = f"Run this again: statusbar hooks install {dialect.agent.name} --{scope}"
    told = "statusbar is missing, too old or broken, so this hook checked no limit. "
    told += _HOW_TO_INSTALL if scope == "project" else again
    otherwise = {"systemMessage": told} if moment in ("start", "prompt", "before") else {}
    return f"{shlex.join([*words_for(dialect, scope), *flags])} || echo {shlex.quote(json.dumps(otherwise))}"


def is_ours(line: str) -> bool:
    try:
        pairs = list(pairwise(shlex.split(line)))
    except ValueError:
        return False
    return ("-m", _MODULE) in pairs or any((os.path.basename(a), b) == (_COMMAND, "hook") for a, b in pairs)


def why_not_run(line: str, dialect: Dialect) -> str | None:
    """Say why this line would fail on this machine, and what to do. The text goes after "The hooks run"."""
    # These are slow to import, and a hook loads this module with each prompt.
    import shutil
    import subprocess

    program = shlex.split(line)[0]
    if os.path.isabs(program) and not os.path.exists(program):
        return f"{program}, which is gone. Run `statusbar hooks install {dialect.agent.name}` again."
    if program != _COMMAND:
        return None
    if not (found := shutil.which(_COMMAND, path=os.pathsep.join(lasting_path()))):
        return f"`{_COMMAND}`, which {dialect.agent.title} would not find on the PATH. {_HOW_TO_INSTALL}"
    try:  # the releases without `statusbar hook` have no --version either
        subprocess.run([found, "--version"], stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return f"`{_COMMAND}`, and the one on the PATH, {found}, is too old or broken. {_HOW_TO_INSTALL}"
    return None


def only_in_this_environment() -> str | None:
    """Advice, if the command is found only while a virtual environment is active."""
    import shutil

    active = os.environ.get("VIRTUAL_ENV")
    others = [folder for folder in lasting_path() if not (active and Path(folder).is_relative_to(active))]
    if shutil.which(_COMMAND, path=os.pathsep.join(others)):
        return None
    return (
        f"`{_COMMAND}` is found only while {active} is active. Start the agent with that environment active, "
        "or install the command for good with `uv tool install FOLDER` or `pipx install FOLDER`."
    )


def lasting_path() -> list[str]:
    """The PATH without what `uv run`, `uvx` or `pipx run` added for this one command."""
    folders = os.get_exec_path()
    ours = os.path.dirname(sys.executable)
    is_in_a_cache = any((folder / "CACHEDIR.TAG").exists() for folder in Path(sys.prefix).parents)
    if ours in folders and (is_in_a_cache or "UV_RUN_RECURSION_DEPTH" in os.environ):
        folders.remove(ours)
    return [folder for folder in folders if os.path.isabs(folder)]
