"""What a conversation is told where there is no history to read: results, turns and usage."""

from collections.abc import Callable
from typing import Any, TypeVar

from statusbar.apis.base import TokenUsage, parse_arguments
from statusbar.conversation.admission import Admission, Ticket
from statusbar.conversation.agent import Agent
from statusbar.conversation.results import finish, is_cancellation, refund, refundable
from statusbar.journal.index import call_key
from statusbar.patterns import lazy
from statusbar.plain import plain_arguments
from statusbar.projector.todos import reminder
from statusbar.stores import StoreError
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.events import Branched, CallSummary, SentBack, Spent, TrackerEvent, TurnEnded, UserSpoke
from statusbar.tracker.matching import BY_TARGET, EXACTLY, LOOSELY, looks_unique, match
from statusbar.tracker.refusals import QuotaExceeded, read_refusal

_Result = TypeVar("_Result")
_MOST_SENT_BACK = 3
_QUESTION_MARK = lazy(r"？|[?؟][\"'”)*_]*(?=\s|$)")  # the "?" in an address asks nothing
_QUESTION_REACH = 300  # characters from the end: a question may be followed by its choices, or by a polite last line


def record(agent: Agent, tool: str, arguments: Any, result: Any, call_id: str, failed: bool | None) -> None:
    journal = agent.journal
    arguments = plain_arguments(parse_arguments(arguments))
    call = agent.runtime.rules.summarize(call_id, tool, arguments)
    is_refusal = issubclass(type(result), QuotaExceeded) or (
        issubclass(type(result), str) and read_refusal(result) is not None
    )

    def answer() -> Ticket | bool:
        """The execution that this result is from, or else whether the call is accounted for."""
        agent.prepare()
        ticket = _admitted(agent, call, is_refusal)
        if isinstance(ticket, Ticket):
            answered = agent.answer(ticket.id, ticket.call, arguments, result, failed)
            agent.add(answered)
            if answered.failure:
                return ticket
            agent.update_todos(ticket.id, tool, arguments, result)
        return bool(ticket) or journal.totals.has_guard(tool)  # only its guard counts the calls of a guarded tool

    try:
        with journal.lock:
            try:
                # In one step, so that two workers never take one execution for their own.
                found = journal.transact(answer)
            except StoreError:
                answer()
                raise
            if isinstance(found, Ticket) and refundable(found) and not is_cancellation(result):
                refund(found)
    except StoreError as error:
        agent.store_failed(error, tool)
        return
    if not found and not is_refusal:
        admission = Admission(agent, call)
        admission.has_run = True
        if ticket := admission.admit()[1]:
            finish(ticket, arguments, result, failed)


def _admitted(agent: Agent, call: CallSummary, is_refusal: bool) -> Ticket | bool:
    """The admitted call that awaits this result, or True if the call was refused or is recorded already."""
    tally = agent.tally
    attempts = {ticket: one for ticket, one in tally.outcomes.attempts.items() if one.call.tool == call.tool}
    attempts = {
        ticket: one for ticket, one in attempts.items() if not (call.id and one.call.id) or one.call.id == call.id
    }
    refused = {ticket: one.call for ticket, one in attempts.items() if not one.ran and (call.id or not one.old)}
    if is_refusal and match({0: call}, refused, LOOSELY):
        return True
    running = {ticket: one.call for ticket, one in attempts.items() if not one.answered}
    # This turn's calls in their order, then earlier turns'.
    running = dict(sorted(running.items(), key=lambda item: attempts[item[0]].old))
    running |= {ticket: one for ticket, one in tally.outcomes.awaited.items() if call.id in ("", one.id)}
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
        if match({0: call}, refused, EXACTLY):
            return True
    if not looks_unique(call.id):
        return False
    was_shown = tally.histories.end and agent.journal.lookup([call_key(agent.path, call.id)])[0]
    return bool(was_shown) or any(one.call.id == call.id for one in attempts.values())


