"""What the rules would decide on the calls that the model may make next."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from statusbar.conversation.claims import read_claims
from statusbar.journal.journal import Journal
from statusbar.patterns import lazy
from statusbar.projector.verdicts import Foresight, Outlook, refusal_of
from statusbar.rules import requests
from statusbar.rules.base import KEPT, OWN, Verdict, View
from statusbar.rules.book import Entry, Rulebook
from statusbar.stores import StoreError
from statusbar.stores.seals import SEAL
from statusbar.tracker.digests import canonical
from statusbar.tracker.events import Use
from statusbar.tracker.limits import FINISH
from statusbar.tracker.marks import APPROVAL, SEARCHED, stack_of
from statusbar.tracker.targets import NO_TARGET, Target, target_of

_MOST_WORDS = 300  # of a user's message, from its end
_DEPENDS = Verdict("depends")  # it takes the place of a verdict that no longer holds for every call
_WORD = lazy(r"[\w#@+][\w#@+./-]*\w|\w")


def outlook(
    journal: Journal, book: Rulebook, offered: Sequence[str], said: str, *, is_newest: bool, excerpts: bool
) -> Outlook:
    """The verdicts and facts for one bar. `said` is the user's latest message.

    Only the newest bar can read the clock and the store, or ask a check. Without `excerpts` the bar has no facts, and
    no target that only a result has named.
    """
    now, facts = journal.runtime.clock() if is_newest else None, []
    if excerpts and book.facts:
        words = _WORD.findall(said[-20 * _MOST_WORDS :])[-_MOST_WORDS:]
        facts = [(entry, _named(journal, entry, words)) for entry in book.facts.values()]
    entries = [entry for entry in book.entries if _is_on_offer(entry, offered)]
    targets = [(entry, *one) for entry in entries for one in _targets(journal, entry, facts)]
    try:
        claims = read_claims(journal, [(entry, target.key) for entry, target, _ in targets]) if is_newest else {}
    except StoreError as error:
        journal.store_failed(error)
        claims, targets = {}, [one for one in targets if not one[0].rule.CLAIMS]
    view, found = View(journal.totals.marks, now, claims), list[Foresight]()
    for entry, target, per in targets:
        if verdict := _verdict(journal, book, entry, target, per, view):
            # `is_general` says that the row before this one is the same rule's verdict for all targets. A
            # prerequisite's general refusal would seem to deny a target that is allowed, so it is dropped. A
            # condition's general verdict already covers every target, so no more rows are added.
            is_general = bool(found) and found[-1].about is entry and not found[-1].target.key
            is_general = is_general and found[-1].verdict != _DEPENDS
            if is_general and entry.rule.TARGETS_DIFFER:
                found.pop()
            if not (is_general and entry.rule.ASKS_THE_APPLICATION):
                found.append(Foresight(entry, target, verdict))
    return Outlook(found + (list(_requests(journal, now)) if now is not None else []), facts)


def holds_finishing(journal: Journal, book: Rulebook) -> list[str]:
    """Why the model may not stop yet. A tool's own words stay out, since this reaches the model as a user's message."""
    view = View(journal.totals.marks, journal.runtime.clock(), {})
    return [
        reason
        for entry in book.on_finishing
        for target, per in _targets(journal, entry, [])
        if (target.key or entry.rule.per is None) and (verdict := _verdict(journal, book, entry, target, per, view))
        if (reason := refusal_of(entry, Use(*target), verdict._replace(quoted="")))
    ]


def _is_on_offer(entry: Entry, offered: Sequence[str]) -> bool:
    own = entry.limits[OWN]
    return not offered or FINISH in own.tools or any(map(own.covers, offered))


def _named(journal: Journal, fact: Entry, words: list[str]) -> list[str]:
    """The keys of the fact's targets that are among these words."""
    keys = []
    for word in dict.fromkeys(words):
        with suppress(Exception):  # the application's `normalize` need not accept any word at all
            keys.append(target_of([word], fact.rule.normalize).key)
    return [key for key in keys if journal.totals.marks[fact.ids[KEPT], key].state]


def _targets(journal: Journal, entry: Entry, facts: Sequence[tuple[Entry, Sequence[str]]]) -> list[tuple[Target, Any]]:
    """The targets to give a verdict on, each with the argument that names it.

    The first is the empty target, which stands for all. The rest are those that recent calls or facts have named by the
    same argument as the rule, with the one that matters most at the end.
    """
    own, limits, totals = entry.limits[OWN], journal.runtime.limits, journal.totals
    pers = {
        id: one.per for id, one in limits.items() if own.per and (one.per, one.normalize) == (own.per, own.normalize)
    }
    pers |= dict.fromkeys(entry.ids.values(), own.per) if own.per else {}
    if entry.rule.ASKS_THE_APPLICATION:  # a condition may look up any fact, by its own target or else by the fact's
        pers |= {id: own.per or one.per for id, one in limits.items() if one.role == KEPT}
    if not pers:
        return [(NO_TARGET, None)]
    of_facts = {fact.ids[KEPT]: keys for fact, keys in facts if fact.ids[KEPT] in pers}
    marked = [(id, key) for id, keys in of_facts.items() for key in keys]
    found = [(key, totals.marks[key].label) for key in marked]
    found += [(key, totals.counts[key].label) for key in islice(reversed(totals.counts), SEARCHED) if key[0] in pers]
    for key in islice(reversed(totals.marks), SEARCHED):
        # A call that was taken back has left an empty mark, and no count that names its target.
        if key[0] in of_facts or (key[0] in pers and not totals.marks[key].state):
            found.append((key, totals.marks[key].label))
    targets: dict[str, tuple[Target, Any]] = {}
    for (id, target), label in found:
        if target and label and len(targets) < journal.runtime.projector.most_rows:
            targets.setdefault(target, (Target(target, label), pers[id]))
    return [(NO_TARGET, None), *reversed(targets.values())]


def _verdict(journal: Journal, book: Rulebook, entry: Entry, target: Target, per: Any, view: View) -> Verdict | None:
    own = entry.limits[OWN]
    has_call = bool(journal.totals.counts[own.id, target.key].touched)
    if callable(own.when) and not has_call:  # nothing says that the rule will apply
        return None
    if not (condition := book.conditions.get(own.id)):
        return entry.rule.foresee(entry.ids, target.key, view, has_call)
    if view.now is None or (target.key and not _is_found_by_its_label(target, per)):
        return None
    from statusbar.conversation import conditions

    return conditions.foresee(journal, condition, own.tools, {per: target.label} if target.key else {}) or _DEPENDS


def _is_found_by_its_label(target: Target, per: Any) -> bool:
    """Whether the label still spells out its target, which it does not once it is masked, erased or cut."""
    return isinstance(per, str) and not target.key.startswith(SEAL) and "…" not in target.label


def _requests(journal: Journal, now: float) -> Iterator[Foresight]:
    for key in journal.totals.requests:
        if (state := requests.state_of(mark := journal.totals.marks[APPROVAL, key], now)) in requests.SENTENCES:
            note = stack_of(mark)[1].note if state == "used" else mark.note  # of the request that the call has used
            call = Target(key, canonical(note["arguments"]))
            yield Foresight(
                note["tool"], call, Verdict(state, mark.note.get("why", "")), mark.order if state == "lapsed" else 0
            )
