"""Putting changed limits in force in a bar that is running."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from statusbar.conversation.dispatchers import check_arguments
from statusbar.runtime import Runtime
from statusbar.settings import Settings
from statusbar.tracker.limits import Limit, Limits

# Any other setting shapes the requests or the store, and conversations that are under way depend on it.
_RELOADABLE = ("quotas", "rules", "facts", "budget", "targets", "loops", "error_rules", "max_steps", "mode")


def reload(runtime: Runtime, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """Change from one set of `StatusBar` arguments to another. Everything is checked before anything changes."""
    defaults = {"store": None, "clock": None} | {one.name: getattr(Settings(), one.name) for one in fields(Settings)}
    if unknown := after.keys() - defaults.keys():
        raise ValueError(f"StatusBar has no setting {min(unknown)!r}")
    old = runtime.settings
    new = replace(old, **{name: after.get(name, defaults[name]) for name in _RELOADABLE})
    fixed = [name for name in defaults if name not in _RELOADABLE]
    changed = [name for name in fixed if name in after and after[name] != before.get(name, defaults[name])]
    changed += ["whether there is a budget"] if (old.budget is None) != (new.budget is None) else []
    changed += ["mode='observe'"] if (old.mode == "observe") != (new.mode == "observe") else []
    if changed:
        raise ValueError(f"{changed[0]} cannot change in a running bar; put it back, or restart")
    new.check_store(before.get("store"))
    trial = Runtime(new, runtime.store, silent=True)
    for tool, names in list(runtime.parameters.items()):
        check_arguments(trial, tool, names)
    if runtime.rulebook and trial.rulebook:
        trial.rulebook.check_follows(runtime.rulebook)
    _check_counts_follow(runtime.limits, trial.limits)
    runtime.load(new)


def _check_counts_follow(old: Limits, new: Limits) -> None:
    """Raise ValueError if an edit would move an enforced quota to new counters in the store, which would refill it."""
    for before in _quotas_only_in(old, new):
        for after in _quotas_only_in(new, old):
            is_edit = before.name == after.name and (before.name or not {*before.tools}.isdisjoint(after.tools))
            if is_edit and (before.live or after.live):
                raise ValueError(
                    f"this edit of the quota {before.id!r} would start its count again; "
                    "put it back, or give the quota a new name to start afresh"
                )


def _quotas_only_in(limits: Limits, others: Limits) -> list[Limit]:
    counters = {(one.id, one.scope, one.window) for one in others.values()}
    enforced = [one for one in limits.values() if one.cap is not None and one.refuses]
    return [one for one in enforced if (one.id, one.scope, one.window) not in counters]
