"""Adding up a Gemini stream. Text comes in pieces; calls come whole, except on Vertex when asked otherwise."""

import re
from copy import deepcopy
from typing import Any

from statusbar.apis.base import Json, StreamReader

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


class ContentStream(StreamReader):
    """Follows the first candidate."""

    def __init__(self) -> None:
        self._envelope: Json = {}
        self._candidate: Json = {}
        self._parts: list[tuple[Json, list[str]]] = []
        self._open_call: Json | None = None

    def feed(self, event: Json) -> bool:
        self._envelope.update(event)
        ready = False
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                self._candidate.update(candidate)
                for part in (candidate.get("content") or {}).get("parts") or ():
                    ready |= self._add(part)
                ready |= bool(candidate.get("finishReason"))
        return ready

    def _add(self, part: Json) -> bool:
        if "functionCall" in part:
            return self._add_call(part)
        last, pieces = self._parts[-1] if self._parts else ({}, [])
        if _is_plain_text(part) and _is_plain_text(last) and part.get("thought") == last.get("thought"):
            pieces.append(part["text"])
        else:
            self._parts.append((part, []))
        return False

    def _add_call(self, part: Json) -> bool:
        fragment = part["functionCall"]
        whole = self._open_call or {"functionCall": {}}
        call = whole["functionCall"]
        whole.update(part, functionCall=call)
        call.update((key, deepcopy(value)) for key, value in fragment.items() if key not in _PARTIAL)
        for piece in fragment.get("partialArgs") or ():
            _add_argument(call.setdefault("args", {}), piece)
        self._open_call = whole if fragment.get("willContinue") else None
        if self._open_call is None:
            self._parts.append((whole, []))
        return self._open_call is None

    def body(self) -> Json:
        if not self._candidate:  # a blocked prompt
            return dict(self._envelope)
        parts = [{**part, "text": part["text"] + "".join(more)} if more else part for part, more in self._parts]
        return {**self._envelope, "candidates": [{**self._candidate, "content": {"role": "model", "parts": parts}}]}
