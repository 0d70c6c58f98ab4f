"""All that the simulation knows of one user while a case is played."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.simulation.case import User
from benchmarks.simulation.proof import Proof
from benchmarks.simulation.reference import Agent, Call
from benchmarks.simulation.transcript import Message, Transcript


class Sent(NamedTuple):
    messages: list[Message]
    bars: list[str]  # one for each message, empty where it has none
    sender: object  # the `StatusBar`
    in_outage: bool


@dataclass(eq=False)
class Member:
    name: str
    user: User
    transcript: Transcript
    agent: Agent  # whose requests these are, in the reference
    proof: Proof
    last: Sent | None = None
    told: list[str] = field(default_factory=list)  # the bars of a conversation that has no history
    queued: list[Call] = field(default_factory=list)
    finish: Callable[[], None] | None = None  # ends the call or the request that is still under way
    was_edited: bool = False
    has_lost_proof: bool = False  # so its turns are spread over more than one conversation
    is_stopped: bool = False  # by the budget, where its request cannot be sent again
