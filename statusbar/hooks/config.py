"""The settings that apply to an agent in a folder, from the project's `statusbar.toml` and the user's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from statusbar.agents import SHELL_NAMES, Workplace
from statusbar.hooks import places
from statusbar.hooks.cache import Cache
from statusbar.hooks.dialects import Dialect
from statusbar.hooks.notes import KEPT_DAYS
from statusbar.hooks.rules import holds_finishing
from statusbar.stores.address import quote
from statusbar.tracker.digests import digest

_LISTS = ("quotas", "rules", "facts", "loops", "error_rules")
_PARSED = "hook-settings-1.json"  # the number is the format's version
_MOST_BYTES = 4_000_001  # enough to tell apart all files that `read_config` accepts


def settings_for(dialect: Dialect, folder: str) -> dict[str, Any]:
    """`StatusBar` arguments. Raises ValueError or OSError for a file that cannot be used."""
    return checked_settings(dialect, folder)[0]


def checked_settings(dialect: Dialect, folder: str) -> tuple[dict[str, Any], list[tuple[str, bool]]]:
    """The same settings, and what `tool_names.doubts_about` says of them."""
    # Loading the TOML parser and checking each table would take a twentieth of an event's time.
    paths, cache = places.configs(folder), Cache(_PARSED)
    match cache.entries.get(key := _key_of(dialect, paths)):
        case [dict(settings), list(doubts)]:
            return settings, doubts
    settings, doubts = _joined(dialect, paths), []
    if paths:
        from statusbar.hooks.tool_names import doubts_about

        doubts = doubts_about(settings)
        if key == _key_of(dialect, paths):  # no file was saved again while it was being read
            cache.keep(key, [settings, doubts])
    return settings, doubts


def _key_of(dialect: Dialect, paths: list[str]) -> str:
    """A digest of all that the settings depend on, so that any edit applies from the next event."""
    installed = os.stat(__file__).st_ctime_ns  # another release may read the same files in another way
    parts: list[object] = [installed, dialect.shell, default_store(), places.user_config()]
    for path in paths:
        with open(path, "rb") as file:
            parts += path, file.read(_MOST_BYTES)
    return digest(repr(parts))


def _joined(dialect: Dialect, paths: list[str]) -> dict[str, Any]:
    from statusbar.config import read_config, settings_of

    settings: dict[str, Any] = {}
    for path in reversed(paths):
        # A project's file may come from a stranger or from the model, and hooks run outside the agent's sandbox.
        given = read_config(path, trusted=path == places.user_config())
        if "store" in given:
            given["store"] = _beside(path, given["store"])
        # A project adds to the user's rules, so that having a file of its own lifts no limit.
        for key in _LISTS:
            if key in given:
                given[key] = [as_named_by(dialect, table) for table in given[key]]
                given[key] += [rule for rule in settings.get(key, ()) if rule not in given[key]]
        if mine := settings.get("budget"):
            given["budget"] = _tighter(mine, given.get("budget") or {})
        settings |= given
    if settings.get("rules"):
        settings_of(settings)  # rules may clash once the files are joined
    settings["quiet"] = settings.get("quiet", True) and "alerts"
    store = settings.setdefault("store", default_store())
    if store.strip().lower().startswith("memory:"):
        raise ValueError(f'{places.CONFIG}: store = "memory://" would forget each call at once; leave the line out')
    return settings


def workplace_of(dialect: Dialect, project: str, folder: object) -> Workplace:
    """Files are named from the project's config, so that its rules hold wherever below it the agent was started."""
    roots = [os.path.dirname(path) for path in places.configs(project) if path != places.user_config()]
    folder = folder if isinstance(folder, str) else project
    return Workplace(dialect.agent, roots[0] if roots else project, folder, resolve=_without_links)


def _without_links(path: str) -> str:
    with suppress(OSError, ValueError):  # the model may name a path that no system accepts
        return os.path.realpath(path)
    return path


def has_rule_on_finishing(dialect: Dialect, folder: str) -> bool:
    with suppress(OSError, ValueError):  # a broken config is told of elsewhere
        return holds_finishing(settings_for(dialect, folder).get("rules", []))
    return False


def default_store() -> str:
    path = os.path.join(places.state_folder(), "hooks.db")
    return f"sqlite:///{quote(path)}?retention={KEPT_DAYS}d"


def cautions(settings: dict[str, Any], folder: str) -> Iterator[str]:
    """Warnings for a user who may expect a limit where there is none."""
    if not places.configs(folder):
        yield (
            f"No {places.CONFIG} is in {folder} or above it, so calls are counted and none is limited. "
            "To set limits, create that file in the project's top folder."
        )


def as_named_by(dialect: Dialect, tool: Any) -> Any:
    """Replace any agent's name for the shell with this agent's, which its model knows and its stored counts use."""
    if isinstance(tool, dict):  # a table, of which these keys pick calls
        return tool | {key: as_named_by(dialect, tool[key]) for key in ("tool", "after", "since") if key in tool}
    if isinstance(tool, list):
        return [as_named_by(dialect, each) for each in tool]
    return dialect.shell if isinstance(tool, str) and tool in SHELL_NAMES else tool


def _tighter(user: dict[str, Any], project: dict[str, Any]) -> dict[str, Any]:
    """Both budgets hold, so each part has the smaller of its two sizes."""
    in_both = [part for part in ("steps", "tokens", "usd", "seconds") if part in user and part in project]
    return user | project | {part: min(user[part], project[part], key=float) for part in in_both}


def _beside(config: str, store: str) -> str:
    """The agent changes folders, so a relative file is looked for beside the config."""
    scheme, _, path = store.strip().partition(":///")
    if scheme.lower() != "sqlite" or not path or os.path.isabs(path) or path.startswith(("~", ":")):
        return store
    return f"sqlite:///{quote(os.path.dirname(config))}/{path}"
