"""Keeping slow work off the event loop, on threads that are not the application's own."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future, ThreadPoolExecutor

_Result = TypeVar("_Result")
_MOST_THREADS = 16
_WOKEN_AT_ONCE = 4  # callers, in one pass of the event loop
# Reading a value of this size takes about a millisecond, which is ten times the cost of going to a thread.
_MOST_CHARACTERS, _CHARACTERS_A_PART = 50_000, 50
_SCALARS = (int, float, bool, type(None))


class Threads:
    """A bar's own thread pool, so that a store which hangs holds up nothing but that bar's work."""

    def __init__(self) -> None:
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, since a fork takes no threads along
        # The callers whose work is done, and who have yet to be woken.
        self._waiting: dict[asyncio.AbstractEventLoop, deque[asyncio.Future[None]]] = {}

    def start(self, work: Callable[[], _Result]) -> "Future[_Result]":
        from concurrent.futures import ThreadPoolExecutor

        pid = os.getpid()
        pool = self._pools.get(pid) or self._pools.setdefault(pid, ThreadPoolExecutor(_MOST_THREADS, "statusbar"))
        return pool.submit(copy_context().run, work)

    def leave(self, work: Callable[[], object]) -> None:
        """Start the work without waiting for it, as a task that has been cancelled must."""
        with suppress(RuntimeError):  # the interpreter is shutting down
            self.start(work)

    def wait(self) -> None:
        """Wait until all the work that has been started is done."""
        if pool := self._pools.pop(os.getpid(), None):
            pool.shutdown()

    async def run(self, work: Callable[[], _Result], undo: Callable[[_Result], object] | None = None) -> _Result:
        """Await the work on a thread. It is done even if the caller is cancelled, and its result goes to `undo`."""
        import asyncio

        if (loop := asyncio._get_running_loop()) is None:  # another library's loop, which asyncio could not wake
            return work()
        future, waiter = self.start(work), loop.create_future()
        future.add_done_callback(partial(self._done, waiter))
        try:
            await waiter
        except asyncio.CancelledError:
            if undo:
                future.add_done_callback(partial(self._undo, undo))
            raise
        return future.result()

    def _done(self, waiter: "asyncio.Future[None]", _: object) -> None:
        with suppress(RuntimeError):  # the loop has been closed
            waiter.get_loop().call_soon_threadsafe(self._queue, waiter)

    def _queue(self, waiter: "asyncio.Future[None]") -> None:
        loop = waiter.get_loop()
        if loop in self._waiting:
            self._waiting[loop].append(waiter)
        else:
            self._waiting[loop] = deque([waiter])
            self._wake(loop)

    def _wake(self, loop: "asyncio.AbstractEventLoop") -> None:
        """Wake a few callers in each pass of the event loop.

        When a store times out, all its callers are done at once, and would hold up the loop if they all went on
        together.
        """
        if not (waiting := self._waiting[loop]):
            del self._waiting[loop]
            return
        for _ in range(min(len(waiting), _WOKEN_AT_ONCE)):
            if not (waiter := waiting.popleft()).done():
                waiter.set_result(None)
        loop.call_soon(self._wake, loop)

    def _undo(self, undo: Callable[[_Result], object], done: "Future[_Result]") -> None:
        if done.exception() is None:
            self.leave(partial(undo, done.result()))


def postpone_cancellation(caught: BaseException) -> None:
    """Make a cancellation that has just been caught strike again at the task's next wait."""
    import asyncio

    def cancel_again(task: "asyncio.Task[Any]") -> None:
        if task.cancelling():  # else the block with the deadline has ended meanwhile
            task.uncancel()
            task.cancel(*caught.args[:1])  # anyio knows its own cancellations by their message

    if task := asyncio.current_task():
        task.get_loop().call_soon(cancel_again, task)


def is_large(value: Any) -> bool:
    """Whether reading it would hold the event loop for too long. This looks at no more of it than it must."""
    room, parts = _MOST_CHARACTERS, [value]
    while parts and room > 0:
        part, room = parts.pop(), room - _CHARACTERS_A_PART
        if (kind := type(part)) is str or kind is bytes or kind is bytearray:
            room -= len(part)
        elif kind not in _SCALARS:
            try:
                parts += islice(_inside(part), max(room, 0) // _CHARACTERS_A_PART + 2)
            except Exception:  # it may be anything that a tool returns
                continue
    return room <= 0


def _inside(value: Any) -> Iterable[Any]:
    """The parts of a value. None of its own code is run, since that could use up a stream or wake a lazy proxy."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    for base in (list, tuple, set, frozenset, deque):
        if issubclass(kind, base):
            return base.__iter__(value)
    if issubclass(kind, str):
        return [str.__str__(value)]
    if issubclass(kind, BaseException):
        return [value.args]
    if fields := getattr(kind, "__dataclass_fields__", None):  # it may have slots in place of a `__dict__`
        return [object.__getattribute__(value, name) for name in fields]
    return [object.__getattribute__(value, "__dict__")]
