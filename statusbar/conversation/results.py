"""Taking in how an admitted call came out, and giving its charge back where that is due."""

from functools import partial
from typing import Any

from statusbar.conversation.admission import Ticket, give_back
from statusbar.journal.journal import SEPARATOR
from statusbar.tracker.events import Adjusted, Failure

_MOST_REMEMBERED = 256


def is_cancellation(result: Any) -> bool:
    """Whether the call was cancelled, as by a timeout or Ctrl-C. It may have done its work, so it stays spent."""
    return issubclass(type(result), BaseException) and not isinstance(result, Exception)


def refundable(ticket: Ticket) -> list[str]:
    """The limits that give the call back if it fails firmly."""
    limits = ticket.agent.runtime.limits  # a worker with other settings may have admitted the call
    return [id for id in ticket.call.uses if id in limits and limits[id].refunds]


def is_ruled(ticket: Ticket) -> bool:
    return not ticket.agent.runtime.ruled.isdisjoint(ticket.call.uses)


def take_outcome(ticket: Ticket, result: Any, failure: Failure | None) -> None:
    """Let the rules mark the outcome. The caller holds the journal's lock, and calls `store_outcome` afterwards."""
    from statusbar.conversation import marking

    marking.ended(ticket.agent, ticket.id, ticket.call, result, failure)


def store_outcome(ticket: Ticket) -> None:
    """Write the outcome now, since other workers' rules read it. If the store is down, it goes with the next write."""
    from statusbar.conversation import marking

    ticket.agent.write(partial(marking.store_outcomes, ticket.agent), ticket.call.tool)


def hand_out(ticket: Ticket) -> None:
    """The call has left to run elsewhere. It stays charged, and a history will bring its result."""
    if is_ruled(ticket):
        from statusbar.conversation import marking

        with ticket.agent.journal.lock:
            marking.hand_out(ticket.agent, ticket.id, ticket.call)
        store_outcome(ticket)


def refund(ticket: Ticket) -> None:
    ids = refundable(ticket)
    uses = [(id, use) for id, use in ticket.call.each_use() if id in ids]
    give_back(ticket, ids, [Adjusted(id, use.key, use.label, 0, -use.amount, ticket.charged) for id, use in uses])


def report_outcome(ticket: Ticket, failure: Failure | None) -> None:
    """Report the `finished` event. Call this after the rules have taken the outcome in."""
    agent, call = ticket.agent, ticket.call
    with agent.journal.lock:
        marks = [agent.journal.totals.marks[id, use.key] for id, use in call.each_use()]
    is_unknown = any(mark.ticket == ticket.id and mark.state == "unknown" for mark in marks)
    outcome = "unknown" if is_unknown else "failed" if failure else "succeeded"
    labels = ", ".join({use.label: None for _, use in call.each_use() if use.label})
    told = {"outcome": outcome, "reason": failure.kind if failure else None, "content": labels}
    agent.report("finished", not is_ruled(ticket), **told, **agent.about(call))


def finish(ticket: Ticket, arguments: Any, result: Any, failed: bool | None = None, *, may_wait: bool = False) -> None:
    """Take in a call's result or exception. With `may_wait`, it is written with the conversation's next entry."""
    agent, journal, call = ticket.agent, ticket.agent.journal, ticket.call
    with journal.lock:
        answer = agent.answer(ticket.id, call, arguments, result, failed)
        has_history = bool(agent.tally.histories.end)
        # A child may use its parent's guard. While one is at work, only a history can say whose result this is.
        is_own = not (has_history and journal.latest_asker.startswith(agent.path + SEPARATOR))
        if is_own:
            journal.add(agent.path, answer)
        if has_rules := agent.runtime.rulebook and is_ruled(ticket):
            take_outcome(ticket, result, answer.failure)
        wrote_todos = is_own and not answer.failure and agent.update_todos(ticket.id, call.tool, arguments, result)
        if has_history:
            may_wait = True  # a history will show this result to whichever worker serves the next request
            if type(result) is str and not answer.failure and len(agent.successes) < _MOST_REMEMBERED:
                agent.successes[ticket.id] = result, answer.result
    if is_cancellation(result):  # its task must not wait for the store
        return report_outcome(ticket, answer.failure) if ticket.is_heard else None
    if answer.failure and answer.failure.firm and refundable(ticket):
        agent.write(partial(refund, ticket), call.tool)  # if the store is down the call stays spent, the safe side
    if has_rules:
        store_outcome(ticket)
    elif wrote_todos or not may_wait or agent.runtime.rules.loop_rule(call.tool).block:
        agent.write(journal.save, call.tool)
    if ticket.is_heard:
        report_outcome(ticket, answer.failure)
