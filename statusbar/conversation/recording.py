"""Serving a loop that gives us no history, and reports its results and turns with `record` and `next_bar`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from statusbar.apis.base import parse_arguments
from statusbar.conversation.admission import BY_GUARD, Admission, Ticket
from statusbar.conversation.agent import Agent, News
from statusbar.conversation.budgeting import begin_unseen_turn, outage_refusal
from statusbar.conversation.metering import warn_of_missing_usage
from statusbar.conversation.results import (
    finish,
    is_ruled,
    refund,
    refundable,
    report_outcome,
    store_outcome,
    take_outcome,
)
from statusbar.conversation.unguarded import answer_uncounted
from statusbar.journal.index import call_key
from statusbar.plain import plain_arguments
from statusbar.stores import StoreError
from statusbar.tracker.budget import BudgetExceeded
from statusbar.tracker.events import CallSummary, Failure, RefusalRecorded, TurnEnded, UserSpoke
from statusbar.tracker.matching import BY_TARGET, EXACTLY, LOOSELY, Likeness, is_same_call, looks_unique, match
from statusbar.tracker.refusals import QuotaExceeded, read_refusal


def record(agent: Agent, tool: str, arguments: Any, result: Any, call_id: str, failed: bool | None) -> None:
    arguments = plain_arguments(parse_arguments(arguments))
    call = agent.summarize(call_id, tool, arguments)
    is_refusal = issubclass(type(result), QuotaExceeded) or (
        issubclass(type(result), str) and read_refusal(result) is not None
    )

    def answer() -> tuple[Ticket, Failure | None] | bool:
        """Find the admitted call that this result is from, and give it with its failure.

        If there is none, give whether the call is accounted for in some other way. If it is not, it is counted below.
        """
        agent.prepare()
        ticket = _admitted(agent, call, is_refusal)
        if isinstance(ticket, Ticket):
            answered = agent.answer(ticket.id, ticket.call, arguments, result, failed)
            agent.add(answered)
            if not answered.failure:
                agent.update_todos(ticket.id, tool, arguments, result)
            # The result was matched only loosely, so it may be for another target, and no rule or refund may rely on
            # it.
            if not is_same_call(ticket.call, call):
                return True
            if agent.runtime.rulebook and is_ruled(ticket):
                take_outcome(ticket, result, answered.failure)
            return ticket, answered.failure
        if not (ticket or is_refusal) and agent.journal.totals.has_guard(tool) and _missed_its_guard(agent, call):
            answer_uncounted(agent, call, arguments, result, failed)  # the model still needs its error and its hint
        return bool(ticket) or agent.journal.totals.has_guard(tool)  # only its guard counts the calls of a guarded tool

    # This is one atomic step, so two workers can never both match their results to the same admitted call.
    found = agent.tell(answer, tool)
    if isinstance(found, tuple):
        # A call that its guard has handed out stays charged.
        if found[1] and found[1].firm and refundable(found[0]) and not found[0].id.startswith(BY_GUARD):
            agent.write(partial(refund, found[0]), tool)
        if agent.runtime.rulebook and is_ruled(found[0]):
            store_outcome(found[0])
        if agent.runtime.reporter.is_heard("finished"):
            report_outcome(*found)
    elif not (found or is_refusal):
        admission = Admission(agent, call, arguments)
        admission.has_run = True
        if ticket := admission.admit()[1]:
            finish(ticket, arguments, result, failed)


def _missed_its_guard(agent: Agent, call: CallSummary) -> bool:
    """Whether a guarded tool's call never reached its guard, which only its id can tell."""
    ids = {one.call.id for one in agent.tally.outcomes.attempts.values() if one.call.tool == call.tool}
    return bool(call.id) and ids.isdisjoint(("", call.id))


def _awaits_its_guard(agent: Agent, ticket: str, call: CallSummary) -> bool:
    if not (ticket.startswith(BY_GUARD) and agent.runtime.rulebook):
        return ticket.startswith(BY_GUARD)
    from statusbar.conversation.marking import is_handed_out

    return not is_handed_out(agent, ticket, call)


