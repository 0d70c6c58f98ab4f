"""Replies and their events, written out by hand for shapes that the scripted providers do not make."""

import json

import httpx2

from tests.support.proxy import stream_of

FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}, "trigger": {"type": "refusal"}}


class Script:
    """An upstream that gives these replies in turn: a body, or a list of events."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def __call__(self, request):
        self.requests.append(json.loads(request.content))
        reply = self.replies.pop(0)
        if isinstance(reply, list):
            return stream_of(*reply)
        content = httpx2.ByteStream(json.dumps(reply).encode())
        return httpx2.Response(200, headers={"content-type": "application/json"}, stream=content)


def quota(tool, limit):
    return f'[[quotas]]\ntool = "{tool}"\nlimit = {limit}\n'


def text(words):
    return {"type": "text", "text": words}


def use(id, name="dial", **input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def message(*content, stop="tool_use", id="msg_1"):
    envelope = {"id": id, "type": "message", "role": "assistant", "model": "m", "stop_sequence": None}
    return {**envelope, "content": list(content), "stop_reason": stop, "usage": {"input_tokens": 1, "output_tokens": 1}}


def block_events(index, block, cut=lambda whole: [whole], **stop):
    deltas = []
    if "input" in block:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in cut(json.dumps(block["input"]))]
        block = {**block, "input": {}}
    for field in ("text", "thinking"):
        if field in block:
            deltas = [{"type": f"{field}_delta", field: piece} for piece in cut(block[field])]
            block = {**block, field: ""}
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def message_events(*blocks, stop="tool_use", id="msg_1", **delta):
    return [
        {"type": "message_start", "message": message(stop=None, id=id)},
        *(event for block in blocks for event in block),
        {"type": "message_delta", "delta": {"stop_reason": stop, **delta}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]


def response(*output, id="resp_1"):
    return {"id": id, "object": "response", "created_at": 1, "model": "m", "status": "completed", "output": [*output]}


def function_call(id, name="dial", **arguments):
    return {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}


def said(words, id="msg_1"):
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}


def chunk(delta, finish=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, **more}
