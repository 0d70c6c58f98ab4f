"""A bar's rules, each joined to the limits that pick its calls.

Each role of a rule gets a `Limit` with no cap. So a rule finds its calls and their targets with the same code as a
quota, and its targets are masked and erased in the same way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from statusbar.checks import Checker, SettingError, is_list
from statusbar.rules.base import KEPT, OWN, Calls, Rule
from statusbar.tracker.events import CallSummary, Use
from statusbar.tracker.limits import FINISH, Limit, Limits, describe, is_unconditional, tools_of
from statusbar.tracker.targets import name_of

if TYPE_CHECKING:
    from statusbar.rules.condition import Condition
    from statusbar.rules.fact import Fact
    from statusbar.rules.prerequisite import Prerequisite

KINDS = ("once", "approval", "prerequisite", "condition")


def class_of(kind: str) -> type[Rule]:
    """Each kind has a module of its name. It is loaded only when needed, since a hook imports anew for every event."""
    return cast(type[Rule], getattr(import_module(f"statusbar.rules.{kind}"), kind.title()))


def kind_of(table: Mapping[str, Any]) -> tuple[type[Rule], dict[str, Any]]:
    """The class and the fields of a rule that is given as data."""
    fields = dict(table)
    if not isinstance(kind := fields.pop("kind", None), str) or kind not in KINDS:
        raise SettingError("Rule", "kind", f"expected one of {', '.join(map(repr, KINDS))}, not {kind!r:.60}")
    return class_of(kind), fields


def _rule_from(table: Mapping[str, Any]) -> Rule:
    kind, fields = kind_of(table)
    return kind(**fields)


def known_by(rule: Rule) -> Sequence[str]:
    """What tells that an edited rule is still the same rule: its name, or else any one of its tools."""
    return [rule.name] if rule.name else tools_of(rule)


def check_rules(check: Checker, settings: Any) -> None:
    """Check the `rules` and `facts` settings. A rule may also be given as a mapping of its fields, with its `kind`."""
    check.that("rules", is_list, "a list")
    rules = [_rule_from(one) if isinstance(one, Mapping) else one for one in settings.rules]
    check.set("rules", rules)
    kinds = " or ".join(map(str.title, KINDS))
    check.items("rules", lambda one: isinstance(one, Rule) and one.KIND in KINDS, f"{kinds} objects")
    if settings.facts != ():
        check.rules("facts", class_of("fact"))
    for rule in rules:
        if FINISH in tools_of(rule) and (rule.KIND, rule.tool) != ("prerequisite", FINISH):
            raise check.fail("rules", f"only a Prerequisite can be on {FINISH!r}, and on no tool besides")
    Rulebook(rules, settings.facts, Limits((), {}), enforcing=True)  # building a book finds the names that clash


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
    def __init__(self, rules: Sequence[Rule], facts: Sequence["Fact"], limits: Limits, *, enforcing: bool) -> None:
        """Build the book, and add each rule's limits to `limits`."""
        self.entries: list[Entry] = []
        self._roles: dict[str, tuple[Entry, str]] = {}
        self.facts: dict[str, Entry] = {}  # by name
        for fact in facts:
            if fact.title in self.facts:
                raise SettingError("StatusBar", "facts", f"two facts are called {fact.title!r}; give each its own name")
            id = " ".join([f"fact: {fact.title}", *([f"per {name_of(fact.per)}"] if fact.per else []), *fact.details()])
            limits[id] = _limit(id, fact, KEPT, Calls(fact.tool, when=fact.when, command=fact.command), enforcing)
            self.facts[fact.title] = entry = Entry(fact, {KEPT: limits[id]}, {KEPT: id})
            self._roles[id] = entry, KEPT
        # Of several refusals the model reads the first, and "already done" is the most useful.
        for rule in sorted(rules, key=lambda rule: not rule.CLAIMS):
            own = _unused_id(rule, limits)
            picked = {OWN: Calls(rule.tool, when=rule.when, command=rule.command), **rule.other_calls()}
            ids = {role: own if role == OWN else f"{own} ({role})" for role in picked}
            entry = Entry(rule, {role: _limit(ids[role], rule, role, picked[role], enforcing) for role in ids}, ids)
            if facts and rule.ASKS_THE_APPLICATION:  # a condition may read facts, and those belong to a conversation
                entry.limits[OWN] = entry.limits[OWN]._replace(scope="conversation")
            limits.update({limit.id: limit for limit in entry.limits.values()})
            self._roles |= {id: (entry, role) for role, id in ids.items()}
            self.entries.append(entry)
            if "after" in ids and (source := self._fact_for(cast("Prerequisite", rule))):
                del limits[ids["after"]], self._roles[ids["after"]]
                ids["after"], entry.limits["after"] = source.ids[KEPT], source.limits[KEPT]
        self.asking = {entry.ids[OWN] for entry in self.entries if enforcing and entry.rule.ASKS_A_PERSON}
        self.conditions = {
            one.ids[OWN]: cast("Condition", one.rule) for one in self.entries if one.rule.ASKS_THE_APPLICATION
        }
        # By name or tool: the `Once` rules that reach across conversations, until the store has been asked about them.
        self.unpinned: dict[str, list[str]] = {}
        for name, id, (scope, window) in self._claims() if enforcing else ():
            if scope != "conversation":
                self.unpinned.setdefault(name, []).append(f"{id} {scope} {window or 0:.12g}")
        self.on_finishing = [entry for entry in self.entries if FINISH in entry.limits[OWN].tools]

    def _fact_for(self, rule: "Prerequisite") -> Entry | None:
        """The fact that the rule's `after` names, if it names a fact rather than a tool."""
        after = rule.other_calls()["after"]
        source = self.facts.get(after.tool) if isinstance(after.tool, str) and after == Calls(after.tool) else None
        if source is None or source.limits[KEPT].covers(source.rule.title):
            return None
        fact, paths = cast("Fact", source.rule), rule.check if isinstance(rule.check, Mapping) else ()
        if (fact.per is None, fact.normalize) != (rule.per is None, rule.normalize):
            problem = "must have a per= if it has one, and the same normalize="
        elif unkept := [path for path in paths if path not in fact.fields]:
            problem = f"checks {unkept[0]!r}, which is not kept"
        else:
            return source
        raise SettingError("StatusBar", "rules", f"the rule {rule.title!r} on the fact {fact.title!r} {problem}")

    def check_follows(self, before: "Rulebook") -> None:
        """Raises ValueError if an edit would make a `Once` forget which targets are done."""
        old, new = before._claims(), self._claims()
        edited = {name for name, _, _ in old - new} & {name for name, _, _ in new - old}
        if edited:
            raise ValueError(
                f"this edit of the Once rule {min(edited)!r} would forget which targets are done; "
                "put it back, or give the rule a new name to start afresh"
            )

    def _claims(self) -> set[tuple[str, str, tuple[str, float | None]]]:
        """What each `Once` is known by, with the settings that decide where its targets are in the store."""
        claiming = [one for one in self.entries if one.rule.CLAIMS]
        return {(name, one.ids[OWN], one.rule.reach) for one in claiming for name in known_by(one.rule)}

    def parts_of(self, call: CallSummary) -> list[Part]:
        """What the call is to each rule. Ids of rules that only an earlier configuration had are passed over."""
        return [Part(*self._roles[id], id, use) for id, use in call.each_use() if id in self._roles]


def _unused_id(rule: Rule, limits: Limits) -> str:
    scope, window = rule.reach
    reach = [f"in {window:.12g}s"] if window else []
    reach += [f"({scope})"] if rule.CLAIMS and scope != "shared" else []
    id = unique = f"{rule.KIND}: {rule.name or ' '.join([describe(rule), *rule.details(), *reach])}"
    copies = 1
    while unique in limits:
        if rule.name or rule.CLAIMS:  # numbering these would swap their stored state whenever their order changed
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
        counts_every_call=is_unconditional(calls),
        by_item=rule.CLAIMS,
        role=role,
    )
