"""The streams of Responses and of Anthropic: numbered blocks, each with events of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from statusbar.apis.base import Json


@dataclass(slots=True)
class _Block:
    is_call: bool
    number: int | None = None  # in the agent's stream; None while it is held
    dropped: bool = False
    events: list[Json] = field(default_factory=list)


class Blocks:
    """Holds back a turn's first call and all that follows it. Numbers what goes out without gaps, across turns."""

    def __init__(self, index_field: str) -> None:
        self._field = index_field
        self._count = 0
        self._blocks: dict[Any, _Block] = {}
        self._held: list[_Block] = []

    def knows(self, event: Json) -> bool:
        return event[self._field] in self._blocks

    def is_call(self, event: Json) -> bool:
        return self._blocks[event[self._field]].is_call

    def open(self, event: Json, *, is_call: bool) -> None:
        block = self._blocks[event[self._field]] = _Block(is_call)
        if is_call or self._held:
            self._held.append(block)
        else:
            block.number = self.next_number()

    def feed(self, event: Json) -> list[Json]:
        block = self._blocks[event[self._field]]
        if block.number is None:
            block.events.append(event)
            return []
        return [self._numbered(event, block.number)]

    def drop(self, event: Json) -> None:
        self._blocks[event[self._field]].dropped = True

    def drop_calls(self) -> None:
        for block in self._held:
            block.dropped |= block.is_call

    def release(self, allows: Callable[[int, list[Json]], bool]) -> list[Json]:
        """End the turn. `allows` is asked about each whole call, with its position and its events."""
        events, positions = [], count()
        for block in self._held:
            is_whole_call = block.is_call and not any(map(is_cut_off, block.events))
            if not block.dropped and (not is_whole_call or allows(next(positions), block.events)):
                number = self.next_number()
                events += [self._numbered(event, number) for event in block.events]
        self._blocks, self._held = {}, []
        return events

    def next_number(self) -> int:
        self._count += 1
        return self._count - 1

    def _numbered(self, event: Json, number: int) -> Json:
        if is_cut_off(event):
            self._count = number
        return {**event, self._field: number}


def is_cut_off(event: Json) -> bool:
    """Anthropic takes an unfinished block out of the message again, and the next block has its number."""
    return event.get("type") == "content_block_stop" and bool(event.get("incomplete"))
