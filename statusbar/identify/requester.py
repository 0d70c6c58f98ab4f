"""The way in for a request with no name: find its conversation, and then serve it as any other."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from statusbar.apis.base import Api
from statusbar.conversation.agent import Agent
from statusbar.conversation.context import innermost_block
from statusbar.conversation.directory import Directory
from statusbar.conversation.exchange import Sent
from statusbar.conversation.gate import NoConversation
from statusbar.conversation.requester import Requester, Route
from statusbar.conversation.sync import Sync
from statusbar.history.alignment import bare_id
from statusbar.history.transcript import copy_message, read_message
from statusbar.identify.cache import HistoryCache
from statusbar.identify.origin import callers_messages
from statusbar.identify.register import Proof, Register, Unnamed
from statusbar.tracker.matching import looks_unique
from statusbar.tracker.rules import signature_of

if TYPE_CHECKING:
    from statusbar.state import State

_Request = Mapping[str, Any]
_SEARCHED_BATCHES = 8  # other workers may have served the latest batches, so earlier ones are searched too
_SHARED: WeakKeyDictionary[Directory, tuple[Register, HistoryCache]] = WeakKeyDictionary()  # one pair for each bar


class UnnamedRequester(Requester):
    def __init__(self, directory: Directory, caller: str = "", tenant: str | None = None) -> None:
        super().__init__(directory, None, caller)
        self._register, self._cache = _SHARED.get(directory) or _SHARED.setdefault(
            directory, (Register(), HistoryCache())
        )
        self._tenant = tenant

    def objects(self, package: str) -> Sequence[Any]:
        return () if self._given() else callers_messages(package)

    def state(self, request: _Request, api: Api) -> "State":
        with self._proven(request, api, api.messages(request)) as agent:
            return self._look(agent or self._new(), request, api)

    def _send(self, request: _Request, api: Api, objects: Sequence[Any] | None, route: Route) -> Sent:
        messages = api.messages(request)
        objects = messages if objects is None else objects if len(objects) == len(messages) else ()
        with self._proven(request, api, objects) as agent:
            if agent:
                return self._go_on(agent, request, api, objects, route)
        runtime, offered = self.runtime, api.offered_tools(request) or ()
        if api.parent(request) and runtime.settings.budget and not route.awaits_reply:
            self._refuse_to_refill()
        if api.parent(request) or runtime.settings.budget:
            return self._warn_of_loss(self._go_on(self._new(), request, api, objects, route))
        # If the newest bar has live values, such as a shared count, a cached copy of it would be stale.
        earlier = messages[:-1] if runtime.changes_with_time else messages
        cached = self._cache.take(self.caller, api, offered, earlier) or self._new()
        with cached.journal.lock:
            if cached.histories and not (cached.is_pure and _extends(cached, api, messages)):
                cached = self._new()
            elif _may_be_anothers(cached, messages):
                cached = self._twin_of(cached)
            self._register.release(cached)
            if not route.awaits_reply and not runtime.changes_with_time:
                return self._go_on(cached, request, api, objects, route)
            # This conversation will learn more than its history shows, so the cache keeps a twin that does not.
            sent = self._go_on(self._twin_of(cached), request, api, objects, route)
            self._follow_silently(cached, api, messages, offered)
        return self._warn_of_loss(sent)

    def _refuse_to_refill(self) -> None:
        """`project` sees no reply, so each request that names a held history would get a new budget."""
        if self.runtime.settings.mode == "enforce":
            raise NoConversation(
                "This request continues a history that the provider holds, and bar.project cannot tell whose budget "
                "it spends. Use chat = bar.conversation(id), and then chat.project(request)."
            )

    def _given(self) -> Agent | None:
        block = innermost_block(self.runtime)
        return self.agent or (block.agent if block else None)

    @contextmanager
    def _proven(self, request: _Request, api: Api, objects: Sequence[Any]) -> Iterator[Agent | None]:
        """Yields the request's conversation, or None if nothing proves which it is.

        A conversation that was found by a proof stays locked, so that no other request can change it meanwhile.
        """
        given, messages = self._given(), api.messages(request)
        if given or (parent := api.parent(request)):
            yield given or self._holder_of(parent or "")
            return
        for key, signature in self._keys(api, messages, objects):
            if agent := self._register.owner(self.caller, key):
                with agent.journal.lock:
                    proof = agent.proofs.get(key)
                    if proof and signature in (None, proof.kept) and _continues(agent, key, proof, api, messages):
                        agent.was_proven = True
                        yield agent
                        return
        yield None

    def _holder_of(self, parent: str) -> Agent | None:
        holder = self.directory.by_parent.get(self.caller + parent)
        if isinstance(holder, Unnamed):
            return holder if parent in holder.latest_held or _knows_more(holder) else None
        return None if holder is None or holder.is_unnamed else holder

    def _keys(self, api: Api, messages: list[Any], objects: Sequence[Any]) -> Iterator[tuple[Hashable, str | None]]:
        """Yields each id and object in the latest batches that may be a proof, the latest first.

        An id that is only a counter, such as "call_7", comes with the signature that its call must have.
        """
        batches, most, has_calls = 0, _SEARCHED_BATCHES, False
        trusts_counts = not self._register.counts_repeat
        for index in reversed(range(len(messages))):
            if objects:
                yield id(objects[index]), None
            item = read_message(api, copy_message(messages[index]))[0]
            if has_calls and item.role != "model":
                batches, has_calls = batches + 1, False
            yield from [(one.call_id, None) for one in item.results if looks_unique(one.call_id)]
            for call in item.calls:
                if looks_unique(call.id):
                    yield call.id, None
                    continue
                most = 2
                if trusts_counts and not batches:
                    yield call.id, signature_of(call.tool, call.arguments)
            if batches >= most:
                return
            has_calls |= bool(item.calls)

    def _go_on(self, agent: Agent, request: _Request, api: Api, objects: Sequence[Any], route: Route) -> Sent:
        """Serve the request in this conversation. If it has no name, also record its proofs and whether it is pure."""
        if not isinstance(agent, Unnamed):
            return self._serve(agent, request, api, route)
        with agent.journal.lock:
            offered, is_first = agent.offered, not agent.histories
            sent = self._serve(agent, request, api, route)
            transcript = agent.histories[0]
            agent.opening = transcript.end if agent.opening is None else agent.opening
            has_grown = (
                len(agent.histories) == 1 and not transcript.was_edited and (is_first or offered == agent.offered)
            )
            agent.is_pure &= has_grown and not route.awaits_reply and not self.runtime.changes_with_time
            if not api.parent(request):
                self._claim_last_turn(agent, objects)
                if agent.is_pure:
                    self._cache.put(agent, api, api.messages(request))
        return sent

    def _claim_last_turn(self, agent: Unnamed, objects: Sequence[Any]) -> None:
        """Make the ids and message objects that this request has added into proofs of its conversation."""
        transcript = agent.histories[0]
        is_own, proofs = transcript.end != agent.opening, dict[Hashable, Proof]()
        for index in range(transcript.turns[-2].end + 1 if transcript.turns[1:] else 0, len(transcript.items)):
            item = transcript.items[index]
            proofs |= {call.id: Proof(is_own) for call in item.calls if looks_unique(call.id)}
            if objects and (item.calls or item.results):
                proofs[id(objects[index])] = Proof(is_own, objects[index])
        if proofs and is_own:
            agent.latest = set(proofs)
        # A later reply may have been thrown away, so the last batch that this history shows is the latest again.
        batch = next((turn.mark.ids for turn in reversed(transcript.turns) if turn.mark.ids), ())
        agent.latest.update([id for id in map(bare_id, batch) if looks_unique(id)])
        if objects and not isinstance(objects[-1], str):
            proofs.setdefault(id(objects[-1]), Proof(False, objects[-1]))
        self._register.claim(agent, proofs)

    def _new(self) -> Unnamed:
        return Unnamed(self.directory.private(self._tenant).journal, self._register, self.caller)

    def _twin_of(self, agent: Unnamed) -> Unnamed:
        twin = self._new()
        twin.journal.take_state_of(agent.journal)
        twin.histories, twin.offered = [one.copy() for one in agent.histories], agent.offered
        return twin

    def _follow_silently(self, agent: Unnamed, api: Api, messages: list[Any], offered: Sequence[str]) -> None:
        """Bring a cached conversation up to these messages, without reporting events or showing live values."""
        transcript = self._follow(agent, api, messages)
        agent.journal.writes = agent.shows_present = False
        Sync(agent, transcript, offered).run()
        agent.journal.writes = agent.shows_present = True
        agent.take_news()
        self._cache.put(agent, api, messages)
        self.directory.used(agent)

    def _warn_of_loss(self, sent: Sent) -> Sent:
        """Warn if a limit starts afresh, since a history shows neither its requests' cost nor its calls' times."""
        agent, limits = sent.agent, self.runtime.limits.values()
        has_window = any(one.window and one.refuses and one.scope == "conversation" for one in limits)
        if agent.tally.steps and (self.runtime.needs_usage or has_window):
            agent.warn(
                "bind",
                "A request has no name, and nothing proves which conversation it continues, so its budget and time "
                "windows start afresh. Give each conversation an object of its own: chat = bar.conversation(id).",
            )
        return sent


def _knows_more(agent: Agent) -> bool:
    """Whether the conversation has used up something that a history may not show: an admitted call or a budget."""
    return bool(agent.journal.totals.admitted or agent.runtime.settings.budget)


def _may_be_anothers(cached: Unnamed, messages: list[Any]) -> bool:
    """Whether someone else may come back to this cached conversation with a proof, so that a request must copy it.

    A loop that never has a proof takes its own conversation from the cache at each step, with a longer history each
    time. Copying that one would fill the memory with conversations that nobody comes back to.
    """
    return bool(cached.proofs) and (cached.was_proven or len(messages) == len(cached.histories[0].seen))


def _extends(agent: Agent, api: Api, messages: list[Any]) -> bool:
    """Whether the messages are the conversation's latest history, with or without more at the end."""
    transcript = agent.histories[0]
    if transcript.api is not api or (length := transcript.common(messages)) < len(transcript.seen):
        return False
    # One more result for the last batch moves that batch's bar, which is an edit.
    following = read_message(api, copy_message(messages[length]))[0] if messages[length:] else None
    return not (following and transcript.adds_results(length, following))


def _continues(agent: Unnamed, key: Hashable, proof: Proof, api: Api, messages: list[Any]) -> bool:
    """Whether a request that carries this proof belongs to the conversation that owns it."""
    # A request that goes back to an earlier turn starts a new conversation, unless that would refill a limit.
    if proof.is_own and (key in agent.latest or _knows_more(agent)):
        return True
    # Any number of users may open with one and the same message object.
    is_opening = len(messages) == len(agent.histories[0].seen) and agent.histories[0].end == agent.opening
    return not is_opening and _extends(agent, api, messages)
