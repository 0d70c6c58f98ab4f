"""How many times a shell line runs a command such as `git push`. This restrains a careless agent and is no sandbox.

A pattern is a program, then its subcommands, then flags and other words. The subcommands must be the line's first
operands, in order. Whatever follows the pattern's first flag may stand anywhere in the command.

When in doubt, the command is counted. Every branch of the line is taken to run. A line that cannot be parsed counts
wherever it has the pattern's words in order.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from statusbar.tracker.events import HIDES_ALL, HIDES_CODE, HIDES_FAILURE
from statusbar.tracker.shell_wrappers import UNKNOWN, program_name, skip_options

# These are Git's options that take a value and come before a subcommand. We do not know other programs' options, so any
# of those may or may not take the next word as its value.
_GIT_OPTIONS_WITH_VALUES = "-C -c --git-dir --work-tree --namespace --config-env --attr-source --super-prefix"
_SAME_FLAG = {"git": {"--force": "-f"}, "rm": {"--force": "-f", "--recursive": "-r", "-R": "-r"}}
# A flag longer than this is more likely one word, as in `find -delete`, than a cluster of letters.
_LONGEST_CLUSTER = len("-fdx")
# These programs leave the end of an earlier command's output visible.
_KEEP_THE_END = ("tail", "tee", "cat", "echo", "printf", "true", ":")
_SEARCHES = ("grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack", "pgrep")
_TEST_RUNNERS = ("pytest", "py.test", "unittest", "tox", "nox", "jest", "vitest", "mocha", "rspec", "ctest")
_TEST_WORDS = ("test", "tests", "--test", "check", "verify", "nextest")  # as in `go test` or `npm run test:unit`


class _Pattern(NamedTuple):
    program: str
    subcommands: tuple[str, ...]
    anywhere: tuple[str, ...]


def check_command(command: str) -> None:
    """Raise `ValueError` for a pattern that cannot work."""
    if not isinstance(command, str):
        raise ValueError(f"command must be text such as 'git push', not {type(command).__name__}")
    _pattern(command)


def times_run(command: str, line: str | Sequence[str]) -> int:
    """How many times the line, or argument list, runs the command. A loop of unknown length counts once."""
    pattern = _pattern(command)
    given = line if isinstance(line, str) else tuple(map(str, line))
    text = given if isinstance(given, str) else " ".join(given)
    bare = text.replace("\\\n", "").replace("\\", "").replace('"', "").replace("'", "").lower()
    if "$'" not in text and not all(word.lower() in bare for word in (pattern.program, *pattern.subcommands)):
        return 0  # most lines end here, and the parser is never loaded

    from statusbar.tracker.shell import commands_in

    found, complete = commands_in(given)
    count = sum(times for words, times in found if _matches(pattern, words))
    return count if complete else max(count, _mentions(pattern, text))


def places_of(command: str, line: str | Sequence[str]) -> list[int]:
    """Where the command stands among the commands of the line, counted from zero."""
    from statusbar.tracker.shell import commands_in

    found, _ = commands_in(line if isinstance(line, str) else tuple(line))
    return [at for at, (words, _) in enumerate(found) if _matches(_pattern(command), words)]


def hidden_by(command: str, line: str | Sequence[str]) -> str:
    """What the rest of the line hides about the command's outcome: one of the `HIDES_` values, or "" for nothing."""
    from statusbar.tracker.shell import read_line

    reading = read_line(line if isinstance(line, str) else tuple(line))
    places = [at for at, (words, _) in enumerate(reading.found) if _matches(_pattern(command), words)]
    if not (places and reading.is_whole):
        return HIDES_ALL
    later = [program_name(words[0]) for words, _ in reading.found[reading.ends[places[0]] :]]
    if places[0] >= reading.deciding:
        return HIDES_FAILURE if later else ""
    return HIDES_CODE if reading.found[places[0]][1] == 1 and set(later) <= {*_KEEP_THE_END} else HIDES_ALL


def only_asks(command: str, line: str | Sequence[str]) -> bool:
    """Whether the line only asks the command to describe itself, as `--help` does. That succeeds with no work done."""
    from statusbar.tracker.shell import commands_in

    found, _ = commands_in(line if isinstance(line, str) else tuple(line))
    pattern = _pattern(command)
    asking = {"--help", "--version", "--collect-only", "--co"}.difference(pattern.anywhere)
    matching = [words for words, _ in found if _matches(pattern, words)]
    return bool(matching) and all(asking.intersection(words) for words in matching)


