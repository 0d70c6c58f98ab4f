"""Keeping the model from lifting its own limits with our commands. Like a limit, this is no sandbox."""

import re
from collections.abc import Iterator, Sequence

from statusbar.agents import command_of
from statusbar.hooks.event import Call

REASON = "only the user may run this statusbar command, in a terminal of their own; tell them what you need"
# The commands that only a person may run. `hook` is one, since a made-up event could say that a call was declined.
FOR_PEOPLE = (
    "allow",
    "approve",
    "settle",
    "erase",
    "hook",
    "quota grant",
    "quota reset",
    "quota forget",
    "budget add",
    "store accept-loss",
    "hooks uninstall",
    "hooks install --no-finish-todos",
)
_OURS = r"(?:agent[-_])?statusbar(?:\.__main__|\.cli)?(?:[@=\[].*)?"
_OUR_MODULES = r"statusbar[./](?:cli|__main__)"
# These programs take a command's words as text to show, find or store. Any other program may run them.
_QUOTERS = ("echo", "printf", "cat", "grep", "egrep", "rg", "ag", "sed", "awk", "git", "gh", "jj", "apply_patch")
_SHELLS = ("sh", "bash", "zsh", "dash", "eval")  # the parser reads their scripts command by command
_RUNNERS = r"python[\d.]*|py|uvx?|pipx|pip[\d.]*|pdm|hatch|rye|pixi|poetry|(?:micro)?mamba|conda|mise"


def lifts_a_limit(call: Call) -> bool:
    line = command_of(call.tool, call.arguments) or ""
    text = line if isinstance(line, str) else " ".join(line)
    bare = text.replace("\\\n", "").replace("\\", "").replace('"', "").replace("'", "").lower()
    if "statusbar" not in bare:
        return False  # most lines end here, and the parser is never loaded

    from statusbar.tracker.shell import read_line

    reading = read_line(line if isinstance(line, str) else tuple(line))
    if not reading.is_whole and any(
        re.search(rf"statusbar\S*\s+{one.replace(' ', '.+')}\b", bare) for one in FOR_PEOPLE
    ):
        return True
    commands = [words for words, _ in reading.found]
    fed = [one for at, words in enumerate(commands) for one in _fed_by(words, commands[at + 1 : reading.ends.get(at)])]
    return any(map(_lifts, [*commands, *fed])) or any(map(_hands_on, commands))


def _fed_by(words: Sequence[str], started: Sequence[Sequence[str]]) -> Iterator[Sequence[str]]:
    """The commands to which a program such as `xargs` gives arguments, with `UNKNOWN` where those may go."""
    from statusbar.tracker.shell_wrappers import UNKNOWN, program_name, skip_options

    if (program := program_name(words[0])) not in ("xargs", "parallel", "find"):
        return
    options, rest = skip_options(words[1:], "-I -J -L -N -P -a -d -j -n")
    mark = options.get("-I") or options.get("-J") or options.get("--replace") or "{}"
    if program == "parallel":  # the parser does not know that it runs a command
        started = [" ".join(rest).partition(":::")[0].split()]
    for command in filter(None, started):
        yield [*(word.replace(mark, UNKNOWN) for word in command), *[UNKNOWN] * (program != "find")]


def _hands_on(words: Sequence[str]) -> bool:
    """Whether a program that we do not know as a wrapper is given such a command, as in `tmux new '...'`."""
    from statusbar.tracker.shell_wrappers import UNKNOWN, program_name

    if (program := program_name(words[0])) in _QUOTERS or program in _SHELLS:
        return False
    gap = r"""[\s'",\[\]]+"""  # between the words of a line, or of a list in a program's source
    commands = "|".join(one.replace(" ", gap) for one in FOR_PEOPLE)
    # The program itself may be known only when the line runs, as in `$(which statusbar) allow`.
    ours = rf"(?:statusbar/?|^{UNKNOWN}){gap}(?:--{gap})?|{_OUR_MODULES}\b(?s:.*?)['\"\s]"
    return bool(re.search(rf"(?:{ours})(?:{commands})(?![\w./-])", " ".join(words)))


def _lifts(words: Sequence[str]) -> bool:
    from statusbar.tracker.shell_wrappers import program_name

    program = program_name(words[0])
    if program == "statusbar.hooks":
        return True
    if not re.fullmatch(_RUNNERS, program):
        return bool(re.fullmatch(_OURS, program)) and _is_for_people(words[1:])
    for at, word in enumerate(words[1:], 1):
        # A word may also be Python that starts our command line, or a module that is joined to its -m.
        is_ours = re.fullmatch(_OURS, program_name(word).removeprefix("-m")) or re.search(_OUR_MODULES, word)
        if is_ours and ({"uninstall", "remove"}.intersection(words[:at]) or _is_for_people(words[at + 1 :])):
            return True
    return False


def _is_for_people(arguments: Sequence[str]) -> bool:
    """Whether these arguments name a command in `FOR_PEOPLE`. A word such as `$X` could name any of them."""
    from statusbar.tracker.shell_wrappers import UNKNOWN

    operands = [word for word in arguments if not word.startswith("-")]
    for command in map(str.split, FOR_PEOPLE):
        names = [word for word in command if not word.startswith("-")]
        given = [UNKNOWN in word or word == name for word, name in zip(operands, names, strict=False)]
        if len(given) == len(names) and all(given) and set(command[len(names) :]) <= set(arguments):
            return True
    return False
