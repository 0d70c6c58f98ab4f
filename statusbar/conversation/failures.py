"""Telling the budget of a request that ends in an exception, and not in a reply."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from statusbar.conversation.agent import Agent
    from statusbar.conversation.bill import Bill


class Outgoing(Protocol):
    """A request that is on its way."""

    agent: "Agent"
    bill: "Bill | None"

    def fail(self, failure: BaseException | int | None) -> None: ...

    async def afail(self, failure: BaseException | int | None) -> None: ...


def without_waiting(agent: "Agent", work: Callable[[], None]) -> None:
    """Run `work` for a task that is being cancelled, which may neither wait again nor hold up the event loop."""
    if agent.runtime.store.blocking:
        agent.runtime.threads.leave(work)
    else:
        work()


class Failing:
    """A `with` or `async with` block that reports its exception as the request's failure, and then lets it go on."""

    def __init__(self, outgoing: Outgoing | None) -> None:
        self._outgoing = outgoing if outgoing and outgoing.bill else None
        self._apart = ExitStack()

    def __enter__(self) -> None:
        if self._outgoing:
            from statusbar.conversation.retries import counted_apart  # only a budget needs it

            self._apart.enter_context(counted_apart(self._outgoing.agent))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._apart.close()
        if error is not None and self._outgoing:
            self._outgoing.fail(error)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._apart.close()
        if error is None or self._outgoing is None:
            return
        if isinstance(error, Exception):
            await self._outgoing.afail(error)  # this frees the reservation before a retry asks for the same room
        else:
            without_waiting(self._outgoing.agent, partial(self._outgoing.fail, None))
