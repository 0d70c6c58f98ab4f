"""Executions that a guard has given to one agent, and that a history shows to be another's."""

from collections.abc import Collection, Sequence

from statusbar.conversation.agent import Agent
from statusbar.history.recognition import ReadTurn
from statusbar.reporting import BIND
from statusbar.tracker.events import CallSummary, Withdrawn
from statusbar.tracker.matching import EXACTLY, looks_unique, match
from statusbar.turns import Item

INTERLEAVED = f"One thread has run a tool between the requests of two conversations. {BIND}"


def explains(agent: Agent, items: Sequence[Item], execution: CallSummary) -> bool:
    """Whether these messages show the execution, as a call or in words. A target that they lack the loop has added."""
    asked = [agent.runtime.rules.summarize(*call) for item in items for call in item.calls]
    if not asked:
        text = " ".join(item.text for item in items)
        labels = [use.label for use in execution.uses.values() if use.label]
        return all(label in text for label in labels or [execution.tool])
    return any(
        call.tool == execution.tool
        and all(use.key in ("", execution.uses.get(id, use).key) for id, use in call.uses.items())
        for call in asked
    )


def strangers(agent: Agent, items: Sequence[Item]) -> set[str]:
    """The executions that it was given by a guess, and that the model's latest turn gives no sign of."""
    attempts = agent.tally.attempts
    return {t for t in agent.requests.guessed & attempts.keys() if not explains(agent, items, attempts[t].call)}


def drop_strangers(agent: Agent, items: Sequence[Item]) -> None:
    """For a conversation with an object or a name. One with neither starts again from its history."""
    for ticket in strangers(agent, items):
        agent.add(Withdrawn(ticket))
        agent.journal.owes = agent.journal.name is not None
        agent.warn("bind", INTERLEAVED)
    agent.requests.guessed = set()


def take_from_relatives(agent: Agent, read: ReadTurn, matched: Collection[int]) -> None:
    """A child's calls may have passed its parent's guard, and a history may be handed from one agent to the next."""
    calls = {at: call for at, call in enumerate(read.calls) if at not in matched and at not in read.counted_calls}
    ids = {call.id for call in calls.values() if looks_unique(call.id)}
    lent, parent = set[str](), agent.parent
    while parent:
        # If the call was the parent's after all, its history counts it. So a parent with no history keeps it.
        lent |= parent.requests.lent if parent.tally.end or parent.tally.bar is None else set()
        parent = parent.parent
    for path, tally in list(agent.journal.tallies.items()) if ids or (calls and lent) else ():
        if path == agent.path or not tally.attempts:
            continue
        attempts = {t: one.call for t, one in tally.attempts.items() if one.call.id in ids or t in lent}
        for position, ticket in match(calls, attempts, EXACTLY).items():
            agent.journal.add(path, Withdrawn(ticket))
            del calls[position]