def _admitted(agent: Agent, call: CallSummary, is_refusal: bool) -> Ticket | bool:
    """The admitted call that awaits this result, or True if the call was refused or is recorded already."""
    tally, is_unique = agent.tally, looks_unique(call.id)
    attempts = {ticket: one for ticket, one in tally.outcomes.attempts.items() if one.call.tool == call.tool}
    attempts = {
        ticket: one for ticket, one in attempts.items() if not (call.id and one.call.id) or one.call.id == call.id
    }
    refused = {ticket: one.call for ticket, one in attempts.items() if not one.ran and (is_unique or not one.old)}
    # A refusal has one answer. Another result with the same arguments, or an id that repeats, is another call's.
    unrecorded = {ticket: one for ticket, one in refused.items() if not attempts[ticket].is_recorded}
    if is_refusal and (_answers_refusal(agent, call, unrecorded, LOOSELY) or match({0: call}, refused, LOOSELY)):
        return True
    running = {ticket: one.call for ticket, one in attempts.items() if not one.answered}
    # This turn's calls are tried first, in their order, and then those of earlier turns.
    running = dict(sorted(running.items(), key=lambda item: attempts[item[0]].old))
    running |= {ticket: one for ticket, one in tally.outcomes.awaited.items() if call.id in ("", one.id)}
    running = {ticket: one for ticket, one in running.items() if not _awaits_its_guard(agent, ticket, one)}
    # A call that was left open in an earlier turn may have been abandoned, so it takes no result for another target.
    names_target = any(use.key for use in call.uses.values())
    recent = {
        ticket: one
        for ticket, one in running.items()
        if not (names_target and ticket in attempts and attempts[ticket].old)
    }
    for candidates, how in ((running, EXACTLY), (running, BY_TARGET), (recent, LOOSELY)):
        if found := match({0: call}, candidates, how):
            ticket = found[0]
            return Ticket(agent, ticket, running[ticket], ticket not in attempts or attempts[ticket].charged)
        if _answers_refusal(agent, call, unrecorded, EXACTLY):
            return True
    if not is_unique:
        return False
    was_shown = tally.histories.end and agent.journal.lookup([call_key(agent.path, call.id)])[0]
    return bool(was_shown) or any(one.call.id == call.id for one in attempts.values())


def _answers_refusal(agent: Agent, call: CallSummary, refused: dict[str, CallSummary], how: Sequence[Likeness]) -> bool:
    if found := match({0: call}, refused, how):
        agent.add(RefusalRecorded(found[0]))
    return bool(found)


def next_bar(agent: Agent, *, full: bool, excerpts: bool) -> str:
    runtime = agent.runtime
    rows = runtime.own_rows()

    def write() -> tuple[str, BudgetExceeded | None]:
        agent.prepare()
        is_first = agent.tally.news.bar is None and not agent.tally.tools
        end_turn(agent)
        refusal = begin_unseen_turn(agent)
        if refusal and runtime.settings.mode == "enforce":
            return "", refusal  # nobody would see this bar, so its news waits for the next
        return agent.write_bar(rows, full=full or is_first, excerpts=excerpts).text, refusal

    with agent.journal.lock:
        try:
            text, refusal = agent.journal.transact(write)
        except StoreError as error:
            agent.store_failed(error)
            text = "" if runtime.settings.mode == "observe" else runtime.projector.store_down().text
            news, refusal = News(), outage_refusal(agent)
            agent.had_outage_bar |= refusal is None
        else:
            news = agent.take_news()
    agent.conclude(news, refusal)
    return text


def end_turn(agent: Agent) -> None:
    tally = agent.tally
    called = bool(tally.outcomes.this_turn())
    if called or tally.outcomes.batch or tally.meter.steps_paid:
        # Where requests pass as well, their histories count the steps.
        is_step = not tally.histories.end and bool(called or tally.meter.steps_paid)
        if is_step and not tally.meter.steps_paid:
            warn_of_missing_usage(agent)
        agent.add(TurnEnded(is_step))


def user_spoke(agent: Agent) -> None:
    def add() -> None:
        end_turn(agent)
        agent.add(UserSpoke())

    agent.tell(add)
