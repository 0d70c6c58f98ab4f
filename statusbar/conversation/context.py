"""What belongs to the current thread or task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import ref

if TYPE_CHECKING:
    from statusbar.conversation.agent import Agent
    from statusbar.runtime import Runtime

_Value = TypeVar("_Value")
_Values = dict[ref[Any], Any]

TRAILS: ContextVar[_Values] = ContextVar("statusbar_trails")


class Local(Generic[_Value]):
    """A context variable for one object. A `ContextVar` of its own would outlive it in every context that set it."""

    def __init__(self, variable: ContextVar[_Values]) -> None:
        self._variable = variable
        self._key = ref(self)

    def get(self) -> _Value | None:
        values = self._variable.get(None)
        return values.get(self._key) if values else None

    def set(self, value: _Value) -> Token[_Values]:
        alive = {key: other for key, other in self._variable.get({}).items() if key() is not None}
        return self._variable.set({**alive, self._key: value})

    @contextmanager
    def bound(self, value: _Value) -> Iterator[None]:
        token = self.set(value)
        try:
            yield
        finally:
            self._variable.reset(token)


@dataclass(slots=True, eq=False)
class Block:
    """One `with` block of a conversation."""

    agent: "Agent"
    outer: "Block | None"
    void: bool = False  # it was left from another context, so this one could not be put right
    left: bool = False


BLOCKS: ContextVar[Block | None] = ContextVar("statusbar_blocks", default=None)


def innermost_block(runtime: "Runtime") -> Block | None:
    block = BLOCKS.get()
    while block and (block.void or block.agent.runtime is not runtime):
        block = block.outer
    return block
