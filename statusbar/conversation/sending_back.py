"""Sending a model that has stopped early back to its open TODO items, or to a rule on finishing."""

from statusbar.conversation.agent import Agent
from statusbar.conversation.recording import end_turn
from statusbar.patterns import lazy
from statusbar.projector.tags import REMINDER_CLOSE, REMINDER_OPEN
from statusbar.projector.todos import reminder
from statusbar.stores import StoreError
from statusbar.tracker.events import Branched, SentBack

_MOST_SENT_BACK = 3
_MOST_REASONS = 3
_QUESTION_MARK = lazy(r"？|[?؟][\"'”)*_]*(?=\s|$)")  # the "?" in an address asks nothing
_QUESTION_REACH = 300  # characters from the end: a question may be followed by its choices, or by a polite last line


def unfinished(agent: Agent, answer: str | None) -> str | None:
    if answer is not None and not isinstance(answer, str):
        raise TypeError(f"answer is the text of the model's reply, not {type(answer).__name__}")
    said = agent.answer_text if answer is None else answer
    if agent.runtime.settings.mode == "observe" or _QUESTION_MARK.search(said.rstrip()[-_QUESTION_REACH:]):
        return None

    def send_back() -> str | None:
        if not agent.tally.histories.end:  # no history marks the turns
            end_turn(agent)
        tally, histories = agent.tally, agent.tally.histories
        if histories.end != histories.asked_at and any(one.end == histories.asked_at for one in histories.branches):
            agent.add(Branched(histories.asked_at))  # a side request has come since the answer
        has_todos, unmet = tally.plan.touched and any(task.is_open for task in tally.plan.todos), _unmet_rules(agent)
        if not ((has_todos or unmet) and _can_go_on(agent)):
            return None
        agent.add(SentBack(tally.plan.sent_back + 1, for_rule=not has_todos))
        return reminder(tally, agent.runtime.projector.wording) if has_todos else unmet

    try:
        with agent.journal.lock:
            return agent.journal.transact(send_back)
    except StoreError as error:
        agent.store_failed(error)
        return None


def _unmet_rules(agent: Agent) -> str:
    """The reminder of the unmet rules on finishing. A child may always finish, since it only answers to its parent."""
    book, tally = agent.runtime.rulebook, agent.tally
    if not (book and book.on_finishing) or agent.parent or tally.plan.held_by_rules >= _MOST_SENT_BACK:
        return ""
    from statusbar.conversation.outlook import holds_finishing

    reasons = holds_finishing(agent.journal, book)[-_MOST_REASONS:] if agent.runtime.settings.mode == "enforce" else []
    return f"{REMINDER_OPEN}Not done yet: {'; '.join(reasons)}.{REMINDER_CLOSE}" if reasons else ""


def _can_go_on(agent: Agent) -> bool:
    tally, max_steps = agent.tally, agent.runtime.settings.max_steps
    # The answer took a step, which no history has shown yet.
    out_of_steps = max_steps is not None and tally.steps + 1 >= max_steps
    told_to_answer = agent.tally.meter.last_turn is not None or any(one.low for one in agent.allowances())
    return not (tally.plan.sent_back >= _MOST_SENT_BACK or tally.plan.blocked or out_of_steps or told_to_answer)
