"""The streams of Responses and of Anthropic: numbered blocks, each with events of its own."""

from dataclasses import dataclass, field
from typing import Any, Literal

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Withheld

Kind = Literal["call", "text", "other"]


@dataclass(slots=True)
class _Block:
    kind: Kind
    number: int | None = None  # in the agent's stream; None while it is held
    events: list[Json] = field(default_factory=list)


class Blocks:
    """Holds calls back, and numbers the blocks that go out without gaps, across turns."""

    def __init__(self, index_field: str) -> None:
        self._field = index_field
        self._count = 0
        self._blocks: dict[Any, _Block] = {}
        self._held: list[_Block] = []
        self.reordered = False

    def knows(self, event: Json) -> bool:
        return event[self._field] in self._blocks

    def open(self, event: Json, kind: Kind) -> None:
        block = self._blocks[event[self._field]] = _Block(kind)
        # Reasoning must keep its place among the calls; text need not wait for them.
        if kind == "call" or (self._held and (kind != "text" or self._held[-1].kind == "other")):
            self._held.append(block)
        else:
            block.number = self.next_number()
            self.reordered |= bool(self._held)

    def feed(self, event: Json) -> list[Json]:
        block = self._blocks[event[self._field]]
        if block.number is None:
            block.events.append(event)
            return []
        return [{**event, self._field: block.number}]

    def release(self, withheld: Withheld, judged: int) -> list[Json]:
        """End the turn. A call beyond the `judged` ones was not in the turn's body, so it was never charged."""
        calls = [block for block in self._held if block.kind == "call"]
        dropped = {id(block) for position, block in enumerate(calls) if position in withheld or position >= judged}
        events = []
        for block in self._held:
            if id(block) not in dropped:
                number = self.next_number()
                events += [{**event, self._field: number} for event in block.events]
        self._blocks, self._held = {}, []
        return events

    def next_number(self) -> int:
        self._count += 1
        return self._count - 1
