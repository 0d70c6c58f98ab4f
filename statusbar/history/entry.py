"""Turning one turn of a history into events. A call counts here only if no execution is that call."""

import re
from collections.abc import Collection, Iterator
from itertools import product
from typing import TYPE_CHECKING

from statusbar.conversation.admission import report_unguarded
from statusbar.conversation.halves import check_for_a_guard
from statusbar.history.misplaced import take_from_relatives
from statusbar.history.recognition import ReadTurn, turn_of_executions
from statusbar.history.transcript import Transcript
from statusbar.tracker import refusals
from statusbar.tracker.amounts import ONE
from statusbar.tracker.digests import digest_value
from statusbar.tracker.events import (
    Adjusted,
    Answered,
    CallSummary,
    Matched,
    Ran,
    Refused,
    TurnEnded,
    UserSpoke,
)
from statusbar.tracker.matching import BY_TARGET, EXACTLY, LOOSELY, match, may_be_among
from statusbar.tracker.noise import steady_digest
from statusbar.tracker.refusals import Claim, read_refusal, subject_of
from statusbar.tracker.tally import Attempt, Tally
from statusbar.turns import Call, Result

if TYPE_CHECKING:
    from statusbar.conversation.agent import Agent

_LONGEST_WAIT = 200  # messages between a call and its late result
_QUEUED = re.compile(r"\b(?:en)?queued\b|\b(?:scheduled|submitted|accepted|pending|deferred|background)\b", re.I)


def enter_turns(agent: "Agent", transcript: Transcript, turns: list[ReadTurn], *, live: bool) -> Iterator[ReadTurn]:
    """Yields each turn once it is in the counts. `live` says that the new ones have only just happened."""
    tally = agent.tally
    new = [read for read in turns if not read.counted]
    latest = turn_of_executions(new, [one.call for one in tally.attempts.values() if not one.old] if new[1:] else ())
    # Earlier turns may not take the executions that the latest one shows.
    reserved = _shown_by(latest, tally) if latest and latest is not new[0] else set()
    matched: list[CallSummary] = []
    for read in turns:
        if not read.counted:
            if read is latest:
                latest, reserved = None, set()
            if not live:
                tally.ended.clear()  # of a history that is met for the first time, only the last turn is news
            for event in read.executions:
                agent.add(event)
            ends_all = latest is None or bool(read.executions)
            tickets = find_attempts(read, tally, reserved)
            if len(tickets) < len(read.calls):
                take_from_relatives(agent, read, tickets)
            matched += [tally.attempts[ticket].call for ticket in tickets.values()]
            retries = _retries(agent, matched, tickets.values()) if ends_all else []
            matched = [] if ends_all else matched
            _enter_turn(agent, transcript, read, tickets, retries, latest=ends_all, live=live and latest is None)
        yield read


def _shown_by(read: ReadTurn, tally: Tally) -> set[str]:
    """The executions that it shows, and the refusals that it has in our own words."""
    found = find_attempts(read, tally).items()
    return {ticket for position, ticket in found if tally.attempts[ticket].ran or _was_not_run(read.results[position])}


def _was_not_run(result: Result | None) -> bool:
    return bool(result and (result.skipped or read_refusal(result.value)))


def find_attempts(read: ReadTurn, tally: Tally, reserved: Collection[str] = ()) -> dict[int, str]:
    """The ticket of each call that the guard has seen."""
    if not tally.attempts:
        return {}
    answered: dict[int, CallSummary] = {}
    turned_down: dict[int, CallSummary] = {}
    for position, (call, result) in enumerate(zip(read.calls, read.results, strict=True)):
        if position not in read.counted_calls:
            (turned_down if _was_not_run(result) else answered)[position] = call
    asked, ids = {call.signature for call in read.calls}, {call.id for call in read.calls}
    own, others, old = groups = _by_origin(tally, reserved)
    found: dict[int, str] = {}
    # A call may have run, and then been refused on a retry. A loop may also have put a refusal in its own words.
    pairings = ((answered, True), (turned_down, False), (answered, False), (turned_down, True))
    for exactly, group, (calls, ran) in product((True, False), groups, pairings):
        if len(found) == len(answered) + len(turned_down):
            break
        is_straight = ran == (calls is answered)
        if group is others and not is_straight:
            continue
        taken = set(found.values())
        pool = {ticket: one.call for ticket, one in group.items() if one.ran == ran and ticket not in taken}
        how = EXACTLY if exactly else LOOSELY if group is own and is_straight else BY_TARGET
        if not is_straight:
            pool = {ticket: one for ticket, one in pool.items() if may_be_among(one.id, ids)}
        if not exactly:  # what is left over of one call's tries is not another call
            pool = {
                t: one
                for t, one in pool.items()
                if one.signature not in asked and (group is not old or _has_target(one))
            }
        found |= match({position: call for position, call in calls.items() if position not in found}, pool, how)
    return found


