"""What the rules in a config need of an agent's hooks. It reads their tables, so that it loads none of their code."""

from fnmatch import fnmatchcase
from typing import Any

from statusbar.config import settings_of
from statusbar.hooks.dialects import Dialect
from statusbar.tracker.limits import tools_of


def holds_finishing(rules: list[dict[str, Any]]) -> bool:
    return any(rule["tool"] == "(finish)" for rule in rules)


def check_held(dialect: Dialect, settings: dict[str, Any]) -> None:
    """Raises ValueError for rules that clash once the files are joined, or that this agent's events cannot hold."""
    for rule in settings_of(settings).rules:
        after, check = getattr(rule, "after", None), getattr(rule, "check", None)
        waits_for_a_command = after and any(fnmatchcase(dialect.shell, tool) for tool in tools_of(after))
        if waits_for_a_command and check is None and not dialect.has_exit_codes:
            raise ValueError(
                f"{dialect.agent.title} gives hooks no exit code, so the prerequisite {rule.title!r} would take a "
                "command that failed for a success. Give the rule a check that reads the command's output."
            )
