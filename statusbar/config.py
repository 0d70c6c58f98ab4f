"""Reading `statusbar.toml`.

The classes of the settings check the values. When they find a mistake, this module goes through the file table by
table, so that it can report each mistake with its line and key.
"""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import MISSING, fields
from itertools import islice
from os import PathLike
from typing import Any

from statusbar.checks import SettingError
from statusbar.nesting import deeper_than
from statusbar.patterns import lazy
from statusbar.settings import Settings
from statusbar.tracker.budget import Budget
from statusbar.tracker.limits import Quota
from statusbar.tracker.loops import LoopRule

LARGEST_FILE = 1_000_000
DEEPEST = 20

_MOST_PROBLEMS = 20
# tomllib's work grows with the square of a dotted key's length, so such a key is looked for first.
_DEEP_KEY = lazy(
    rf"""(?:^[ \t\[]*+|[{{,][ \t]*+)(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{DEEPEST}}}""", re.MULTILINE
)

_TOP_LEVEL = ("store", *(field.name for field in fields(Settings)))

Place = tuple[str | int, ...]


def read_config(path: str | PathLike[str], *, trusted: bool = True) -> dict[str, Any]:
    """The file's settings as `StatusBar` arguments. Raises ValueError naming the file, the line and the key.

    A file that is not `trusted` may name no function, since loading and calling one runs whatever its author likes.
    """
    text = _read(path)
    config = _parse(path, text)
    for index, table in enumerate(config["rules"] if not trusted and isinstance(config.get("rules"), list) else ()):
        if isinstance(table, dict) and isinstance(table.get("check"), str):
            why = "a project's file may not name a function here; move this rule to your own statusbar.toml"
            raise ValueError(f"{path}{_locate(text, ('rules', index, 'check'))}: {why}")
    # Checking each table by itself is slower, and is needed only to say where a problem is.
    with suppress(TypeError, ValueError):
        if settings_of(config) and isinstance(config.get("store", ""), str):
            return config
    problems = dict(islice(_problems(config), _MOST_PROBLEMS))
    if problems:
        raise ValueError("\n".join(f"{path}{_locate(text, place)}: {why}" for place, why in problems.items()))
    return config


def _read(path: str | PathLike[str]) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from error
    if len(text) > LARGEST_FILE:
        raise ValueError(f"{path}: larger than the limit of {LARGEST_FILE:,} characters")
    return text


def _parse(path: str | PathLike[str], text: str) -> dict[str, Any]:
    too_deep = ValueError(f"{path}: nested deeper than the limit of {DEEPEST} levels")
    if text.count(".") >= DEEPEST and _DEEP_KEY.search(text):
        raise too_deep
    try:
        config = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        # The line itself shows what the parser's words do not, such as a no-break space or a curly quote.
        found = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        if found is None:
            raise ValueError(f"{path}: {error}") from error
        lines = text.rstrip().split("\n")
        line = min(int(found[1] or len(lines)), len(lines))
        why = str(error)[: found.start()] + ("" if found[1] else ", where the file ends")
        raise ValueError(f"{path}, line {line}: not TOML ({why}): {lines[line - 1][:80]!r}") from error
    if deeper_than(config, DEEPEST):
        raise too_deep
    return config


def settings_of(given: dict[str, Any]) -> Settings:
    """The checked settings for these arguments of `StatusBar`, such as those that a file gives."""
    return Settings(**{key: value for key, value in given.items() if key != "store"})


def _problems(config: dict[str, Any]) -> Iterator[tuple[Place, str]]:
    for key, value in config.items():
        if key == "store":
            if not isinstance(value, str):
                yield (key,), "expected a URL such as sqlite:///state.db"
        elif key == "budget" and isinstance(value, dict):
            yield from _table_problems(Budget, value, (key,))
        elif key not in ("quotas", "rules", "facts", "loops", "error_rules"):
            yield from _table_problems(Settings, {key: value}, ())
        elif isinstance(value, list) and all(isinstance(table, dict) for table in value):
            each = (_rule_problems(key, table, (key, index)) for index, table in enumerate(value))
            found = list(islice((problem for problems in each for problem in problems), _MOST_PROBLEMS))
            yield from found or _table_problems(Settings, {key: value}, ())
        else:
            yield (key,), f"expected a list of tables, each headed [[{key}]]"


def _rule_problems(key: str, table: dict[str, Any], place: Place) -> Iterator[tuple[Place, str]]:
    kind: type = Quota if key == "quotas" else LoopRule
    if key == "error_rules":
        from statusbar.tracker.errors import ErrorRule

        kind = ErrorRule
    elif key == "facts":
        from statusbar.rules.fact import Fact

        kind = Fact
    elif key == "rules":
        from statusbar.rules.book import kind_of

        try:
            kind, table = kind_of(table)
        except SettingError as error:
            return iter([((*place, error.field), error.problem)])
    return _table_problems(kind, table, place)


def _table_problems(kind: Any, table: dict[str, Any], place: Place) -> Iterator[tuple[Place, str]]:
    known = [field.name for field in fields(kind)]
    required = [field.name for field in fields(kind) if field.default is field.default_factory is MISSING]
    problems = {key: _unknown(key, known if place else list(_TOP_LEVEL)) for key in table if key not in known}
    problems |= {key: "this key is required" for key in required if key not in table}
    if not problems:
        try:
            kind(**table)
        except SettingError as error:
            problems[error.field] = error.problem
    return (((*place, key), why) for key, why in problems.items())


def _unknown(key: str, known: list[str]) -> str:
    from difflib import get_close_matches

    if key in _TOP_LEVEL:
        return "unknown key here; it belongs above the first table"
    close = get_close_matches(key, known, n=1)
    return f"unknown key; did you mean {close[0]!r}?" if close else f"unknown key; the keys here are {', '.join(known)}"


def _locate(text: str, place: Place) -> str:
    """TOML readers do not keep positions, so the line is found by the table's header and the key."""
    start = None
    for depth, step in enumerate(place):
        if isinstance(step, int):
            headers = list(re.finditer(rf"^[ \t]*\[\[\s*{re.escape(str(place[depth - 1]))}\s*\]\]", text, re.MULTILINE))
            start = headers[step].start() if step < len(headers) else start
            continue
        key = re.compile(rf"""^[ \t]*\[*[ \t]*["']?{re.escape(step)}["']?[ \t]*[=\]]""", re.MULTILINE)
        next_table = text.find("[[", start + 3) if start is not None else -1
        if found := key.search(text, start or 0, next_table if next_table > 0 else len(text)):
            start = found.start()
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{repr(step)[1:-1]}" for step in place).lstrip(".")
    line = "" if start is None else f", line {text.count(chr(10), 0, start) + 1}"
    return f"{line}: {path}"
