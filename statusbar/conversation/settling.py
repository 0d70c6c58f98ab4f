"""Saying how a call of unknown outcome came out."""

from contextlib import suppress
from typing import Any

from statusbar.conversation.agent import Agent
from statusbar.conversation.claims import charges_to_end, claim_of, read_claims
from statusbar.conversation.grants import keep_for_the_log, target_for
from statusbar.journal.journal import new_id
from statusbar.rules.base import OWN, View
from statusbar.rules.book import Entry
from statusbar.rules.once import Once
from statusbar.runtime import Runtime
from statusbar.stores import StoreError, seals
from statusbar.stores.protocol import Charge
from statusbar.tracker.events import Marked
from statusbar.tracker.marks import OPEN
from statusbar.tracker.targets import Target

_SETTLING = "~settling "
_LONGEST_SETTLING = 30  # seconds, after which one that was cut short no longer holds up the next
_INSTEAD = {
    "free": "has no call on record",
    "running": "is still running",
    "done": "counts as done. If that is wrong, settle it with the override option",
}


def settle(agent: Agent, name: str, target: Any, done: bool, by: str = "", *, override: bool = False) -> None:
    if not isinstance(done, bool):
        raise TypeError(f"done is True or False, not {done!r:.60}")
    entry = find_once(agent.runtime, name)
    if isinstance(entry.rule.per, str) and isinstance(target, list) and target:
        raise ValueError("Each item of a list is a target of its own, so settle the items one at a time.")
    settle_target(agent, entry, target_for(entry.limits[OWN], target), done, by, override=override)


def settle_target(
    agent: Agent, entry: Entry, target: Target, done: bool, by: str = "", *, override: bool = False
) -> None:
    journal, store, state = agent.journal, agent.runtime.store, "done" if done else "free"
    claim, ticket = claim_of(journal, entry, target.key), new_id()
    # Without this lock, the slower of two people could free the claim of the retry that the faster one has let run.
    lock = [Charge(claim.claim._replace(quota=_SETTLING + claim.claim.quota, window=_LONGEST_SETTLING), 1)]
    subject = f"{entry.rule.title!r}{f' for {target.label!r}' if target.key else ''}"
    with journal.lock:
        if seals.admit(store, lock, ticket).refused_by is not None:
            raise ValueError(f"Someone else is settling {subject} just now.")
        try:
            journal.catch_up()
            view = View(journal.totals.marks, agent.runtime.clock(), read_claims(journal, [(entry, target.key)]))
            verdict = entry.rule.verdict(entry.ids, target.key, view)
            if verdict and verdict.state != "unknown" and not (override and verdict.state == "done"):
                raise ValueError(f"Only an unknown outcome can be settled, and {subject} {_INSTEAD[verdict.state]}.")
            seals.reset(store, [charge.counter for charge in charges_to_end(claim, state)])
        finally:
            with suppress(StoreError):
                seals.refund(store, lock, ticket)
        # If the store has no claim, as for a call that only a history showed, the mark gets no ticket. A mark with no
        # ticket holds without the store's word.
        is_stored = view.claims[entry.ids[OWN], target.key] != "free"
        call = view.marks[entry.ids[OWN], target.key]
        awaited = f"{call.state} {call.ticket}" if call.state in OPEN and not done else None  # it may yet succeed
        # The mark keeps the call's time, because a window runs from the call and not from its settlement.
        mark = Marked(entry.ids[OWN], *target, state, ticket if is_stored else "", call.at, awaited, begins=True, by=by)
        agent.tell(lambda: agent.add(mark))
    keep_for_the_log(agent, entry.limits[OWN], mark)
    outcome = "done" if done else "not done"
    agent.report("settled", limit=entry.rule.title, target=target.label, outcome=outcome, by=by)


def find_once(runtime: Runtime, name: str) -> Entry:
    entries = [one for one in (runtime.rulebook.entries if runtime.rulebook else ()) if isinstance(one.rule, Once)]
    fitting = [one for one in entries if name in (one.rule.title, one.ids[OWN])]
    if len(fitting) != 1:
        known = ", ".join([repr(one.ids[OWN]) for one in fitting] or [repr(one.rule.title) for one in entries])
        found = "several Once rules are" if fitting else "no Once rule is"
        raise ValueError(f"{found} called {name!r}; the names are: {known or 'none'}")
    return fitting[0]
