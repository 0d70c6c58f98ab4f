"""Telling a user who has set up only half: a guard with no bar, or a bar with no guard."""

from statusbar.conversation.agent import Agent
from statusbar.tracker.events import CallSummary

# A loop that asks `next_bar` after each batch runs its first batch before any bar.
_FIRST_BATCH = 10


def check_for_a_bar(agent: Agent, tool: str, *, refused: bool) -> None:
    """Warn if a guard keeps deciding calls while no bar has been sent, by this process or by any other."""
    if agent.runtime.settings.mode == "observe" or agent.journal.failing:
        return
    with agent.journal.lock:
        if any(tally.histories.end or tally.news.bar is not None for tally in agent.journal.tallies.values()):
            return
        # The first batch may have a refusal too. So a refusal is evidence only once the model has taken a second step.
        if not (refused and agent.tally.steps) and sum(agent.tally.tools.values()) <= _FIRST_BATCH:
            return
    agent.warn(
        "no bar",
        f"Calls to {tool!r} are guarded, but no request has carried their bar, so the model cannot see its counts. "
        "Send its requests through chat.wrap(client) or your framework's adapter, or add chat.next_bar() to them.",
    )


def check_for_a_guard(agent: Agent, call: CallSummary, *, failed: bool) -> None:
    """Warn if a call under an enforced limit has just run, and only a history shows it."""
    runtime = agent.runtime
    if failed and agent.tally.tools.get(call.tool, 0) < 3:  # a framework may fail a call before it reaches the guard
        return
    for id in call.uses.keys() - runtime.charged_limits:
        if id in runtime.limits and runtime.limits[id].refuses:
            agent.warn(
                (id, "unguarded"),
                f"A call to {call.tool!r} ran with no guard, so the {runtime.limits[id].noun} {id!r} cannot stop it. "
                "Guard the tool with chat.guard(tool) or ask chat.admit. If another process does that, name the tool "
                "in StatusBar(guarded=[...]). If the bar need only inform, set on_limit='show' or mode='show'.",
            )
