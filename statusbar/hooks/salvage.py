"""Working out which calls a broken `statusbar.toml` was meant to limit, so that the hooks can refuse those alone."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from statusbar.config import LARGEST_FILE
from statusbar.hooks import places
from statusbar.hooks.config import as_named_by
from statusbar.hooks.dialects import Dialect

_MOST_DOTS = 200  # tomllib's work grows with the square of a dotted key's length
_HEADERS = {"quotas": r"quota", "rules": r"\[\s*rules?(?:\.since)?\s*(?:\]|$)"}


def limited_calls(dialect: Dialect, folder: str) -> list[dict[str, Any]]:
    """Return a quota of zero for each kind of limited call. `on_store_error="allow"` frees quotas, but no rule."""
    files = [_salvage(path) for path in reversed(places.configs(folder))]
    settings = {key: value for file in files for key, value in file.items()}
    if settings.get("mode") in ("show", "observe"):
        return []
    tables = [calls for file in files for rule in file["rules"] for calls in _guarded_by(rule)]
    if settings.get("on_store_error") != "allow":
        quotas = [table for file in files for table in file["quotas"] if table.keys() & {"tool", "command"}]
        tables += [table for table in quotas if table.get("on_limit") != "show"]
    return [
        {key: table[key] for key in ("command", "when") if key in table}
        | {"tool": as_named_by(dialect, table.get("tool", "*")), "limit": 0}
        for table in tables
    ]


def _guarded_by(rule: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The rule's own calls and its `since` calls. An edit that ran unrecorded would leave old test results valid."""
    yield rule
    if since := rule.get("since"):
        yield since if isinstance(since, dict) else {"tool": since}


def _salvage(path: str) -> dict[str, Any]:
    """Parse the file whole if possible. Otherwise keep each line that is valid TOML by itself."""
    text = ""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        # PowerShell saves a file as UTF-16, whose plain letters can be read once the zero bytes are gone.
        text = file.read(LARGEST_FILE).replace("\0", "").lstrip("\ufffd")
    top: dict[str, Any] = {}
    headed: list[tuple[str, dict[str, Any]]] = []
    table = top
    for line in text.splitlines():
        if line.lstrip().startswith("["):
            headed.append((line.lower(), table := {}))
        else:
            table.update(_parsed(line))
    found = _parsed(text) or top
    for key, header in _HEADERS.items():
        if not isinstance(tables := found.get(key), list):
            tables = [table for line, table in headed if re.search(header, line)]
        found[key] = [table for table in tables if isinstance(table, dict)]
    return found


def _parsed(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return tomllib.loads(text) if text.count(".") < _MOST_DOTS else {}
    return {}
