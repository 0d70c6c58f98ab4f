"""What we know of coding agents, for the tracker, the hooks, the proxy and replay. Not public."""

from statusbar.agents.calls import LIST_TOOLS, PATCH_TOOLS, TASK_TOOLS, TODO_TOOLS, command_of, paths_of, todo_update
from statusbar.agents.headers import Sender, sender_of
from statusbar.agents.known import AGENTS, ASKING
from statusbar.agents.table import Agent
from statusbar.agents.vocabulary import (
    EDIT,
    EDIT_TOOLS,
    FILE,
    SHELL,
    SHELL_NAMES,
    SHELL_TOOLS,
    Workplace,
    is_absolute,
    locate,
    stands_for,
    word,
    working_in,
    workplace,
    workplace_in,
)

__all__ = [
    "AGENTS",
    "ASKING",
    "EDIT",
    "EDIT_TOOLS",
    "FILE",
    "LIST_TOOLS",
    "PATCH_TOOLS",
    "SHELL",
    "SHELL_NAMES",
    "SHELL_TOOLS",
    "TASK_TOOLS",
    "TODO_TOOLS",
    "Agent",
    "Sender",
    "Workplace",
    "command_of",
    "is_absolute",
    "locate",
    "paths_of",
    "sender_of",
    "stands_for",
    "todo_update",
    "word",
    "working_in",
    "workplace",
    "workplace_in",
]