def next_bar(agent: Agent, *, full: bool, excerpts: bool) -> str:
    runtime = agent.runtime
    rows = runtime.own_rows()

    def write() -> str:
        agent.prepare()
        is_first = agent.tally.news.bar is None and not agent.tally.tools
        end_turn(agent)
        agent.begin_turn()
        return agent.write_bar(rows, full=full or is_first, excerpts=excerpts).text

    with agent.journal.lock:
        try:
            text = agent.journal.transact(write)
        except StoreError as error:
            agent.store_failed(error)
            return "" if runtime.settings.mode == "observe" else runtime.projector.store_down().text
        news, exceeded = agent.take_news(), agent.out_of_budget()
    agent.conclude(news, exceeded)
    return text


def end_turn(agent: Agent) -> None:
    tally = agent.tally
    called = bool(tally.outcomes.this_turn())
    if called or tally.outcomes.batch or tally.steps_paid:
        # Where requests pass as well, their histories count the steps.
        is_step = not tally.histories.end and bool(called or tally.steps_paid)
        if is_step and not tally.steps_paid:
            agent.warn_of_missing_usage()
        agent.add(TurnEnded(is_step))


def user_spoke(agent: Agent) -> None:
    def add() -> None:
        end_turn(agent)
        agent.add(UserSpoke())

    _tell(agent, add)


def spend(agent: Agent, model: str, tokens: tuple[int, int, int, int], usd: Any) -> None:
    from statusbar.conversation import metering

    if not isinstance(model, str) or not all(type(count) is int and count >= 0 for count in tokens):
        raise ValueError("spend takes a model's name, and token counts that are whole numbers, zero or more")
    usage = TokenUsage(input=tokens[0], output=tokens[1], cached=tokens[2], cache_write=tokens[3])
    if usage.cached + usage.cache_write > usage.input:
        raise ValueError("input_tokens must include the tokens that were read from or written to the cache")
    if usd is not None and read_amount(usd) is None:
        raise ValueError(f"usd must be a number, zero or more, not {usd!r:.60}")
    is_turn = bool(model or any(tokens))
    if usd is None and not any(tokens) and agent.runtime.needs_usage:
        agent.warn(
            "no usage", "chat.spend was given no tokens and no usd, so the budget cannot count that turn's cost."
        )
    if usd is None:
        spent = metering.cost_of(agent, model, usage) if is_turn else Spent()
    else:
        spent = Spent(tokens=usage.input + usage.output, usd=read_amount(usd) or 0)
    event: TrackerEvent = spent._replace(steps=int(is_turn))
    _tell(agent, lambda: agent.add(event))


def unfinished(agent: Agent, answer: str | None) -> str | None:
    if answer is not None and not isinstance(answer, str):
        raise TypeError(f"answer is the text of the model's reply, not {type(answer).__name__}")
    said = agent.answer_text if answer is None else answer
    if agent.runtime.settings.mode == "observe" or _QUESTION_MARK.search(said.rstrip()[-_QUESTION_REACH:]):
        return None

    def send_back() -> str | None:
        if not agent.tally.histories.end:  # no history marks the turns
            end_turn(agent)
        tally = agent.tally
        if tally.histories.end != tally.histories.asked_at and any(
            branch.end == tally.histories.asked_at for branch in tally.histories.branches
        ):
            agent.add(Branched(tally.histories.asked_at))  # a side request has come since the answer
        if not (tally.plan.touched and any(task.is_open for task in tally.plan.todos) and _can_go_on(agent)):
            return None
        agent.add(SentBack(tally.plan.sent_back + 1))
        return reminder(tally, agent.runtime.projector.wording)

    try:
        with agent.journal.lock:
            return agent.journal.transact(send_back)
    except StoreError as error:
        agent.store_failed(error)
        return None


def _can_go_on(agent: Agent) -> bool:
    tally, max_steps = agent.tally, agent.runtime.settings.max_steps
    # The answer took a step, which no history has shown yet.
    out_of_steps = max_steps is not None and tally.steps + 1 >= max_steps
    told_to_answer = any(allowance.low for allowance in agent.before_request())
    return not (tally.plan.sent_back >= _MOST_SENT_BACK or tally.plan.blocked or out_of_steps or told_to_answer)


def _tell(agent: Agent, add: Callable[[], None]) -> None:
    """If the store is down, the events wait for the next entry."""
    with agent.journal.lock:
        try:
            agent.journal.transact(add)
            return
        except StoreError as error:
            add()
            fault, agent.journal.owes = error, True
    agent.store_failed(fault)
