"""How the proxy rewrites replies and histories in Anthropic Messages."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from statusbar.apis.anthropic.messages import API
from statusbar.apis.base import Api, Json
from statusbar.apis.blocks import Blocks, is_cut_off
from statusbar.apis.content import field_of, parts_of
from statusbar.apis.rewrite import BILLED, Answers, Rewriter, StreamRewriter, Withheld, frame, interleave, with_tag
from statusbar.turns import Call

_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
_CACHE_COUNTS = ("cache_creation_input_tokens", "cache_read_input_tokens")


def _uses(body: Json) -> list[Json]:
    return [block for block in parts_of(body.get("content")) if block.get("type") == "tool_use"]


def _without(fields: Json, name: str) -> Json:
    return {key: value for key, value in fields.items() if key != name}


def _refusal(use: Json, why: str) -> Json:
    toolset = {"toolset_name": use["toolset_name"]} if use.get("toolset_name") else {}
    return {"type": "tool_result", "tool_use_id": use.get("id"), **toolset, "content": why, "is_error": True}


def _tagged(block: Any, tag: str) -> Any:
    return with_tag(block, "id", tag) if field_of(block, "type") == "tool_use" else block


def _fallback_ends_calls(request: Json, message: Json) -> bool:
    """With resumption, the calls before a `fallback` block get no result."""
    return field_of(request.get("resumption"), "type") == "enabled" or message.get("incomplete_content") is not None


class AnthropicRewriter(Rewriter):
    api = API

    def marks(self, message: Json) -> list[str]:
        blocks = [block for block in parts_of(message.get("content")) if "thinking" in str(block.get("type"))]
        return [str(block.get("signature") or block.get("data")) for block in blocks]

    def ids_in(self, message: Json) -> list[str]:
        """Servers that copy this API often leave the signature empty."""
        return [mark for mark in self.marks(message) if mark != str(None)]

    def calls_in(self, message: Json) -> list[Call]:
        return list(self.api.read({"role": "assistant", "content": _uses(message)}).calls)

    def refusals(self, body: Json, withheld: Withheld) -> Answers:
        uses = _uses(body)
        return [(at, _refusal(uses[at], why)) for at, why in withheld.items()]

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

    def tagged(self, body: Json, tag: str) -> Json:
        return {**body, "content": [_tagged(block, tag) for block in body["content"]]}

    def without_unjudged(self, request: Json, body: Json) -> Json:
        """Drop the calls before a fallback. They are never charged, but a runner that starts early would run them."""
        blocks = parts_of(body.get("content"))
        last = max((at for at, block in enumerate(blocks) if block.get("type") == "fallback"), default=0)
        kept = [block for at, block in enumerate(blocks) if at > last or not last or block.get("type") != "tool_use"]
        return {**body, "content": kept} if len(kept) < len(blocks) and _fallback_ends_calls(request, body) else body

    def unforced(self, request: Json, has_other_tools: bool) -> Json:
        choice = request.get("tool_choice") or {}
        if choice.get("type") != "tool" and (choice.get("type") != "any" or has_other_tools):
            return request
        return {**request, "tool_choice": {**_without(choice, "name"), "type": "auto"}}

    def reply(self, request: Json, body: Json) -> list[Json]:
        # A call cut off by max_tokens has text for its input, which the API would not take back.
        content = [
            {**block, "input": {}} if isinstance(block.get("input"), str) else block
            for block in parts_of(body.get("content"))
        ]
        return [{"role": "assistant", "content": content}] if content else []

    def ask_again(self, request: Json, body: Json, reply: list[Json], results: list[Json]) -> Json:
        # Each token is good only for the request that it came with.
        request = _without(request, "fallback_credit_token")
        if isinstance(request.get("resumption"), dict):
            request["resumption"] = _without(request["resumption"], "token")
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

    def stream_rewriter(self, request: Json, enforcing: bool) -> StreamRewriter:
        return _MessageStreamRewriter(self.api, request, enforcing)


def _block_events(index: int, block: Json) -> Iterator[Json]:
    """A whole block as events."""
    is_text = block.get("type") == "text"
    yield {"type": "content_block_start", "index": index, "content_block": {**block, "text": ""} if is_text else block}
    if is_text:
        yield {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": block["text"]}}
    yield {"type": "content_block_stop", "index": index}


def _after_start(usage: Json) -> Json:
    """Claude Code lets no zero replace a count from `message_start`, which was the first turn's.

    So the cache's counts stay as they began, and what the context has grown by since is plain input.
    """
    first = usage.get(BILLED, [usage])[0]
    began = {key: first[key] for key in _CACHE_COUNTS if first.get(key)}
    grown = sum(usage.get(key) or 0 for key in ("input_tokens", *_CACHE_COUNTS)) - sum(began.values())
    if all(usage.get(key) for key in began) or grown <= 0:
        return usage
    return {**usage, **{key: began.get(key, 0) for key in _CACHE_COUNTS}, "input_tokens": grown}


class _MessageStreamRewriter(StreamRewriter):
    def __init__(self, api: Api, request: Json, enforcing: bool) -> None:
        self._api, self._request, self._enforcing = api, request, enforcing
        self._message: Json = {}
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
            block = event["content_block"].get("type")
            if block == "fallback" and self._enforcing and _fallback_ends_calls(self._request, self._message):
                self._blocks.drop_calls()
            self._blocks.open(event, is_call=block == "tool_use")
        elif is_cut_off(event) and self._enforcing and self._blocks.is_call(event):
            # The SDK would finish it with the next reply's first block, even if the call has been refused by then.
            self._blocks.drop(event)
        if "index" in event and (str(kind).startswith("content_block") or self._blocks.knows(event)):
            return self._blocks.feed(event)
        if kind == "message_start":
            self._message = event["message"]
            # A reply that resumes a program comes with its calls already in the message.
            given = enumerate(event["message"].get("content") or ())
            blocks = [passed for entry in given for part in _block_events(*entry) for passed in self._pass(part)]
            start = {**event, "message": {**event["message"], "content": [], "stop_reason": None}}
            return [start, *blocks] if self._turns == 1 else blocks
        if kind == "message_delta":
            counts = {key: count for key, count in (event.get("usage") or {}).items() if count is not None}
            earlier = self._delta.get("usage")
            self._delta = {**self._delta, **event, **({"usage": {**earlier, **counts}} if earlier else {})}
        elif kind == "message_stop":
            self._stop = event
        else:
            self.failed = kind == "error"
            return [event]
        return []

    def body(self, said_done: bool) -> Json | None:
        return self._reader.body() if self._stop else None

    def release(self, withheld: Withheld, shown: Json, closing: str, tag: str) -> list[bytes]:
        judged = len(_uses(shown)) + len(withheld)
        events = [
            {**event, "content_block": _tagged(event["content_block"], tag)} if "content_block" in event else event
            for event in self._blocks.release(lambda position, _: position < judged and position not in withheld)
        ]
        if closing:
            events += _block_events(self._blocks.next_number(), shown["content"][-1])
        return [frame(event) for event in events]

    def end(self, shown: Sequence[Json], usage: Json) -> list[bytes]:
        ending = {key: shown[-1][key] for key in _ENDING if key in shown[-1]}
        delta = {**self._delta, "delta": {**self._delta["delta"], **ending}}
        if self._turns > 1 or "usage" not in delta:
            delta["usage"] = _after_start(usage)
        return [frame(delta), frame(self._stop or {})]

    def keep_alive(self) -> bytes:
        return frame({"type": "ping"})

    def error(self, detail: Json) -> bytes:
        return frame({"type": "error", "error": detail})
