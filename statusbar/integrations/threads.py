"""A framework's thread, session or run, tied to its conversation in the ledger."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from statusbar.apis.base import Api
from statusbar.bar import StatusBar
from statusbar.ledger.conversation import Conversation
from statusbar.ledger.ledger import Exchange, Ledger
from statusbar.ledger.unnamed import UnnamedConversation

TODO_TOOL = "write_todos"


def ledger_of(bar: StatusBar) -> Ledger:
    if not isinstance(bar, StatusBar):
        raise TypeError(f"expected a StatusBar, not {type(bar).__name__}")
    return bar._ledger


def lacks_todo_tool(ledger: Ledger, tools: Container[Any]) -> bool:
    """An agent that has a TODO tool keeps its own, and the bar reads that."""
    names = ledger.services.settings.todo_tools
    return TODO_TOOL in names and not any(name in tools for name in names)


class Thread:
    """Frameworks run each step in a context of its own, so the conversation is handed on here, never guessed."""

    def __init__(self, ledger: Ledger, api: Api, id: object, conversation: Conversation | None = None) -> None:
        self.ledger, self._api = ledger, api
        self.name = ledger.name.get() or (None if id in (None, "") else str(id))
        self._conversation = conversation

    @property
    def known(self) -> bool:
        return self.name is not None or self._conversation is not None

    @property
    def conversation(self) -> Conversation:
        if self.name is not None:
            return self.ledger.directory.named(self.name, self._api)
        if self._conversation is None:
            self._conversation = UnnamedConversation(self.ledger.services, self._api)
        return self._conversation

    def begin(self, request: Mapping[str, Any]) -> Exchange:
        with self._asking():
            exchange = self.ledger.begin(request, self._api)
        self._conversation = exchange.conversation
        return exchange

    async def abegin(self, request: Mapping[str, Any]) -> Exchange:
        with self._asking():
            exchange = await self.ledger.abegin(request, self._api)
        self._conversation = exchange.conversation
        return exchange

    @contextmanager
    def running(self) -> Iterator[None]:
        """Guarded calls in here are this thread's. The name is not bound, so an agent inside a tool has its own."""
        with self.ledger.latest.bound(self.conversation):
            yield

    def release(self, call_ids: Container[str] | None = None) -> None:
        """Stop holding room for these calls of the batch, or all of it: a person may have turned them down."""
        conversation = self.conversation
        for call in conversation.open_calls:
            if call_ids is None or call.note.id in call_ids:
                call.decided = True

    @contextmanager
    def _asking(self) -> Iterator[None]:
        named = nullcontext() if self.name is None else self.ledger.name.bound(self.name)
        with named, self.ledger.latest.bound(self._conversation):  # type: ignore[arg-type]
            yield
