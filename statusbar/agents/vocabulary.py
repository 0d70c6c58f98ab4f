"""One set of words for the tools and the files of every coding agent.

`(shell)`, `(edit)` and `(file)` mean the same everywhere. A plain name such as `Bash` stands for more than itself only
while a call is known to be a coding agent's, so a program with tools of its own keeps its own meanings.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from statusbar.agents.known import AGENTS
from statusbar.agents.table import Agent

SHELL, EDIT, FILE = "(shell)", "(edit)", "(file)"

SHELL_TOOLS = frozenset(tool for agent in AGENTS.values() for tool in agent.shell_tools)
EDIT_TOOLS = frozenset(tool for agent in AGENTS.values() for tool in (*agent.edit_tools, *agent.write_tools))
# A rule that names one of these covers every shell tool. The three that are left out mean only themselves.
SHELL_NAMES = SHELL_TOOLS - {"PowerShell", "Monitor", "write_stdin"}
_KINDS = {SHELL: SHELL_TOOLS, EDIT: EDIT_TOOLS | SHELL_TOOLS}  # a command may write a file
_OPENING = 8  # how many of a request's first messages are searched for the folder


class Workplace(NamedTuple):
    """The coding agent whose calls are being judged, and where it works. A folder that is not known is empty."""

    agent: Agent | None = None
    project: str = ""  # files are named from here
    folder: str = ""  # where a relative path starts, if that is not the project
    has_exit_codes: bool = True
    resolve: Callable[[str], str] | None = None  # follows links; only a hook runs where the files are


_WORKPLACE = ContextVar("workplace", default=Workplace())  # noqa: B039 (a tuple cannot be changed)
workplace = _WORKPLACE.get


@contextmanager
def working_in(place: Workplace) -> Iterator[None]:
    token = _WORKPLACE.set(place)
    try:
        yield
    finally:
        _WORKPLACE.reset(token)


def workplace_in(request: Mapping[str, Any], agent: Agent | None = None) -> Workplace:
    """Find the agent and its folder in the start of a request, where each agent tells its model where it works."""
    opening = [request.get(key) for key in ("system", "systemInstruction")]
    opening += [
        turns[:_OPENING] for key in ("messages", "input", "contents") if type(turns := request.get(key)) is list
    ]
    for text in _texts(opening):
        for one in [agent] if agent else AGENTS.values():
            if one.folder_mark and (at := text.find(one.folder_mark)) >= 0:
                at += len(one.folder_mark)
                return Workplace(one, re.split(r"[\n<]", text[at : at + 4096], maxsplit=1)[0].strip())
    return Workplace(agent)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif (
        isinstance(value, dict)
        and value.get("role") not in ("assistant", "model", "tool")
        and "tool_use_id" not in value
    ):
        yield from _texts([value.get("text"), value.get("content"), value.get("parts")])


def stands_for(name: str, tool: str) -> bool:
    """Whether a name in a rule covers a tool of another name."""
    if name in _KINDS:
        return tool in _KINDS[name]
    agent = workplace().agent
    return agent is not None and tool in _counterparts(name, agent.name)


@lru_cache(maxsize=256)
def _counterparts(name: str, of: str) -> Sequence[str]:
    """The tools of the agent `of` that do the job of the tool `name`, which may belong to another agent."""
    agent = AGENTS[of]
    if name in SHELL_NAMES:
        return [*agent.shell_tools]
    if name in (*agent.edit_tools, *agent.write_tools):
        return ()
    changes = any(name in other.edit_tools for other in AGENTS.values())
    writes = any(name in other.write_tools for other in AGENTS.values())
    return (*agent.edit_tools * changes, *agent.write_tools * writes)


def word(name: str) -> str:
    """A name as the bar writes it, so that `(shell)` becomes `shell`."""
    return name[1:-1] if name in (SHELL, EDIT, FILE) else name


def locate(path: str) -> tuple[str, str]:
    """A file's short name and its full one. The short name starts at the project, unless the file lies outside."""
    place = workplace()
    project, path = _plain(place.project), _plain(path)
    if not is_absolute(path):
        path = _plain(posixpath.join(_plain(place.folder) or project, path))
    if not project:
        return path, path
    # A file is one target through any link. A link that leads out of the project keeps the name that it has inside.
    resolved = _inside(_plain(place.resolve(project)), _plain(place.resolve(path))) if place.resolve else None
    if (short := resolved or _inside(project, path)) is None:
        return path, path
    if place.agent and (copies := place.agent.worktrees) and short.startswith(copies):
        short = short.removeprefix(copies).partition("/")[2] or short
    return short, posixpath.join(project, short)


def _inside(folder: str, path: str) -> str | None:
    start = folder.rstrip("/") + "/"
    return path.removeprefix(start) if path.startswith(start) else None


def is_absolute(path: str) -> bool:
    return path.startswith(("/", "~/")) or path[1:3] == ":/"


def _plain(path: str) -> str:
    return path and posixpath.normpath(path.strip().replace("\\", "/"))
