"""Adding up a Gemini stream. Text comes in pieces; calls come whole, except on Vertex when asked otherwise."""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import groupby
from typing import Any

from statusbar.apis.base import Json, StreamReader
from statusbar.turns import Call, Item

_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[['\"](.*?)['\"]\]")
_PARTIAL = ("partialArgs", "willContinue")


def _is_plain_text(part: Json) -> bool:
    """A part with a signature must go back as it came, so it is never merged."""
    return "text" in part and part.keys() <= {"text", "thought"}


def _add_argument(arguments: Json, piece: Json) -> None:
    steps = [int(index) if index else name or quoted for name, index, quoted in _PATH_STEP.findall(piece["jsonPath"])]
    holder: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        empty: Any = None if following is None else [] if isinstance(following, int) else {}
        if isinstance(holder, dict):
            holder.setdefault(step, empty)
        elif step == len(holder):
            holder.append(empty)
        if following is not None:
            holder = holder[step]
        elif "stringValue" in piece:
            holder[step] = (holder[step] or "") + piece["stringValue"]
        else:
            holder[step] = piece.get("numberValue", piece.get("boolValue", holder[step]))


def _add_arguments(arguments: Json, pieces: list[Json]) -> None:
    for (path, is_text), run in groupby(pieces, lambda piece: (piece["jsonPath"], "stringValue" in piece)):
        alike = list(run)
        if is_text:
            alike = [{"jsonPath": path, "stringValue": "".join(piece["stringValue"] for piece in alike)}]
        for piece in alike:
            _add_argument(arguments, piece)


class ContentStream(StreamReader):
    """Follows the first candidate."""

    def __init__(self, read: Callable[[Json], Item]) -> None:
        super().__init__(read)
        self._envelope: Json = {}
        self._candidate: Json = {}
        self._parts: list[tuple[Json, list[str]]] = []
        self._open_call: Json | None = None
        self._arguments: list[Json] = []  # the pieces of the open call's arguments

    def feed(self, event: Json) -> Sequence[Call]:
        self._envelope.update(event)
        known = len(self._parts)
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                self._candidate.update(candidate)
                for part in (candidate.get("content") or {}).get("parts") or ():
                    self._add(part)
                if candidate.get("finishReason"):
                    self._reach("end")
        if self.ended and event.get("usageMetadata"):
            self._reach("usage")
        added = [part for part, _ in self._parts[known:]]
        return self._read({"role": "model", "parts": added}).calls if added else ()

    def _add(self, part: Json) -> None:
        last, pieces = self._parts[-1] if self._parts else ({}, [])
        if "functionCall" in part:
            self._add_call(part)
        elif _is_plain_text(part) and _is_plain_text(last) and part.get("thought") == last.get("thought"):
            pieces.append(part["text"])
        else:
            self._parts.append((part, []))

    def _add_call(self, part: Json) -> None:
        fragment = part["functionCall"]
        whole = self._open_call or {"functionCall": {}}
        call = whole["functionCall"]
        whole.update(part, functionCall=call)
        call.update((key, deepcopy(value)) for key, value in fragment.items() if key not in _PARTIAL)
        self._arguments += fragment.get("partialArgs") or ()
        self._open_call = whole if fragment.get("willContinue") else None
        if self._open_call is None:
            pieces, self._arguments = self._arguments, []
            if pieces:
                _add_arguments(call.setdefault("args", {}), pieces)
            self._parts.append((whole, []))

    def body(self) -> Json:
        if not self._candidate:  # a blocked prompt
            return dict(self._envelope)
        parts = [{**part, "text": part["text"] + "".join(more)} if more else part for part, more in self._parts]
        return {**self._envelope, "candidates": [{**self._candidate, "content": {"role": "model", "parts": parts}}]}
