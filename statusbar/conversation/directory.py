"""The conversations that this process holds in memory.

The cache is bounded. A named conversation that is dropped can be read again from the store, and one with no name from
its history.
"""

import os
from collections import OrderedDict, deque
from threading import Lock, RLock
from typing import Any
from weakref import WeakSet, WeakValueDictionary, finalize

from statusbar.conversation.agent import Agent
from statusbar.journal.format import dumps, hidden_journal
from statusbar.journal.journal import APPROVALS, Journal, stored_name
from statusbar.runtime import Runtime
from statusbar.stores.memory import MemoryStore

MOST_CONVERSATIONS = 1000
MOST_CHARACTERS = 200_000_000


class Directory:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._lock = Lock()
        self._recent: OrderedDict[Agent, int] = OrderedDict()  # with their sizes
        self._size = 0
        self._named: WeakValueDictionary[str, Agent] = WeakValueDictionary()
        self._private: WeakSet[Journal] = WeakSet()
        self.by_parent: WeakValueDictionary[str, Agent] = WeakValueDictionary()  # by the id of a provider's history
        self.unfinished: WeakValueDictionary[str, Any] = WeakValueDictionary()  # exchanges, by their response's id
        self._temporary: WeakSet[Agent] = WeakSet()
        # The names of unreachable conversations that the store in memory has yet to forget.
        self._gone: deque[str] = deque()
        self._is_in_memory = isinstance(runtime.store, MemoryStore)
        _DIRECTORIES.add(self)

    def named(self, id: str, tenant: str | None = None) -> Agent:
        name = stored_name(id, tenant)
        with self._lock:
            agent = self._named.get(name)
            if agent is None:
                self._release()
                agent = self._named[name] = Agent(Journal(self.runtime, id, tenant))
        self.used(agent)
        return agent

    def adopt(self, agent: Agent) -> None:
        """List an agent that has just been given a name."""
        with self._lock:
            self._named[agent.journal.owner] = agent

    def private(self, tenant: str | None = None) -> Agent:
        """A conversation with no id. The cache does not hold it, so it is freed when the application drops it."""
        journal = Journal(self.runtime, None, tenant)
        with self._lock:
            self._private.add(journal)
            self._release()
        if self._is_in_memory and self.runtime.has_own_counters:
            finalize(journal, self._gone.append, journal.owner)
        return Agent(journal)

    def make_temporary(self, agent: Agent) -> bool:
        if not self._is_in_memory or agent.parent or agent.journal.name is None:
            return False
        with self._lock:
            if agent not in self._temporary:
                self._temporary.add(agent)
                finalize(agent, self._gone.append, agent.journal.name)
        return True

    def _release(self) -> None:
        """Make the store forget the unreachable conversations.

        A finalizer cannot do this itself, since the garbage collector may run it inside the store's lock.
        """
        while self._gone:
            if (name := self._gone.popleft()) not in self._named:
                self.runtime.store.forget(name)

    def used(self, agent: Agent) -> None:
        """Mark the conversation as recently used, and drop the oldest ones if the cache is full."""
        while agent.parent:
            agent = agent.parent
        if agent.journal.name is None and not agent.is_unnamed:
            return
        size = sum(
            [one.size for member in (_family(agent) if agent.children else (agent,)) for one in member.histories]
        )
        with self._lock:
            self._size += size - self._recent.pop(agent, 0)
            self._recent[agent] = size
            while len(self._recent) > MOST_CONVERSATIONS or (self._size > MOST_CHARACTERS and len(self._recent) > 1):
                self._size -= self._recent.popitem(last=False)[1]

    def forget(self, id: str, tenant: str | None) -> None:
        name = stored_name(id, tenant)
        self.runtime.store.forget(name)
        self.runtime.store.forget(hidden_journal(name))
        if listed := [one for one, _ in self.runtime.store.counters(APPROVALS) if one.quota == dumps([id, tenant])]:
            self.runtime.store.reset(listed)
        if agent := self._named.get(name):
            with agent.journal.lock:
                agent.journal.clear()
                for one in _family(agent):
                    one.histories, one.held, one.replies = [], {}, {}

    def after_fork(self) -> None:
        """Replace every lock, since the threads that held them do not exist in a forked child."""
        self._lock = Lock()
        agents = {*self._recent, *self._named.values()}
        for agent in agents:
            if agent.journal.name is not None:
                # The fork came in the middle of a step, so the journal is read again.
                if not agent.journal.lock.acquire(blocking=False):
                    agent.journal.clear()
                agent.journal.unsaved = []  # the parent process will write these events
        for journal in {*self._private, *[agent.journal for agent in agents]}:
            journal.lock = RLock()


def _family(agent: Agent) -> list[Agent]:
    return [agent, *[one for child in list(agent.children.values()) for one in _family(child)]]


_DIRECTORIES: WeakSet[Directory] = WeakSet()


def _after_fork() -> None:
    for directory in _DIRECTORIES:
        directory.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
