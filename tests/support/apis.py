"""One conversation in each API's wire form."""

import json

APIS = ("openai_chat", "openai_responses", "anthropic", "gemini")
FIELD = {"openai_chat": "messages", "openai_responses": "input", "anthropic": "messages", "gemini": "contents"}


def request_in(api, messages):
    """A request body with the history of these Chat Completions messages."""
    convert = {"openai_chat": list, "openai_responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[api]
    return {"model": "scripted", FIELD[api]: convert(messages)}


def _calls(message):
    return [
        (call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    ]


def _responses(messages):
    items = []
    for message in messages:
        if message["role"] == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
        elif message["content"] is not None:
            items.append({"role": message["role"], "content": message["content"]})
        items += [
            {"type": "function_call", "call_id": id, "name": name, "arguments": text}
            for id, name, text in _calls(message)
        ]
    return items


def _batched(messages, key, model_role, text_part, call_part, result_part):
    out, names, in_batch = [], [], False
    for message in messages:
        if message["role"] == "tool":
            if not in_batch:
                out.append({"role": "user", key: []})
            out[-1][key].append(result_part(message["tool_call_id"], names.pop(0), message["content"] or ""))
        elif message["role"] != "system":
            names = [name for _, name, _ in _calls(message)]
            parts = [text_part(message["content"])] if message["content"] else []
            parts += [call_part(id, name, json.loads(text)) for id, name, text in _calls(message)]
            out.append({"role": "user" if message["role"] == "user" else model_role, key: parts})
        in_batch = message["role"] == "tool"
    return out


def _anthropic(messages):
    return _batched(
        messages,
        "content",
        "assistant",
        lambda text: {"type": "text", "text": text},
        lambda id, name, arguments: {"type": "tool_use", "id": id, "name": name, "input": arguments},
        lambda id, name, text: {"type": "tool_result", "tool_use_id": id, "content": text},
    )


def _gemini(messages):
    return _batched(
        messages,
        "parts",
        "model",
        lambda text: {"text": text},
        lambda id, name, arguments: {"functionCall": {"id": id, "name": name, "args": arguments}},
        lambda id, name, text: {"functionResponse": {"id": id, "name": name, "response": {"output": text}}},
    )


def strings_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


def bars_in(value):
    """The text of every bar, wherever it is."""
    opened = [text.partition("<agent_status>\n") for text in strings_in(value)]
    return [rest.removesuffix("\n</agent_status>") for _, tag, rest in opened if tag]
