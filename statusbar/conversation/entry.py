"""Turning the new turns of a history into events.

A history gives every call its result. Each new call in it takes one of three paths:

- A call that was paired with an admission has been counted already, and only gets its result.
- A call to a guarded tool that has no admission is not counted, but the model still gets its error and its hint.
- Any other call is counted here. Either its tool has no guard, or it is part of the *opening balance*, which is the
  calls in the conversation's first history.
"""

from collections import Counter
from collections.abc import Iterator

from statusbar.conversation import unguarded
from statusbar.conversation.agent import Agent
from statusbar.conversation.halves import check_for_a_guard
from statusbar.history.pairing import pair_with_attempts, was_not_run
from statusbar.history.reading import ReadTurn
from statusbar.history.transcript import Transcript
from statusbar.tracker.digests import digest_value
from statusbar.tracker.events import Answered, CallSummary, Key, Matched, Refused, TurnEnded, UserSpoke
from statusbar.tracker.matching import is_same_call, looks_unique
from statusbar.tracker.noise import steady_digest
from statusbar.tracker.outcomes import streak_key
from statusbar.tracker.refusals import read_refusal
from statusbar.turns import Call, ProviderCall, Result

_LONGEST_WAIT = 200  # the most messages between a call and its late result


def enter_turns(
    agent: Agent, transcript: Transcript, turns: list[ReadTurn], *, opening: bool, live: bool, aside: bool
) -> Iterator[ReadTurn]:
    """Adds the events of each new turn, and yields every turn so that the caller can give it a bar.

    `opening` says that the history is the opening balance. `live` says that its last batch has only just run, so its
    errors and overruns are reported. `aside` says that the request is no turn of the agent's loop, such as one for a
    title.
    """
    new = [read for read in turns if not read.counted]
    outcomes, agent.clock_before_history = agent.tally.outcomes, agent.journal.totals.clock
    if outcomes.attempts:
        # With no name, this process has admitted the calls of the first new turn, and other processes any later ones.
        pair_with_attempts(new[::-1] if agent.is_unnamed else new, outcomes, loosely=not opening)
    if agent.is_unnamed:
        _mark_calls_from_elsewhere(agent, new)
    # The calls that the guard has seen since the latest request belong to the last batch, and not to an earlier turn.
    last = max(range(len(new)), key=lambda index: (bool(new[index].calls), index)) if new[1:] else 0
    earlier = set(new[:last])
    for read in turns:
        if not read.counted:
            if not live:
                outcomes.unreported.clear()  # in a history that we have not followed, only the last turn is reported
            latest = read not in earlier and (bool(read.calls) or not aside)
            _enter_turn(agent, transcript, read, opening, latest, live and latest)
        yield read


def _enter_turn(agent: Agent, transcript: Transcript, read: ReadTurn, opening: bool, latest: bool, live: bool) -> None:
    """`latest` marks the turn that the calls admitted since the previous request belong to."""
    turn = read.turn
    results_as_text = turn.model and not turn.calls and bool(agent.tally.outcomes.batch)
    if turn.results != read.results:
        _enter_late_results(agent, transcript, read)
    succeeded: set[Key] = set()
    refused = []
    for position, (asked, call, result) in enumerate(zip(turn.calls, read.calls, read.results, strict=True)):
        if position in read.counted_calls:
            continue
        is_balance = opening and not _was_admitted_elsewhere(agent, call.tool)
        if ticket := read.tickets.get(position):
            _answer_attempt(agent, ticket, asked, call, result, succeeded)
        elif not (is_balance or position in read.from_elsewhere or _is_counted_by_history(agent, asked, call)):
            _answer_uncounted(agent, asked, call, result, succeeded)
        elif result and (result.skipped or unguarded.is_believable_refusal(agent, call, result.value)):
            agent.add(Refused("", call))
            agent.add(_refusal(call, result))
            refused.append((call, result))
        else:  # a call to a guarded tool is not reported here, since the process that admitted it has done that
            _count_and_answer(
                agent, asked, call, result, succeeded, live and _is_counted_by_history(agent, asked, call)
            )
    if read.tickets:
        agent.add(Matched(tuple(read.tickets.values())))
    for call, result in refused:
        unguarded.honour(agent, call, result.value)
    agent.add(TurnEnded(turn.model, latest))
    if turn.user:
        agent.users_words = transcript.items[turn.end].text if agent.runtime.rulebook else ""
        if results_as_text or transcript.is_reminder(turn.end):
            agent.add(UserSpoke("reminder"))
        elif turn.calls or (not turn.model and turn.end > 0 and transcript.items[turn.end - 1].results):
            agent.add(UserSpoke("interruption", steady_digest(transcript.items[turn.end].text)))
        else:
            agent.add(UserSpoke())


def _is_counted_by_history(agent: Agent, asked: Call, call: CallSummary) -> bool:
    totals = agent.journal.totals
    return isinstance(asked, ProviderCall) or not (call.tool in totals.admitted or totals.has_guard(call.tool))


def _was_admitted_elsewhere(agent: Agent, tool: str) -> bool:
    """Whether another agent of the conversation has an admitted call to this tool that no history has shown.

    A call in this history may be that very call, through a borrowed guard, so it must not count as an opening balance.
    """
    others = [tally for tally in agent.journal.tallies.values() if tally is not agent.tally]
    return any(one.call.tool == tool for tally in others for one in tally.outcomes.attempts.values())


