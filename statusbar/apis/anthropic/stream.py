"""Adding up an Anthropic stream of numbered blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from statusbar.apis.base import Json, StreamReader, parse_arguments
from statusbar.turns import Call, Item


class MessageStream(StreamReader):
    def __init__(self, read: Callable[[Json], Item]) -> None:
        super().__init__(read)
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[Any]]] = {}  # of the blocks that are still open

    def feed(self, event: Json) -> Sequence[Call]:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._add(event["index"], event["delta"])
        elif kind == "content_block_start":
            block = event["content_block"]
            self._blocks[event["index"]], self._pieces[event["index"]] = dict(block), {}
            if block.get("type") == "fallback":
                self._message["model"] = (block.get("to") or {}).get("model") or self._message.get("model")
        elif kind == "content_block_stop":
            return self._close(event["index"], bool(event.get("incomplete")))
        elif kind == "message_start":
            self._message = dict(event["message"])
            self._blocks = dict(enumerate(self._message.get("content") or ()))
            return self._calls_in(list(self._blocks.values()))
        elif kind == "message_delta":
            counts = {key: count for key, count in (event.get("usage") or {}).items() if count is not None}
            self._message.update({key: value for key, value in event.items() if key not in ("type", "delta", "usage")})
            self._message.update(event["delta"], usage={**(self._message.get("usage") or {}), **counts})
        elif kind == "message_stop":
            self._reach("end")
        return ()

    def _add(self, index: int, delta: Json) -> None:
        for field, value in delta.items():
            if field in ("text", "thinking", "partial_json", "citation"):
                self._pieces[index].setdefault(field, []).append(value)
            elif field != "type":
                self._blocks[index][field] = value

    def _close(self, index: int, incomplete: bool) -> Sequence[Call]:
        if incomplete:  # no part of the message; the next block takes its index
            del self._blocks[index]
        else:
            self._blocks[index] = self._whole(index)
        was_open = self._pieces.pop(index, None) is not None
        return self._calls_in([self._blocks[index]]) if was_open and not incomplete else ()

    def _calls_in(self, blocks: list[Json]) -> Sequence[Call]:
        return self._read({"role": "assistant", "content": blocks}).calls

    def _whole(self, index: int) -> Json:
        block = dict(self._blocks[index])
        for field, pieces in self._pieces.get(index, {}).items():
            if field == "citation":
                block["citations"] = [*(block.get("citations") or ()), *pieces]
            elif field != "partial_json":
                block[field] = (block.get(field) or "") + "".join(pieces)
            elif any(pieces):
                block["input"] = parse_arguments("".join(pieces))
        return block

    def body(self) -> Json:
        return {**self._message, "content": [self._whole(index) for index in sorted(self._blocks)]}
