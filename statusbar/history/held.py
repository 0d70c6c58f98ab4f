"""Histories that the provider holds, of which a request carries only the new part."""

from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from statusbar.apis.base import Api
from statusbar.history.transcript import Unseen, copy_message, next_place, read_message
from statusbar.journal.index import HeldReply, held_key
from statusbar.journal.journal import Journal
from statusbar.stores import StoreError
from statusbar.tracker.digests import digest


class Held(NamedTuple):
    """A history that a provider holds, as we remember it.

    It consists of the first `length` messages of `seen`, which end at `place`, followed by the model's `reply`.
    """

    seen: list[Any]
    length: int
    place: str
    reply: list[Any]

    def messages(self) -> list[Any]:
        return self.seen[: self.length] + self.reply

    def end(self, api: Api) -> str:
        place = self.place
        for message in self.reply:
            place = next_place(place, read_message(api, message)[0])
        return place

    def leads_to(self, messages: list[Any], api: Api) -> bool:
        """Whether these messages can follow this history.

        They cannot if they answer a call that it lacks, which means that someone else has added to the provider's copy.
        """
        items = [read_message(api, copy_message(message))[0] for message in messages]
        answered = {result.call_id for item in items for result in item.results if result.call_id}
        for message in chain(messages, self.reply, (self.seen[index] for index in reversed(range(self.length)))):
            if not answered:
                break
            answered -= {call.id for call in read_message(api, copy_message(message))[0].calls}
        return not answered


def earlier_messages(journal: Journal, agent: str, parent: str, held: Held | None) -> list[Any]:
    """The history that the provider holds under this id, or else a stand-in for it."""
    stored = None
    with suppress(StoreError):  # the outage is reported when the request itself meets it
        journal.catch_up()
        text = journal.lookup([held_key(agent, digest(parent))])[0]
        stored = HeldReply.read(text) if text else None
    # A provider's conversation keeps its id as it grows, and another worker may have served it since.
    if held and (stored is None or stored.extends == held.place):
        return held.messages()
    return [Unseen(parent, stored)]
