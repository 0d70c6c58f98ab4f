"""What one call takes of one limit.

The model chose the arguments, so they may have any shape. A malformed call must not escape a limit unnoticed.
"""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from posixpath import normpath
from typing import Any

from statusbar import agents
from statusbar.checks import answer_of
from statusbar.masking import mask
from statusbar.tracker import files
from statusbar.tracker.amounts import ONE, read_amount
from statusbar.tracker.digests import canonical
from statusbar.tracker.events import Use
from statusbar.tracker.limits import Limit
from statusbar.tracker.targets import NO_TARGET, as_text, find_item_targets, find_target, follow, paths_of

# Takes the limit, the field that is in doubt, and the message.
Warn = Callable[[Limit, str, str], None]


def use_of(limit: Limit, tool: str, arguments: Any, warn: Warn) -> Use | None:
    """Returns None if the call does not meet the limit's `when` or `command`."""
    try:
        is_plain = limit.counts_every_call and tool not in agents.PATCH_TOOLS and tool not in agents.SHELL_TOOLS
        is_ordinary = type(limit.per) is str and limit.per != agents.FILE and agents.workplace().agent is None
        if is_plain and not limit.by_item and (is_ordinary or not _reads_the_file(limit)):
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
    if not (parts := _parts(limit, tool, arguments)):
        return None
    if limit.when is not None and not (parts := [part for part in parts if _meets(limit, tool, part, warn)]):
        return None
    times = 1 if limit.command is None else _times_run(limit, limit.command, tool, arguments, warn)
    if not times or _only_asks(limit, tool, arguments):
        return None
    amount = times * ONE if limit.amount is None else read_amount(_amount(limit.amount, arguments))
    if limit.by_item:
        found = [find_item_targets(limit.per, limit.normalize, part) for part in parts]
        amount = (amount or 0) * (2 if any(len(dict(items)) < len(items) for items in found) else 1)  # an item repeats
    else:
        found = [[find_target(limit.per, limit.normalize, part)] for part in parts]
    first, *others = dict([target for targets in found for target in targets]).items()
    return Use(*first, amount or 0, amount is not None, tuple(others), hidden=_hidden(limit, tool, arguments))


def _only_asks(limit: Limit, tool: str, arguments: Any) -> bool:
    """`pytest --version` says nothing of the tests to a rule that waits for them."""
    if not (limit.role in ("after", "since") and limit.command and (line := agents.command_of(tool, arguments))):
        return False
    from statusbar.tracker.commands import only_asks

    return only_asks(limit.command, line)


def places_in_line(limit: Limit, tool: str, arguments: Any) -> list[int]:
    """Which commands of a shell line the limit picks. Empty if it picks the call as a whole."""
    if not (line := agents.command_of(tool, arguments)):
        return []
    if limit.command is not None:
        from statusbar.tracker.commands import places_of

        return places_of(limit.command, line)
    return [at for at, _ in files.writes_in(tool, arguments)] if _picks_only_its_edits(limit, tool) else []


def _picks_only_its_edits(limit: Limit, tool: str) -> bool:
    """Whether this is a shell call, and the limit covers it only for the files that it writes."""
    is_other_shell = tool in agents.SHELL_TOOLS and not limit.names(tool)
    return is_other_shell and not any(agents.stands_for(name, tool) for name in limit.tools if name != agents.EDIT)


def _hidden(limit: Limit, tool: str, arguments: Any) -> str:
    if not (limit.role and limit.command and (line := agents.command_of(tool, arguments))):
        return ""
    from statusbar.tracker.commands import hidden_by

    return hidden_by(limit.command, line)


def _amount(how: str | Callable[[Any], Any], arguments: Any) -> Any:
    return answer_of(how, arguments) if callable(how) else follow(how, arguments)


def _is_broken_json(arguments: Any) -> bool:
    """Whether the arguments are text that starts like a JSON object. Other text is for a tool that takes no JSON."""
    return isinstance(arguments, str) and re.match(r"""\s*\{\s*(?:["']|\w+\s*:)""", arguments) is not None


def _parts(limit: Limit, tool: str, arguments: Any) -> list[Any]:
    """The arguments that the limit judges: one set for each file that the call edits, and none if it is not covered."""
    given = arguments if isinstance(arguments, Mapping) else {}
    if tool in agents.SHELL_TOOLS and not limit.names(tool):
        if _picks_only_its_edits(limit, tool):
            return [_with_file(given, path) for path in files.written_by(tool, given)]
        if tool not in agents.SHELL_NAMES and not agents.command_of(tool, arguments):
            return []  # it only waits for output
    is_patch = tool in agents.PATCH_TOOLS and "path" not in given
    if is_patch or _reads_the_file(limit):
        paths = files.named_by(tool, arguments) or (files.written_by(tool, given) if tool in agents.SHELL_TOOLS else ())
        return [_with_file(given, path) for path in paths] or [arguments]
    return [arguments]


def _reads_the_file(limit: Limit) -> bool:
    if limit.per is None and limit.when is None:
        return False
    read = (*paths_of(limit.per), *(limit.when if isinstance(limit.when, Mapping) else ()))
    return agents.FILE in read or (agents.workplace().agent is not None and any(one in read for one in files.ARGUMENTS))


def _with_file(arguments: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The arguments, with this file named in them.

    For a coding agent, the file is put under every argument name that any agent uses. `path` gets the path from the
    project, and the others get the full path, because stored counts have those spellings.
    """
    short, whole = agents.locate(path)
    if agents.workplace().agent is None:
        return {"path": path, **arguments, agents.FILE: short}
    return {**arguments, **dict.fromkeys(files.ARGUMENTS, whole), "path": short, agents.FILE: short}


def _meets(limit: Limit, tool: str, arguments: Any, warn: Warn) -> bool:
    if callable(limit.when):
        return bool(answer_of(limit.when, arguments))
    missing = []
    for path, wanted in (limit.when or {}).items():
        value = follow(path, arguments)
        if value is None and not (isinstance(arguments, Mapping) and path in arguments):
            missing.append(path)
        elif not _fits(_spellings(value) if path in files.ARGUMENTS else value, wanted):
            return False
    if missing and "*" not in limit.tools:  # Under "*", most tools are bound to lack the argument.
        warn(
            limit,
            "when",
            f"A call to {tool!r} has no argument {missing[0]!r}, so the {limit.noun} {limit.id!r} does not count it. "
            "Check the name in when=, or give a function if the argument is optional.",
        )
    return not missing


def _spellings(path: Any) -> Any:
    """A glob on a coding agent's own argument may have been written for the path in full, or from the project."""
    return [path, *agents.locate(path)] if isinstance(path, str) and agents.workplace().agent else path


def fits_all(wanted: Mapping[str, Any], value: Any) -> bool:
    """Whether the value passes a rule's `check`.

    This is stricter than `when`. In doubt, a `when` picks the call, which is safe because picking only restricts. A
    check allows a call, so in doubt it must fail.
    """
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
    if "*" in limit.tools:  # Under "*", this tool need not be a shell. It may only be writing that text to a file.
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
