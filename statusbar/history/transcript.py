"""The messages of one history, remembered so that the next request is read only where it is new.

A transcript keeps three lists with one entry for each message: a plain copy (`seen`), its meaning in no provider's
terms (`items`), and its place (`places`). `common` compares a request's messages with the copies, and `follow` reads
the rest. The transcript also remembers each turn's bar, and `with_bars` puts those back on the messages that are sent.
"""

from copy import copy
from typing import Any, NamedTuple

from statusbar.apis.base import Api, Json
from statusbar.journal.index import HeldReply
from statusbar.plain import Snapshots, is_flat, plain
from statusbar.tracker.digests import canonical, digest, digest_value
from statusbar.tracker.events import TurnMark
from statusbar.tracker.noise import is_reminder
from statusbar.turns import Item

_BYTES_A_MESSAGE = 1000  # the memory that a message takes besides its text


class Unseen(NamedTuple):
    """Stands in a history for turns that only the provider holds."""

    parent: str
    reply: HeldReply | None = None  # the last of those turns, if a named conversation's journal knows it


class EnteredTurn(NamedTuple):
    """A turn that is in the counts."""

    end: int  # the index of its last message
    mark: TurnMark
    bar: str | None  # None if its last message cannot carry a bar
    full: bool = False
    version: int = 0  # which of the bars that its place has had


def read_message(api: Api, message: Any) -> tuple[Item, bool]:
    """The message's item, which is the same with or without a bar, and whether our tag is in it."""
    if isinstance(message, Unseen):
        reply = message.reply
        return Item("other", message.parent + (reply.place if reply else ""), carries=not reply or reply.carries), False
    if type(message) is not dict:
        return Item("other"), False
    if api.defused(message) is message:
        return api.read(message), False
    bare, bar = api.detach(message)
    if bar and message == api.user_message(bar):
        return Item("bar", bar), True
    return api.read(api.defused(bare)), True


def copy_message(message: Any) -> Any:
    return message if isinstance(message, Unseen) else plain(message)


def next_place(place: str, item: Item) -> str:
    """The place of a history after one more item. Stored bars are found by place, so this digest must not change."""
    if item.role in ("other", "bar"):  # a new system prompt changes no bar
        return place
    results = [(result.call_id, digest_value(result.value)) for result in item.results]
    return digest(f"{place}{item.role}{canonical([item.calls, results])}{item.text}")


def first_place(messages: list[Any]) -> str:
    first = messages[0] if messages else None
    return (first.reply.place if first.reply else digest(first.parent)) if isinstance(first, Unseen) else ""


