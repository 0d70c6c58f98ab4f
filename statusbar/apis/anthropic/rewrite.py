"""Anthropic Messages."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from statusbar.apis.anthropic.messages import API
from statusbar.apis.base import Api, Json
from statusbar.apis.blocks import Blocks, Kind
from statusbar.apis.content import parts_of
from statusbar.apis.rewrite import Answers, Rewriter, Splicer, Withheld, frame, interleave
from statusbar.history.turns import Call

_KINDS: dict[Any, Kind] = {"tool_use": "call", "text": "text"}
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")


def _uses(body: Json) -> list[Json]:
    return [block for block in parts_of(body.get("content")) if block.get("type") == "tool_use"]


class AnthropicRewriter(Rewriter):
    api = API

    def marks(self, message: Json) -> list[str]:
        blocks = [block for block in parts_of(message.get("content")) if "thinking" in str(block.get("type"))]
        return [str(block.get("signature") or block.get("data")) for block in blocks]

    def calls_in(self, message: Json) -> list[Call]:
        return list(self.api.read({"role": "assistant", "content": _uses(message)}).calls)

    def refusals(self, body: Json, withheld: Withheld) -> Answers:
        uses = _uses(body)
        return [
            (at, {"type": "tool_result", "tool_use_id": uses[at].get("id"), "content": why, "is_error": True})
            for at, why in withheld.items()
        ]

    def with_refusals(self, following: list[Any], answers: Answers) -> list[Any]:
        if not answers:
            return following
        if not (following and isinstance(following[0], dict) and following[0].get("role") == "user"):
            following = [{"role": "user", "content": []}, *following]
        content = following[0].get("content")
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
        blocks = interleave(blocks, answers, lambda block: block.get("type") == "tool_result")
        return [{**following[0], "content": blocks}, *following[1:]]

    def without(self, body: Json, withheld: Withheld, closing: str) -> Json:
        position = count()
        blocks = parts_of(body["content"])
        content = [block for block in blocks if block.get("type") != "tool_use" or next(position) not in withheld]
        if closing:
            return {**body, "content": [*content, {"type": "text", "text": closing}], "stop_reason": "end_turn"}
        return {**body, "content": content}

    def reply(self, request: Json, body: Json) -> list[Json]:
        # A call cut off by max_tokens has text for its input, which the API would not take back.
        content = [
            {**block, "input": {}} if isinstance(block.get("input"), str) else block
            for block in parts_of(body.get("content"))
        ]
        return [{"role": "assistant", "content": content}] if content else []

    def ask_again(self, request: Json, body: Json, reply: list[Json], results: list[Json]) -> Json:
        if isinstance(container := body.get("container"), dict) and not request.get("container"):
            request = {**request, "container": container.get("id")}  # a program there is waiting for the results
        if self.api.parent(request):
            return self.api.with_messages(self.with_parent(request, str(body.get("id") or "")), results)
        return super().ask_again(request, body, reply, results)

    def with_parent(self, request: Json, response_id: str) -> Json:
        return {**request, "thread": {**request["thread"], "previous_message_id": response_id}}

    def asking(self, calls: Sequence[Call]) -> list[Json]:
        uses = [{"type": "tool_use", "id": call.id, "name": call.tool, "input": call.arguments} for call in calls]
        return [{"role": "assistant", "content": uses}]

    def splicer(self, enforcing: bool) -> Splicer:
        return _MessageSplicer(self.api)


def _block_events(index: int, block: Json) -> Iterator[Json]:
    """A whole block as events."""
    is_text = block.get("type") == "text"
    yield {"type": "content_block_start", "index": index, "content_block": {**block, "text": ""} if is_text else block}
    if is_text:
        yield {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": block["text"]}}
    yield {"type": "content_block_stop", "index": index}


class _MessageSplicer(Splicer):
    def __init__(self, api: Api) -> None:
        self._api = api
        self._blocks = Blocks("index")
        self._turns = 0

    def begin_turn(self) -> None:
        self._reader = self._api.stream_reader()
        self._turns += 1
        self._delta: Json = {"type": "message_delta", "delta": {}}
        self._stop: Json | None = None

    def feed(self, event: Json) -> list[bytes]:
        self._reader.feed(event)
        return [frame(passed) for passed in self._pass(event)]

    def _pass(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "content_block_start":
            self._blocks.open(event, _KINDS.get(event["content_block"].get("type"), "other"))
            self.reordered = self._blocks.reordered
        if "index" in event:
            return self._blocks.feed(event)
        if kind == "message_start":
            # A reply that resumes a program comes with its calls already in the message.
            given = enumerate(event["message"].get("content") or ())
            blocks = [passed for entry in given for part in _block_events(*entry) for passed in self._pass(part)]
            start = {**event, "message": {**event["message"], "content": [], "stop_reason": None}}
            return [start, *blocks] if self._turns == 1 else blocks
        if kind == "message_delta":
            self._delta = event
        elif kind == "message_stop":
            self._stop = event
        else:
            self.failed = kind == "error"
            return [event]
        return []

    def body(self, said_done: bool) -> Json | None:
        return self._reader.body() if self._stop else None

    def release(self, withheld: Withheld, shown: Json, closing: str) -> list[bytes]:
        events = self._blocks.release(withheld, len(_uses(shown)) + len(withheld))
        if closing:
            events += _block_events(self._blocks.next_number(), shown["content"][-1])
        return [frame(event) for event in events]

    def end(self, shown: Sequence[Json], usage: Json) -> list[bytes]:
        ending = {key: shown[-1][key] for key in _ENDING if key in shown[-1]}
        delta = {**self._delta, "delta": {**self._delta["delta"], **ending}}
        if self._turns > 1 or "usage" not in delta:
            delta["usage"] = usage
        return [frame(delta), frame(self._stop or {})]

    def error(self, detail: Json) -> bytes:
        return frame({"type": "error", "error": detail})
