"""Raising one limit for one target."""

from contextlib import nullcontext, suppress
from typing import Any

from statusbar.conversation.agent import Agent
from statusbar.conversation.readings import grants_of
from statusbar.journal.journal import ACTS, Journal, new_id
from statusbar.masking import mask
from statusbar.stores import StoreError, seals
from statusbar.stores.protocol import Charge
from statusbar.tracker.amounts import ONE, number_of, read_amount, text_of
from statusbar.tracker.events import Adjusted, TrackerEvent
from statusbar.tracker.limits import Limit, Limits
from statusbar.tracker.targets import NO_TARGET, Target, name_of, paths_of, target_of


def grant(agent: Agent, name: str, target: Any, amount: Any, by: str = "") -> None:
    """Raise a quota for one target. Raises StoreError if the grant could not be stored."""
    limit = find_limit(agent.runtime.limits, name)
    found, more = target_for(limit, target), checked_grant(limit, amount)
    if limit.scope == "tenant" and agent.journal.tenant is None:
        raise ValueError(f"the quota {limit.id!r} counts per tenant; grant in bar.conversation(id, tenant=...)")
    add_grant(agent, limit, found, more, by)


def checked_grant(limit: Limit, amount: Any) -> int:
    more = read_amount(amount)
    if not more or (limit.amount is None and more % ONE):
        raise ValueError(f"a grant is a positive {'whole ' if limit.amount is None else ''}number, not {amount!r:.60}")
    return more


def add_grant(agent: Agent, limit: Limit, found: Target, more: int, by: str = "") -> None:
    journal, event = agent.journal, Adjusted(limit.id, *found, granted=more, by=mask(by))
    if limit.live:
        counter = grants_of(journal.counter(limit, found.key))
        seals.admit(agent.runtime.store, [Charge(counter, None, number_of(more))], new_id())
    # A live limit's grant is already in the store. Its event only feeds the next bar and the log, so it may be lost.
    with journal.lock, suppress(StoreError) if limit.live else nullcontext():
        journal.transact(lambda: agent.add(event))
    keep_for_the_log(agent, limit, event)
    agent.report("granted", limit=limit.id, target=found.label, reason=text_of(more), amount=text_of(more), by=by)


def keep_for_the_log(agent: Agent, limit: Limit, event: TrackerEvent) -> None:
    """Keep a person's act on a shared limit in a separate journal, if its conversation has no stored one."""
    if agent.journal.name is None and limit.scope != "conversation":
        acts = Agent(Journal(agent.runtime, ACTS, agent.journal.tenant))
        acts.tell(lambda: acts.add(event))


def find_limit(limits: Limits, name: str) -> Limit:
    """Find a quota by its name, or by its tool if only one quota is on that tool."""
    quotas = {id: limit for id, limit in limits.items() if limit.cap is not None}
    fitting = [quotas[name]] if name in quotas else [limit for limit in quotas.values() if name in limit.tools]
    if len(fitting) != 1:
        known = ", ".join(map(repr, [limit.id for limit in fitting] or quotas)) or "none"
        raise ValueError(
            f"{'several quotas fit' if fitting else 'no quota is called'} {name!r}; the names are: {known}"
        )
    return fitting[0]


def target_for(limit: Limit, target: Any) -> Target:
    if limit.per is None:
        if target is not None:
            raise ValueError(f"the {limit.noun} {limit.id!r} has no targets, so leave the target out")
        return NO_TARGET
    parts = len(paths_of(limit.per))
    if target is None or (parts > 1 and not (isinstance(target, list | tuple) and len(target) == parts)):
        form = f"a list of {parts} values" if parts > 1 else "a value"
        raise ValueError(f"the {limit.noun} {limit.id!r} counts per {name_of(limit.per)}, so the target must be {form}")
    return target_of(list(target) if parts > 1 else [target], limit.normalize)
