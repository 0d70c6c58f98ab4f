"""The shape of what we know of one coding agent."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Agent(NamedTuple):
    """Patterns are kept as text, so that a short-lived hook compiles only those that it uses."""

    name: str
    title: str
    user_agent: str  # how its User-Agent header begins
    shell_tools: Mapping[str, str]  # tool: the argument that holds the command
    list_tools: tuple[str, ...]  # TODO tools that are sent the whole list
    task_tools: tuple[str, ...] = ()  # TODO tools that change one item
    edit_tools: tuple[str, ...] = ()  # those that change part of a file
    write_tools: tuple[str, ...] = ()  # those that write a whole file
    folder_mark: str = ""  # what stands before the project's folder in its requests
    worktrees: str = ""  # the folder, inside the project, in which it makes copies of the project to work in
    patch_tools: tuple[str, ...] = ()
    script_tools: tuple[str, ...] = ()  # tools that run other tools, whose calls never pass a proxy
    failure: str | None = None  # found in the result of a call that failed
    success: str | None = None  # found in the result of a command that ran, unless it also has the mark of a failure
    no_outcome: str | None = None  # found in the result of a command that was cut short, or goes on in the background
    noise: str | None = None  # what the client wraps round a result, or changes in each
    reminders: tuple[str, ...] = ()  # how the messages begin that the client itself sends as the user
    conversation_headers: tuple[str, ...] = ()  # the first that is present names the conversation
    subagent_header: str | None = None  # names a subagent, unless it repeats the conversation's name

    def failed(self, result: str) -> bool | None:
        """None when the client's marks do not say."""
        if self.failure and re.search(self.failure, result):
            return True
        return False if self.success and re.search(self.success, result) else None

    def has_no_outcome(self, tool: str, result: object) -> bool:
        is_command = tool in self.shell_tools and isinstance(result, str)
        return bool(is_command and self.no_outcome and re.search(self.no_outcome, str(result)))

    def without_noise(self, result: str) -> str:
        return re.sub(self.noise, "", result) if self.noise else result

    def is_reminder(self, message: str) -> bool:
        return message.lstrip().startswith(self.reminders)
