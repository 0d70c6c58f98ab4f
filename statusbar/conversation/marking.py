"""Leaving the rules' marks as their calls begin and end.

A call's outcome can come from its guard, from `record` or from a history. The first word counts, and a guard's word
outranks a history's, because a framework may have reworded the result or turned an exception into a message.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from statusbar import agents
from statusbar.conversation.agent import Agent
from statusbar.conversation.claims import Release, charges_to_end, claim_of, release
from statusbar.masking import mask
from statusbar.rules.base import KEPT, Outcome
from statusbar.rules.book import Part
from statusbar.stores.protocol import Charge
from statusbar.tracker.digests import canonical
from statusbar.tracker.events import HIDES_ALL, HIDES_CODE, CallSummary, Failure, Marked
from statusbar.tracker.marks import HANDED_OUT, OPEN, RUNNING, Mark, mark_of, stack_of
from statusbar.tracker.refusals import Refusal, read_refusal
from statusbar.tracker.targets import Target
from statusbar.turns import Result

if TYPE_CHECKING:
    from statusbar.rules.fact import Fact

_NOT_RUN = Outcome(None, failed=True, did_nothing=True)


def parts_of(agent: Agent, call: CallSummary) -> list[Part]:
    return agent.runtime.rulebook.parts_of(call) if agent.runtime.rulebook else []


def marks_to_begin(parts: Sequence[Part], ticket: str, state: str, at: float | None) -> list[Marked]:
    starting = [part for part in parts if part.role in part.entry.rule.MARKS_AT_START]
    starting.sort(key=lambda part: part.entry.rule.MARKS_AT_START.index(part.role))
    return [Marked(part.id, part.use.key, part.use.label, state, ticket, at, begins=True) for part in starting]


def claims_of(agent: Agent, call: CallSummary) -> list[Charge]:
    """The claims to give back for a call that was admitted and has not run."""
    claims = [claim_of(agent.journal, one.entry, one.use.key) for one in parts_of(agent, call) if _has_claim(one)]
    return [charge for claim in claims for charge in charges_to_end(claim, "free")]


def ended(agent: Agent, ticket: str, call: CallSummary, value: Any, failure: Failure | None) -> None:
    """Take in the first word on how an admitted call came out."""
    _ended(agent, ticket, call, _outcome(call, value, failure))


def _ended(agent: Agent, ticket: str, call: CallSummary, outcome: Outcome) -> None:
    journal, parts = agent.journal, parts_of(agent, call)
    _keep_facts(agent, parts, outcome, agent.runtime.clock())
    for part in parts:
        mark = mark_of(journal.totals.marks, (part.id, part.use.key), ticket)
        if (mark.state and mark.state not in OPEN) or not (end := _end_of(agent, part, outcome)):
            continue
        at = mark.at if _has_claim(part) else agent.runtime.clock()  # a claim's window runs from the call's start
        agent.add(Marked(part.id, part.use.key, part.use.label, end[0], ticket, at, end[1]))
        if _has_claim(part) and journal.writes:
            began = mark.at if mark.state else _start_of_settled(agent, part, ticket)
            claim = claim_of(journal, part.entry, part.use.key)
            journal.releases.append(Release(claim, end[0], ticket, began, mark.state == RUNNING))


def _start_of_settled(agent: Agent, part: Part, ticket: str) -> float | None:
    """When a call began whose mark is gone. A settlement in this conversation has kept that time."""
    stack = stack_of(agent.journal.totals.marks[part.id, part.use.key])
    if settlement := next((one for one in stack if one.state == "free" and str(one.note).endswith(ticket)), None):
        return settlement.at
    # A later call has covered it. Under a window that is no sign of a settlement, since the window may have run out.
    return None if part.entry.rule.reach[1] else stack[0].at


def _keep_facts(
    agent: Agent,
    parts: Sequence[Part],
    outcome: Outcome,
    at: float | None,
    replaces: Callable[[Mark], bool] | None = None,
) -> None:
    """Store the facts in a result. If the result may be older than some stored facts, `replaces` picks those to
    replace.
    """
    marks = agent.journal.totals.marks
    for entry, role, id, use in parts:
        if role != KEPT:
            continue
        fact = cast("Fact", entry.rule)
        try:
            found = list(fact.read(Target(use.key, use.label), outcome))
        except Exception as error:
            found = [(Target(use.key, use.label), {})] if marks[id, use.key].state else []  # what it held may be stale
            _warn(agent, id, f"A function of the fact {fact.title!r} raised {mask(canonical(error)):.200}.")
        found = [one for one in found if replaces is None or replaces(marks[id, one[0].key])]
        for target, kept in found:
            agent.add(Marked(id, *target, KEPT, "", at, kept, begins=True, group=fact.group_of(kept)))
        # Two workers may have a result for one target at once. Writing it now gives every worker the same order.
        agent.journal.owes |= bool(found) and agent.journal.name is not None


def store_outcomes(agent: Agent) -> None:
    release(agent.journal)
    agent.journal.save()


def hand_out(agent: Agent, ticket: str, call: CallSummary) -> None:
    """A guard has seen its call leave to run elsewhere, so a history will have to tell how it came out."""
    for mark in marks_to_begin(parts_of(agent, call), ticket, HANDED_OUT, None):
        began = mark_of(agent.journal.totals.marks, (mark.rule, mark.key), ticket).at
        agent.add(mark._replace(begins=False, at=began))


def shown(
    agent: Agent, ticket: str, call: CallSummary, result: Result, failure: Failure | None, *, is_news: bool
) -> None:
    """A history shows the result of a call that was admitted. If a guard saw it too, the guard's word stands."""

    def is_new(mark: Mark) -> bool:
        return mark.order > agent.clock_before_history

    # A framework that answers in the tool's place says that the tool has not run.
    parts, outcome = parts_of(agent, call), _NOT_RUN if result.skipped else _outcome(call, result.value, failure)
    if is_news and is_handed_out(agent, ticket, call):
        _ended(agent, ticket, call, outcome)
        release(agent.journal)
    elif is_news:
        _keep_facts(agent, parts, outcome, agent.runtime.clock())
    elif (marks := agent.journal.totals.marks) and is_new(marks[next(reversed(marks))]):
        # An unguarded result that this history puts before the call may have just taken the place of the guard's.
        _keep_facts(agent, parts, outcome, agent.runtime.clock(), is_new)
    for part in parts:
        if part.role == "since":
            _undo_earlier_passes(agent, part)


