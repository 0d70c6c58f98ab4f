"""What belongs to the current thread or task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import ref

if TYPE_CHECKING:
    from statusbar.conversation.agent import Agent
    from statusbar.runtime import Runtime

_Value = TypeVar("_Value")
_Values = dict[ref[Any], Any]

_GENERATORS = 0x20 | 0x200  # CO_GENERATOR and CO_ASYNC_GENERATOR; `inspect` is slow to import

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
    frame: FrameType | None = None  # of the generator that it is in
    paused: tuple["Block", ...] = ()  # those further out whose generators were waiting at a `yield` when it began

    @property
    def is_running(self) -> bool:
        return self.frame is not None and self.frame.f_back is not None


BLOCKS: ContextVar[Block | None] = ContextVar("statusbar_blocks", default=None)


def enter_block(agent: "Agent", frame: FrameType) -> Block:
    block = Block(agent, BLOCKS.get(), frame=frame if frame.f_code.co_flags & _GENERATORS else None)
    block.paused = tuple([one for one in _outwards(block.outer) if one.frame and not one.is_running])
    BLOCKS.set(block)
    return block


def innermost_block(runtime: "Runtime") -> Block | None:
    """Generators on one thread share their context, so one that has resumed comes before the blocks opened since."""
    block = BLOCKS.get()
    while block and (block.void or block.agent.runtime is not runtime):
        block = block.outer
    if block and block.paused:
        return next((one for one in block.paused if one.is_running and one.agent.runtime is runtime), block)
    return block


def _outwards(block: Block | None) -> Iterator[Block]:
    while block:
        yield block
        block = block.outer
