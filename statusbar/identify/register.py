"""The ids and message objects that belong to one conversation each, and so prove whose a request is."""

import re
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from statusbar.conversation.agent import Agent
from statusbar.journal.journal import Journal
from statusbar.stores.forks import pause_at_fork
from statusbar.tracker.events import CallSummary
from statusbar.tracker.matching import looks_unique

_KEPT_PROOFS = 512  # for each conversation
_KEPT_VOID = 20_000
_FIRST_OF_A_COUNT = re.compile(r"(?:.*\D)?0")


class Proof(NamedTuple):
    # This is False for a user's message and for anything in a first request, which the application may give to every
    # user. Such a proof counts only in a request that extends the conversation's whole history.
    is_own: bool
    # For a message, this is the object itself, kept so that its address is not reused. For an id, it is the signature
    # of the call.
    kept: Any = None


class Unnamed(Agent):
    """A conversation that is known only by its proofs."""

    is_unnamed = True

    def __init__(self, journal: Journal, register: "Register", caller: str) -> None:
        super().__init__(journal)
        self.register, self.caller = register, caller
        self.proofs: dict[Hashable, Proof] = {}
        self.latest: set[Hashable] = set()  # the keys of the proofs in its latest batch of calls
        self.latest_held: Sequence[str] = ()  # the ids of its latest reply, where the provider holds the history
        self.opening: str | None = None  # where its first request ended
        self.was_proven = False  # a request has come back to it with a proof
        self.is_pure = True  # it knows nothing that its history does not show

    def replied(self, calls: Sequence[CallSummary], held_as: Sequence[str] = ()) -> None:
        self.latest_held = held_as or self.latest_held
        if calls:
            self.register.issue(self, calls)


class Register:
    """Knows which conversation owns each proof. A proof that two conversations have had is void for both."""

    def __init__(self) -> None:
        self._lock = Lock()
        pause_at_fork(self)
        self._owners: WeakValueDictionary[Hashable, Unnamed] = WeakValueDictionary()
        self._void: OrderedDict[Hashable, Proof] = OrderedDict()  # the proofs that two conversations have had
        self.counts_repeat = False  # a server gives each conversation the same ids, such as "call_1"

    def pause(self) -> None:
        self._lock.acquire()

    def resume(self) -> None:
        self._lock.release()

    def owner(self, caller: str, key: Hashable) -> Unnamed | None:
        return self._owners.get((caller, key))

    def issue(self, agent: Unnamed, calls: Sequence[CallSummary]) -> None:
        """Note that a reply in this conversation has issued the ids of these calls."""
        for call in calls:
            # A server whose ids start at zero may start again for every reply, including those that we do not see.
            if not looks_unique(call.id) and (
                self.owner(agent.caller, call.id) or _FIRST_OF_A_COUNT.fullmatch(call.id)
            ):
                self.counts_repeat = True
        reply = agent.batch
        if reply and len(reply.calls) > len(calls) and reply.calls[0].id in agent.latest:
            agent.latest.update([call.id for call in calls])  # a stream has completed more calls of the same reply
        else:
            # The latest message objects still count, since these ids may be missing or prove nothing.
            objects = {key for key in agent.latest if isinstance(key, int)}
            agent.latest = {*objects, *[call.id for batch in agent.replies.values() for call in batch.calls]}
        self.claim(agent, {call.id: Proof(True, call.signature) for call in calls if call.id})

    def claim(self, agent: Unnamed, proofs: Mapping[Hashable, Proof]) -> None:
        """Give these proofs to the conversation, or make them void if another conversation has had them."""
        with self._lock:
            for key, proof in proofs.items():
                owner = self._owners.pop((agent.caller, key), agent)
                if owner is agent and (agent.caller, key) not in self._void:
                    self._owners[agent.caller, key] = agent
                    agent.proofs.setdefault(key, proof)
                    continue
                owner.proofs.pop(key, None)
                self._void[agent.caller, key] = proof
                if len(self._void) > _KEPT_VOID:
                    self._void.popitem(last=False)
        if len(agent.proofs) > 2 * max(_KEPT_PROOFS, len(proofs)):
            self.release(agent, keep=max(_KEPT_PROOFS, len(proofs)))

    def release(self, agent: Unnamed, keep: int = 0) -> None:
        """Forget all of a conversation's proofs except the latest `keep`."""
        with self._lock:
            for key in list(agent.proofs)[: len(agent.proofs) - keep]:
                del agent.proofs[key]
                self._owners.pop((agent.caller, key), None)
