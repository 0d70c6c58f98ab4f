"""Running the adapter, and standing in for it when the config or the store is broken."""

import warnings
from contextlib import suppress
from typing import NamedTuple

from statusbar import LimitWarning, Quota, StatusBar, StoreError
from statusbar.hooks.adapter import Adapter
from statusbar.hooks.answers import Answer
from statusbar.hooks.config import cautions, checked_settings
from statusbar.hooks.event import HookEvent
from statusbar.hooks.notes import Notes, checksum
from statusbar.hooks.rules import holds_finishing
from statusbar.masking import mask

_MEANWHILE = {
    "refuse": "Until it is mended, calls under a limit are refused, and other calls run.",
    "rules": "Until it is mended, calls under a rule are refused, and no quota holds.",
    "allow": "Until it is mended, no limit holds.",
}


class Outcome(NamedTuple):
    answer: Answer
    warnings: list[str]
    faults: list[str]


def attempt(event: HookEvent, notes: Notes) -> Outcome:
    store_errors: list[str] = []
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            settings, doubts = checked_settings(event.dialect, event.project)
            settings["guarded"] = ["*"]  # every call that runs is admitted first, so a result alone counts nothing
            # We listen for one kind only, because making an `Event` imports pydantic, which is slow.
            bar = StatusBar(**settings, on_event={"store_error": lambda told: store_errors.append(told.reason or "")})
            notes.remind(bar._runtime.store, settings["store"])
            rules = settings.get("rules", [])
            chat, unmetered, answer = bar.conversation(event.conversation), list[str](), None
            of_fork: list[str] | None = []
            if notes.has(event.conversation, "fork"):
                from statusbar.hooks.forks import inherit

                of_fork = inherit(chat, event, notes)
            if of_fork is None:  # the fork's parent is not known yet, so a bar would show counts that are too low
                return Outcome(Answer(), [], [])
            if {"tokens", "usd"}.intersection(settings.get("budget") or ()):
                from statusbar.hooks.budget import meter

                unmetered, answer = meter(chat, event)
            answer = answer or getattr(Adapter(chat, event, notes, rules), event.moment)()
            notes.remember(bar._runtime.store, settings["store"])
    except (ValueError, ImportError) as error:
        return _stand_in(event, mask(str(error)), in_settings=True)
    except (OSError, StoreError) as error:
        return _stand_in(event, mask(str(error)))
    except Exception as error:  # a crash would let the call run, limit or not
        return _stand_in(event, mask(f"The hook failed with {error!r}"))
    on_error = settings.get("on_store_error", "refuse")
    meanwhile = _MEANWHILE["rules" if rules and on_error == "allow" else on_error]
    told = [str(warning.message) for warning in warned if warning.category is LimitWarning]
    # A wrong name is told in each conversation. One that may be right is told once, since it may never be changed.
    told += [text for text, is_wrong in doubts if is_wrong or notes.add("", "doubt", checksum(event.project + text))]
    faults = [f"{error.rstrip('.')}. {meanwhile}" for error in store_errors[:1]] + unmetered
    if event.moment == "prompt" and holds_finishing(rules):
        from statusbar.hooks.install import without_stop

        faults += without_stop(event.dialect, event.project)
    return Outcome(answer, [*cautions(settings, event.project), *told, *of_fork], faults)


def _stand_in(event: HookEvent, problem: str, *, in_settings: bool = False) -> Outcome:
    """Answer without the counts. Only calls that a limit may cover are refused."""
    from statusbar.hooks.salvage import limited_calls

    quotas = []
    for table in limited_calls(event.dialect, event.project):
        for kept in (table, {"tool": table["tool"], "limit": 0}):  # the fault may be in its condition
            with suppress(ValueError, TypeError):
                quotas.append(Quota(**kept))
                break
    answer = Answer()
    if event.moment == "before" and any(not _admits(quota, event) for quota in quotas):
        # A problem with the store may name its path or its host, so the model is not told of it.
        cause = f"Ask the user to correct the settings: {problem}" if in_settings else "The user has been told why."
        answer = Answer(deny=f"Not run: this call is under a limit, which cannot be checked. {cause}")
    return Outcome(answer, [], [f"{problem}\n{_MEANWHILE['refuse' if quotas else 'allow']}"])


def _admits(quota: Quota, event: HookEvent) -> bool:
    with warnings.catch_warnings(action="ignore"):
        return (
            StatusBar([quota], "memory://").conversation().admit(event.calls[0].tool, event.calls[0].arguments).allowed
        )