def ends_in_a_search(line: str | Sequence[str]) -> bool:
    from statusbar.tracker.shell import commands_in

    found, _ = commands_in(line if isinstance(line, str) else tuple(line))
    while found and program_name(found[-1][0][0]) in ("head", "tail", "sort", "uniq", "cut"):
        found = found[:-1]  # with `pipefail`, the exit code is still the search's
    return any(program_name(words[0]) in _SEARCHES or _matches(_pattern("git grep"), words) for words, _ in found[-1:])


def hides_tests(line: str | Sequence[str]) -> bool:
    """Whether the line runs tests and may succeed although they fail. One that only shows an old log runs none."""
    from statusbar.tracker.shell import read_line

    reading = read_line(line if isinstance(line, str) else tuple(line))
    for (first, *rest), _ in reading.found[: reading.deciding]:
        program = program_name(first)
        is_reader = program in (*_KEEP_THE_END, *_SEARCHES, "cd", "ls", "head", "sed", "git", "find")
        has_word = any(word.partition(":")[0] in _TEST_WORDS for word in rest[:3])
        if program in _TEST_RUNNERS or (not is_reader and (has_word or ("test" in program and program != "test"))):
            return True
    return False


@lru_cache(maxsize=256)
def _pattern(command: str) -> _Pattern:
    import shlex

    def mistake(cause: str) -> ValueError:
        return ValueError(f"command={command!r} {cause}")

    if re.search(r"[;&|<>()`$\n]", command.strip()):
        raise mistake("must be one plain command such as 'git push', with no operator or substitution")
    try:
        program, *rest = shlex.split(command.replace("\xa0", " ")) or [""]
    except ValueError:
        raise mistake("has an unclosed quote or a trailing backslash") from None
    if not program_name(program) or program.startswith(("-", "#")) or "=" in program:
        raise mistake("must start with a program's name, as in 'git push'")
    flags_from = next((at for at, word in enumerate(rest) if word.startswith("-")), len(rest))
    if re.search(r"[*?]", "".join([program, *rest[:flags_from]])):
        raise mistake("takes no wildcards; 'git push' already matches whatever arguments follow it")
    return _Pattern(program_name(program), tuple(rest[:flags_from]), tuple(rest[flags_from:]))


def _matches(pattern: _Pattern, words: Sequence[str]) -> bool:
    if program_name(words[0]) != pattern.program:
        return False
    arguments = words[1:]
    operands = skip_options(arguments, _GIT_OPTIONS_WITH_VALUES)[1] if pattern.program == "git" else arguments
    if not _starts_with(operands, pattern.subcommands):
        return False
    same = _SAME_FLAG.get(pattern.program, {})
    return all(_has(arguments, same.get(wanted, wanted), same) for wanted in pattern.anywhere)


def _starts_with(arguments: Sequence[str], subcommands: Sequence[str]) -> bool:
    """Whether the subcommands can be the first operands, if a word that follows an option may be its value."""
    matched, may_be_value = {0}, False  # how many subcommands each possible reading has matched
    for word in arguments:
        if not matched or len(subcommands) in matched:
            break
        advanced = {count + 1 for count in matched if subcommands[count] == word}
        matched = advanced | matched if may_be_value or word.startswith(("-", "+", UNKNOWN)) else advanced
        may_be_value = word.startswith("-") and "=" not in word and word != "--"
    return len(subcommands) in matched


def _has(arguments: Sequence[str], wanted: str, same: dict[str, str]) -> bool:
    if not wanted.startswith("-") or wanted == "--":
        return any(wanted in (word, word.partition("=")[2]) for word in arguments)
    options = [same.get(word, word) for word in takewhile("--".__ne__, arguments)]
    name, _, value = wanted.partition("=")
    if any(wanted in (word, word.partition("=")[0]) for word in options) or (name, value) in pairwise(options):
        return True
    if not re.fullmatch(r"-\w+", wanted):
        return False
    letters = {same.get(f"-{letter}", f"-{letter}") for letter in wanted[1:]}
    clusters = [
        {same.get(f"-{letter}", f"-{letter}") for letter in word[1:]} for word in options if re.fullmatch(r"-\w+", word)
    ]
    if len(wanted) <= _LONGEST_CLUSTER:
        return letters <= set().union(*clusters)
    return any(letters <= cluster for cluster in clusters)


def _mentions(pattern: _Pattern, text: str) -> int:
    """How often the program and its subcommands stand in order between two operators, quoted or not."""
    wanted = (pattern.program, *pattern.subcommands)
    count = matched = 0
    for word in re.findall(r"[;&|\n]|[^\s;&|()`<>]+", re.sub(r"""\\\n|\$?["']|[<>]&|&>""", "", text)):
        if word in ";&|\n":
            matched = 0
        elif wanted[matched] == (word if matched else program_name(word)):
            matched += 1
            if matched == len(wanted):
                count, matched = count + 1, 0
    return count
