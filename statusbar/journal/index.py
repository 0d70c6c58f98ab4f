"""What a journal keeps by key beside its events: the bars that were sent, the calls seen, and provider-held replies."""

import json
from typing import NamedTuple

from statusbar.journal.format import dumps, read_call
from statusbar.tracker.digests import digest
from statusbar.tracker.events import CallSummary
from statusbar.tracker.matching import looks_unique


class SentBars(NamedTuple):
    """The bars at one place in a history. A place has several if it was the tail more than once."""

    after: int  # which of the previous turn's bars came before these
    texts: tuple[str, ...]

    def write(self) -> str:
        return dumps(self)

    @classmethod
    def read(cls, text: str) -> "SentBars":
        after, texts = json.loads(text)
        return cls(after, tuple(texts))


class HeldReply(NamedTuple):
    """A response that the provider holds, with what another process needs to continue from it."""

    calls: list[CallSummary]
    extends: str  # the place where its request ended
    place: str  # where it ends itself
    carries: bool = True  # whether its results may carry a bar

    def write(self) -> str:
        return dumps(self)

    @classmethod
    def read(cls, text: str) -> "HeldReply":
        calls, *rest = json.loads(text)
        return cls(list(map(read_call, calls)), *rest)


def bars_key(agent: str, place: str) -> str:
    return f"bars {place}{agent}"


def call_key(agent: str, call_id: str) -> str:
    """Its value is the call's signature. A random id is known to every agent, since a history may be handed on."""
    return f"call {digest(call_id)}{agent if agent and not looks_unique(call_id) else ''}"


def held_key(agent: str, parent_digest: str) -> str:
    return f"held {parent_digest}{agent}"
