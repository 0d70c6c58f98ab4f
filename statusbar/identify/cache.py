"""Conversations that know nothing but what their history shows. Any request that extends one may start from it."""

from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from statusbar.apis.base import Api
from statusbar.identify.register import Unnamed

_OPENING = 3  # this many messages usually reach past the system prompt to the user's first words


class HistoryCache:
    """A key is only a quick guess. The caller must compare the whole history of the conversation that it takes."""

    def __init__(self) -> None:
        self._by_end: WeakValueDictionary[Hashable, Unnamed] = WeakValueDictionary()

    def put(self, agent: Unnamed, api: Api, messages: list[Any]) -> None:
        if messages:
            self._by_end[_key(agent.caller, api, agent.offered, _opening(messages), messages, len(messages))] = agent

    def take(self, caller: str, api: Api, offered: Sequence[str], messages: list[Any]) -> Unnamed | None:
        """Removes and returns the conversation with the longest history that these messages seem to start with.

        No other request can take that conversation until it is put back.
        """
        opening = _opening(messages)
        for length in range(len(messages), 0, -1):
            if agent := self._by_end.pop(_key(caller, api, offered, opening, messages, length), None):
                return agent
        return None


def _opening(messages: list[Any]) -> list[int]:
    return [hash(repr(message)) for message in messages[:_OPENING]]


def _key(
    caller: str, api: Api, offered: Sequence[str], opening: list[int], messages: list[Any], length: int
) -> Hashable:
    """The offered tools are part of the key, because a hint in a bar may name one of them."""
    return caller, api, hash(tuple(offered)), *opening[:length], length, hash(repr(messages[length - 1]))
