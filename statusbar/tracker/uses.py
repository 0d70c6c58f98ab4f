"""What one call takes of one limit. The model chose the arguments, so any shape may come, and none gets off unseen."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from posixpath import normpath
from typing import Any

from statusbar import agents
from statusbar.checks import answer_of
from statusbar.masking import mask
from statusbar.tracker.amounts import ONE, read_amount
from statusbar.tracker.digests import canonical
from statusbar.tracker.events import Use
from statusbar.tracker.limits import Limit
from statusbar.tracker.targets import NO_TARGET, as_text, find_target, follow

# Takes the limit, the field that is in doubt, and the message.
Warn = Callable[[Limit, str, str], None]


def use_of(limit: Limit, tool: str, arguments: Any, warn: Warn) -> Use | None:
    """None if the call does not meet the limit's conditions."""
    try:
        if limit.counts_every_call and tool not in agents.PATCH_TOOLS:
            return Use(*find_target(limit.per, limit.normalize, arguments))
        return _use(limit, tool, arguments, warn)
    except Warning:  # the program has asked for warnings to be errors
        raise
    except Exception as error:
        warn(
            limit,
            "function",
            f"The {'= or '.join(limit.functions)}= function of the {limit.noun} {limit.id!r} raised "
            f"{mask(canonical(error)):.200}, "
            f"so the call is {'refused' if limit.refuses else 'counted with no target'}. "
            "Make it accept any arguments that a model may send.",
        )
        return Use(*NO_TARGET, ONE if limit.amount is None else 0, valid=False, unchecked=True)


def _use(limit: Limit, tool: str, arguments: Any, warn: Warn) -> Use | None:
    if (limit.command is not None or isinstance(limit.when, Mapping)) and _is_broken_json(arguments):
        return Use(*NO_TARGET, 0, valid=False)
    parts = _by_file(tool, arguments)
    if limit.when is not None and not (parts := [part for part in parts if _meets(limit, tool, part, warn)]):
        return None
    times = 1 if limit.command is None else _times_run(limit, limit.command, tool, arguments, warn)
    if not times:
        return None
    amount = times * ONE if limit.amount is None else read_amount(_amount(limit.amount, arguments))
    first, *others = dict([find_target(limit.per, limit.normalize, part) for part in parts]).items()
    return Use(*first, amount or 0, amount is not None, tuple(others))


def _amount(how: str | Callable[[Any], Any], arguments: Any) -> Any:
    return answer_of(how, arguments) if callable(how) else follow(how, arguments)


def _is_broken_json(arguments: Any) -> bool:
    """Other text is the input of a tool that takes no JSON."""
    return isinstance(arguments, str) and re.match(r"""\s*\{\s*(?:["']|\w+\s*:)""", arguments) is not None


def _by_file(tool: str, arguments: Any) -> list[Any]:
    """A patch names its files in its text. It is judged as one call for each, with that file as its `path`."""
    given = arguments if isinstance(arguments, Mapping) else {}
    paths = None if "path" in given else agents.paths_of(tool, arguments)
    return [{**given, "path": path} for path in paths] if paths else [arguments]


def _meets(limit: Limit, tool: str, arguments: Any, warn: Warn) -> bool:
    if callable(limit.when):
        return bool(answer_of(limit.when, arguments))
    missing = []
    for path, wanted in (limit.when or {}).items():
        value = follow(path, arguments)
        if value is None and not (isinstance(arguments, Mapping) and path in arguments):
            missing.append(path)
        elif not _fits(value, wanted):
            return False
    if missing and "*" not in limit.tools:  # among all tools, most are bound to lack it
        warn(
            limit,
            "when",
            f"A call to {tool!r} has no argument {missing[0]!r}, so the {limit.noun} {limit.id!r} does not count it. "
            "Check the name in when=, or give a function if the argument is optional.",
        )
    return not missing


def fits_all(wanted: Mapping[str, Any], value: Any) -> bool:
    """For a check, which allows. In doubt a `when` picks the call, so in the same doubt this does not pass it."""
    return all(_surely_fits(follow(path, value), globs) for path, globs in wanted.items())


def _surely_fits(value: Any, wanted: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_surely_fits(one, wanted) for one in value)
    climbs = isinstance(value, str) and ".." in re.split(r"[/\\]", value.strip())
    return _fits(_as_path(value) if climbs else value, wanted)


def _fits(value: Any, wanted: Any) -> bool:
    texts = [as_text(one) for one in (value if isinstance(value, list) else [value]) if one is not None]
    texts += [_as_path(text) for text in texts if text]
    globs = [as_text(glob) for glob in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    return any(fnmatchcase(text, glob) for text in texts for glob in globs)


def _as_path(text: str) -> str:
    """As paths, "./src/a" and "docs/../src/a" are under "src/"."""
    return normpath(text.strip().replace("\\", "/"))


def _times_run(limit: Limit, command: str, tool: str, arguments: Any, warn: Warn) -> int:
    from statusbar.tracker.commands import times_run

    if (line := agents.command_of(tool, arguments)) is not None:
        return times_run(command, line)
    if agents.paths_of(tool, arguments):
        return 0
    # Any text may be the line, and a list may be its words or several lines.
    times = 0
    for value in arguments.values() if isinstance(arguments, Mapping) else [arguments]:
        texts = [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
        times += sum(times_run(command, text) for text in texts) or (times_run(command, texts) if texts[1:] else 0)
    if "*" in limit.tools:  # this tool may as well be one that writes a file
        if times:
            warn(
                limit,
                "command",
                f"A call to {tool!r} holds {command!r} outside a 'command' argument, so the {limit.noun} "
                f"{limit.id!r} does not count it. If that tool is a shell, name it in the {limit.noun} "
                "in place of '*'.",
            )
        return 0
    if arguments and isinstance(arguments, Mapping):
        warn(
            limit,
            "command",
            f"A call to {tool!r} has no 'command' or 'cmd' argument, so the {limit.noun} {limit.id!r} reads each of "
            "its text arguments as a shell line. Give the argument one of those names, or use when=.",
        )
    return times
