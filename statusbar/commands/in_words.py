"""The limits of a settings file as sentences, so that a person can see whether it says what they meant."""

from collections.abc import Iterator
from typing import Any

from statusbar import Approval, Once, Prerequisite, Quota
from statusbar.config import settings_of
from statusbar.rules.base import Calls, Rule
from statusbar.tracker.limits import FINISH, condition_of, describe

_SCOPES = {"conversation": "in a conversation", "tenant": "for a tenant", "shared": "across conversations"}
_THEN = {
    "refuse": "Further calls are denied.",
    "raise": "A further call is denied and ends the turn.",
    "ask": "Further calls need your approval.",
    "show": "Further calls still run.",
}


def limits_in_words(given: dict[str, Any]) -> Iterator[str]:
    settings = settings_of(given)
    yield from map(_quota, settings.quotas)
    yield from map(_rule, settings.rules)
    if budget := given.get("budget"):
        yield f"The budget is {', '.join(f'{part} = {size}' for part, size in budget.items())}."


def _quota(quota: Quota) -> str:
    size = f"{quota.limit} for" if quota.amount else f"{quota.limit} call{'s' * (quota.limit != 1)} to"
    return f"At most {size} {describe(quota)} {_reach(quota.scope, quota.window)}. {_THEN[quota.on_limit]}"


def _rule(rule: Rule) -> str:
    own = "Finishing" if rule.tool == FINISH else f"A call to {describe(rule)}"
    if isinstance(rule, Prerequisite):
        calls = rule.other_calls()
        checked = " and passed the rule's check" if rule.check else ""
        recently = f" within {rule.within} seconds" if rule.within else ""
        return f"{own} waits until {describe(calls['after'])} has succeeded{checked}{recently}{_since(calls)}."
    if isinstance(rule, Once):
        return f"{own} runs only once {_reach(*rule.reach)}."
    if isinstance(rule, Approval):
        return f"{own} needs your approval."
    check = getattr(rule, "check", None)
    return f"{own} runs only if {condition_of(check) if isinstance(check, dict) else 'its check passes'}."


def _since(calls: dict[str, Calls]) -> str:
    if (since := calls.get("since")) is None:
        return ""
    return f", once {describe(since)} has failed" if since.failed else f" since the last {describe(since)}"


def _reach(scope: str, window: object) -> str:
    return _SCOPES[scope] + (f", in any {window} seconds" if window else "")
