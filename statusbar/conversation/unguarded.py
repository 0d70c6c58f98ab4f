"""Counting a call that no guard saw: one of a tool that has none, or one from before we were there."""

from typing import Any

from statusbar.conversation.agent import Agent
from statusbar.tracker import refusals
from statusbar.tracker.amounts import ONE
from statusbar.tracker.events import Adjusted, CallSummary, Failure, Ran, Use
from statusbar.tracker.limits import Limit
from statusbar.tracker.refusals import over_limit, read_refusal, subject_of


def count(
    agent: Agent,
    call: CallSummary,
    arguments: Any = None,
    answer: tuple[Any, Failure | None] | None = None,
    *,
    ticket: str = "",
    live: bool = True,
) -> None:
    """Count the call. `answer` holds its result and its failure, if it has a result.

    A `live` call has only just run, so it is reported if it passed a limit.
    """
    if not agent.runtime.ruled.isdisjoint(call.uses):
        from statusbar.conversation import marking, ruling

        # A failure may be the loop's own way of turning the call down.
        may_have_harmed = agent.unheld is not None and answer is not None and answer[1] is None
        if live and agent.journal.writes and (may_have_harmed or agent.runtime.settings.mode != "enforce"):
            ruling.judge_unguarded(agent, call, arguments)
        marking.counted(agent, call, answer, live=live)
    agent.add(Ran(ticket, call))
    for id, use in call.each_use():
        limit = agent.runtime.limits.get(id)
        if limit and limit.refunds and answer and answer[1] and answer[1].firm:
            agent.add(Adjusted(id, use.key, use.label, used=-use.amount))
        elif limit and limit.cap is not None and live and not limit.window:
            _report_overrun(agent, call, limit, use)


def answer_uncounted(agent: Agent, call: CallSummary, arguments: Any, result: Any, failed: bool | None) -> None:
    """Take in the result of a call to a guarded tool that was never admitted. The call is not counted."""
    agent.add(agent.answer("", without_new_targets(agent, call), arguments, result, failed)._replace(is_counted=False))


def without_new_targets(agent: Agent, call: CallSummary) -> CallSummary:
    """A call that counts nothing must not give the bar a row for a target that no call has had."""
    counts = agent.journal.totals.counts
    uses = {id: use._replace(others=()) for id, use in call.uses.items() if counts[id, use.key].calls}
    return call._replace(uses=uses)


def _report_overrun(agent: Agent, call: CallSummary, limit: Limit, use: Use) -> None:
    counted = agent.journal.totals.counts[limit.id, use.key]
    cap = (limit.cap or 0) + counted.granted
    if counted.used <= cap and use.valid:
        return
    if not limit.refuses and agent.journal.writes:
        reason = over_limit(limit, cap, counted.used - use.amount, use)
        agent.report("would_refuse", reason=reason, limit=limit.id, target=use.label, **agent.about(call, limit.id))
    elif use.valid:
        agent.warn(
            (limit.id, "unguarded"),
            f"A call to {call.tool!r} went past the quota {limit.id!r}, and no guard of this conversation saw it. "
            "The bar only informs: guard the tool with chat.guard(tool), or ask chat.admit before running it.",
        )


def is_believable_refusal(agent: Agent, call: CallSummary, result: Any) -> bool:
    """Whether to believe a refusal that a history shows but that no event records.

    A refused call is not counted, so a tool that returned a forged refusal would get its calls for free. A refusal is
    therefore believed only if these settings could have produced it.
    """
    if (claim := read_refusal(result)) is None:
        return False
    runtime, tally = agent.runtime, agent.tally
    limits = [limit for limit in runtime.limits.for_tool(call.tool) if limit.cap is not None and limit.id in call.uses]
    if claim.limit is not None:
        return bool(limits)
    if any(id in runtime.ruled and runtime.limits[id].refuses for id in call.uses):
        return True  # a rule's verdict may have depended on anything
    if claim.subject.startswith(refusals.OUTAGE):  # the store that would have recorded it was down
        return agent.journal.name is not None or any(limit.live for limit in limits)
    if claim.subject == refusals.NO_BUDGET:
        return runtime.settings.budget is not None
    if claim.subject == refusals.STUCK:
        return runtime.rules.loop_rule(call.tool).block and call.likeness in tally.outcomes.stuck
    if claim.subject == refusals.LOOP:
        loop = tally.outcomes.watch.loop
        return runtime.rules.loop_rule(call.tool).block and loop is not None and call.likeness in loop.calls
    for limit in limits:
        use = call.uses[limit.id]
        too_much = limit.live or tally.totals.counts[limit.id, use.key].used + use.amount > (limit.cap or 0)
        if not use.valid or (too_much and (limit.amount is not None or use.amount > ONE)):
            return True
    return False


def honour(agent: Agent, call: CallSummary, result: Any) -> None:
    """Raise the count to the limit that a believed refusal says was reached.

    This keeps the count right if a trim has removed the earlier calls. A forged refusal can only take calls away.
    """
    if (claim := read_refusal(result)) is None or claim.limit is None:
        return
    limits = [limit for limit in agent.runtime.limits.for_tool(call.tool) if limit.cap is not None]
    named = [limit for limit in limits if subject_of(limit) == claim.subject]
    exact = [limit for limit in named if limit.cap == (claim.limit or 0) * ONE]
    if not exact and any(limit.live for limit in named):
        return  # the refusal was for a shared limit, which has since been changed or had a grant
    if not exact and any(use.valid and (id, use.key) in agent.tally.totals.spent for id, use in call.each_use()):
        return  # the quota has been edited since, and still explains the refusal
    for limit in exact[:1] or limits:
        use = call.uses.get(limit.id)
        if limit.live or use is None or limit.amount is not None:
            continue
        left = (limit.cap or 0) - agent.tally.totals.counts[limit.id, use.key].used
        # Refunds may have made room since. A refusal that fits no quota cannot be checked, so it costs one call.
        if left > 0 and not (exact and limit.refunds):
            agent.add(Adjusted(limit.id, use.key, use.label, used=left if exact else ONE))
