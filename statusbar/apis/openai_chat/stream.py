"""Adding up a Chat Completions stream, in which a call comes in fragments and nothing marks its end."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from statusbar.apis.base import Json, StreamReader, parse_arguments
from statusbar.turns import Call, Item

_JSON_MARKS = re.compile(r'\\.?|["{}]', re.DOTALL)
_PROSE_FIELDS = re.compile("content|refusal|reason|think|thought")  # servers have many names for reasoning
_ENVELOPE = ("id", "model", "created", "usage", "service_tier", "billed")
_CHUNK_LABELS = ("role", "channel")  # they describe a chunk, and are no text of the message


class _ObjectEnd:
    """Finds where a JSON object that comes in pieces closes, looking at each piece once."""

    def __init__(self) -> None:
        self.reached = False
        self._depth = 0
        self._in_string = False
        self._escaped = False  # the last piece ended in the middle of an escape

    def feed(self, piece: str) -> None:
        start, self._escaped = int(self._escaped), False
        for mark in _JSON_MARKS.findall(piece, start):
            if mark == '"':
                self._in_string = not self._in_string
            elif mark == "\\":
                self._escaped = True
            elif mark in "{}" and not self._in_string:
                self._depth += 1 if mark == "{" else -1
                self.reached |= self._depth == 0


class _PartialCall:
    def __init__(self, kind: str) -> None:
        self.kind, self._field = kind, "input" if kind == "custom" else "arguments"
        self.id = self.name = ""
        self._pieces: list[str] = []
        self._end = _ObjectEnd()
        self._extras: Json = {}
        self._inner_extras: Json = {}

    @property
    def is_whole(self) -> bool:
        return self._end.reached and bool(self.name)

    def add(self, fragment: Json) -> None:
        part = fragment.get(self.kind) or {}
        self.id = self.id or fragment.get("id") or ""  # some servers give each fragment a new one
        if (name := part.get("name")) and name != self.name:  # some repeat it, and a few cut it up
            self.name += name
        if piece := part.get(self._field):
            self._pieces.append(piece)
            if self.kind == "function":
                self._end.feed(piece)
        self._extras.update(_others(fragment, "index", "id", "type", self.kind))
        self._inner_extras.update(_others(part, "name", self._field))

    def gives_way_to(self, fragment: Json) -> bool:
        """Some servers give every call the same index, with or without ids. A new call always has a name."""
        part, new_id = fragment.get("custom") or fragment.get("function") or {}, fragment.get("id")
        if not part.get("name") or (new_id and new_id == self.id):
            return False
        if self._end.reached:
            return True
        # A fragment with no arguments, or with complete ones, starts a new call.
        opens = part["name"] != self.name or isinstance(parse_arguments(part.get("arguments")), dict)
        return bool(new_id and self.id) and opens

    def entry(self) -> Json:
        part = {"name": self.name, self._field: "".join(self._pieces), **self._inner_extras}
        return {"id": self.id, "type": self.kind, self.kind: part, **self._extras}


def _others(fields: Json, *known: str) -> Json:
    return {key: value for key, value in fields.items() if value is not None and key not in known}


def _joined(field: str, pieces: list[str]) -> str:
    repeated = not _PROSE_FIELDS.search(field) and len(set(pieces)) == 1
    return pieces[0] if repeated else "".join(pieces)


class ChatStream(StreamReader):
    """Follows the first choice."""

    def __init__(self, read: Callable[[Json], Item]) -> None:
        super().__init__(read)
        self._text: dict[str, list[str]] = {}
        self._lists: dict[str, list[Any]] = {}  # such as signed reasoning, which a server wants back
        self._calls: list[_PartialCall] = []
        self._open: dict[_PartialCall, None] = {}  # not handed out yet
        self._latest_at: dict[Any, _PartialCall] = {}
        self._finish_reason: str | None = None
        self._envelope: Json = {}

    def feed(self, event: Json) -> Sequence[Call]:
        self._envelope.update((key, event[key]) for key in _ENVELOPE if event.get(key))
        whole: list[_PartialCall] = []
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                whole += self._add_delta(choice.get("delta") or {})
                if choice.get("finish_reason"):
                    self._finish_reason = choice["finish_reason"]
                    self._reach("end")
                    whole, self._open = [*whole, *self._open], {}
        if self.ended and event.get("usage"):
            self._reach("usage")
        return self._read({"role": "assistant", "tool_calls": [call.entry() for call in whole]}).calls if whole else ()

    def _add_delta(self, delta: Json) -> list[_PartialCall]:
        for key, value in delta.items():
            if isinstance(value, str) and key not in _CHUNK_LABELS:
                self._text.setdefault(key, []).append(value)
            elif key != "tool_calls" and value and isinstance(value, list):
                self._lists.setdefault(key, []).extend(value)
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
        whole = []
        for fragment in delta.get("tool_calls") or legacy:
            call = self._latest_at.get(fragment.get("index"))
            if call is None or call.gives_way_to(fragment):
                call = _PartialCall("custom" if fragment.get("custom") else "function")
                self._latest_at[fragment.get("index")] = call
                self._calls.append(call)
                self._open[call] = None
            call.add(fragment)
            if call.is_whole and call in self._open:
                del self._open[call]
                whole.append(call)
        return whole

    def body(self) -> Json:
        message: Json = {"role": "assistant", "content": None}
        message.update((key, _joined(key, pieces)) for key, pieces in self._text.items())
        message.update((key, entries.copy()) for key, entries in self._lists.items())
        if self._calls:
            message["tool_calls"] = [call.entry() for call in self._calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        return {**self._envelope, "object": "chat.completion", "choices": [choice]}
