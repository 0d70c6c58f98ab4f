"""A framework's thread, session or run, tied to its conversation."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from statusbar.apis.base import Api
from statusbar.bar import StatusBar
from statusbar.conversation.agent import Agent
from statusbar.conversation.directory import Directory
from statusbar.conversation.exchange import Exchange, Requester
from statusbar.conversation.routing import Trail
from statusbar.history.unnamed import new_unnamed

TODO_TOOL = "write_todos"


def directory_of(bar: StatusBar) -> Directory:
    if not isinstance(bar, StatusBar):
        raise TypeError(f"expected a StatusBar, not {type(bar).__name__}")
    return bar._directory


def lacks_todo_tool(directory: Directory, tools: Container[Any]) -> bool:
    """An agent that has a TODO tool keeps its own, and the bar reads that."""
    settings = directory.runtime.settings
    names = settings.todo_tools
    return settings.mode != "observe" and TODO_TOOL in names and not any(name in tools for name in names)


class Thread:
    """Frameworks run each step in a context of its own, so the conversation is handed on here, never guessed."""

    def __init__(self, directory: Directory, api: Api, id: object, conversation: Agent | None = None) -> None:
        self.directory, self._api = directory, api
        self._agent = directory.in_context() or (conversation if id in (None, "") else directory.named(str(id)))
        self.name = self._agent.journal.owner if self._agent and not self._agent.follows_history else None

    @property
    def known(self) -> bool:
        return self._agent is not None

    @property
    def conversation(self) -> Agent:
        if self._agent is None:
            self._agent = new_unnamed(self.directory.runtime, self._api)
        return self._agent

    def begin(self, request: Mapping[str, Any]) -> Exchange:
        with self.running() if self._agent else self._apart():
            exchange = Requester(self.directory, self._agent).begin(request, self._api, ())
        self._agent = exchange.agent
        return exchange

    async def abegin(self, request: Mapping[str, Any]) -> Exchange:
        with self.running() if self._agent else self._apart():
            exchange = await Requester(self.directory, self._agent).abegin(request, self._api, ())
        self._agent = exchange.agent
        return exchange

    @contextmanager
    def running(self) -> Iterator[None]:
        """Guarded calls in here are this thread's. The name is not bound, so an agent inside a tool has its own."""
        with self.directory.router.trail.bound(Trail((self.conversation,), certain=True)):
            yield

    def release(self, call_ids: Container[str] | None = None) -> None:
        """Stop waiting for these calls of the batch, or all of it: a person may have turned them down."""
        for call in self.conversation.open_calls():
            if call_ids is None or call.call.id in call_ids:
                call.decided = True

    @contextmanager
    def _apart(self) -> Iterator[None]:
        with self.directory.router.trail.bound(Trail(())):
            yield
