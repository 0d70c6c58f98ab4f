"""Reading `statusbar.toml`."""

import re
import tomllib
from dataclasses import fields
from difflib import get_close_matches
from os import PathLike
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from statusbar.nesting import deeper_than
from statusbar.settings import Settings
from statusbar.tracker.errors import ErrorRule
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.quotas import Quota

LARGEST_FILE = 1_000_000
DEEPEST = 20

_MOST_PROBLEMS = 20
# tomllib's work grows with the square of a dotted key's length, so such a key is looked for first.
_DEEP_KEY = re.compile(
    rf"""(?:^[ \t\[]*+|[{{,][ \t]*+)(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{DEEPEST}}}""", re.MULTILINE
)

_TABLES: dict[str, Any] = {"quotas": Quota, "loops": LoopRule, "error_rules": ErrorRule}

Place = tuple[str | int, ...]


def read_config(path: str | PathLike[str]) -> dict[str, Any]:
    """The file's settings as `StatusBar` arguments. Raises ValueError naming the file, the line and the key."""
    text = _read(path)
    config = _parse(path, text)
    problems: dict[Place, str] = {}
    if not isinstance(config.get("store", ""), str):
        problems["store",] = "expected a URL such as sqlite:///state.db"
    try:
        Settings.model_validate({key: value for key, value in config.items() if key != "store"})
    except ValidationError as error:
        for problem in error.errors()[:_MOST_PROBLEMS]:
            problems.setdefault(problem["loc"][:3], _explain(problem))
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
    if _DEEP_KEY.search(text):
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


def _explain(problem: ErrorDetails) -> str:
    place = problem["loc"]
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        top_level = [*Settings.model_fields, "store"]
        known = [field.name for field in fields(_TABLES[str(place[0])])] if len(place) > 1 else top_level
        if len(place) > 1 and place[-1] in top_level:
            return "unknown key here; it belongs above the first table"
        close = get_close_matches(str(place[-1]), known, n=1)
        return "unknown key" + (f"; did you mean {close[0]!r}?" if close else "")
    if problem["type"] == "tuple_type":
        return f"expected a list of tables, each headed [[{place[0]}]]" if place[-1] in _TABLES else "expected a list"
    if problem["type"] == "missing":
        return "this key is required"
    why = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return f"{why}, not {problem['input']!r:.60}" if why.startswith("expected") else why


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
