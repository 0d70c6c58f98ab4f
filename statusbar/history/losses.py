"""Noticing that a conversation with no name has lost some of what it had used, so that the user can be told."""

from collections import Counter

from statusbar.conversation.agent import Agent
from statusbar.history.recognition import ReadTurn
from statusbar.tracker.limits import Limit
from statusbar.tracker.tally import Tally, Totals


def _held_here(agent: Agent, id: str) -> Limit | None:
    """The limit, if it has a cap and each conversation has a count of its own."""
    limit = agent.runtime.limits.get(id)
    return limit if limit and limit.cap is not None and limit.scope == "conversation" else None


def has_less(agent: Agent, earlier: Totals) -> bool:
    """Whether a limit has more room in this conversation than it had in the earlier one."""
    return any(
        count.used > agent.tally.count(key).used and (limit := _held_here(agent, key[0])) and not limit.window
        for key, count in list(earlier.counts.items())
    )


def has_hidden_use(agent: Agent, earlier: Tally, turns: list[ReadTurn]) -> bool:
    """Whether the earlier conversation has used something that this history cannot show."""
    totals = earlier.totals
    if (agent.runtime.settings.budget and (totals.spending.tokens or totals.spending.usd)) or has_less(agent, totals):
        return True
    for key, count in list(totals.counts.items()):
        if (limit := _held_here(agent, key[0])) and limit.window and count.used > count.uncharged:
            return True
    attempts = [one for one in list(earlier.attempts.values()) if any(_held_here(agent, id) for id in one.call.uses)]
    if not all(one.ran for one in attempts) and agent.tally.refused < earlier.refused:
        return True  # the history gives no reason for a refusal, so it counts as a call
    ran = [one.call for one in attempts if one.ran]
    shown = Counter(call.signature for read in turns[-2:] for call in read.calls)
    return any(times > max(shown[signature], 1) for signature, times in Counter(call.signature for call in ran).items())