def _by_origin(tally: Tally, reserved: Collection[str]) -> list[dict[str, Attempt]]:
    """The attempts that followed this history's latest request, those that followed another's, and the rest."""
    has_others = any(branch.asked_at not in ("", tally.asked_before) for branch in tally.branches)
    groups: list[dict[str, Attempt]] = [{}, {}, {}]
    for ticket, one in tally.attempts.items():
        is_own = one.asked_at == tally.asked_before if tally.asked_before else not one.old
        if ticket not in reserved:
            groups[0 if is_own else 1 if has_others and not one.call.id else 2][ticket] = one
    return groups


def _has_target(call: CallSummary) -> bool:
    return any(use.key for use in call.uses.values())


def _enter_turn(
    agent: "Agent",
    transcript: Transcript,
    read: ReadTurn,
    tickets: dict[int, str],
    retries: list[str],
    *,
    latest: bool,
    live: bool,
) -> None:
    """`latest` takes in every execution so far. A `live` turn has only just happened."""
    turn, tally = read.turn, agent.tally
    results_as_text = turn.model and not turn.calls and any(not one.old for one in tally.attempts.values())
    if turn.results != read.results:
        _enter_late_results(agent, transcript, read)
    claims = []
    succeeded: set[object] = set()
    for position, (asked, call, result) in enumerate(zip(turn.calls, read.calls, read.results, strict=True)):
        if position in read.counted_calls:
            continue
        ticket = tickets.get(position, "")
        attempt = tally.attempts[ticket] if ticket else None
        claim = read_refusal(result.value) if result else None
        if attempt:
            call = call._replace(uses=attempt.call.uses) if attempt.call.uses != call.uses else call
        if attempt and not attempt.ran:
            outcome = tally.batch[ticket].result if ticket in tally.batch else ""
            agent.add(Answered(ticket, call, outcome, refused=True, shown=True))
        elif result and (result.skipped or (claim and _can_be_refused(agent, call, claim))):
            agent.add(Refused("", call))
            # A blocked loop must stay blocked, so its refusals do not count as a change.
            outcome = digest_value(result.value) if not claim else "refused" if claim.limit is not None else ""
            agent.add(Answered(ticket, call, outcome, refused=True, shown=True))
            claims += [(call, claim)] if claim and claim.limit is not None and not attempt else []
        else:
            _enter_call(agent, asked, call, result, ticket, live, succeeded)
    if tickets or retries:
        agent.add(Matched((*tickets.values(), *retries)))
    for call, claim in claims:
        _honour(agent, call, claim)
    agent.end_turn(TurnEnded(turn.model, latest), live=live)
    if turn.user:
        if results_as_text or transcript.is_reminder(turn.end):
            agent.add(UserSpoke("reminder"))
        elif turn.calls or (not turn.model and turn.end > 0 and transcript.items[turn.end - 1].results):
            agent.add(UserSpoke("interruption", steady_digest(transcript.items[turn.end].text)))
        else:
            agent.add(UserSpoke())


def _enter_call(
    agent: "Agent",
    asked: Call,
    call: CallSummary,
    result: Result | None,
    ticket: str,
    live: bool,
    succeeded: set[object],
) -> None:
    """`succeeded` holds the streaks that an earlier call of the batch has ended."""
    answer = None
    if result:
        streak = agent.tally.streak_key(call)
        answer = agent.answer(ticket, call, asked.arguments, result.value, result.failed, fresh=streak in succeeded)
        if not answer.failure:
            succeeded.add(streak)
    failed = bool(answer and answer.failure)
    if not ticket:
        queued = live and not failed and _may_be_queued(agent, call, result)
        agent.add(Ran("", call, queued=queued))
        if live and result and not queued:
            check_for_a_guard(agent, call, failed=failed)
        for id, use in call.each_use():
            limit = agent.runtime.limits.get(id)
            if limit and failed and limit.refunds:
                agent.add(Adjusted(id, use.key, use.label, used=-use.amount))
            elif limit and limit.cap is not None and live and not limit.window:
                report_unguarded(agent, call, limit, use)
    if answer:
        agent.add(answer._replace(shown=True))
    if not failed:
        agent.update_todos(ticket, call.tool, asked.arguments, result.value if result else None, answered=bool(result))


