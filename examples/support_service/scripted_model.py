"""A scripted stand-in for a model, behind the Chat Completions API. It shows the plumbing, and no model's behaviour.

It takes a message such as "verify customer=ann postcode=94103; dial customer=ann" as a list of calls, makes them in
turn whatever the bar says, and answers with their results.
"""

import json
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

app = FastAPI(title="Scripted model")


def _text(message: dict[str, Any]) -> str:
    return " ".join(message["content"].partition("<agent_status")[0].split())


def _call(order: str) -> dict[str, Any]:
    tool, *words = order.split()
    pairs = [word.partition("=") for word in words]
    function = {"name": tool, "arguments": json.dumps({name: value for name, _, value in pairs})}
    return {"index": 0, "id": f"call_{uuid4().hex}", "type": "function", "function": function}


def chunks(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    messages = request["messages"]
    asked = max((at for at, one in enumerate(messages) if one["role"] == "user" and _text(one)), default=0)
    orders = [order for order in _text(messages[asked]).split(";") if order.strip()]
    results = [_text(one) for one in messages[asked:] if one["role"] == "tool"]
    if len(results) < len(orders):
        deltas, reason = [{"tool_calls": [_call(orders[len(results)])]}], "tool_calls"
    else:
        deltas, reason = [{"content": f"{result}\n"} for result in results], "stop"
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    tokens = len(json.dumps(messages)) // 4
    yield {"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}}


@app.post("/v1/chat/completions")
def complete(request: dict[str, Any]) -> StreamingResponse:
    def events() -> Iterator[str]:
        envelope = {"id": uuid4().hex, "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
        for chunk in chunks(request):
            yield f"data: {json.dumps(envelope | chunk)}\n\n"
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
