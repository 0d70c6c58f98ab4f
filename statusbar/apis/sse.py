"""Server-sent events, pushed in as they arrive. The libraries' decoders pull, and so cannot sit beside a reader."""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

_ONE_EVENT = re.compile(rb"data: (\{.*+)\n\n")  # as most chunks are
_CR = ord("\r")  # it ends a line too, but a pattern that knows this is four times as slow


def decode(data: bytes) -> Any:
    try:
        return from_json(data)  # several times faster than `json`, but it refuses lone surrogates
    except ValueError:
        return json.loads(data)


class EventDecoder:
    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._name = b""
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[dict[str, Any]]:
        """The JSON objects of the events that this chunk completes."""
        is_between_events = not (self._partial or self._data or self._name or self._after_cr)
        if is_between_events and _CR not in chunk and (whole := _ONE_EVENT.fullmatch(chunk)):
            try:
                return [from_json(whole[1])]
            except ValueError:
                pass
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._partial.append(piece)
            if not piece.endswith((b"\n", b"\r")):
                break
            line = b"".join(self._partial).rstrip(b"\r\n")
            self._partial = []
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif not line:
                name, data, self._name, self._data = self._name, b"\n".join(self._data), b"", []
                if data.lstrip().startswith(b"{"):
                    with suppress(ValueError, RecursionError):  # one broken event must not cost the rest
                        events.append(decode(data))
                        if name not in (b"", b"message") and "choices" not in events[-1]:
                            events[-1].setdefault("type", name.decode())  # as Anthropic's SDK does
        return events


def encode(value: object) -> bytes:
    try:
        return to_json(value)  # several times faster than `json`, and it runs for every streamed event
    except ValueError:  # a lone surrogate, which goes out as the escape that it came in as
        return json.dumps(value, separators=(",", ":")).encode()