class Transcript:
    def __init__(self, api: Api, *, own_message: bool, defused: bool) -> None:
        """`own_message` gives each bar a message of its own."""
        self.api, self._own_message, self._defused = api, own_message, defused
        self.seen: list[Any] = []  # plain copies, so that an edit in place is noticed
        self.items: list[Item] = []
        self.places: list[str] = []
        self.turns: list[EnteredTurn] = []
        self.call_ids: set[str] = set()  # the ids in those turns
        self.bars: dict[int, str] = {}
        self.was_edited = False
        self.size = 0  # roughly, in characters
        self._tagged: set[int] = set()  # the indices of the messages that came with a bar's tag already in them
        # A message that is not plain JSON, such as an SDK's object, is slow to convert. So the next request is expected
        # to hold the very same object, and a snapshot tells whether that object has been changed in place.
        self._expected: list[Any] = []
        self._converted: dict[int, Any] = {}
        self._snapshots = Snapshots()
        # Each bar is sent again on every request. A message with no nested parts is cheap to copy, so it is kept with
        # its bar attached. The bars of other messages are attached each time.
        self._ready: dict[int, Json] = {}
        self._unready: dict[int, str] = {}

    @property
    def end(self) -> str:
        """The place of the last message that the model has to answer."""
        for index in reversed(range(len(self.items))):
            if self.items[index].role in ("user", "result"):
                return self.places[index]
        return ""

    def copy(self) -> "Transcript":
        twin = copy(self)
        containers = (list, dict, set, Snapshots)
        vars(twin).update({name: value.copy() for name, value in vars(self).items() if type(value) in containers})
        return twin

    def common(self, messages: list[Any]) -> int:
        """How many of the first messages are the remembered ones, apart from cache markers and bars."""
        length, unchanged = len(self.seen), self._snapshots.unchanged()
        if unchanged and messages[:length] == self._expected:
            return length
        common, changed = min(len(messages), length), {}
        for index, (message, expected) in enumerate(zip(messages, self._expected, strict=False)):
            if (unchanged or index not in self._converted) and (message is expected or message == expected):
                continue
            copied = copy_message(message)
            item, tagged = read_message(self.api, copied)
            if item != self.items[index]:
                common = index
                break
            changed[index] = copied, tagged
        for index, (copied, tagged) in changed.items():
            self._remember(index, messages[index], copied, tagged)
        if common == length and (changed or not unchanged):
            self._watch_objects()
        return common

    def _remember(self, index: int, message: Any, copied: Any, tagged: bool) -> None:
        self.seen[index] = self._expected[index] = copied
        (self._tagged.add if tagged else self._tagged.discard)(index)
        self._converted.pop(index, None)
        if (type(message) is not dict and copied is not message) or copied != message:
            self._expected[index], self._converted[index] = message, copy_message(copied)
            self._snapshots.add(message)
            self._snapshots.add(self._converted[index])  # it goes out with every request, and a caller may edit that
        if index in self.bars:
            self.set_bar(index, self.bars[index])

    def _watch_objects(self) -> None:
        self._snapshots = Snapshots()
        for index, converted in self._converted.items():
            self._snapshots.add(self._expected[index])
            self._snapshots.add(converted)

    def follow(self, messages: list[Any], common: int | None) -> None:
        """Make these messages the transcript's own. The first `common` of them are already known.

        If `common` is None, the messages are appended to the known ones.
        """
        if common is not None and common < len(self.seen):
            self._truncate(common)
        place = self.places[-1] if self.places else first_place(messages)
        for index, message in enumerate(messages[common:], len(self.seen)):
            copied = copy_message(message)
            item, tagged = read_message(self.api, copied)
            self.seen.append(copied)
            self._expected.append(copied)
            if tagged or type(message) is not dict or copied != message:
                self._remember(index, message, copied, tagged)
            self.items.append(item)
            self.places.append(place := next_place(place, item))
            self.size += _size(copied)
        after = self.turns[-1].end + 1 if self.turns else len(self.items)
        if after < len(self.items) and self.adds_results(after, self.items[after]):
            self.keep_turns(len(self.turns) - 1)

    def adds_results(self, index: int, item: Item) -> bool:
        """Whether the item would be one more result for the batch before that index, which moves that batch's bar."""
        return bool(item.results) and item.role != "model" and self.items[index - 1].role == "result"

    def _truncate(self, length: int) -> None:
        self.was_edited = True
        self.size = max(self.size - sum(map(_size, self.seen[length:])), 0)
        # New lists: a provider-held response may still refer to the old ones.
        self.seen, self.items, self.places = self.seen[:length], self.items[:length], self.places[:length]
        self._expected = self._expected[:length]
        self._tagged = {index for index in self._tagged if index < length}
        self._converted = {index: copied for index, copied in self._converted.items() if index < length}
        self._watch_objects()
        self.keep_turns(sum(turn.end < length for turn in self.turns))
        for index in [index for index in self.bars if index >= length]:
            self.set_bar(index, "")

    def keep_turns(self, count: int) -> None:
        """Forget the turns after the first `count`, with their bars, so that they are read again."""
        for turn in self.turns[count:]:
            self.set_bar(turn.end, "")
        if count < len(self.turns):
            del self.turns[count:]
            self.call_ids = {id for turn in self.turns for id in turn.mark.ids}

    def enter(self, turn: EnteredTurn) -> None:
        if self.turns and self.turns[-1].end == turn.end:
            self.turns.pop()
        self.turns.append(turn)
        self.call_ids.update(turn.mark.ids)
        if self.bars.get(turn.end, "") != (turn.bar or ""):
            self.set_bar(turn.end, turn.bar or "")

    def set_bar(self, index: int, text: str) -> None:
        self._ready.pop(index, None)
        self._unready.pop(index, None)
        if not text:
            self.bars.pop(index, None)
            return
        self.bars[index] = text
        if self._own_message:
            return
        if (
            index not in self._tagged
            and is_flat(self.seen[index])
            and is_flat(sent := self.api.attach(self.seen[index], text))
        ):
            self._ready[index] = sent
        else:
            self._unready[index] = text

    def can_carry(self, index: int) -> bool:
        """Whether a bar may be added to the message at this index."""
        items = self.items
        if not items[index].carries and not self._own_message:
            return False
        # The results of calls made by the model's own code go to that code, which may parse them.
        while index > 0 and items[index].role != "model" and (items[index].role != "user" or items[index].results):
            index -= 1
        while index >= 0 and items[index].role in ("model", "other"):
            if not items[index].lets_bar_follow(self._own_message):
                return False
            index -= 1
        return True

    def is_reminder(self, index: int) -> bool:
        """Whether the user message there is marked as a program's, in a common way or in this client's own."""
        text = self.items[index].text
        return is_reminder(text) or self.api.is_reminder(text)

    def newest_bar(self) -> str:
        return self.bars[max(self.bars)] if self.bars else ""

    def with_bars(self, messages: list[Any], start: int) -> list[Any]:
        """The messages from `start` on, as they are to be sent."""
        out = list(messages)
        for index, converted in self._converted.items():
            out[index] = converted
        for index in self._tagged:
            out[index] = self._without_tags(index, out[index])
        if self._own_message:
            return self._with_own_messages(out, start)
        for index, ready in self._ready.items():
            out[index] = ready.copy()
        attach = self.api.attach
        for index, text in self._unready.items():
            if index >= start:
                out[index] = attach(out[index], text)
        return out[start:] if start else out

    def _with_own_messages(self, messages: list[Any], start: int) -> list[Any]:
        spaced = []
        for index in range(start, len(messages)):
            spaced.append(messages[index])
            if index in self.bars and not self._is_bar_of(index, index + 1):
                spaced.append(self.api.user_message(self.bars[index]))
        return spaced

    def _is_bar_of(self, owner: int, index: int) -> bool:
        return owner in self.bars and self.items[index : index + 1] == [Item("bar", self.bars[owner])]

    def _without_tags(self, index: int, message: Json) -> Json:
        if self._own_message and self._is_bar_of(index - 1, index):
            return message
        if not self._own_message and index in self.bars:
            bare, trailing = self.api.detach(message)
            if trailing == self.bars[index]:
                message = bare
        return self.api.defused(message) if self._defused else message


def _size(message: Any) -> int:
    return _BYTES_A_MESSAGE + len(repr(message))