def _undo_earlier_passes(agent: Agent, since: Part) -> None:
    """Undo the passes that a history puts before this `since` call.

    No guard saw those `after` calls, so they were marked only now, and would otherwise seem to be the later ones.
    """
    marks, after = agent.journal.totals.marks, since.entry.ids["after"]
    is_for_all = since.entry.rule.per is not None and not since.use.key
    for key in [key for id, key in marks if id == after] if is_for_all else [since.use.key]:
        if not (mark := marks[after, key]).ticket and mark.order > agent.clock_before_history:
            agent.add(
                Marked(since.id, key, mark.label, marks[since.id, key].state or HANDED_OUT, "", None, begins=True)
            )


def is_handed_out(agent: Agent, ticket: str, call: CallSummary) -> bool:
    """Whether only a history can tell how the call came out, even if a person has since settled it as not done."""
    marks = [mark for id, use in call.each_use() for mark in stack_of(agent.journal.totals.marks[id, use.key])]
    return any(
        (one.state, one.ticket) == (HANDED_OUT, ticket) or (one.state, one.note) == ("free", f"{HANDED_OUT} {ticket}")
        for one in marks
    )


def counted(agent: Agent, call: CallSummary, answer: tuple[Any, Failure | None] | None, *, live: bool) -> None:
    """Leave the marks of a call that only a history or a reply shows. Only a `live` call has a known time."""
    marks, at = agent.journal.totals.marks, agent.runtime.clock() if live else None
    parts = [
        part
        for part in parts_of(agent, call)
        for mark in [marks[part.id, part.use.key]]
        # What a guard has seen is later than an opening balance, and a failed repeat does not undo a side effect.
        if (live or not mark.ticket) and not (_has_claim(part) and mark.state == "done")
    ]
    if outcome := answer and _outcome(call, *answer):
        _keep_facts(agent, parts, outcome, at, lambda mark: live or agent.journal.totals.opened or mark.at is None)
    for mark in marks_to_begin(parts, "", HANDED_OUT, at):
        agent.add(mark)
    for part in parts:
        end = _end_of(agent, part, outcome) if outcome else ("unknown", None) if _has_claim(part) else None
        if end:
            agent.add(Marked(part.id, part.use.key, part.use.label, end[0], "", at, end[1]))


def _has_claim(part: Part) -> bool:
    return part.entry.rule.CLAIMS


def _outcome(call: CallSummary, value: Any, failure: Failure | None) -> Outcome:
    kind = type(value)
    if issubclass(kind, Refusal) and value._signature == call.signature:  # an inner guard has refused this same call
        return _NOT_RUN
    is_refusal = issubclass(kind, str) and read_refusal(value) is not None
    failed = failure is not None or issubclass(kind, BaseException) or is_refusal
    may_be_data = bool(failure and failure.detail and not failure.detail.error.is_told)
    return Outcome(value, failed, failure is not None and failure.firm == "reported", may_be_data)


def _hidden(part: Part) -> str | None:
    limit = part.entry.limits[part.role]
    if limit.command is None and not {*limit.tools} <= {agents.SHELL, *agents.SHELL_TOOLS}:
        return None
    return part.use.hidden if agents.workplace().has_exit_codes or part.use.hidden == HIDES_ALL else HIDES_CODE


def _end_of(agent: Agent, part: Part, outcome: Outcome) -> tuple[str, Any] | None:
    rule = part.entry.rule
    try:
        return rule.ended(part.role, outcome._replace(hidden=_hidden(part)))
    except Exception as error:
        _warn(agent, part.id, f"The check of the rule {rule.title!r} raised {mask(canonical(error)):.200}.")
        return rule.ended(part.role, Outcome(None, failed=True, did_nothing=False))


def _warn(agent: Agent, id: str, what: str) -> None:
    with suppress(Warning):  # the tool has run, so even where warnings are errors its caller gets the result
        agent.warn(
            (id, "check"), f"{what} Nothing is taken from that result. Make it accept all that the tool may give."
        )
