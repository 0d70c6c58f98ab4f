"""The frozen snapshot that users see."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, field_validator

from statusbar.tracker.errors import ToolError
from statusbar.tracker.loops import Kind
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
    facts: Mapping[str, Mapping[str, Mapping[str, Any]]] = {}  # by name and by target: the fields that are known

    _read_only = field_validator("calls", "tools", "facts")(lambda mapping: _ReadOnlyDict(mapping))


class Outcome(_Frozen):
    """How one call came out."""

    call_id: str
    tool: str
    refused: bool
    error: ToolError | None


class TurnState(_Frozen):
    """What one turn brought. Unlike a `State`, it does not grow with the conversation."""

    bar: str
    steps: int
    outcomes: tuple[Outcome, ...]
    loops: tuple[Loop, ...]
    todos: tuple[Todo, ...] | None  # None unless this turn wrote the list
