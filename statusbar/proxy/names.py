"""Made-up names for the conversations that come with none, and the proofs by which a later request finds one.

A proof is something that the proxy has handed to one conversation alone: a random call id, a tag, or the id of a reply
that the provider holds. Each is stored as a small journal of its own, so a retention clears it as it does any other.
Stored proofs depend on the bytes of `_key`.
"""

from collections.abc import Iterable, Iterator, Sequence
from secrets import token_hex
from weakref import WeakValueDictionary

from statusbar.conversation.agent import Agent
from statusbar.conversation.directory import Directory
from statusbar.journal.format import write_entry
from statusbar.journal.journal import Journal, new_id
from statusbar.proxy.callers import Caller
from statusbar.proxy.errors import store_failed
from statusbar.runtime import Runtime
from statusbar.stores import MemoryStore, StoreError
from statusbar.stores.protocol import Entry
from statusbar.tracker.digests import digest_value
from statusbar.tracker.events import TrackerEvent
from statusbar.turns import Call

_NAME, _TAKEN = "conversation", "taken"  # a proof's one value, and its journal's version

# The conversations of the proofs that are not in the store. They last as long as the directory's cache keeps them.
Unstored = WeakValueDictionary[str, Agent]


class _Draft(Journal):
    """A journal that is not stored until it gets a name, so a request that no other can continue leaves no trace."""

    def __init__(self, runtime: Runtime, tenant: str | None) -> None:
        super().__init__(runtime, f"~{token_hex(12)}", tenant)
        self.name, self.loaded = None, True
        self.unstored_keys: list[str] = []

    def add(self, agent: str, event: TrackerEvent) -> None:
        super().add(agent, event)
        if self.name is None:
            self.unsaved.append((agent, event))


class MadeUpName:
    """Serves one request. Every method may use the store."""

    def __init__(self, directory: Directory, unstored: Unstored, caller: Caller) -> None:
        self._directory, self._runtime, self._unstored, self._caller = directory, directory.runtime, unstored, caller
        self._found_by = ""  # the key of the request's proof, until a newer one is handed out
        self.is_new = False
        self.agent: Agent

    def find(self, proofs: Iterable[str], parent: str | None) -> Agent:
        """The conversation of the first proof that has one, or else a new conversation."""
        agent = self._owner(proofs)
        if agent is None and parent:  # a request may leave out the header of the reply that it continues
            holder = self._directory.by_parent.get(self._caller.id + parent)
            agent = holder if holder and not holder.is_unnamed else None
        if agent is None:
            agent, self.is_new = Agent(_Draft(self._runtime, self._caller.tenant)), True
            agent.is_unnamed = True
        self.agent = agent
        return agent

    def _owner(self, proofs: Iterable[str]) -> Agent | None:
        for key in self._keys_to_try(proofs):
            if not (agent := self._unstored.get(key)):
                try:
                    name = self._runtime.store.lookup(key, [_NAME])[0]
                except StoreError as error:
                    store_failed(self._runtime, None, error)
                    continue
                if not name:
                    continue
                agent = self._directory.named(name, self._caller.tenant)
                agent.is_unnamed = True  # a proxy with another store may have served some of its turns
            self._found_by = key
            return agent
        return None

    def _keys_to_try(self, proofs: Iterable[str]) -> Iterator[str]:
        """The first proof nearly always has an owner, so the history is read only as far as it is needed."""
        tried = set()
        for proof in proofs:
            if proof not in tried:
                tried.add(proof)
                yield self._key(proof)
        if not tried and self._runtime.settings.budget:
            # This key finds nothing. Looking it up stops even a first request while the budget's store is down.
            yield self._key("")

    def keep(self, calls: Sequence[Call]) -> None:
        """Start storing the conversation, since a later request can continue this reply. Call it before any charge."""
        journal = self.agent.journal
        with journal.lock:
            if isinstance(journal, _Draft) and journal.name is None and self._must_last(calls):
                journal.name = journal.owner
                self._directory.adopt(self.agent)
                while journal.unstored_keys:
                    self._store(journal.unstored_keys.pop(), replace=True)

    def _must_last(self, calls: Sequence[Call]) -> bool:
        """Whether to store the conversation. A store in memory has no bound, so it takes only those with a limit."""
        runtime, tools = self._runtime, {*self.agent.journal.totals.calls, *(call.tool for call in calls)}
        has_limit = any(limit.scope == "conversation" for tool in tools for limit in runtime.limits.for_tool(tool))
        # A `Once` stays running, for other conversations too, until this conversation brings the call's result.
        once = [one for one in runtime.rulebook.entries if one.rule.KIND == "once"] if runtime.rulebook else []
        has_limit |= any(limit.covers(tool) for one in once for limit in one.limits.values() for tool in tools)
        return has_limit or bool(runtime.settings.budget) or not isinstance(runtime.store, MemoryStore)

    def give(self, proofs: Sequence[str], *, replace: bool = False) -> bool:
        """Store these proofs, before the agent gets them. Returns False if one of them was given out before."""
        journal = self.agent.journal
        for key in map(self._key, proofs):
            if isinstance(journal, _Draft) and journal.name is None:
                if not replace and (key in self._unstored or self._runtime.store.lookup(key, [_NAME])[0]):
                    return False
                self._unstored[key] = self.agent
                journal.unstored_keys.append(key)
            elif (key in self._unstored and not replace) or not self._store(key, replace=replace):
                return False
            self._found_by = ""
        return True

    @property
    def has_more_to_store(self) -> bool:
        return bool(self.agent.journal.name and (self.agent.journal.unsaved or self._found_by))

    def end(self) -> None:
        """Store what is unsaved. If the agent got no new proof, renew the old one so that it outlasts a retention."""
        journal = self.agent.journal
        if journal.name and journal.unsaved and not journal.failing:
            self.agent.write(journal.save)
        if journal.name and self._found_by:
            self._store(self._found_by, replace=True)

    def _store(self, key: str, *, replace: bool) -> bool:
        store, name = self._runtime.store, str(self.agent.journal.id)
        entry = Entry(key, write_entry(new_id(), [], self._directory.runtime.clock()), values={_NAME: name})
        try:
            stored = store.append(entry, _TAKEN) or (replace and store.append(entry._replace(expects=_TAKEN), _TAKEN))
        except StoreError as error:
            self._unstored[key] = self.agent
            store_failed(self._runtime, name, error)
            return True
        self._unstored.pop(key, None)
        return stored

    def _key(self, proof: str) -> str:
        return f"~{digest_value(['proof', self._caller.id, proof])}"
