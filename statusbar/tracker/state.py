"""The frozen snapshot that users see."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, field_validator

from statusbar.tracker.errors import ToolError
from statusbar.tracker.loops import Loop
from statusbar.tracker.tally import Failed, Tally
from statusbar.tracker.targets import name_of
from statusbar.tracker.todos import Todo

_Value = TypeVar("_Value")

# What a store said of the quotas that only it can count: (used, seconds until the next call), or None if it is down.
Readings = Mapping[tuple[str, str], tuple[int, float | None] | None]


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
    used: int | None  # None when the store cannot be read, or no guard charges this window
    limit: int
    opens_in: float | None = None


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

    _read_only = field_validator("calls", "tools")(lambda mapping: _ReadOnlyDict(mapping))


def _public_error(failed: Failed) -> ToolError:
    failure = failed.failure
    if failure.detail:
        return failure.detail.model_copy(update={"arguments": deepcopy(failure.detail.arguments)})
    return ToolError(
        kind=failure.kind,
        message=failure.excerpt,
        hint=failure.hint,
        retryable=failure.retryable,
        frames=(failure.frame,) if failure.frame else (),
        tool=failed.tool,
        streak=failed.streak,
    )


def snapshot(tally: Tally, readings: Readings, max_steps: int | None, bar: str) -> State:
    catalogue = tally.rules.catalogue
    targets: dict[tuple[str, str, str], TargetCount] = {}
    quotas = []
    untouched = [(series.id, "") for series in catalogue.series.values() if series.per is None]
    for key in dict.fromkeys([*tally.targets, *untouched]):
        series, tab = catalogue.series[key[0]], tally.tab(*key)
        per = None if series.per is None else name_of(series.per)
        if per is not None:
            targets[series.tool, per, key[1]] = TargetCount(
                tool=series.tool, target=tab.label, calls=tab.calls, failures=tab.failures, streak=tab.streak
            )
        if quota := series.quota:
            used, opens_in = (readings.get(key) or (None, None)) if series.live else (tab.used, None)
            target = None if per is None else tab.label
            quotas.append(
                QuotaUse(
                    tool=quota.tool,
                    per=per,
                    scope=quota.scope,
                    target=target,
                    used=used,
                    limit=quota.limit,
                    opens_in=opens_in,
                )
            )
    tools = {tool: tab for tool, tab in tally.tools.items() if tab.calls}
    return State(
        calls={tool: tab.calls for tool, tab in tools.items()},
        tools={tool: Count(calls=tab.calls, failures=tab.failures, streak=tab.streak) for tool, tab in tools.items()},
        targets=tuple(targets.values()),
        quotas=tuple(quotas),
        todos=tally.todos,
        errors=tuple(map(_public_error, tally.errors)),
        loops=tally.watch.loops,
        steps=tally.steps,
        steps_left=None if max_steps is None else max(max_steps - tally.steps, 0),
        refused=tally.refused,
        complete=tally.complete,
        bar=bar,
    )
