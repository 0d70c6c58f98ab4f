"""The settings that apply to an agent in a folder, from the project's `statusbar.toml` and the user's."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from statusbar.agents import AGENTS
from statusbar.config import LARGEST_FILE, read_config
from statusbar.hooks import places
from statusbar.hooks.dialects import Dialect
from statusbar.hooks.notes import KEPT_DAYS
from statusbar.stores.address import quote

_MOST_DOTS = 200  # tomllib's work grows with the square of a dotted key's length
_SHELLS = {tool for agent in AGENTS.values() for tool in agent.shell_tools} - {"PowerShell"}  # a second tool


def settings_for(dialect: Dialect, folder: str) -> dict[str, Any]:
    """`StatusBar` arguments. Raises ValueError or OSError for a file that cannot be used."""
    settings: dict[str, Any] = {}
    for path in reversed(places.configs(folder)):
        given = read_config(path)
        if "store" in given:
            given["store"] = _beside(path, given["store"])
        # A project adds to the user's rules, so that having a file of its own lifts no limit.
        for key in ("quotas", "loops", "error_rules"):
            if key in given:
                given[key] += [rule for rule in settings.get(key, ()) if rule not in given[key]]
        settings |= given
    for rule in (*settings.get("quotas", ()), *settings.get("loops", ()), *settings.get("error_rules", ())):
        if "tool" in rule:
            rule["tool"] = _as_named_by(dialect, rule["tool"])
    store = settings.setdefault("store", default_store())
    if store.strip().lower().startswith("memory:"):
        raise ValueError(f'{places.CONFIG}: store = "memory://" would forget each call at once; leave the line out')
    return settings


def default_store() -> str:
    path = os.path.join(places.state_folder(), "hooks.db")
    return f"sqlite:///{quote(path)}?retention={KEPT_DAYS}d"


def cautions(settings: dict[str, Any], folder: str) -> Iterator[str]:
    """What the user may expect of these settings, and hooks cannot give."""
    if not places.configs(folder):
        yield f"No {places.CONFIG} is in {folder} or above it, so calls are counted and none is limited."
    if unseen := [part for part in ("tokens", "usd") if part in settings.get("budget", ())]:
        yield f"Hooks see no usage, so the budget's {' and '.join(unseen)} will not hold. Use steps, or the proxy."


def limited_calls(dialect: Dialect, folder: str) -> list[dict[str, Any]]:
    """Quotas of zero on whatever the files seem to limit, for as long as they cannot be read properly."""
    files = [_salvage(path) for path in reversed(places.configs(folder))]
    settings = {key: value for file in files for key, value in file.items()}
    if settings.get("on_store_error") == "allow" or settings.get("mode") in ("show", "observe"):
        return []
    tables = [table for file in files if isinstance(file.get("quotas"), list) for table in file["quotas"]]
    return [
        {key: table[key] for key in ("command", "when") if key in table}
        | {"tool": _as_named_by(dialect, table.get("tool", "*")), "limit": 0}
        for table in tables
        if isinstance(table, dict) and table.keys() & {"tool", "command"} and table.get("on_limit") != "show"
    ]


def _salvage(path: str) -> dict[str, Any]:
    """The whole file if its quotas are TOML, else the lines that are TOML each by itself."""
    text = ""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LARGEST_FILE)
    if isinstance((whole := _parsed(text)).get("quotas"), list):
        return whole
    found: dict[str, Any] = {"quotas": []}
    table = found
    for line in text.splitlines():
        if line.lstrip().startswith("["):
            table = {}
            if "quota" in line.lower():
                found["quotas"].append(table)
        else:
            table.update({key: value for key, value in _parsed(line).items() if key != "quotas"})
    return found


def _parsed(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return tomllib.loads(text) if text.count(".") < _MOST_DOTS else {}
    return {}


def _as_named_by(dialect: Dialect, tool: Any) -> Any:
    """Any agent's name for its shell means this agent's shell, so that one file serves them all."""
    if isinstance(tool, list):
        return [_as_named_by(dialect, each) for each in tool]
    return dialect.shell if isinstance(tool, str) and tool in _SHELLS else tool


def _beside(config: str, store: str) -> str:
    """The agent changes folders, so a relative file is looked for beside the config."""
    scheme, _, path = store.strip().partition(":///")
    if scheme.lower() != "sqlite" or not path or os.path.isabs(path) or path.startswith(("~", ":")):
        return store
    return f"sqlite:///{quote(os.path.dirname(config))}/{path}"
