"""The conversations that a thread or task has lately sent requests for."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from statusbar.conversation.agent import Agent
from statusbar.tracker.events import Key

Handle = Callable[[], Agent | None]


class Trail:
    def __init__(self, agents: Sequence[Agent], unshown: Counter[Key] | None = None, *, certain: bool = False) -> None:
        """The agents come newest first. `certain` says that an adapter has told whose the calls are."""
        self._agents = tuple(map(handle_of, agents))
        self.unshown = Counter() if unshown is None else unshown  # used since a request last carried its calls forward
        self.certain = certain

    @property
    def agents(self) -> list[Agent]:
        return [agent for handle in self._agents if (agent := handle())]


def handle_of(agent: Agent) -> Handle:
    """A private conversation goes when its user drops it. Any other must outlast the cache until its calls have run."""
    return ref(agent) if agent.journal.name is None and not agent.follows_history else lambda: agent


def current_requester() -> object:
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    requester = ref(task or threading.current_thread())
    hash(requester)  # which it can only work out while the task is alive
    return requester


def is_alive(requester: Any) -> bool:
    who = requester()
    return who is not None and (who.is_alive() if isinstance(who, threading.Thread) else not who.done())
