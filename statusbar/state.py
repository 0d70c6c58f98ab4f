"""The frozen snapshot that users see."""

from collections.abc import Mapping
from copy import deepcopy
from decimal import Decimal
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, field_validator

from statusbar.conversation.agent import Agent
from statusbar.conversation.readings import read_live
from statusbar.projector.counts import Reading
from statusbar.tracker.amounts import number_of, text_of
from statusbar.tracker.errors import ToolError
from statusbar.tracker.events import TurnEnded
from statusbar.tracker.loops import Kind
from statusbar.tracker.tally import NO_STREAK, Failed
from statusbar.tracker.targets import name_of
from statusbar.tracker.todos import Status

_Value = TypeVar("_Value")


class _ReadOnlyDict(dict[str, _Value]):
    """A dict, so that it compares and serialises as one."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a State is a frozen snapshot")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Count(_Frozen):
    calls: int
    failures: int
    streak: int


class TargetCount(Count):
    tool: str
    target: str


class QuotaUse(_Frozen):
    tool: str
    per: str | None
    scope: str
    target: str | None
    used: int | Decimal | None  # None when the store cannot be read, or no guard charges this window
    limit: int | Decimal  # with what has been granted
    opens_in: float | None = None
    name: str = ""


class Todo(_Frozen):
    content: str
    status: Status


class Loop(_Frozen):
    kind: Kind
    tools: tuple[str, ...]
    count: int
    since_step: int


class Spent(_Frozen):
    """Of the budget, by a conversation and its children."""

    steps: int
    tokens: int
    usd: Decimal
    seconds: float
    estimated: bool


class State(_Frozen):
    """Where a conversation stands."""

    calls: Mapping[str, int]
    tools: Mapping[str, Count]
    targets: tuple[TargetCount, ...]
    quotas: tuple[QuotaUse, ...]
    todos: tuple[Todo, ...]
    errors: tuple[ToolError, ...]
    loops: tuple[Loop, ...]
    steps: int
    steps_left: int | None
    refused: int
    complete: bool
    bar: str
    spent: Spent | None = None

    _read_only = field_validator("calls", "tools")(lambda mapping: _ReadOnlyDict(mapping))


def _public_error(failed: Failed) -> ToolError:
    failure = failed.failure
    if failure.detail:
        arguments = deepcopy(failure.detail.arguments)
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


def state_of(agent: Agent, bar: str) -> State:
    """Call it on a scratch copy: it ends the turn under way."""
    agent.catch_up_limits()
    tally, runtime = agent.tally, agent.runtime
    agent.add(TurnEnded(model=not tally.end and any(not attempt.old for attempt in tally.attempts.values())))
    counts, failed = tally.totals.counts.whole(), tally.streaks.whole()
    untouched = [(limit.id, "") for limit in runtime.limits.values() if limit.per is None]
    keys = [key for key in dict.fromkeys([*counts, *untouched]) if key[0] in runtime.limits]
    keys = [key for key in keys if not key[1] or counts[key].label]  # not those whose calls were all withdrawn
    readings = read_live(agent.journal, keys)
    targets: dict[tuple[str, str, str], TargetCount] = {}
    quotas = []
    for key in keys:
        limit, count, streak = runtime.limits[key[0]], counts.get(key) or tally.count(key), failed.get(key, NO_STREAK)
        tool, per = " or ".join(limit.tools), None if limit.per is None else name_of(limit.per)
        if per is not None:
            targets[tool, per, key[1]] = TargetCount(
                tool=tool, target=count.label, calls=count.calls, failures=streak.failures, streak=streak.turns
            )
        if limit.cap is not None:
            reading = readings.get(key) if limit.live else Reading(count.used, count.granted)
            quotas.append(
                QuotaUse(
                    tool=tool,
                    per=per,
                    scope=limit.scope,
                    target=None if per is None else count.label,
                    used=number_of(reading.used) if reading else None,
                    limit=number_of(limit.cap + (reading.granted if reading else 0)),
                    opens_in=reading.opens_in if reading else None,
                    name=limit.id,
                )
            )
    streaks = {tool: tally.streaks["", tool] for tool, calls in tally.tools.items() if calls}
    loop, spending, max_steps = tally.watch.loop, tally.totals.spending, runtime.settings.max_steps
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
        todos=tuple(Todo(content=task.content, status=task.status) for task in tally.todos),
        errors=tuple(map(_public_error, tally.errors)),
        loops=(Loop(kind=loop.kind, tools=loop.tools, count=loop.times, since_step=loop.since_step),) if loop else (),
        steps=tally.steps,
        steps_left=max(min(left), 0) if left else None,
        refused=tally.refused,
        complete=tally.complete,
        bar=bar,
        spent=Spent(
            steps=spending.steps,
            tokens=spending.tokens,
            usd=Decimal(text_of(spending.usd)),
            seconds=seconds,
            estimated=spending.estimated,
        )
        if runtime.settings.budget
        else None,
    )
