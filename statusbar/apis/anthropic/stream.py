"""Adding up a stream."""

from statusbar.apis.base import Json, StreamReader, parse_arguments


class MessageStream(StreamReader):
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}  # of the blocks that are still open

    def feed(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._add(event["index"], event["delta"])
        elif kind == "content_block_start":
            self._blocks[event["index"]], self._pieces[event["index"]] = dict(event["content_block"]), {}
        elif kind == "content_block_stop":
            block = self._blocks[event["index"]] = self._whole(event["index"])
            self._pieces.pop(event["index"], None)
            return block.get("type") == "tool_use"
        elif kind == "message_start":
            self._message = dict(event["message"])
            self._blocks = dict(enumerate(self._message.get("content") or ()))
        elif kind == "message_delta":
            counts = {key: count for key, count in (event.get("usage") or {}).items() if count is not None}
            self._message.update({key: value for key, value in event.items() if key not in ("type", "delta", "usage")})
            self._message.update(event["delta"], usage={**(self._message.get("usage") or {}), **counts})
        return kind == "message_stop"

    def _add(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        for field, value in delta.items():
            if field == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif field in ("text", "thinking", "partial_json"):
                self._pieces[index].setdefault(field, []).append(value)
            elif field != "type":
                block[field] = value

    def _whole(self, index: int) -> Json:
        block = dict(self._blocks[index])
        for field, pieces in self._pieces.get(index, {}).items():
            if field != "partial_json":
                block[field] = (block.get(field) or "") + "".join(pieces)
            elif any(pieces):
                block["input"] = parse_arguments("".join(pieces))
        return block

    def body(self) -> Json:
        return {**self._message, "content": [self._whole(index) for index in sorted(self._blocks)]}
