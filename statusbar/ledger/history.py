"""The messages of a conversation's latest request, remembered so that the next is read only where it is new."""

from copy import copy
from typing import Any, NamedTuple

from statusbar.apis.base import Api, Json
from statusbar.history.turns import Item
from statusbar.plain import plain
from statusbar.projector.render import Bar
from statusbar.projector.tags import defuse


class Unseen(NamedTuple):
    """Stands in a history for turns that only the provider holds."""

    parent: str
    place: str = ""  # where those turns end, if a named conversation's journal knows
    carries: bool = True  # whether the results of the last of them may carry a bar


def read_message(dialect: Api, message: Any) -> tuple[Item, bool]:
    """The message's item, which is the same with or without a bar, and whether our tag is in it."""
    if isinstance(message, Unseen):
        return Item("other", message.parent + message.place, carries=message.carries), False
    if type(message) is not dict:
        return Item("other"), False
    if dialect.edit_text(message, defuse) is message:
        return dialect.read(message), False
    bare, bar = dialect.detach(message)
    if bar and message == dialect.user_message(bar):
        return Item("bar", bar), True
    return dialect.read(dialect.edit_text(bare, defuse)), True


def copy_message(message: Any) -> Any:
    return message if isinstance(message, Unseen) else plain(message)


class History:
    def __init__(self, dialect: Api) -> None:
        self.dialect = dialect
        self.seen: list[Any] = []  # copies, so that an edit in place is noticed
        self.items: list[Item] = []
        self.bars: dict[int, Bar] = {}
        self.size = 0  # roughly, in characters
        self._tagged: set[int] = set()
        self._objects: dict[int, Any] = {}  # fresh plain forms of the caller's messages that are not plain JSON

    def copy(self) -> "History":
        twin = copy(self)
        twin.seen, twin.items, twin.bars = self.seen.copy(), self.items.copy(), self.bars.copy()
        twin._tagged, twin._objects = self._tagged.copy(), self._objects.copy()
        return twin

    def common(self, messages: list[Any]) -> int:
        """How many of the first messages are the remembered ones, apart from cache markers and bars."""
        seen = self.seen
        if not self._objects and messages[: len(seen)] == seen:
            return len(seen)
        for index, (message, remembered) in enumerate(zip(messages, seen, strict=False)):
            if type(message) in (dict, Unseen) and message == remembered:
                self._objects.pop(index, None)
                continue
            copied = copy_message(message)
            if copied != remembered:
                item, tagged = read_message(self.dialect, copied)
                if item != self.items[index]:
                    return index
                seen[index] = copy_message(copied)
                (self._tagged.add if tagged else self._tagged.discard)(index)
            if type(message) is not dict or copied != message:
                self._objects[index] = copied
        return min(len(messages), len(seen))

    def truncate(self, length: int) -> None:
        self.size = max(self.size - _size(self.seen[length:]), 0)
        # New lists: a provider-held response may still refer to the old ones.
        self.seen, self.items = self.seen[:length], self.items[:length]
        self.bars = {index: bar for index, bar in self.bars.items() if index < length}
        self._tagged = {index for index in self._tagged if index < length}
        self._objects = {index: copied for index, copied in self._objects.items() if index < length}

    def extend(self, messages: list[Any]) -> None:
        for index in range(len(self.seen), len(messages)):
            copied = copy_message(messages[index])
            item, tagged = read_message(self.dialect, copied)
            self.seen.append(copied)
            self.items.append(item)
            self.size += _size(copied)
            if tagged:
                self._tagged.add(index)
            if copied != messages[index]:
                self._objects[index] = copy_message(copied)

    def newest_bar(self) -> str:
        return self.bars[max(self.bars)].text if self.bars else ""

    def with_bars(self, messages: list[Any], start: int, own_message: bool, defused: bool) -> list[Any]:
        """The messages from `start` on, as they are to be sent."""
        dialect, bars = self.dialect, self.bars
        out = list(messages)
        for index, copied in self._objects.items():
            out[index] = copied
        for index in self._tagged:
            out[index] = self._without_tags(index, out[index], own_message, defused)
        if not own_message:
            attach = dialect.attach
            for index, bar in bars.items():
                if index >= start:
                    out[index] = attach(out[index], bar.text)
            return out[start:] if start else out
        spaced = []
        for index in range(start, len(out)):
            spaced.append(out[index])
            if index in bars and not self._is_bar_of(index, index + 1):
                spaced.append(dialect.user_message(bars[index].text))
        return spaced

    def _is_bar_of(self, owner: int, index: int) -> bool:
        return owner in self.bars and self.items[index : index + 1] == [Item("bar", self.bars[owner].text)]

    def _without_tags(self, index: int, message: Json, own_message: bool, defused: bool) -> Json:
        if own_message and self._is_bar_of(index - 1, index):
            return message
        if not own_message and index in self.bars:
            bare, trailing = self.dialect.detach(message)
            if trailing == self.bars[index].text:
                message = bare
        return self.dialect.edit_text(message, defuse) if defused else message


def _size(value: Any) -> int:
    if type(value) is dict:
        return 400 + sum([len(item) if type(item) is str else _size(item) for item in value.values()])
    return sum(map(_size, value)) if type(value) is list else len(value) if type(value) is str else 0
