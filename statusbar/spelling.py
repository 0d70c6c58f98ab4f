"""Reporting a quota whose tool does not exist, with the name that was most likely meant."""

import re
import unicodedata
from collections.abc import Collection
from fnmatch import fnmatchcase

from statusbar.reporting import Reporter


def report_unmatched(
    unmatched: set[tuple[str, str]], tools: Collection[str], reporter: Reporter, *, certain: bool
) -> None:
    """Takes from `unmatched` each limit and pattern that a tool fits, or that is reported.

    Unless these are `certain` to be all the tools, only another spelling of one of them is reported.
    """
    for limit, pattern in list(unmatched):
        if any(tool == pattern or fnmatchcase(tool, pattern) for tool in tools):
            unmatched.discard((limit, pattern))
        elif tools and (cure := _respelt(pattern, tools) or (certain and _nearest(pattern, tools))):
            unmatched.discard((limit, pattern))
            message = f"The quota on {pattern!r} matches no tool that was offered, so it limits nothing. {cure}"
            reporter.warn((limit, pattern), message, limit=limit)


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name)).casefold()


def _respelt(pattern: str, tools: Collection[str]) -> str:
    def meant(part: str) -> str | None:
        plain = _plain(part)
        return next((tool for tool in sorted(tools) if fnmatchcase(_plain(tool), plain)), None)

    if (rule := re.fullmatch(r"([^()]+)\((.+?)[:* ]*\)", pattern)) and (tool := meant(rule[1])):
        return f"Did you mean the tool {tool!r}, with command={rule[2]!r} or a when= condition?"
    parts = re.split(r"[|,]", pattern.strip("{}()^$"))
    if len(parts) > 1 and any(map(meant, parts)):
        return f"For tools that share a count, give a list: {[meant(part) or part.strip() for part in parts]!r}."
    return f"Did you mean {tool!r}?" if (tool := meant(pattern)) else ""


def _nearest(pattern: str, tools: Collection[str]) -> str:
    from difflib import get_close_matches

    by_plain = {_plain(tool): tool for tool in sorted(tools)}
    return f"The nearest name is {by_plain[get_close_matches(_plain(pattern), by_plain, 1, 0)[0]]!r}."
