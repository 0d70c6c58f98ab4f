"""A call that several conversations may have asked for.

It runs if all of them would allow it. None is charged for it, since each one's history will show whether it was theirs.
Until then it counts against every one of them.
"""

from collections import Counter
from dataclasses import dataclass

from statusbar.conversation.agent import Agent, OpenCall
from statusbar.conversation.open_calls import find_open
from statusbar.journal.journal import new_id
from statusbar.reporting import BIND
from statusbar.runtime import Runtime
from statusbar.tracker.events import CallSummary, Key, Ran
from statusbar.tracker.matching import LOOSELY, match

OPEN_FOR = 60.0  # seconds, after which an open call gives way to a newer one


@dataclass(slots=True, eq=False)
class Unplaced:
    call: CallSummary
    agents: list[Agent]
    retry_of: Agent | None = None  # whose it is if no other's history shows it


def matters(runtime: Runtime, call: CallSummary) -> bool:
    """Whether it makes a difference which conversation a call is charged to."""
    if runtime.settings.budget is not None or runtime.rules.loop_rule(call.tool).block:
        return True
    return any(runtime.limits[id].cap is not None and runtime.limits[id].scope != "shared" for id in call.uses)


def not_abandoned(fits: dict[Agent, OpenCall], call: CallSummary) -> list[Agent]:
    """Newest first, without those that have waited long, or whose thread has since taken another through a step."""
    agents = sorted(fits, key=lambda agent: -agent.requests.at)
    newest = agents[0].requests
    for agent in agents[1:]:
        requests = agent.requests
        left_behind = requests.requester == newest.requester and requests.at < newest.previous_at
        requests.overtaken |= left_behind or requests.at < newest.at - OPEN_FOR
        fits[agent].passed_over |= matters(agent.runtime, call) and requests.overtaken
    return [agent for agent in agents if not agent.requests.overtaken] or agents


def worst_case(agent: Agent, call: CallSummary) -> dict[Key, int]:
    """What this conversation has used beyond its counts, if the calls that nobody could place were its own."""
    unplaced = [one.call for one in agent.requests.unplaced if agent in one.agents]
    if agent.requests.sees_replies:  # it cannot have had more calls than it asked for, this one included
        this = find_open(agent, call)
        others = {one: one.call for one in agent.open_calls() if not one.taken and one is not this}
        unplaced = [unplaced[index] for index in match(dict(enumerate(unplaced)), others, LOOSELY)]
    extra: Counter[Key] = Counter()
    for other in unplaced:
        extra.update({(id, use.key): use.amount for id, use in other.uses.items() if not agent.runtime.limits[id].live})
    return extra


def warn(runtime: Runtime, call: CallSummary) -> None:
    message = (
        f"A call to {call.tool!r} could belong to several conversations, so it runs only if all would allow it, "
        f"and its retries cannot be counted. {BIND}"
    )
    runtime.reporter.warn("bind", message, tool=call.tool)


def settle(agent: Agent) -> None:
    """Its next request has come, so its history will count the executions that it may have had."""
    for unplaced in agent.requests.unplaced:
        if agent not in unplaced.agents:
            continue
        unplaced.agents.remove(agent)
        if (asked := find_open(agent, unplaced.call)) and not asked.taken:
            asked.taken = True
            unplaced.agents.clear()
        elif unplaced.retry_of is agent:
            agent.add(Ran(new_id(), unplaced.call._replace(id=asked.call.id if asked else "")))
            agent.journal.owes = agent.journal.name is not None
            unplaced.agents.clear()
    agent.requests.unplaced = []
