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
    """How the calls to one tool have gone.

    Attributes:
        calls: How many calls were made.
        failures: How many of them failed.
        streak: In how many of the model's turns in a row it has failed. Several failures in one turn count as one.
    """

    calls: int
    failures: int
    streak: int


class TargetCount(Count):
    """How the calls to one tool for one target have gone.

    Attributes:
        tool: The tool's name.
        target: The target, as it was first written.
    """

    tool: str
    target: str


class QuotaUse(_Frozen):
    """How much of one quota has been used for one target.

    Attributes:
        tool: The tool that the quota is on.
        per: The name of the argument that holds the target, if the quota has one.
        scope: The quota's scope.
        target: The target, if the quota has a `per`.
        used: The number of calls, or the sum of their amounts. It is `None` if the store is down, or if the quota has a
            window and no guard of this bar counts its calls.
        limit: The quota's limit, with any grants added.
        opens_in: For a full quota with a window, the seconds until another call fits.
        name: The quota's name.
    """

    tool: str
    per: str | None
    scope: str
    target: str | None
    used: int | Decimal | None
    limit: int | Decimal
    opens_in: float | None = None
    name: str = ""


class Todo(_Frozen):
    """One item of the model's TODO list.

    Attributes:
        content: What is to be done, in the model's words.
        status: How far the model says that it has come.
    """

    content: str
    status: Status


class Loop(_Frozen):
    """A loop that the agent is in. `LoopRule` has the thresholds.

    Attributes:
        kind: `"repeat"` is one call with the same result, and `"same_call"` is one call with changing results.
            `"cycle"` is a block of turns that comes round, and `"same_error"` is one error under changing arguments.
        tools: The tools that are called in the loop.
        count: How many times it has repeated.
        since_step: The model's turn in which it began.
    """

    kind: Kind
    tools: tuple[str, ...]
    count: int
    since_step: int


class Spent(_Frozen):
    """What a conversation and its children have spent of their budget.

    Attributes:
        steps: The model's turns.
        tokens: The input and output tokens.
        usd: The cost in US dollars.
        seconds: The time since the first request.
        estimated: Whether part of this is an estimate, because some request's usage has not been reported.
    """

    steps: int
    tokens: int
    usd: Decimal
    seconds: float
    estimated: bool


class State(_Frozen):
    """A snapshot of one conversation, from `state`. It cannot be changed, and later calls do not update it.

    Attributes:
        calls: The number of calls to each tool, by the tool's name.
        tools: The calls and failures of each tool, by the tool's name.
        targets: The calls and failures for each target of each tool.
        quotas: How much of each quota is used, for each target.
        todos: The model's TODO list.
        errors: The latest 1,000 failures, or the latest 100 if the conversation was opened from a checkpoint in the
            store. One that was read from the store has only an excerpt of its message, and no arguments.
        loops: The loops that the agent is in at present.
        steps: How many turns the model has taken.
        steps_left: How many turns are left under `max_steps` or the budget's `steps`, if either is set.
        refused: How many calls were refused.
        complete: Whether all earlier calls are known. They are not if the provider holds a history that was never seen
            here.
        bar: The text of the newest bar.
        spent: What has been spent of the budget, if there is one.
        facts: The fields that each `Fact` has kept, as `facts[name][target][field]`.
    """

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
    facts: Mapping[str, Mapping[str, Mapping[str, Any]]] = {}

    _read_only = field_validator("calls", "tools", "facts")(lambda mapping: _ReadOnlyDict(mapping))


class Outcome(_Frozen):
    """How one call of a turn came out.

    Attributes:
        call_id: The model's id for the call.
        tool: The tool's name.
        refused: Whether the result is a refusal.
        error: What went wrong, if the call failed.
    """

    call_id: str
    tool: str
    refused: bool
    error: ToolError | None


class TurnState(_Frozen):
    """What one turn changed, from `Conversation.add_turn`. Unlike a `State`, it does not grow with the conversation.

    Attributes:
        bar: The bar on the turn's last message, or `""` if it has none.
        steps: How many turns the model has taken so far.
        outcomes: One for each result in the turn that answers a call.
        loops: The loops that the agent is in after this turn.
        todos: The TODO list if this turn wrote it, and otherwise `None`.
    """

    bar: str
    steps: int
    outcomes: tuple[Outcome, ...]
    loops: tuple[Loop, ...]
    todos: tuple[Todo, ...] | None
