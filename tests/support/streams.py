"""Streams of calls in each API's form, and a count of the work that reading one takes."""

import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace


def _chat(calls):
    for index, pieces in enumerate(calls):
        head = {"id": f"call_{index}", "type": "function", "function": {"name": "insert", "arguments": ""}}
        for fragment in (head, *({"function": {"arguments": piece}} for piece in pieces)):
            yield {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, **fragment}]}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}
    yield {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 7}}


def _responses(calls):
    yield {"type": "response.created", "response": {"id": "resp_1", "output": []}}
    for index, pieces in enumerate(calls):
        item, at = {"type": "function_call", "call_id": f"call_{index}", "name": "insert"}, {"output_index": index}
        yield {"type": "response.output_item.added", **at, "item": {**item, "arguments": ""}}
        yield from ({"type": "response.function_call_arguments.delta", **at, "delta": piece} for piece in pieces)
        yield {"type": "response.output_item.done", **at, "item": {**item, "arguments": "".join(pieces)}}
    yield {"type": "response.completed", "response": {"id": "resp_1", "usage": {"input_tokens": 5, "output_tokens": 7}}}


def _anthropic(calls):
    yield {"type": "message_start", "message": {"id": "msg_1", "content": [], "usage": {"input_tokens": 5}}}
    for index, pieces in enumerate(calls):
        use = {"type": "tool_use", "id": f"call_{index}", "name": "insert", "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": use}
        for piece in pieces:
            yield {"type": "content_block_delta", "index": index, "delta": {"partial_json": piece}}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}


def _gemini(calls):
    for index, pieces in enumerate(calls):
        rows = range(len(json.loads("".join(pieces))["rows"]))
        parts = [{"partialArgs": [{"jsonPath": f"$.rows[{row}].id", "numberValue": row}]} for row in rows]
        for fragment in ({"id": f"call_{index}", "name": "insert"}, *parts, {"willContinue": False}):
            yield {"candidates": [{"content": {"parts": [{"functionCall": {"willContinue": True, **fragment}}]}}]}
    yield {"candidates": [{"finishReason": "STOP"}]}
    yield {"usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 7}}


def inserts(api, calls, rows):
    """The events of a reply with this many calls, whose arguments come a row at a time."""
    pieces = ['{"rows": [{"id": 0}', *(f', {{"id": {row}}}' for row in range(1, rows)), "]}"]
    stream = {"openai_chat": _chat, "openai_responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[api]
    return list(stream([pieces] * calls))


def frames(events):
    return [f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


@contextmanager
def counted_work():
    """Counts this thread's function calls, and the characters that it parses as JSON."""
    work = SimpleNamespace(calls=0, parsed=0)

    def count(frame, event, _):
        work.calls += event in ("call", "c_call")
        if event == "call" and frame.f_code is json.loads.__code__:
            work.parsed += len(frame.f_locals["s"])

    sys.setprofile(count)
    try:
        yield work
    finally:
        sys.setprofile(None)
