"""What the rules would decide on the calls that the model may make next."""

from collections.abc import Iterator, Sequence
from itertools import islice

from statusbar.conversation import conditions
from statusbar.conversation.claims import read_claims
from statusbar.journal.journal import Journal
from statusbar.projector.verdicts import Foresight, refusal_of
from statusbar.rules.approval import Approval, state_of
from statusbar.rules.base import OWN, Verdict, View
from statusbar.rules.book import Entry, Rulebook
from statusbar.rules.condition import Condition
from statusbar.rules.once import Once
from statusbar.rules.prerequisite import FINISH, Prerequisite
from statusbar.stores import StoreError
from statusbar.tracker.digests import canonical
from statusbar.tracker.events import Use
from statusbar.tracker.marks import APPROVAL
from statusbar.tracker.targets import NO_TARGET, Target

_SEARCHED = 128  # the latest counts and marks, which is as many as a process has that opens a checkpoint


def outlook(journal: Journal, book: Rulebook, offered: Sequence[str], *, is_newest: bool) -> list[Foresight]:
    """Only the newest bar can read the clock and the store, or ask a check. Each rule's latest target comes last."""
    now = journal.runtime.clock() if is_newest else None
    entries = [entry for entry in book.entries if _is_on_offer(entry, offered)]
    targets = [(entry, target) for entry in entries for target in _targets(journal, entry)]
    try:
        claims = read_claims(journal, [(entry, target.key) for entry, target in targets]) if is_newest else {}
    except StoreError as error:
        journal.store_failed(error)
        claims, targets = {}, [one for one in targets if not isinstance(one[0].rule, Once)]
    view, found = View(journal.totals.marks, now, claims), []
    for entry, target in targets:
        if verdict := _verdict(journal, entry, target, view):
            found.append(Foresight(entry, target, verdict))
    return found + (list(_requests(journal, now)) if now is not None else [])


def holds_finishing(journal: Journal, book: Rulebook) -> list[str]:
    """Why the model may not stop yet. A tool's own words stay out, since this reaches the model as a user's message."""
    view = View(journal.totals.marks, journal.runtime.clock(), {})
    return [
        reason
        for entry in book.on_finishing
        for target in _targets(journal, entry)
        if (target.key or entry.rule.per is None) and (verdict := _verdict(journal, entry, target, view))
        if (reason := refusal_of(entry, Use(*target), verdict._replace(quoted="")))
    ]


def _is_on_offer(entry: Entry, offered: Sequence[str]) -> bool:
    own = entry.limits[OWN]
    return not offered or FINISH in own.tools or any(map(own.covers, offered))


def _targets(journal: Journal, entry: Entry) -> list[Target]:
    """No target, for what holds of all. Then those that recent calls of any tool have named in the same way."""
    own, limits, counts = entry.limits[OWN], journal.runtime.limits, journal.totals.counts
    if own.per is None:
        return [NO_TARGET]
    ids = {id for id, one in limits.items() if (one.per, one.normalize) == (own.per, own.normalize)}
    ids.update(entry.ids.values())
    found: dict[str, str] = {}
    for key in islice(reversed(counts), _SEARCHED):
        if key[0] in ids and key[1] and counts[key].label and len(found) < journal.runtime.projector.most_rows:
            found.setdefault(key[1], counts[key].label)
    return [NO_TARGET, *[Target(*one) for one in reversed(found.items())]]


def _verdict(journal: Journal, entry: Entry, target: Target, view: View) -> Verdict | None:
    rule, own = entry.rule, entry.limits[OWN]
    is_general = own.per is not None and not target.key
    has_call = bool(journal.totals.counts[own.id, target.key].touched)
    if callable(own.when) and not has_call:  # nothing says that the rule will apply
        return None
    if isinstance(rule, Condition):
        if view.now is None or (target.key and not (isinstance(own.per, str) and target.label.isprintable())):
            return None
        general = conditions.foresee(journal, rule, own.tools[0], {}) if len(own.tools) == 1 else None
        if general or not target.key:
            return None if target.key else general
        return conditions.foresee(journal, rule, own.tools[0], {str(own.per): target.label})
    if isinstance(rule, Approval):
        return None if target.key or callable(own.when) else Verdict("needed")
    if isinstance(rule, Prerequisite):
        if own.tools == (FINISH,) and not rule.is_due(entry.ids, target.key, view):
            return None
        if is_general:  # beside a target that is allowed, this row would seem to deny it
            return None if _targets(journal, entry)[1:] else Verdict("missing")
        if rule.within and view.now is None:
            return None
    return rule.verdict(entry.ids, target.key, view) if not is_general or has_call else None


def _requests(journal: Journal, now: float) -> Iterator[Foresight]:
    marks = journal.totals.marks
    for key in reversed([key for key in islice(reversed(marks), _SEARCHED) if key[0] == APPROVAL]):
        if (state := state_of(mark := marks[key], now)) in Approval.SENTENCES:
            call = Target(key[1], canonical(mark.note["arguments"]))
            yield Foresight(mark.note["tool"], call, Verdict(state, mark.note.get("why", "")))