def _mark_calls_from_elsewhere(agent: Agent, turns: list[ReadTurn]) -> None:
    """Marks the calls that no reply seen by this process has asked for.

    A conversation with no name lives in one process. So another process has served those calls, and only the history
    can count them.
    """
    asked = Counter([call.signature for batch in agent.replies.values() for call in batch.calls])
    asked.subtract([read.calls[at].signature for read in turns for at in read.tickets])
    for read in turns:
        for at, call in enumerate(read.calls):
            if at not in read.tickets and at not in read.counted_calls:
                asked[call.signature] -= 1
                read.from_elsewhere |= {at} if asked[call.signature] < 0 else set()


def _answer_attempt(
    agent: Agent, ticket: str, asked: Call, shown: CallSummary, result: Result | None, succeeded: set[Key]
) -> None:
    outcomes = agent.tally.outcomes
    call, ran = outcomes.attempts[ticket][:2]
    if not ran:  # a loop may put a refusal in its own words
        outcome = outcomes.batch[ticket].result if ticket in outcomes.batch else ""
        agent.add(Answered(ticket, call, outcome, refused=True, shown=True))
        return
    answer = _judge(agent, ticket, asked, call, result, succeeded)
    if agent.runtime.rulebook and answer and result and is_same_call(call, shown) and not _is_another(call, shown):
        _mark_shown(agent, ticket, call, result, answer)
    _take_in(agent, ticket, asked, answer, result)


def _is_another(admitted: CallSummary, shown: CallSummary) -> bool:
    """Whether two paired calls have ids that show them to be different calls.

    A history may show an earlier try with the same arguments as a retry. That try's failure must not be taken for the
    retry's.
    """
    return "" != admitted.id != shown.id != "" and looks_unique(admitted.id) == looks_unique(shown.id)


def _mark_shown(agent: Agent, ticket: str, call: CallSummary, result: Result, answer: Answered) -> None:
    from statusbar.conversation import marking

    attempt = agent.tally.outcomes.attempts.get(ticket)
    marking.shown(agent, ticket, call, result, answer.failure, is_news=not (attempt and attempt.answered))


def _answer_uncounted(agent: Agent, asked: Call, call: CallSummary, result: Result | None, succeeded: set[Key]) -> None:
    """The call never reached this agent's guard, but the model still needs its error and its hint."""
    call = unguarded.without_new_targets(agent, call)
    if result and was_not_run(result):
        agent.add(_refusal(call, result))
    else:
        answer = _judge(agent, "", asked, call, result, succeeded)
        _take_in(agent, "", asked, answer and answer._replace(is_counted=False), result)


def _count_and_answer(
    agent: Agent, asked: Call, call: CallSummary, result: Result | None, succeeded: set[Key], live: bool
) -> None:
    answer = _judge(agent, "", asked, call, result, succeeded)
    failed = bool(answer and answer.failure)
    unguarded.count(agent, call, asked.arguments, answer and result and (result.value, answer.failure), live=live)
    if live and result and call.uses and not isinstance(asked, ProviderCall):
        check_for_a_guard(agent, call, failed=failed)
    _take_in(agent, "", asked, answer, result)


def _judge(
    agent: Agent, ticket: str, asked: Call, call: CallSummary, result: Result | None, succeeded: set[Key]
) -> Answered | None:
    """Classifies a result. `succeeded` holds the failure streaks that an earlier call of the batch has ended."""
    if result is None:
        return None
    text, digest = agent.successes.get(ticket, (None, ""))
    streak = streak_key(call, agent.runtime.rules)
    if text is not None and result.value == text and not result.failed:  # the guard has judged this very text
        answer = Answered(ticket, call, digest, shown=True)
    else:
        answer = agent.answer(ticket, call, asked.arguments, result.value, result.failed, fresh=streak in succeeded)
        answer = answer._replace(shown=True)
    if not answer.failure:
        succeeded.add(streak)
    return answer


def _take_in(agent: Agent, ticket: str, asked: Call, answer: Answered | None, result: Result | None) -> None:
    if answer:
        agent.add(answer)
    if not (answer and answer.failure):
        agent.update_todos(ticket, asked.tool, asked.arguments, result and result.value, answered=bool(result))


def _refusal(call: CallSummary, result: Result) -> Answered:
    """The outcome of a refused call. A refusal for a loop has an empty digest, so that it does not end that loop."""
    claim = read_refusal(result.value)
    outcome = digest_value(result.value) if not claim else "refused" if claim.limit is not None else ""
    return Answered("", call, outcome, refused=True, shown=True)


def _enter_late_results(agent: Agent, transcript: Transcript, read: ReadTurn) -> None:
    """A call that ran in the background was counted in its own turn, but its outcome comes in a later one."""
    turn = read.turn
    for result in turn.results:
        is_late = result.call_id and all(call.id != result.call_id for call in turn.calls)
        if is_late and (asked := _waiting_call(transcript, result, turn.end)):
            call = agent.summarize(*asked)
            answer = agent.answer("", call, asked.arguments, result.value, result.failed)._replace(shown=True)
            agent.add(answer)
            for ticket, admitted in list(agent.tally.outcomes.awaited.items()) if agent.runtime.rulebook else ():
                if admitted.id == call.id and is_same_call(admitted, call):
                    _mark_shown(agent, ticket, admitted, result, answer)


def _waiting_call(transcript: Transcript, result: Result, end: int) -> Call | None:
    for item in transcript.items[max(end - _LONGEST_WAIT, 0) : end + 1][::-1]:
        if any(other.call_id == result.call_id and other is not result for other in item.results):
            break
        for call in item.calls:
            if call.id == result.call_id:
                return call
    return None
