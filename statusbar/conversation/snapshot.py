"""Reading an agent's tally into the `State` that users see."""

from copy import deepcopy
from decimal import Decimal
from typing import Any

from statusbar.conversation.agent import Agent
from statusbar.conversation.readings import read_live
from statusbar.masking import mask_all
from statusbar.projector.counts import Reading
from statusbar.state import Count, Loop, Outcome, QuotaUse, Spent, State, TargetCount, Todo, TurnState
from statusbar.tracker.amounts import number_of, text_of
from statusbar.tracker.errors import ToolError
from statusbar.tracker.events import TurnEnded
from statusbar.tracker.outcomes import NO_STREAK, Failed, streak_key
from statusbar.tracker.targets import name_of
from statusbar.tracker.todos import Task


def _public_error(failed: Failed) -> ToolError:
    failure = failed.failure
    if failure.detail:
        arguments = mask_all(deepcopy(failure.detail.arguments))
        return ToolError(**failure.detail.error._asdict(), tool=failed.tool, arguments=arguments, streak=failed.streak)
    frames = (failure.frame,) if failure.frame else ()
    return ToolError(
        kind=failure.kind,
        message=failure.excerpt,
        hint=failure.hint,
        retryable=failure.retryable,
        frames=frames,
        tool=failed.tool,
        streak=failed.streak,
    )


def _loops(agent: Agent) -> tuple[Loop, ...]:
    loop = agent.tally.outcomes.watch.loop
    return (Loop(kind=loop.kind, tools=loop.tools, count=loop.times, since_step=loop.since_step),) if loop else ()


def _todos(agent: Agent) -> tuple[Todo, ...]:
    return tuple(Todo(content=task.content, status=task.status) for task in agent.tally.plan.todos)


def _facts(agent: Agent) -> dict[str, dict[str, Any]]:
    entries = agent.runtime.rulebook.facts if agent.runtime.rulebook else {}
    marks = agent.journal.totals.marks.whole() if entries else {}
    return {
        name: {mark.label: deepcopy(mark.note) for key, mark in marks.items() if key[0] in entry.ids.values()}
        for name, entry in entries.items()
    }


def turn_state_of(agent: Agent, bar: str, todos_before: tuple[Task, ...]) -> TurnState:
    tally, outcomes = agent.tally, []
    for answer in tally.outcomes.unreported:
        call, streak = answer.call, tally.outcomes.streaks[streak_key(answer.call, tally.rules)]
        error = _public_error(Failed(call.tool, answer.failure, streak.kind_turns or 1)) if answer.failure else None
        outcomes.append(Outcome(call_id=call.id, tool=call.tool, refused=answer.refused, error=error))
    todos = None if tally.plan.todos is todos_before else _todos(agent)
    return TurnState(bar=bar, steps=tally.steps, outcomes=tuple(outcomes), loops=_loops(agent), todos=todos)


def state_of(agent: Agent, bar: str) -> State:
    """The agent's state. This ends the turn that is under way, so call it on a scratch copy of the agent."""
    agent.prepare()
    tally, runtime = agent.tally, agent.runtime
    agent.add(TurnEnded(model=not tally.histories.end and bool(tally.outcomes.this_turn())))
    counts, failed = tally.totals.counts.whole(), tally.outcomes.streaks.whole()
    untouched = [(limit.id, "") for limit in runtime.limits.values() if limit.per is None]
    keys = [key for key in dict.fromkeys([*counts, *untouched]) if key[0] in runtime.limits]
    keys = [key for key in keys if not runtime.limits[key[0]].role]
    keys = [key for key in keys if not key[1] or counts[key].label]  # not those whose calls were all cancelled
    readings = read_live(agent.journal, keys)
    targets: dict[tuple[str, str, str], TargetCount] = {}
    quotas = []
    for key in keys:
        limit, count, streak = (
            runtime.limits[key[0]],
            counts.get(key, tally.totals.counts[key]),
            failed.get(key, NO_STREAK),
        )
        tool, per = " or ".join(limit.tools), None if limit.per is None else name_of(limit.per)
        if per is not None:
            targets[tool, per, key[1]] = TargetCount(
                tool=tool, target=count.label, calls=count.calls, failures=streak.failures, streak=streak.turns
            )
        if limit.cap is not None:
            reading = readings.get(key) if limit.live else Reading(count.used, count.granted)
            cap = count.with_approvals(limit, limit.cap + reading.granted, reading.used) if reading else limit.cap
            quotas.append(
                QuotaUse(
                    tool=tool,
                    per=per,
                    scope=limit.scope,
                    target=None if per is None else count.label,
                    used=number_of(reading.used) if reading else None,
                    limit=number_of(cap),
                    opens_in=reading.opens_in if reading else None,
                    name=limit.id,
                )
            )
    streaks = {tool: tally.outcomes.streaks["", tool] for tool, calls in tally.tools.items() if calls}
    spending, max_steps = tally.totals.spending, runtime.settings.max_steps
    seconds = 0.0 if spending.started is None else runtime.clock() - spending.started
    left = [int(allowance.left) for allowance in agent.allowances() if allowance.kind == "steps"]
    left += [] if max_steps is None else [max_steps - tally.steps]
    return State(
        calls={tool: tally.tools[tool] for tool in streaks},
        tools={
            tool: Count(calls=tally.tools[tool], failures=one.failures, streak=one.turns)
            for tool, one in streaks.items()
        },
        targets=tuple(targets.values()),
        quotas=tuple(quotas),
        todos=_todos(agent),
        errors=tuple(map(_public_error, tally.outcomes.errors)),
        loops=_loops(agent),
        steps=tally.steps,
        steps_left=max(min(left), 0) if left else None,
        refused=tally.refused,
        complete=tally.histories.complete,
        bar=bar,
        facts=_facts(agent),
        spent=Spent(
            steps=spending.used.steps,
            tokens=spending.used.tokens,
            usd=Decimal(text_of(spending.used.usd)),
            seconds=seconds,
            estimated=spending.estimates > 0,
        )
        if runtime.settings.budget
        else None,
    )
