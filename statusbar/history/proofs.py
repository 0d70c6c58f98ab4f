"""Finding the conversation of a request that names none.

Two users can send the very same words, so looking alike proves nothing. A request gets what a conversation knows beyond
its history only on proof: a message object that it sent before, or an id that no other conversation was given. Without
proof it starts a conversation of its own, whose counts are those that its history shows.
"""

import re
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from threading import Lock
from typing import Any, NamedTuple

from statusbar.apis.base import Api
from statusbar.conversation.agent import Agent
from statusbar.history.recognition import ReadTurn
from statusbar.history.transcript import copy_message, read_message
from statusbar.tracker.matching import looks_unique
from statusbar.tracker.tally import KEPT_TURNS, Tally
from statusbar.turns import Item

_KEPT_VOID = 20_000
_KEPT_ENDS = 2000
_KEPT_TWINS = 8  # conversations that end at one place
_FIRST_OF_A_COUNT = re.compile(r"(?:.*\D)?0")


class Proof(NamedTuple):
    agent: Agent
    by_id: bool


class End(NamedTuple):
    """Where a conversation's history ends. A request with no proof learns only this of it, and is sent none of it."""

    tally: Tally
    first_bar: int | None


class Proofs:
    """The message objects and ids that belong to one conversation each."""

    def __init__(self) -> None:
        self.lock = Lock()
        self._owners: dict[Hashable, Agent] = {}
        self._held: dict[Agent, dict[Hashable, Any]] = {}  # an object is kept, so that its address is not used again
        self._lists: dict[Agent, int] = {}
        self._void: OrderedDict[Hashable, Any] = OrderedDict()  # given to more than one
        self._ids_repeat = False
        self._ends: OrderedDict[str, list[End]] = OrderedDict()  # by place, the latest first

    def given(self, agent: Agent, ids: Sequence[str]) -> None:
        """The model has given these ids in a reply to this conversation."""
        # A server that counts from nought may do so for every reply, also those that do not pass through here.
        starts_a_count = any(_FIRST_OF_A_COUNT.fullmatch(id) and not looks_unique(id) for id in ids)
        with self.lock:
            for id in filter(None, ids):
                key = agent.caller, id
                is_repeat = key in self._owners or key in self._void
                self._ids_repeat |= is_repeat
                if is_repeat or starts_a_count:
                    self._make_void(key, None)
                else:
                    self._claim(agent, key, None)

    def sent(self, agent: Agent, objects: Sequence[Any] | None, indexes: Iterable[int], ids: Iterable[str]) -> None:
        """This conversation has sent the messages at these indexes, and calls with these ids."""
        with self.lock:
            for id in ids:
                if looks_unique(id) or (agent.caller, id) in self._owners:
                    self._claim(agent, (agent.caller, id), None)
            if objects is None:
                return
            for index in indexes:
                if not isinstance(objects[index], str):
                    self._claim(agent, _address(objects[index]), objects[index])
            if self._lists.get(agent) != _address(objects) or self._owners.get(_address(objects)) is not agent:
                self._release(agent, self._lists.get(agent))
                self._lists[agent] = key = _address(objects)
                self._owners[key], self._held.setdefault(agent, {})[key] = agent, objects

    def has_list(self, agent: Agent, objects: Sequence[Any] | None) -> bool:
        return self._lists.get(agent) == _address(objects)

    def _claim(self, agent: Agent, key: Hashable, kept: Any) -> None:
        owner = self._owners.get(key)
        if key in self._void or (owner and owner.journal.owner != agent.journal.owner):
            self._make_void(key, kept)
        else:
            self._owners[key], self._held.setdefault(agent, {})[key] = agent, kept

    def _make_void(self, key: Hashable, kept: Any) -> None:
        self._owners.pop(key, None)
        self._void[key] = kept
        self._void.move_to_end(key)
        if len(self._void) > _KEPT_VOID:
            self._void.popitem(last=False)

    def _release(self, agent: Agent, key: Hashable) -> None:
        self._held.get(agent, {}).pop(key, None)
        if self._owners.get(key) is agent:
            del self._owners[key]

    def drop(self, agent: Agent, successor: Agent | None = None) -> None:
        with self.lock:
            own_list = self._lists.pop(agent, None)
            for key, kept in self._held.pop(agent, {}).items():
                if self._owners.get(key) is agent:
                    del self._owners[key]
                    # A window that slides for ever would otherwise keep every message.
                    if (
                        successor
                        and key != own_list
                        and len(self._held.get(successor, ())) < 4 * KEPT_TURNS
                        and kept is None
                    ):
                        self._claim(successor, key, kept)

    def find(self, api: Api, messages: list[Any], objects: Sequence[Any] | None, caller: str) -> Iterator[Proof]:
        """The conversations that the request may prove itself to be, the likeliest first."""
        if objects is not None:
            owners = (owner for one in reversed(objects) if (owner := self._owners.get(_address(one))))
            first, second = next(owners, None) or self._owners.get(_address(objects)), next(owners, None)
            # A message that an application uses for every user, such as "Go on.", is caught by the one before it.
            if first and second and first.journal.owner != second.journal.owner:
                yield Proof(second, False)
            if first:
                yield Proof(first, False)
        for item in _last_first(api, messages):
            for id in [call.id for call in item.calls] + [result.call_id for result in item.results]:
                if (owner := self._owners.get((caller, id))) and (looks_unique(id) or not self._ids_repeat):
                    if looks_unique(id) or _has_more_of(owner, api, messages):
                        yield Proof(owner, True)
                    return

    def ends_at(self, caller: str, place: str, before: str, end: End) -> None:
        with self.lock:
            if twins := [one for one in self._ends.pop(caller + before, ()) if one.tally is not end.tally]:
                self._ends[caller + before] = twins
            twins = [one for one in self._ends.pop(caller + place, ()) if one.tally is not end.tally]
            self._ends[caller + place] = [end, *twins][:_KEPT_TWINS]
            if len(self._ends) > _KEPT_ENDS:
                self._ends.popitem(last=False)

    def lookalikes(self, caller: str, turns: list[ReadTurn]) -> tuple[list[End], bool]:
        """Those at the latest end that this history reaches, and whether it goes on from there."""
        for read in reversed(turns[-4:]):
            if ends := self._ends.get(caller + read.mark.place):
                return ends, read is not turns[-1]
        return [], False


def _has_more_of(agent: Agent, api: Api, messages: list[Any]) -> bool:
    """An id that is a count may be a stranger's too. So a request needs the conversation's latest message as well, or
    its open calls, or else nothing but its history's start."""
    history, summarize = agent.histories[0], agent.runtime.rules.summarize
    known, asked = history.transcript.items, {(call.id, call.signature) for call in history.asked}
    items = []
    for item in _last_first(api, messages):
        if item in known[-1:] or (asked and asked == {(call.id, summarize(*call).signature) for call in item.calls}):
            return True
        items.append(item)
    return items[::-1] == known[: len(items)]


def _last_first(api: Api, messages: list[Any]) -> Iterator[Item]:
    return (read_message(api, copy_message(message))[0] for message in reversed(messages))


def _address(value: object) -> int:
    return id(value)
