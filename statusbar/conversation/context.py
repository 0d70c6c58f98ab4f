"""The `with` blocks of conversations that the current thread or task is in."""

from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

from statusbar.conversation.agent import Agent
from statusbar.runtime import Runtime

_GENERATORS = 0x20 | 0x200  # CO_GENERATOR and CO_ASYNC_GENERATOR; `inspect` is slow to import


class Block:
    """One `with` block of a conversation."""

    def __init__(self, agent: Agent, outer: "Block | None", frame: FrameType | None = None) -> None:
        self.agent, self.outer = agent, outer
        self.frame = frame  # of the generator that the block is in, if it is in one
        self.left = False
        self.void = False  # whether it was left from another context, whose variable could not be reset from there
        self.paused: tuple[Block, ...] = ()  # the outer blocks whose generators were waiting at a `yield` when it began

    @property
    def is_running(self) -> bool:
        return self.frame is not None and self.frame.f_back is not None


BLOCKS: ContextVar[Block | None] = ContextVar("statusbar_blocks", default=None)


def enter_block(agent: Agent, frame: FrameType) -> Block:
    block = Block(agent, BLOCKS.get(), frame=frame if frame.f_code.co_flags & _GENERATORS else None)
    block.paused = tuple([one for one in _outwards(block.outer) if one.frame and not one.is_running])
    BLOCKS.set(block)
    return block


def innermost_block(runtime: Runtime) -> Block | None:
    """The innermost `with` block of this bar.

    Generators on one thread share their context. So the block of a generator that has resumed takes precedence over any
    block that was opened while it waited.
    """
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
