"""A scripted turn as each API sends it: whole, and as the events of a stream."""

import json


def anthropic(turn, number, model):
    blocks = [{"type": "text", "text": turn.text}] if turn.text else []
    for at, call in enumerate(turn.calls):
        blocks.append({"type": "tool_use", "id": f"toolu_{number}_{at}", "name": call.name, "input": call.arguments})
    usage = {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}
    ending = {"stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model, "usage": usage}
    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return {**message, **ending, "content": blocks}, events


def responses(turn, number, model):
    text = [{"type": "output_text", "text": turn.text, "annotations": []}]
    items = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": text}] if turn.text else []
    for at, call in enumerate(turn.calls):
        item = {"id": f"fc_{number}_{at}", "call_id": f"call_{number}_{at}", "name": call.name, "status": "completed"}
        if call.namespace:
            item["namespace"] = call.namespace
        if isinstance(call.arguments, str):
            items.append({"type": "custom_tool_call", "input": call.arguments, **item})
        else:
            items.append({"type": "function_call", "arguments": json.dumps(call.arguments), **item})
    usage = {
        "input_tokens": turn.input_tokens,
        "output_tokens": turn.output_tokens,
        "total_tokens": turn.input_tokens + turn.output_tokens,
    }
    response = {"id": f"resp_{number}", "object": "response", "model": model, "status": "in_progress", "output": []}
    whole = {**response, "status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": response}]
    for index, item in enumerate(items):
        events += [
            {"type": f"response.output_item.{at}", "output_index": index, "item": item} for at in ("added", "done")
        ]
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": at} for at, event in enumerate(events)]


def chat(turn, number, model):
    message = {"role": "assistant", "content": turn.text or None}
    for at, call in enumerate(turn.calls):
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        made = {"index": at, "id": f"call_{number}_{at}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(made)
    ending = {"index": 0, "finish_reason": "tool_calls" if turn.calls else "stop"}
    usage = {
        "prompt_tokens": turn.input_tokens,
        "completion_tokens": turn.output_tokens,
        "total_tokens": turn.input_tokens + turn.output_tokens,
    }
    chunk = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1, "model": model}
    events = [
        {**chunk, "choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {**chunk, "choices": [{**ending, "delta": {}}], "usage": usage},
        "[DONE]",
    ]
    return {**chunk, "object": "chat.completion", "choices": [{**ending, "message": message}], "usage": usage}, events


def gemini(turn, number, model):
    parts = [{"text": turn.text}] if turn.text else []
    parts += [{"functionCall": {"name": call.name, "args": call.arguments}} for call in turn.calls]
    usage = {"promptTokenCount": turn.input_tokens, "candidatesTokenCount": turn.output_tokens}
    whole = {
        "responseId": f"reply-{number}",
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {**usage, "totalTokenCount": turn.input_tokens + turn.output_tokens},
    }
    return whole, [whole]


def as_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


ROUTES = {"/messages": anthropic, "/responses": responses, "/chat/completions": chat, "enerateContent": gemini}
