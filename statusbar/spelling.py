"""Reporting a quota whose tool seems to be misspelt, with the name that was most likely meant."""

import re
import unicodedata
from collections.abc import Collection
from fnmatch import fnmatchcase

from statusbar.agents import EDIT, SHELL
from statusbar.reporting import Reporter, Whose
from statusbar.tracker.limits import Limit, Limits, covers

_EFFECTS = {"after": "the calls that wait for it can never run", "kept": "it keeps nothing"}  # by role


def report_unmatched(
    unmatched: set[tuple[str, str]],
    limits: Limits,
    tools: Collection[str],
    reporter: Reporter,
    whose: Whose,
    *,
    certain: bool,
) -> None:
    """Warn of each pattern that looks like a misspelling of one of these tools, and take it out of `unmatched`.

    A pattern that fits a tool is taken out too. A tool may be offered later, or to another agent, so its absence alone
    is no mistake. Only a similar name is evidence. Unless the tools are `certain` to be all those of a request, it must
    be the very same name in another case or punctuation.
    """
    for limit, pattern in list(unmatched):
        if pattern in (SHELL, EDIT) or any(covers(pattern, tool) for tool in tools):
            unmatched.discard((limit, pattern))
        elif cure := _cure(limits[limit], pattern, tools, certain):
            unmatched.discard((limit, pattern))
            noun, effect = limits[limit].noun, _EFFECTS.get(limits[limit].role, "it limits nothing")
            message = f"The {noun} on {pattern!r} matches no tool that was offered, so {effect}. {cure}"
            reporter.warn((limit, pattern), message, limit=limit, **whose)


def _cure(limit: Limit, pattern: str, tools: Collection[str], certain: bool) -> str:
    """A rule may be all that stops a second payment, so weaker evidence is enough to report its tool."""
    if cure := _respelt(pattern, tools):
        return cure
    near = _nearest(pattern, tools) if certain or limit.role else ""
    near = near or (_with_more_or_fewer_words(pattern, tools) if certain and limit.role else "")
    return f"The nearest name is {near!r}." if near else ""


def _with_more_or_fewer_words(pattern: str, tools: Collection[str]) -> str:
    words = _words(pattern)
    return next((tool for tool in sorted(tools) if words < _words(tool) or _words(tool) < words), "")


def _words(name: str) -> set[str]:
    return {*name.casefold().split("_")}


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
    """The same name with or without a server's prefix, as in `mcp__phone__dial`, or but for one slip of the keys."""
    for tool in sorted(tools):
        if _bare(tool) == pattern or tool == _bare(pattern) or _is_slip(_plain(pattern), _plain(tool)):
            return tool
    return ""


def _bare(name: str) -> str:
    return re.split(r"__|[./:]", name)[-1]


def _is_slip(one: str, other: str) -> bool:
    """Whether one letter is missing, added, wrong or swapped.

    A different first or last letter is no slip, because `get_x` and `set_x`, or `step_a` and `step_b`, are two tools.
    """
    start = _shared_start(one, other)
    end = _shared_start(one[start:][::-1], other[start:][::-1])
    typed, meant = one[start : len(one) - end], other[start : len(other) - end]
    is_one_letter = len(typed + meant) == 1 or (len(typed) == len(meant) == 1 and end > 0)
    return start > 0 and (typed + meant).isalpha() and (is_one_letter or (len(typed) == 2 and typed == meant[::-1]))


def _shared_start(one: str, other: str) -> int:
    return next((at for at, letter in enumerate(one) if other[at : at + 1] != letter), len(one))
