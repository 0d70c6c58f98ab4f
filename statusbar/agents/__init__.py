"""What we know of coding agents, for the tracker, the hooks, the proxy and replay. Not public."""

from statusbar.agents.calls import LIST_TOOLS, PATCH_TOOLS, TASK_TOOLS, TODO_TOOLS, command_of, paths_of, todo_update
from statusbar.agents.headers import Sender, sender_of
from statusbar.agents.known import AGENTS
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
    "EDIT",
    "EDIT_TOOLS",
    "FILE",
    "SHELL",
    "SHELL_NAMES",
    "SHELL_TOOLS",
    "Workplace",
    "is_absolute",
    "locate",
    "stands_for",
    "word",
    "working_in",
    "workplace",
    "workplace_in",
    "AGENTS",
    "LIST_TOOLS",
    "PATCH_TOOLS",
    "TASK_TOOLS",
    "TODO_TOOLS",
    "Agent",
    "Sender",
    "command_of",
    "paths_of",
    "sender_of",
    "todo_update",
]