def _may_be_queued(agent: "Agent", call: CallSummary, result: Result | None) -> bool:
    """Where replies are seen, a later execution that no reply asked for can only be an earlier call's."""
    if any(one.call.signature == call.signature for one in agent.open_calls()):
        return True
    return bool(result and isinstance(result.value, str) and len(result.value) < 300 and _QUEUED.search(result.value))


def _retries(agent: "Agent", matched: list[CallSummary], shown: Collection[str]) -> list[str]:
    """The other tries of the calls that a history has shown, which no later call may take for its own."""
    tally = agent.tally
    if len(tally.attempts) == len(shown):
        return []
    # With another history under way, a call that has no id may be that one's.
    is_alone = not tally.branches and sum(one.offers_tools for one in agent.histories) <= 1
    tried = {(call.id, call.signature) for call in matched if call.id or is_alone}
    return [t for t, one in tally.attempts.items() if t not in shown and (one.call.id, one.call.signature) in tried]


def _enter_late_results(agent: "Agent", transcript: Transcript, read: ReadTurn) -> None:
    """A call that ran in the background was counted in its own turn, but its outcome comes in a later one."""
    turn = read.turn
    for result in turn.results:
        is_late = result.call_id and all(call.id != result.call_id for call in turn.calls)
        if is_late and (asked := _waiting_call(transcript, result, turn.end)):
            call = agent.runtime.rules.summarize(*asked)
            agent.add(agent.answer("", call, asked.arguments, result.value, result.failed)._replace(shown=True))


def _waiting_call(transcript: Transcript, result: Result, end: int) -> Call | None:
    for item in transcript.items[max(end - _LONGEST_WAIT, 0) : end + 1][::-1]:
        if any(other.call_id == result.call_id and other is not result for other in item.results):
            break
        for call in item.calls:
            if call.id == result.call_id:
                return call
    return None


def _can_be_refused(agent: "Agent", call: CallSummary, claim: Claim) -> bool:
    """Whether to believe a refusal that no event records. A tool could write one to get calls for free."""
    runtime, tally = agent.runtime, agent.tally
    limits = [limit for limit in runtime.limits.for_tool(call.tool) if limit.cap is not None and limit.id in call.uses]
    if claim.limit is not None or claim.subject == refusals.AMBIGUOUS:
        return bool(limits)
    if claim.subject.startswith(refusals.OUTAGE):  # the store that would have recorded it was down
        return agent.journal.name is not None or any(limit.live for limit in limits)
    if claim.subject == refusals.NO_BUDGET:
        return runtime.settings.budget is not None
    if claim.subject == refusals.LOOP:
        loop = tally.watch.loop
        return runtime.rules.loop_rule(call.tool).block and loop is not None and call.likeness in loop.calls
    for limit in limits:
        use = call.uses[limit.id]
        too_much = limit.live or tally.count((limit.id, use.key)).used + use.amount > (limit.cap or 0)
        if not use.valid or (too_much and (limit.amount is not None or use.amount > ONE)):
            return True
    return False


def _honour(agent: "Agent", call: CallSummary, claim: Claim) -> None:
    """A refusal says that a limit was reached, so believing a forged one can only take calls away."""
    limits = [limit for limit in agent.runtime.limits.for_tool(call.tool) if limit.cap is not None]
    named = [limit for limit in limits if subject_of(limit) == claim.subject]
    exact = [limit for limit in named if limit.cap == (claim.limit or 0) * ONE]
    if not exact and any(limit.live for limit in named):
        return  # a shared limit that has been raised since, or by a grant
    if not exact and any(use.valid and (id, use.key) in agent.tally.totals.spent for id, use in call.each_use()):
        return  # the quota has been edited since, and still explains the refusal
    for limit in exact[:1] or limits:
        use = call.uses.get(limit.id)
        if limit.live or use is None or limit.amount is not None:
            continue
        left = (limit.cap or 0) - agent.tally.count((limit.id, use.key)).used
        # Refunds may have made room since. A refusal that fits no quota cannot be checked, so it costs one call.
        if left > 0 and not (exact and limit.refunds):
            agent.add(Adjusted(limit.id, use.key, use.label, used=left if exact else ONE))
