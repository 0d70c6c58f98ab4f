"""A bar's rules, each joined to the limits that pick its calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from statusbar.checks import Checker, SettingError, is_list
from statusbar.rules.approval import Approval
from statusbar.rules.base import OWN, Calls, Rule
from statusbar.rules.condition import Condition
from statusbar.rules.once import Once
from statusbar.rules.prerequisite import FINISH, Prerequisite
from statusbar.tracker.events import CallSummary, Use
from statusbar.tracker.limits import Limit, Limits, describe, tools_of

KINDS: dict[str, type[Rule]] = {kind.KIND: kind for kind in (Once, Approval, Prerequisite, Condition)}


def kind_of(table: Mapping[str, Any]) -> tuple[type[Rule], dict[str, Any]]:
    """The class and the fields of a rule that is given as data."""
    fields = dict(table)
    if not isinstance(kind := fields.pop("kind", None), str) or kind not in KINDS:
        raise SettingError("Rule", "kind", f"expected one of {', '.join(map(repr, KINDS))}, not {kind!r:.60}")
    return KINDS[kind], fields


def check_rules(check: Checker, given: Any) -> None:
    """Each may also be given as a mapping of its fields, with its `kind`."""
    check.that("rules", is_list, "a list")
    rules = [kind_of(one)[0](**kind_of(one)[1]) if isinstance(one, Mapping) else one for one in given]
    check.set("rules", rules)
    kinds = " or ".join(kind.__name__ for kind in KINDS.values())
    check.items("rules", lambda one: isinstance(one, Rule), f"{kinds} objects")
    for rule in rules:
        if FINISH in tools_of(rule) and not (isinstance(rule, Prerequisite) and rule.tool == FINISH):
            raise check.fail("rules", f"only a Prerequisite can be on {FINISH!r}, and on no tool besides")
    Rulebook(rules, Limits((), {}), enforcing=True)  # for two rules of one name


class Entry(NamedTuple):
    """One rule. Its marks are kept under the ids of its limits."""

    rule: Rule
    limits: dict[str, Limit]  # by role
    ids: dict[str, str]


class Part(NamedTuple):
    """What one call is to one rule, for one target."""

    entry: Entry
    role: str
    id: str
    use: Use


class Rulebook:
    def __init__(self, rules: Sequence[Rule], limits: Limits, *, enforcing: bool) -> None:
        """Adds the rules' own limits to `limits`. They have no cap, and only find each call's target."""
        self.entries: list[Entry] = []
        self._roles: dict[str, tuple[Entry, str]] = {}
        # Of several refusals the model reads the first, and "already done" is the most useful.
        for rule in sorted(rules, key=lambda rule: not isinstance(rule, Once)):
            own = _unused_id(rule, limits)
            picked = {OWN: Calls(rule.tool, when=rule.when, command=rule.command), **rule.other_calls()}
            ids = {role: own if role == OWN else f"{own} ({role})" for role in picked}
            entry = Entry(rule, {role: _limit(ids[role], rule, role, picked[role], enforcing) for role in ids}, ids)
            limits.update({limit.id: limit for limit in entry.limits.values()})
            self._roles |= {id: (entry, role) for role, id in ids.items()}
            self.entries.append(entry)
        self.on_finishing = [entry for entry in self.entries if FINISH in entry.limits[OWN].tools]

    def parts_of(self, call: CallSummary) -> list[Part]:
        """Other settings may have had other rules, whose ids are passed over."""
        return [Part(*self._roles[id], id, use) for id, use in call.each_use() if id in self._roles]


def _unused_id(rule: Rule, limits: Limits) -> str:
    scope, window = rule.reach
    reach = [f"in {window:.12g}s"] if window else []
    reach += [f"({scope})"] if isinstance(rule, Once) and scope != "shared" else []
    id = unique = f"{rule.KIND}: {rule.name or ' '.join([describe(rule), *rule.details(), *reach])}"
    copies = 1
    while unique in limits:
        if rule.name or isinstance(rule, Once):  # if their order changed, each would take the other's past
            raise SettingError("StatusBar", "rules", f"two rules are both {id!r}; give each a name of its own")
        copies += 1
        unique = f"{id} #{copies}"
    return unique


def _limit(id: str, rule: Rule, role: str, calls: Calls, enforcing: bool) -> Limit:
    calls = replace(calls, per=calls.per or rule.per)
    scope, window = rule.reach
    return Limit(
        id=id,
        tools=tools_of(calls),
        per=calls.per,
        normalize=rule.normalize,
        scope=scope,
        window=window,
        when=calls.when,
        command=calls.command,
        refuses=enforcing and role in rule.NEEDS_GUARD,
        counts_every_call=calls.when is None and calls.command is None,
        role=role,
    )
