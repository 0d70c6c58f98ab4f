"""What a journal stores by key beside its events: the bars that were sent, the calls seen, and held replies.

A *place* is a digest of a history up to some message. A bar is stored under its place, so any process that is given the
same history finds the same bar.
"""

import json
from typing import NamedTuple

from statusbar.journal.format import dumps, read_call
from statusbar.tracker.digests import digest
from statusbar.tracker.events import CallSummary
from statusbar.tracker.matching import looks_unique


class SentBars(NamedTuple):
    """The bars at one place in a history. A place has several if more than one request ended there."""

    after: int  # This is the index of the previous turn's bar that came before these.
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
    place: str  # the place where the response ends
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
    """The key under which the signature of a call that a history has shown is stored.

    A random id has one key for all agents, because one agent's history may be handed to another. An id such as "call_1"
    has a key for each agent.
    """
    return f"call {digest(call_id)}{agent if agent and not looks_unique(call_id) else ''}"


def held_key(agent: str, parent_digest: str) -> str:
    return f"held {parent_digest}{agent}"
